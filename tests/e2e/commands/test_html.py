"""The HTML pages, in a real Chromium."""

import json
from typing import get_args

import pytest

from disttest.core.machine import Machine
from disttest.core.result import Attempt, Origin, Outcome, RankReport, Result, Run, RunInfo
from disttest.report.run_page import write_run_html
from disttest.track.compare import STATUSES
from support.reports import case, failed, junit, passed, write_run

MARKUP = "</script><script>window.broken=1</script><img src=x onerror='window.broken=1'><!--"


def test_parity_page_summarises_searches_and_filters(project, browser):
    names = ["ok", "broken", "big", "hip", "absent"]
    other = case("other", classname="test_b.TestB")
    project.write("cuda.xml", junit(*map(case, names), other, case("never", "skipped", "off")))
    project.write("xpu.xml", junit(*map(case, names), case("other", "failed", classname="test_b.TestB")))
    project.write(
        "rocm.xml",
        junit(
            case("ok", time=30),
            case("broken", "failed", "RuntimeError: hipErrorInvalidValue"),
            case("big", "skipped", "Need at least 4 CUDA devices"),
            case("hip", "skipped", "skipIfRocm: not yet"),
            other,
        ),
    )
    project.disttest("parity", "rocm.xml", "xpu.xml", "cuda.xml", "--format", "html", "-o", "matrix.html")
    browser.open(project.path / "matrix.html")

    assert "33.3% 2 of 6" in browser.text(".summary")
    assert browser.text("#found") == "5 of 7 tests"
    browser.search("HIPERROR testa")
    assert browser.ids() == ["test_a.py::TestA::broken"]
    assert browser.texts("#table .status") == ["failed", "match", "passed"]
    assert browser.texts("#table .message, #table .tag") == [
        "RuntimeError: hipErrorInvalidValue",
        "unexplained",
    ]
    browser.click("button[data-show=hardware]")
    assert browser.ids() == ["test_a.py::TestA::big"]
    for label, name in (
        ("in source", "hip"),
        ("slower", "ok"),
        ("ran nowhere", "never"),
        ("missing", "absent"),
    ):
        browser.choose("show", label)
        assert browser.ids() == [f"test_a.py::TestA::{name}"]
    browser.choose("side", "any candidate")
    browser.choose("show", "all gaps")
    browser.click_on(".files button", "test_b.py")
    assert browser.ids() == ["test_b.py::TestB::other"]
    browser.choose("side", "rocm")
    assert browser.ids() == []
    browser.assert_clean()


def test_text_from_tests_is_never_markup(project, browser):
    test_id = f"<b>a.py::test[{MARKUP}]"
    listed = Result(
        test_id, "skipped", reason=MARKUP, skip_source="skiplist", issue="javascript:window.broken=1"
    )
    origin = Origin(MARKUP, MARKUP, True, MARKUP, MARKUP, "javascript:window.broken=1")
    machine = Machine("rocm", name=MARKUP)
    write_run(project.path / "here", [listed], machine=machine, suites=(MARKUP,), origin=origin)
    noted = dict.fromkeys(("note", "category", "assignee"), MARKUP)
    project.write("configs/gaps.yaml", json.dumps({"gaps": [{"tests": ["*"], **noted}]}))
    write_run(project.path / "there", [passed(test_id)])
    project.disttest("parity", "here", "<i>ref=there", "--format", "html", "-o", "markup-parity.html")
    project.disttest("report", "here", "--html", "markup-run.html", "--format", "json")
    for page in ("markup-parity.html", "markup-run.html"):
        browser.open(project.path / page)
        assert browser.ids() == [test_id]
        assert MARKUP in browser.text(".reasons")
        assert MARKUP in browser.text("#table .message")
        browser.click(".opener")
        assert MARKUP in browser.text(".details")
        assert browser.texts("a") == []
        browser.assert_clean()


def test_run_page_shows_each_rank_of_a_failure(project, browser):
    ranks = (RankReport("rank 0", "stopped", "waiting"), RankReport("rank 1", "killed by SIGSEGV", MARKUP))
    crash = Attempt("failed", 1.0, "crash", "rank 1 crashed", "stack of rank 1", "module", ranks=ranks)
    results = [passed("a.py::ok"), Result("a.py::crash", "failed", attempts=(crash,)), failed("b.py::old")]
    write_run(project.path / "run", results, machine=Machine("rocm", 8, name="mi300x8"))
    write_run(project.path / "main", [failed("b.py::old")])
    project.json("report", "run", "--html", "run.html", "--baseline", "main", code=1)
    browser.open(project.path / "run.html")

    assert "2 failing of 3 tests" in browser.text(".summary")
    assert "assumed from mi300x8" in browser.text("header")
    browser.choose("show", "new")
    assert browser.ids() == ["a.py::crash"]
    browser.click(".opener")
    shown = browser.text(".details")
    for text in (
        "started warm",
        "stack of rank 1",
        "rank 0: stopped",
        "waiting",
        "killed by SIGSEGV",
        MARKUP,
    ):
        assert text in shown
    browser.click(".opener")
    assert browser.ids() == ["a.py::crash"]
    browser.assert_clean()


def test_a_gap_opens_to_what_is_needed_to_debug_it(project, browser):
    issue = "https://example.org/port/issues/7"
    ranks = (RankReport("rank 0", "stopped", "waiting for rank 1"),)
    crash = Attempt("failed", 1.0, "crash", "rank 1 crashed", "in ring_kernel", ranks=ranks)
    shards = {
        1: [
            Result("a.py::off", "skipped", reason="hangs", skip_source="skiplist", issue=issue, owner="rccl")
        ],
        2: [passed("a.py::ok"), Result("a.py::crash", "failed", "ring", (crash,))],
    }
    for shard, results in shards.items():
        origin = Origin("0123456789abcdef", "main", job_url=f"https://example.org/jobs/{shard}")
        write_run(project.path / f"shards/{shard}", results, origin=origin)
    write_run(project.path / "cuda", [passed(f"a.py::{name}") for name in ("absent", "off", "ok", "crash")])
    project.write("a.py", '# Owner(s): ["module: ring"]')
    project.json("report", "shards", "--junit", "rocm.xml", code=1)
    project.disttest("parity", "rocm.xml", "cuda", "--format", "html", "-o", "gaps.html")
    browser.open(project.path / "gaps.html")

    assert browser.texts(".summary .facts dd") == ["2026-01-05 10:00 UTC", "0123456789", "main"]
    assert browser.ids() == ["a.py::crash", "a.py::absent", "a.py::off"]
    browser.click(".opener")
    assert browser.texts(".details pre") == ["in ring_kernel", "waiting for rank 1"]
    assert browser.text(".command code") == "disttest run --suite ring a.py::crash"
    assert browser.value("document.querySelector('.details a').href") == "https://example.org/jobs/2"

    browser.click_on(".owners button", "module: ring")
    assert browser.ids() == ["a.py::crash", "a.py::absent"]
    browser.click("#chosen button")
    browser.click_on(".reasons button", "hangs")
    assert browser.ids() == ["a.py::off"]
    assert browser.value("[...document.links].map(a => [a.text, a.href])") == [["#7", issue]] * 2

    browser.resize(380, 800)
    assert browser.value("document.documentElement.scrollWidth") <= 380
    browser.resize(1300, 1000)
    browser.assert_clean()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_colour_has_one_meaning(project, browser, scheme):
    write_run_html(Run(RunInfo("", ""), ()), project.path / "empty.html")
    browser.open(project.path / "empty.html")
    browser.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
    words = {word.replace("_", " ") for word in (*get_args(Outcome), *STATUSES)}
    meanings = {}
    for word in words:
        swatch = f"document.body.appendChild(coloured({word!r}))"
        meanings.setdefault(browser.value(f"getComputedStyle({swatch}).backgroundColor"), set()).add(word)
    browser.call("Emulation.setEmulatedMedia", features=[])
    shared = [{"passed", "match", "ahead"}, {"failed", "xpassed"}, {"missing", "not run"}]
    assert sorted(map(sorted, shared)) == sorted(sorted(each) for each in meanings.values() if len(each) > 1)
    browser.assert_clean()


def test_a_large_table_draws_one_page_and_searches_all(project, browser):
    head = '<testcase classname="test_{}.T" name="test_{}_x" time="1"'
    heads = [head.format(number % 300, number) for number in range(100_000)]
    project.write("cuda.xml", junit(*(head + "/>" for head in heads)))
    project.write("rocm.xml", junit(*(head + "><skipped message='no'/></testcase>" for head in heads[::4])))
    project.disttest("parity", "rocm.xml", "cuda.xml", "--format", "html", "-o", "large.html")
    browser.open(project.path / "large.html")

    assert browser.text("#found") == "100,000 of 100,000 tests"
    assert len(browser.ids()) == 200
    browser.click("#more")
    assert len(browser.ids()) == 400
    browser.search("test_99999_")
    assert browser.ids() == ["test_99.py::T::test_99999_x"]
    browser.assert_clean()
