"""`disttest report`, end to end."""

from dataclasses import replace

import pytest
from junitparser import JUnitXml

from disttest.core.result import Origin, Result, RunInfo, Shard
from disttest.hardware.machine import Machine
from disttest.report.journal import JournalWriter
from disttest.report.junit import write_junit
from disttest.report.timings import read_timings
from disttest.track.read.load import load_run
from support.light_torch import with_light_torch
from support.reports import END, STARTED, case, failed, junit, passed, write_run

A = "test_a.py::TestA::"


def outcomes(report):
    return {test["id"]: test["outcome"] for test in report["tests"]}


def test_a_killed_run_gets_its_junit_file(project):
    results = [passed("a.py::done"), passed("a.py::repeating"), failed("a.py::unconfirmed")]
    unsettled = ["a.py::repeating", "a.py::unconfirmed"]
    run = write_run(
        project.path / "run", results, unfinished=["a.py::late"], provisional=unsettled, end=False
    )
    with (run / "journal.jsonl").open("a") as journal:
        journal.write('{"result":{"id":"a.py::late","outcome":"pas')

    found = outcomes(project.json("report", "run", code=1))
    assert list(found.values()) == ["passed", "not_run", "failed", "not_run"]
    written = JUnitXml.fromfile(str(run / "junit.xml"))
    assert (written.tests, written.failures, written.errors) == (4, 1, 2)
    assert outcomes(project.json("report", "run/junit.xml", code=1)) == found


def test_a_run_killed_before_its_plan_is_no_success(project):
    journal = JournalWriter(project.path / "run")
    journal.begin(RunInfo("run", STARTED))
    journal.close()
    write_run(project.path / "good", [passed("a.py::t")])

    assert "before it had planned" in project.disttest("report", "run", code=1).stdout
    project.json("report", "run/junit.xml", code=1)
    project.json("report", "good", "run", code=1)
    project.json("report", "run", "--baseline", "run/junit.xml", code=1)


@pytest.mark.parametrize(
    ("results", "code"),
    [
        ([Result("a.py::t", "skipped", reason="off")], 0),
        ([failed("a.py::t", action="flaky", tolerated=True)], 0),
        ([replace(failed("a.py::t"), outcome="flaky")], 1),
        ([], 5),
    ],
)
def test_it_exits_as_the_run_would(project, results, code):
    write_run(project.path / "run", results)
    project.disttest("report", "run", code=code)
    project.json("report", "run/junit.xml", code=code)


@pytest.fixture(scope="module")
def shards(module_project):
    """Three shards, the last one empty, as folders and as JUnit files; and one from another plan."""
    tests = {"1": [passed("a.py::one", 4.0)], "2": [passed("a.py::two", 2.0)], "3": [], "other": []}
    for name, results in tests.items():
        shard = Shard(int(name), 3, "plan") if name.isdigit() else Shard(3, 3, "other")
        run = write_run(module_project.path / name, results, shard=shard, machine=Machine("cpu"))
        write_junit(load_run(run), module_project.path / f"{name}.xml")
    return module_project


@pytest.mark.parametrize("suffix", ["", ".xml"])
def test_shards_merge(shards, suffix):
    shards.json(
        "report", *(name + suffix for name in "123"), "--junit", "all.xml", "--timings", "timings.json"
    )
    assert read_timings(shards.path / "timings.json") == {"a.py::one": 4.0, "a.py::two": 2.0}
    merged = shards.json("report", "all.xml")
    assert outcomes(merged) == {"a.py::one": "passed", "a.py::two": "passed"}
    assert merged["machine"]["platform"] == "cpu"


@pytest.mark.parametrize("suffix", ["", ".xml"])
@pytest.mark.parametrize(
    ("names", "fault"), [("1 3", "2/3 is absent"), ("1 2 2 3", "doubled"), ("1 2 other", "different plans")]
)
def test_shards_that_do_not_add_up_fail(shards, suffix, names, fault):
    paths = [name + suffix for name in names.split()]
    assert fault in shards.disttest("report", *paths, "--junit", "bad.xml", code=1).stderr
    assert JUnitXml.fromfile(str(shards.path / "bad.xml")).errors


def test_a_report_on_one_shard_still_merges_and_an_incomplete_merge_stays_so(shards):
    shards.json("report", "1", "--junit", "alone.xml", code=1)
    shards.json("report", "alone.xml", "2", "3")
    shards.json("report", "1", "3", "--junit", "partial.xml", code=1)
    assert (
        "2/3 is absent" in shards.disttest("parity", "partial.xml", "partial.xml", "--check", code=1).stderr
    )


def test_a_pass_in_another_run_does_not_hide_a_failure(project):
    write_run(project.path / "rocm", [failed("a.py::t")], machine=Machine("rocm"))
    write_run(
        project.path / "cuda", [passed("a.py::t")], machine=Machine("cuda"), started="2026-02-01T00:00:00"
    )
    report = project.json("report", "rocm", "cuda", code=1)
    assert report["machine"] is None and "different machines" in report["warnings"][0]


def test_machines_that_read_alike_are_named_with_what_differs(project):
    for name, python in (("a", "3.11.2"), ("b", "3.11.7")):
        write_run(project.path / name, [passed(f"{name}.py::t")], machine=Machine("cpu", python=python))
    (warning,) = project.json("report", "a", "b")["warnings"]
    assert warning.endswith(": cpu, python 3.11.2; cpu, python 3.11.7")


def test_other_producers_merge_into_one_junit_file(project):
    project.write("a.xml", junit(case("t", "flaky", "boom"), case("x", "xfailed")))
    project.write("b.xml", junit(case("t", classname="com.example.FooTest"), suite="java"))
    expected = {A + "t": "flaky", A + "x": "xfailed", "com.example.FooTest::t": "passed"}
    assert outcomes(project.json("report", "a.xml", "b.xml", "--junit", "all.xml")) == expected
    assert outcomes(project.json("report", "all.xml")) == expected
    assert "boom" in project.disttest("report", "all.xml", "--format", "markdown").stdout
    assert "also an input" in project.disttest("report", ".", "--junit", "a.xml", code=2).stderr
    assert "cannot write" in project.disttest("report", "a.xml", "--junit", "b.xml/out.xml", code=3).stderr


def test_a_pass_in_another_job_is_a_retry_only_if_the_user_says_so(project):
    nccl = project.write("jobs/nccl.xml", junit(case("t", "failed"), timestamp="2026-12-01T10:00:00"))
    gloo = project.write("jobs/gloo.xml", junit(case("t"), timestamp="2026-12-01T10:05:00"))
    project.disttest("report", nccl, gloo, "--junit", "merged.xml", code=1)
    assert JUnitXml.fromfile(str(project.path / "merged.xml")).failures == 1
    assert outcomes(project.json("report", gloo, nccl, "--as-retries")) == {A + "t": "flaky"}
    for flags, parity in (((), 0), (("--as-retries",), 100)):
        (both,) = project.json("parity", "jobs", gloo, *flags)["candidates"]
        assert both["parity"] == parity


def test_failures_that_only_the_header_has_are_no_success(project):
    project.write("lost.xml", junit(case("t")).replace("<testsuite ", '<testsuite failures="2" '))
    said = project.disttest("report", "lost.xml", "--baseline", "lost.xml", "--junit", "copy.xml", code=1)
    assert "lost.xml is incomplete: its header counts 2 failures, and its tests have 0" in said.stderr
    project.disttest("parity", "copy.xml", "copy.xml", "--check", code=1)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (Origin("a", dirty=True), {"commit": "a", "dirty": True}),
        (Origin("b", dirty=False), {"commit": None, "dirty": True}),
        (Origin("a", dirty=False, pull_request=True), {"dirty": False, "pull_request": True}),
    ],
)
def test_merged_runs_never_pass_for_cleaner_code_than_one_of_them(project, other, expected):
    write_run(project.path / "1", [passed("a.py::one")], origin=Origin("a", dirty=False))
    write_run(project.path / "2", [passed("a.py::two")], origin=other)
    assert vars(load_run(project.path).info.origin).items() >= expected.items()


def test_the_commits_of_another_runners_report_can_be_given(project):
    project.write("a.xml", junit(case("t")))
    origin = project.json("report", "a.xml", "--commit", "abcd", "--torch-commit", "def")["origin"]
    assert (origin["commit"], origin["torch_commit"]) == ("abcd", "def")


def test_a_truncated_file_is_no_success(project):
    project.write("cut.xml", junit(case("t")).removesuffix(END))
    assert list(outcomes(project.json("report", "cut.xml", code=1)).values()) == ["passed", "not_run"]


@with_light_torch
def test_the_default_is_the_latest_run(project):
    assert "no run" in project.disttest("report", code=2).stderr
    write_run(
        project.path / ".disttest/runs/20991231-000000-000-0000", [passed("under_a_clock_that_was_ahead")]
    )
    project.write("test_a.py", "def test_t():\n    print('said by the test')\n    assert False")
    project.disttest("run", "test_a.py", "--no-confirm", code=1)
    assert outcomes(project.json("report", "--html", "run.html", code=1)) == {"test_a.py::test_t": "failed"}
    assert "rerun: disttest run test_a.py::test_t" in project.disttest("report", code=1).stdout
    assert "said by the test" in (project.path / "run.html").read_text()


def test_baseline(project):
    old = [case("old", "failed"), case("shaky", "flaky"), case("mended", "failed")]
    project.write("main.xml", junit(*old, *map(case, ("new", "new_too", "gone", "off"))))
    forgiven = [failed(A + "old"), failed(A + "shaky"), passed(A + "mended"), Result(A + "off", "skipped")]
    new = [
        failed(A + "new", "Timeout on rank 0, port 29500"),
        failed(A + "new_too", "Timeout on rank 1, port 31337"),
    ]
    write_run(project.path / "worse", [*forgiven, *new, failed(A + "added")])
    write_run(project.path / "same", forgiven)
    write_run(project.path / "killed", [], unfinished=[A + "old"], end=False)

    found = project.json("report", "worse", "--baseline", "main.xml", code=1)["baseline"]
    assert found.pop("errors")[0]["tests"] == [A + "new", A + "new_too"]
    assert {sort: [test.removeprefix(A) for test in tests] for sort, tests in found.items()} == {
        "changed": [],
        "new": ["new", "new_too", "added"],
        "already_broken": ["old"],
        "known_flaky": ["shaky"],
        "fixed": ["mended"],
        "not_run_here": ["gone", "off"],
    }
    assert (
        "0 new failures, 1 already broken"
        in project.disttest("report", "same", "--baseline", "main.xml").stdout
    )
    project.json("report", "killed", "--baseline", "main.xml", code=1)


@pytest.mark.parametrize(
    ("classname", "name"),
    [("Sizes/Ring", "Sends/0"), ("crate::basic", "sends"), ("crate", "tests::sends"), ("", "net/ring_test")],
)
def test_a_name_with_slashes_or_colons_is_found_again(project, classname, name):
    cases = [case("first", classname=classname), case(name, "failed", "no", classname=classname)]
    project.write("old.xml", junit(*cases, suite="net/all"))
    report = project.json("report", "old.xml", "--baseline", "old.xml", "--junit", "merged.xml")
    assert report["warnings"] == []
    (merged,) = project.json("parity", "merged.xml", "old.xml")["candidates"]
    assert (merged["joined"], merged["parity"]) == (2, 100)


def test_an_incomplete_run_keeps_the_times_that_it_did_not_renew(project):
    timings = project.write("t.json", '{"a.py::one": 9, "a.py::two": 8}')
    write_run(project.path / "half", [passed("a.py::one", 1.0)], shard=Shard(1, 2, "plan"))
    project.disttest("report", "half", "--timings", timings, code=1)
    assert read_timings(timings) == {"a.py::one": 1.0, "a.py::two": 8.0}

    write_run(project.path / "whole", [passed("a.py::one", 2.0)])
    project.disttest("report", "whole", "--timings", timings)
    assert read_timings(timings) == {"a.py::one": 2.0}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline", "main", "--junit", "main/old.xml"], "is also an input"),
        (["--junit", "main/old.xml", "--html", "main/old.xml"], "two outputs"),
    ],
)
def test_an_output_replaces_neither_the_baseline_nor_another_output(project, flags, message):
    old = project.write("main/old.xml", junit(case("test_old")))
    project.write("new.xml", junit(case("test_new")))
    assert message in project.disttest("report", "new.xml", *flags, code=2).stderr
    assert old.read_text() == junit(case("test_old"))
