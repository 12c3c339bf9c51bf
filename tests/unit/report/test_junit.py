"""The JUnit that disttest writes, as other tools and disttest itself read it."""

import os
import random
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from junitparser import JUnitXml

from disttest.core.result import Attempt, Origin, RankReport, Result, Run, RunInfo, Shard
from disttest.hardware.machine import Machine
from disttest.report import junit as writer
from disttest.report.junit import write_junit
from disttest.track.read.load import load_run
from support.reports import STARTED, failed, passed

INFO = RunInfo("r1", STARTED, Machine("rocm", 8, name="mi300x8"), ("rpc",), Shard(2, 8, "abc"), True)
INFO = replace(INFO, origin=Origin("c0ffee", "main", False, "decade", "gpu-7", "https://ci.example/1"))
RANKS = (
    RankReport("rank 0", "stopped", "out 0"),
    RankReport("rank 1", "killed by SIGKILL", "out 1", "1.log"),
)
CRASH = Attempt("failed", 1.25, "crash", "rank 1 died", "its stack", "libraries", "canary failed", RANKS)
WRONG = Attempt("failed", 1.0, "assertion", "1 != 2", "its traceback", "module")
PASS = Attempt("passed", 3.0, start="cold", started=STARTED, purpose="confirmation")
# Each outcome with the elements that a CI viewer must find for it.
OUTCOMES = [
    (passed("a/t.py::C::ok[x::y]@backend=gloo"), []),
    (Result("a/t.py::retried", "flaky", "", (CRASH, WRONG, PASS), tolerated=True), ["flakyFailure"] * 2),
    (Result("a/t.py::only_warm", "flaky", "", (WRONG, PASS), warnings=("use a lock",)), ["failure:flaky"]),
    (
        Result("a/t.py::wrong", "failed", "", (WRONG, WRONG, CRASH)),
        ["failure:assertion", "rerunFailure", "rerunError"],
    ),
    (Result("a/t.py::crashed", "failed", "", (CRASH,)), ["error:crash"]),
    (
        Result("a/t.py::listed_flaky", "failed", "", (WRONG,), action="flaky", tolerated=True),
        ["skipped:flaky"],
    ),
    (
        Result("a/t.py::listed", "skipped", "", (), "no GPU", "skiplist", "skip", "r.yaml:3", "u"),
        ["skipped:skiplist"],
    ),
    (Result("a/t.py::small", "skipped", "", (), "needs 2 GPUs", "requirement"), ["skipped:requirement"]),
    (Result("a/t.py::expected", "xfailed", "", (WRONG,), "bug"), ["skipped:pytest.xfail"]),
    (Result("a/t.py::unexpected", "xpassed", "", (PASS,), "bug"), ["failure:xpassed"]),
    (Result("a/t.py::late", "not_run", reason="interrupted"), ["error:not_run"]),
    (failed("b.py", "ImportError"), ["failure:assertion"]),
]
RUN = Run(INFO, tuple(result for result, _ in OUTCOMES), 12.5)

# What Jenkins' xunit plugin allows: required attributes, optional ones, and children.
RERUN = ("type", "message", "stackTrace system-out system-err")
VERDICT = ("", "type message", "")
ALLOWED = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": (
        "name tests failures errors",
        "time skipped timestamp file hostname",
        "properties testcase",
    ),
    "properties": ("", "", "property"),
    "property": ("name value", "", ""),
    "testcase": (
        "name",
        "time classname",
        "skipped error failure rerunFailure rerunError flakyFailure system-out",
    ),
    **dict.fromkeys(("skipped", "error", "failure"), VERDICT),
    **dict.fromkeys(("rerunFailure", "rerunError", "flakyFailure"), RERUN),
    **dict.fromkeys(("stackTrace", "system-out"), ("", "", "")),
}


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTTEST_JUNIT_CASE_FILE", "0")
    write_junit(RUN, tmp_path / "junit.xml")
    return tmp_path / "junit.xml"


def test_each_outcome_has_its_elements(written):
    def shown(child):
        return (
            child.tag if "rerun" in child.tag or "flaky" in child.tag else f"{child.tag}:{child.get('type')}"
        )

    cases = ElementTree.parse(written).iter("testcase")
    found = [[shown(child) for child in case if child.tag != "system-out"] for case in cases]
    assert found == [elements for _, elements in OUTCOMES]


def test_junitparser_agrees_with_the_exit_code_and_the_header(written):
    report = JUnitXml.fromfile(str(written))
    cases = [case for suite in report for case in suite]
    assert [not case.is_passed and not case.is_skipped for case in cases] == [
        r.fails_run for r in RUN.results
    ]
    assert (cases[0].classname, cases[0].name) == ("a.t.C", "ok[x::y]@backend=gloo")
    assert (report.tests, report.failures, report.errors) == (12, 4, 2)


def test_it_stays_within_jenkins_schema(written):
    for element in ElementTree.parse(written).iter():
        required, optional, children = (set(names.split()) for names in ALLOWED[element.tag])
        assert required <= set(element.attrib) <= required | optional
        assert {child.tag for child in element} <= children


@pytest.mark.skipif(
    "DISTTEST_JUNIT_XSD" not in os.environ, reason="set DISTTEST_JUNIT_XSD to Jenkins' junit-10.xsd"
)
def test_the_schema_itself_accepts_it(written):
    import xmlschema

    assert list(xmlschema.iter_errors(str(written), os.environ["DISTTEST_JUNIT_XSD"])) == []


def test_properties_and_output_say_where_and_how_it_ran(written):
    root = ElementTree.parse(written).getroot()
    properties = {item.get("name"): item.get("value") for item in root.iter("property")}
    assert root[0].get("file") == "a/t.py"
    assert properties["variant"] == "backend=gloo"
    assert properties["outcome:a/t.py::only_warm"] == "flaky"
    assert properties["skip_source:a/t.py::listed"] == "skiplist"
    assert (properties["machine.gpus"], properties["machine.assumed"], properties["shard"]) == (
        "8",
        "true",
        "2/8",
    )
    assert "assumed from mi300x8, not detected" in properties["machine"]
    assert (properties["origin.commit"], properties["origin.dirty"]) == ("c0ffee", "false")
    assert root[0].get("hostname") == "gpu-7"
    output = root.findtext(".//testcase[@name='crashed']/system-out")
    assert "started warm, from the libraries (canary failed)" in output
    assert "--- rank 1: killed by SIGKILL ---\nout 1" in output
    assert root.findtext(".//testcase[@name='listed_flaky']/skipped") == "its traceback"


def test_reading_it_back_loses_nothing(written):
    assert load_run(written) == RUN


def test_any_text_survives(tmp_path):
    chance = random.Random(1)
    pieces = [
        "\0",
        "\x1b[31m",
        "\x08",
        "\ud800-",
        "\udcff",
        "\ufffe",
        "]]>",
        "<",
        "&#1;",
        '"',
        "'",
        "\r\n",
        "😀",
        "@a=b",
    ]

    def text():
        return "".join(chance.choices(pieces, k=chance.randrange(6)))

    results = []
    for number in range(300):
        attempt = Attempt("failed", 0.0, "error", text(), text(), ranks=(RankReport(text(), text(), text()),))
        results.append(Result(f"t.py::t[{text()}{number % 100}]", "failed", "", (attempt,) * 2, text()))
    results = {result.id: result for result in results}
    write_junit(Run(INFO, tuple(results.values())), tmp_path / "junit.xml")

    assert sum(len(list(suite)) for suite in JUnitXml.fromfile(str(tmp_path / "junit.xml"))) == len(results)
    assert {result.id: result for result in load_run(tmp_path / "junit.xml").results} == results


def test_huge_output_keeps_its_ends(tmp_path):
    flood = "first" + "x" * 5_000_000 + "last"
    attempt = replace(CRASH, message=flood, details=flood, ranks=(RankReport("rank 0", output=flood),) * 8)
    write_junit(Run(INFO, (Result("t.py::t", "failed", "", (attempt,) * 20),)), tmp_path / "junit.xml")

    assert (tmp_path / "junit.xml").stat().st_size < 2_000_000
    text = ElementTree.parse(tmp_path / "junit.xml").findtext(".//error")
    assert text.startswith("first") and text.endswith("last") and "left out" in text


@pytest.mark.parametrize("line", ["NCCL INFO connected all rings\n", '<a b="c"> & é\n'])
def test_many_loud_failures_share_the_room_in_the_file(tmp_path, monkeypatch, line):
    monkeypatch.setattr(writer, "FILE_BYTES", 2_000_000)
    monkeypatch.setattr(writer, "_LEAST_TEXT_BYTES", 0)
    ranks = (RankReport("rank 0", output=f"first{line * 1000}last"),) * 8
    results = [
        Result(f"t.py::t{number}", "failed", "", (replace(CRASH, ranks=ranks),)) for number in range(60)
    ]
    write_junit(Run(INFO, tuple(results)), tmp_path / "junit.xml")

    assert 1_000_000 < (tmp_path / "junit.xml").stat().st_size < 2_200_000
    for result in load_run(tmp_path / "junit.xml").results:
        assert result.failure.details == "its stack"
        assert {(rank.output[:5], rank.output[-4:]) for rank in result.failure.ranks} == {("first", "last")}


def test_no_reference_counts_against_the_limit_of_java(tmp_path):
    write_junit(Run(INFO, (failed("t.py::t", """<a b="c" d='e'>&amp;\r"""),)), tmp_path / "junit.xml")
    assert not re.search("&[a-z]", (tmp_path / "junit.xml").read_text())
    message = ElementTree.parse(tmp_path / "junit.xml").find(".//failure").get("message")
    assert message == """<a b="c" d='e'>&amp;\r"""


@pytest.mark.parametrize(
    ("variables", "file"),
    [
        ({}, None),
        ({"GITLAB_CI": "true"}, "a/t.py"),
        ({"BUILDKITE": "true"}, "a/t.py"),
        ({"DISTTEST_JUNIT_CASE_FILE": "1"}, "a/t.py"),
        ({"GITLAB_CI": "true", "DISTTEST_JUNIT_CASE_FILE": "0"}, None),
    ],
)
def test_a_testcase_names_its_file_where_that_is_wanted(tmp_path, monkeypatch, variables, file):
    for name in ("GITLAB_CI", "BUILDKITE", "DISTTEST_JUNIT_CASE_FILE"):
        monkeypatch.setenv(name, variables.get(name, ""))
    write_junit(RUN, tmp_path / "junit.xml")
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//testcase").get("file") == file
    assert load_run(tmp_path / "junit.xml") == RUN


def test_a_run_without_a_plan_is_an_error_and_an_empty_shard_is_not(tmp_path):
    write_junit(Run(INFO, (), finished=False), tmp_path / "killed.xml")
    assert JUnitXml.fromfile(str(tmp_path / "killed.xml")).errors == 1
    write_junit(Run(INFO, ()), tmp_path / "empty.xml")
    assert load_run(tmp_path / "empty.xml") == Run(INFO, ())
