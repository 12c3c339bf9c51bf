"""The history as a baseline, as timings, and as evidence for `unskip`."""

import json
import sqlite3
from contextlib import closing

import pytest

from disttest.cli.checkout import open_source
from disttest.core.errors import InputError
from disttest.core.project import Project
from disttest.core.result import Attempt, Result, Shard
from disttest.hardware.machine import Machine
from disttest.skips.unskip.reports import read_evidence
from disttest.skips.unskip.verdicts import executions_of
from disttest.track.baseline import Baseline, timings_in
from disttest.track.history.record import record_run
from disttest.track.read.load import load_run
from support.histories import run_on
from support.reports import case, failed, junit, passed

A, B = "test_a.py::TestA::test_a", "test_a.py::TestA::test_b"

A, B = "test_a.py::TestA::test_a", "test_a.py::TestA::test_b"

A, B = "test_a.py::TestA::test_a", "test_a.py::TestA::test_b"


def triage(history, path, baseline=None, code=1):
    flags = ("--commit", history.commit(50)) if path.suffix == ".xml" else ()
    found = history.disttest(
        "report", path, "--baseline", baseline or history.db, "--format", "json", *flags, code=code
    )
    sorts = json.loads(found.stdout)["baseline"]
    return {
        name: [test[-1] for test in sorts[name]] for name in ("new", "already_broken", "known_flaky")
    }, found.stderr


def test_a_failure_is_new_already_broken_or_known_flaky_by_the_last_weeks(checkout):
    history = checkout
    history.nights(
        test_a="." * 40, test_b="." * 37 + "AAA", test_c="..B.." * 8, test_d=".C.C.C" + "." * 34,
        test_e="." * 30 + "DDDD" + "." * 6,
    )  # fmt: skip
    sorts, _ = triage(
        history, history.write("pr.xml", junit(*(case(f"test_{n}", "failed") for n in "abcde")))
    )
    assert sorts == {"new": ["a", "d", "e"], "already_broken": ["b"], "known_flaky": ["c"]}
    triage(
        history, history.write("pr.xml", junit(case("test_b", "failed"), case("test_c", "failed"))), code=0
    )


@pytest.mark.parametrize("origin", [(2, "mine"), (2, None), (1, "main", True)])
def test_a_change_does_not_excuse_its_own_failure(checkout, origin):
    history, origin = checkout, (checkout.commit(origin[0]), *origin[1:])
    history("add", run_on(history, 0, [passed(A), failed(B)], history.commit(1)))
    for night in (1, 2, 3):
        history("add", run_on(history, night, [failed(A), failed(B)], *origin))
    sorts, _ = triage(history, history.path / "run2")
    assert (sorts["new"], sorts["already_broken"]) == (["a"], ["b"])


def test_without_a_repository_only_the_parents_that_runs_recorded_show_the_past(history):
    history("add", run_on(history, 0, [failed(A)], "c1"))
    assert triage(history, run_on(history, 1, [failed(A)], "c2", parents="c1"), code=0)[0]["new"] == []
    sorts, warning = triage(history, run_on(history, 2, [failed(A)], "c3", parents="c0"))
    assert sorts["new"] == ["a"] and "use a full clone" in warning


def test_runs_outside_git_forgive_nothing(history):
    record_run(
        Project(history.path), open_source, load_run(run_on(history, 0, [failed(A)], None, None, None))
    )
    sorts, warning = triage(history, run_on(history, 1, [failed(A)], None, None, None))
    assert sorts["new"] == ["a"] and "run in a git checkout" in warning


@pytest.mark.parametrize(
    ("spoil", "message"),
    [("UPDATE results SET outcomes = x'789c00'", "is damaged"), ("PRAGMA user_version = 2", "format 2")],
)
def test_a_run_goes_on_without_a_damaged_or_newer_history(checkout, capsys, spoil, message):
    history = checkout
    history("add", run_on(history, 0, [failed(A)], history.commit(1)))
    with closing(sqlite3.connect(history.db)) as connection, connection:
        connection.execute(spoil)
    pull = run_on(history, 1, [failed(A)], history.commit(2))
    baseline = Baseline(history.db, Project(history.path), strict=False)
    report = baseline.for_run(load_run(pull).info)
    assert len(report) == 0 and message in capsys.readouterr().err + "".join(report.warnings)
    assert timings_in(history.db) == {} and message in capsys.readouterr().err
    assert message in history.disttest("report", pull, "--baseline", history.db, code=2).stderr


def test_the_baseline_is_the_runs_own_platform_or_the_one_named(checkout):
    history = checkout
    history.nights(test_a="AA")
    pull = run_on(history, 5, [failed(A)], history.commit(9))
    sorts, warning = triage(history, pull)
    assert sorts["new"] == ["a"] and "give LABEL=FILE with one of: rocm" in warning
    assert triage(history, pull, f"rocm={history.db}", code=0)[0]["already_broken"] == ["a"]
    assert (
        "no label 'xpu'" in history.disttest("report", pull, "--baseline", f"xpu={history.db}", code=2).stderr
    )


def test_timings_are_the_median_of_recent_passes_on_the_slowest_label(history):
    for night, seconds in enumerate((50, 1, 2, 90, 3, 4)):
        history.add(night, [case("test_a", time=seconds), case("test_b", "failed", time=seconds)])
    history.add(6, [case("test_a", "failed", time=300)])
    history.add(6, [case("test_a", time=2), case("test_b", time=7)], label="cuda")
    assert timings_in(history.db) == {A: 3, B: 7}
    history("timings", "--label", "rocm", "-o", history.path / "timings.json")
    assert timings_in(history.path / "timings.json") == {A: 3, B: 4}


def test_a_shard_that_has_run_does_not_change_the_split_for_the_next(history):
    history("add", run_on(history, 0, [passed(A, 1), passed(B, 2)], "c1"))
    history("add", run_on(history, 1, [passed(A, 0.25)], "c2", shard=Shard(1, 2, "plan")))
    assert timings_in(history.db) == {A: 1, B: 2}


def test_other_tools_timings(history):
    assert timings_in(history.write("pairs.json", json.dumps([[A, 3.5], [B, 1]]))) == {A: 3.5, B: 1}
    jobs = {
        "default": {"distributed": {"d/test_x": 8}},
        "slow": {"a": {"d/test_x": 99, "test_y": 2}, "b": {"test_y": 3}},
    }
    assert timings_in(history.write("test-times.json", json.dumps(jobs))) == {
        "d/test_x.py": 8,
        "test_y.py": 3,
    }
    for wrong in ([[A, "3"]], [[A]], [[1, 2]], {"job": {"config": 3}}, {"job": {"config": {"test_x": -1}}}):
        with pytest.raises(InputError, match=r"wrong\.json"):
            timings_in(history.write("wrong.json", json.dumps(wrong)))


def test_evidence_has_each_attempt_its_start_and_what_was_lifted(history):
    attempts = tuple(Attempt("passed", 1, start=start) for start in ("module", "cold", "module"))
    lifted = Result(A, "passed", attempts=attempts, lifted=("skipIfRocm@test_a.py:3",))
    history("add", run_on(history, 0, [failed(A)], "c1"), run_on(history, 1, [failed(A)], "c1"))
    history("add", run_on(history, 2, [lifted], "c2"), run_on(history, 3, [passed(A)], "c2", dirty=True))
    (origin,), evidence = read_evidence(Project(history.path), [str(history.db)], ["test_a.py"])
    assert (origin.machine, origin.path.rpartition(", ")[2]) == (Machine("cpu"), "3 runs")
    (result,) = (result for each in evidence for result in each.results)
    assert [(each.outcome, each.cold) for each in executions_of(result, None)] == [
        ("passed", False), ("passed", True), ("passed", False),
    ]  # fmt: skip
    assert result.lifted == lifted.lifted
    assert history.tests()["test_a"]["recent"] == "FF."
