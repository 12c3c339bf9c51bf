"""The history page, in a real Chromium."""

import re

import pytest

from disttest.core.result import Attempt, Origin, Result
from disttest.hardware.machine import Machine
from support.histories import Histories
from support.planted_year import commit, day
from support.reports import case, passed, write_run


def page(history, browser, *labels):
    file = history.path / f"history-{history.path.name}.html"
    history("page", *labels, "-o", file)
    browser.open(file)


def test_the_trend_leads_to_areas_owners_breakages_and_tests(tmp_path, browser):
    history = Histories(tmp_path)
    history.write("CODEOWNERS", "test_a.py @ring\n")
    history.write("configs/gaps.yaml", "gaps: [{tests: ['*::test_nv'], note: NVLink, never_applies: true}]")
    strips = {
        "test_broke": "......AAA",
        "test_also": "......AAA",
        "test_flaky": ".B..B..B.",
        "test_nv": "s" * 9,
    }
    strips |= {f"test_{n}": "........." for n in range(6)}
    history.nights(**strips)
    for night in range(9):
        # The reference spells its tests otherwise.
        history.add(night, [case(name, classname="test.test_a.TestA") for name in strips], label="cuda")
    page(history, browser)

    card = browser.text(".summary")
    assert all(
        text in card
        for text in ("70.0%", "10 tests that pass on cuda", "1 test that will never apply: 77.8%")
    )
    assert browser.value("document.querySelector('#chart polyline.percentage').points.length") == 9
    box = browser.box("#chart svg")
    browser.call("Input.dispatchMouseEvent", type="mouseMoved", x=box["x"] + 20, y=box["y"] + 50)
    assert f"rocm 90.0% on {day(0)} {commit(0)[:10]}" in browser.text("#readout")

    assert [name.rpartition("_")[2] for name in browser.ids()] == ["also", "broke", "flaky"]
    assert browser.text("#found") == "3 of 10 tests"
    kinds = browser.value(
        "[...document.querySelector('#table .strip').children].map(mark => mark.dataset.kind)"
    )
    assert kinds == ["passed"] * 6 + ["failed"] * 3
    assert browser.texts("#breakages a") == ["2 tests on rocm"]
    browser.click("#table .opener")
    assert f"git log {commit(5)[:10]}..{commit(6)[:10]}" in browser.text("#table .details")

    browser.click_on("#owners a", "3")
    assert browser.text("#found") == "3 of 10 tests" and "never applies" in browser.text("#table")
    browser.search("nvlink")
    assert browser.ids() == ["test/test_a.py::TestA::test_nv"]
    browser.click_on("#week a", "2")
    assert len(browser.ids()) == 2
    browser.click("#areas a")
    assert browser.text("#found") == "3 of 10 tests" and browser.text("#chosen").startswith("area: a")
    browser.choose("plot", "a")
    assert browser.text("#readout").startswith("rocm 70.0% in a")
    browser.assert_clean()


@pytest.mark.parametrize("truncated", [0, 4], ids=["first", "last"])
def test_changes_are_measured_between_complete_runs(tmp_path, browser, truncated):
    history, names = Histories(tmp_path), [f"test_{number}" for number in range(20)]
    for night in range(5):
        # One more test fails each night.
        cases = [case(name, "failed" if at < night else "passed") for at, name in enumerate(names)]
        history.add(night, cases[-6:] if night == truncated else cases)
        history.add(night, list(map(case, names)), label="cuda")
    page(history, browser)
    assert re.findall(r"[▲▼] (\S+)", browser.text(".summary")) == ["-15.0"]
    assert re.findall(r"[▲▼] (\S+)", browser.text("#areas")) == ["-15.0"]
    assert ("incomplete" in browser.text(".summary")) == (truncated == 4)
    assert len(browser.texts("#chart .hollow")) == 1
    browser.assert_clean()


def test_every_owner_and_every_test_of_a_breakage_can_be_reached(tmp_path, browser):
    history = Histories(tmp_path)
    history.write("CODEOWNERS", "".join(f"test_{file}.py @team-{file}\n" for file in "abc"))
    tests = [(f"test_{number}", f"test_{'abc'[number % 3]}.T") for number in range(25)]
    for night, outcome in enumerate(("passed", "failed", "failed")):
        cases = [case(name, outcome, "Error: ring", classname) for name, classname in tests]
        history.add(night, [*cases, case("test_other", outcome, "Error: other")])
    page(history, browser)
    assert "@team-a, @team-b, @team-c" in browser.text("#breakages")
    browser.click_on("#breakages .opener", "Error: ring")
    assert f"git log {commit(0)[:10]}..{commit(1)[:10]}" in browser.text("#breakages .details")
    browser.click_on("#breakages a", "25 tests")
    assert sorted(test.rpartition("::")[2] for test in browser.ids()) == sorted(name for name, _ in tests)
    assert browser.is_in_view("#table .id")
    browser.assert_clean()


def test_one_label_opens_to_its_traceback_job_and_rerun_and_text_stays_text(tmp_path, browser):
    history, markup = Histories(tmp_path), "</script><img src=x onerror=window.broken=1>"
    name = f"test_x.py::test_a[{markup}]"
    failure = Result(name, "failed", "ring", (Attempt("failed", 1, "error", markup, f"line 7 {markup}"),))
    for night, result in enumerate((passed(name), failure)):
        origin = Origin(f"{night}{markup}", job_url=f"https://ci.example/{night}")
        info = {"started": f"{day(night)}T03:00:00+00:00", "origin": origin, "machine": Machine("cpu")}
        history("add", write_run(tmp_path / f"run{night}", [result], **info))
    page(history, browser)
    browser.click("#table .opener")
    assert browser.ids() == [name]
    assert browser.text("#table pre") == f"line 7 {markup}"
    assert browser.text("#table .command code") == f"disttest run --suite ring '{name}'"
    assert browser.value("document.querySelector('#table details a').href") == "https://ci.example/1"
    assert "git log" not in browser.text("#table")
    browser.assert_clean()


def test_a_dead_machine_does_not_flatten_the_chart_and_one_run_is_enough(tmp_path, browser):
    history = Histories(tmp_path).nights(test_a="..A..", test_b="..A..")
    page(history, browser)
    assert browser.value("document.querySelectorAll('#chart .hollow').length") == 1
    assert "0%" not in browser.texts("#chart text")
    page(history, browser, "--until", day(0))
    assert "100.0%" in browser.text(".summary") and len(browser.ids()) == 2
    browser.assert_clean()
