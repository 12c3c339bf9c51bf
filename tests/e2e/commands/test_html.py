"""The HTML pages, in a real Chromium. What only the history's has is in `test_history_page.py`."""

import json
import re
from typing import get_args
from urllib.parse import urlencode

import pytest

from disttest.core.result import Attempt, Origin, Outcome, RankReport, Result, Run, RunInfo
from disttest.hardware.machine import Machine
from disttest.report.run_page import write_run_html
from disttest.track import explain
from disttest.track.compare import STATUSES
from disttest.track.explain import Column
from support.histories import Histories
from support.reports import case, failed, junit, passed, write_run

MARKUP = "</script><script>window.broken=1</script><img src=x onerror='window.broken=1'><!--"
PAGES = ("run", "parity", "history")
PHONE = (390, 800)
MENU_TEXT_FITS = """(() => {
  const menu = document.getElementById("show"), pen = document.createElement("canvas").getContext("2d");
  pen.font = getComputedStyle(menu).font;
  const paddingAndArrow = 40;
  return pen.measureText(menu.selectedOptions[0].text).width + paddingAndArrow <= menu.clientWidth;
})()"""
LONG_LABELS = ("rocm-mi300x-8gpu-nightly-stable", "rocm-mi300x-8gpu-nightly-preview")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """The three pages of one port, from another runner's reports.

    Of 260 tests, 44 broke on the last of 40 nights, with 11 errors, and 210 are skipped for one reason.
    """
    project = Histories(tmp_path_factory.mktemp("pages"))
    project.write("CODEOWNERS", "test_a.py @ring\n")
    project.write("test/test_a.py", "")
    names = [f"test_{number:03}" for number in range(260)]
    passing = [case(name) for name in names]
    skipped = [case(name, "skipped", "skipIfRocm: not yet") for name in names[44:254]]
    broken = [case(name, "failed", f"Error: {'abcdefghijk'[at % 11]}") for at, name in enumerate(names[:44])]
    for night in range(39):
        project.add(night, passing[:44], label=LONG_LABELS[0])
    for label in LONG_LABELS:
        project.add(39, [*broken, *skipped, *passing[254:]], label=label)
    for night in (0, 39):
        project.add(night, passing, label="cuda")
    reports = [f"{label}={project.path / label}/39.xml" for label in (*LONG_LABELS, "cuda")]
    files = {name: project.path / f"{name}.html" for name in PAGES}
    project.disttest("report", project.path / LONG_LABELS[0] / "39.xml", "--html", files["run"], code=1)
    project.disttest("parity", *reports, "--format", "html", "-o", files["parity"])
    project("page", *LONG_LABELS, "cuda", "-o", files["history"])
    return {**files, "terminal": project.disttest("parity", *reports).stdout}


def seen(browser):
    """The controls, and what the table shows."""
    controls = browser.value("['search', 'show', 'side'].map(id => document.getElementById(id).value)")
    return controls, browser.text("#chosen"), browser.ids(), browser.texts(".details")


@pytest.mark.parametrize("page", PAGES)
def test_the_address_holds_the_view_and_back_undoes_a_step(pages, browser, page):
    browser.open(pages[page])
    steps = [seen(browser)]
    browser.search("test_0")
    browser.call("Input.insertText", text="1")
    steps.append(seen(browser))
    browser.click_on("[data-facet=reason] button", "Error: b")
    steps.append(seen(browser))
    browser.click("#table .opener")
    last = seen(browser)
    assert last[2] == ["test_a.py::TestA::test_012"] and "Error: b" in last[3][0]

    browser.load("Page.reload")
    assert seen(browser) == last
    shared = browser.value("location.hash")
    for step in reversed(steps):
        browser.back()
        assert seen(browser) == step
    browser.open(pages[page], shared, PHONE)
    assert seen(browser) == last and browser.is_in_view("#table .opener")
    browser.assert_clean()


@pytest.mark.parametrize("page", PAGES)
def test_the_controls_and_the_table_agree_after_coming_back(pages, browser, page):
    browser.open(pages[page])
    browser.choose("show", "skipped")
    before = seen(browser)
    browser.load("Page.navigate", url="about:blank")
    history = browser.call("Page.getNavigationHistory")
    browser.load("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])
    assert seen(browser) == before
    assert browser.text("#found") == "210 of 260 tests" and browser.text("#table .status") == "skipped"


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("text", [MARKUP, "__proto__"], ids=["markup", "proto"])
def test_an_address_is_only_text(pages, browser, page, text):
    names = ("search", "show", "side", "reason", "owner", "open", "rows", "plot", "days")
    browser.open(pages[page], "#" + urlencode(dict.fromkeys(names, text)) + "&%zz")
    controls, chosen, ids, _ = seen(browser)
    assert controls == [text] * 3 and text in chosen and ids == []
    assert browser.text("#hint") == "No test fits these filters."
    browser.assert_clean()


@pytest.mark.parametrize("page", ["parity", "history"])
def test_unexplained_means_what_it_does_in_the_terminal(pages, browser, page):
    browser.open(pages[page])
    assert re.search(r"(\d+) unexplained", pages["terminal"])[1] == "254"
    assert browser.text(".summary a[href*=unexplained]") == "254 unexplained"
    browser.click(".summary a[href*=unexplained]")
    assert browser.text("#found") == "254 of 260 tests"


@pytest.mark.parametrize(("page", "show"), [("run", "all"), ("parity", "gaps"), ("history", "gaps")])
def test_the_commonest_reason_leads_and_the_rest_unfold(pages, browser, page, show):
    browser.open(pages[page], f"#show={show}")
    assert browser.text("[data-facet=reason] .choice").split("\n") == ["skipIfRocm: not yet", "210"]
    assert browser.text("[data-facet=reason]").count("Error") == 6
    browser.click("[data-facet=reason] .unfold")
    assert browser.text("[data-facet=reason]").count("Error") == 11


@pytest.mark.parametrize("page", PAGES)
def test_a_phone_shows_the_filters_the_outcomes_and_the_newest_results(pages, browser, page):
    browser.open(pages[page], size=PHONE)
    assert browser.value("document.documentElement.scrollWidth") <= PHONE[0]
    assert browser.is_in_view("#search") and browser.is_in_view("#show")
    assert browser.value(MENU_TEXT_FITS)
    browser.search("test_")
    word = "#table .status"
    assert browser.text(word) in ("failed", "broken") and browser.box(word)["width"] > 45
    assert all(map(browser.is_in_view, ("#search", "#groups .unfold", word)))
    if page == "history":
        assert browser.is_in_view("#table .strip > :nth-child(40)[data-kind=failed]")
    browser.click("#groups .unfold")
    assert browser.is_in_view(".choice")


@pytest.mark.parametrize("page", PAGES)
def test_the_keyboard_reaches_the_filters_at_once_and_keeps_its_place(pages, browser, page):
    browser.open(pages[page])
    browser.press("Tab")
    browser.press("Enter")
    assert browser.has_focus("#search")
    for _ in range(2 if page == "run" else 3):
        browser.press("Tab")
    assert browser.has_focus(".choice[aria-pressed=false]")
    browser.press("Enter")
    assert browser.has_focus(".choice[aria-pressed=true]") and browser.is_in_view(":focus")
    browser.value("document.querySelector('#table .opener').focus()")
    browser.press("Enter")
    assert browser.has_focus(".opener[aria-expanded=true]")
    browser.value("document.querySelector('#chosen button').focus()")
    browser.press("Enter")
    assert browser.has_focus("#tests")
    browser.press("/")
    assert browser.has_focus("#search") and seen(browser)[0][0] == ""


@pytest.mark.parametrize("page", PAGES)
def test_a_search_says_what_the_filters_hide(pages, browser, page):
    browser.open(pages[page])
    browser.search("test_259")
    assert browser.ids() == [] and "The filters hide 1 test" in browser.text("#hint")
    browser.click("#hint button")
    assert browser.ids() == ["test_a.py::TestA::test_259"] and browser.text("#hint") == ""


@pytest.mark.parametrize("size", [(1300, 1000), PHONE], ids=["wide", "phone"])
def test_the_chart_tells_long_labels_apart(pages, browser, size):
    browser.open(pages["history"], size=size)
    assert [text.split()[0] for text in browser.texts("#readout b")] == list(LONG_LABELS)
    assert browser.box("#readout b")["right"] <= size[0]


@pytest.mark.parametrize("page", PAGES)
def test_a_failure_in_another_runners_report_has_a_command_to_copy(pages, browser, page):
    browser.open(pages[page], "#search=test_007")
    browser.click("#table .opener")
    browser.click(".command button")
    assert "disttest run test/test_a.py::TestA::test_007" in browser.texts(".command code")
    assert browser.value("String(getSelection())") == browser.text(".command code")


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
    browser.click(".summary a[href*=hardware]")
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
    browser.choose("show", "gaps")
    browser.click_on("[data-facet=file] button", "test_b.py")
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
        assert MARKUP in browser.text("[data-facet=reason]")
        assert MARKUP in browser.text("#table .message")
        browser.click(".opener")
        assert MARKUP in browser.text(".details")
        assert browser.texts("a[href]:not([href^='#'])") == []
        browser.assert_clean()


def test_text_that_is_no_unicode_is_shown_escaped(tmp_path, browser):
    odd = "é\udc80"
    attempt = Attempt("failed", 1.0, "error", odd, odd, ranks=(RankReport(odd, odd, odd),))
    result = Result(f"{odd}.py::{odd}", "failed", attempts=(attempt,), warnings=(odd,), owner=odd)
    write_run_html(Run(RunInfo("", ""), (result,)), tmp_path / "odd.html", {"new": [result.id]})
    browser.open(tmp_path / "odd.html")
    browser.click(".opener")
    assert browser.ids() == ["é\\udc80.py::é\\udc80"]
    assert browser.texts(".details pre") == ["é\\udc80"] * 2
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

    browser.click_on("[data-facet=owner] button", "module: ring")
    assert browser.ids() == ["a.py::crash", "a.py::absent"]
    browser.click("#chosen button")
    browser.click_on("[data-facet=reason] button", "hangs")
    assert browser.ids() == ["a.py::off"]
    assert browser.texts(f"#table a[href='{issue}']") == ["#7"]

    browser.resize(380, 800)
    assert browser.value("document.documentElement.scrollWidth") <= 380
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
    assert len(browser.ids()) == 100
    browser.click("#more")
    assert len(browser.ids()) == 200
    browser.search("test_99999_")
    assert browser.ids() == ["test_99.py::T::test_99999_x"]
    browser.assert_clean()


def test_a_column_reaches_the_page_by_being_listed(tmp_path, browser, monkeypatch):
    monkeypatch.setattr(explain, "COLUMNS", [Column("owner_source", "told by", page="filter")])
    project = Histories(tmp_path)
    project.write("CODEOWNERS", "test_a.py @ring\n")
    ours = project.write(
        "rocm.xml", junit(case("one", "failed"), case("two", "failed", classname="test_b.T"))
    )
    theirs = project.write("cuda.xml", junit(case("one"), case("two", classname="test_b.T")))
    project.disttest("parity", ours, theirs, "--format", "html", "-o", tmp_path / "columns.html")
    browser.open(tmp_path / "columns.html")
    browser.click("[data-facet='told by'] .choice")
    assert browser.ids() == ["test_a.py::TestA::one"]
    assert "told by codeowners" in browser.text("#table .tags")
