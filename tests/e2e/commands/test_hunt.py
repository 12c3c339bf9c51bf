"""`hunt`, `run --until-fail`, and what they mean to `unskip`. docs/races.md follows one race to its fix."""

import signal

import pytest

from support.light_torch import light_torch, with_light_torch
from support.runs import Finished, add_sample, line_of, results_in, wait_until

COUNTS = """
    from pathlib import Path

    def count(name):
        with open(name, "a") as file:
            file.write("x")
        return len(Path(name).read_text())

    def test_first():
        assert count("first")

    def test_second():
        assert count("second") != 3
"""


def test_each_test_gets_its_state(project):
    file = add_sample(project, "hunted")
    report = project.write("last.xml", "the last run's")
    flags = ("-k", "not racy", "-x", "-j", 2, "--budget", 600, "--junitxml", report)
    found = project.json("hunt", file, *flags, code=1)
    tests = {each["id"].partition("::")[2]: each for each in found["tests"]}
    assert {name: each["state"] for name, each in tests.items()} == {
        "test_steady": "steady",
        "test_broken": "broken",
        "test_without_ranks": "skipped",
        "test_skipped": "skipped",
    }
    steady = tests["test_steady"]
    assert (steady["places_tried"], steady["places"], steady["delays"], steady["replay"]) == (6, 6, [], None)
    assert tests["test_broken"]["message"] == "ValueError: by itself"
    assert "not today" in tests["test_skipped"]["reason"]
    assert not (project.path / ".disttest").exists() and report.read_text() == "the last run's"


def test_delays_can_be_hidden_from_clocks_and_limits(project):
    """The test's own code stands in for the runner, which would need a test that fails by the clock."""
    project.write(
        "test_a.py",
        """
        import datetime as dates, threading, time
        from datetime import datetime
        from time import perf_counter
        from disttest.runner.hunt.files import write_trial
        from disttest.runner.protocol.delays import Delay, Trial
        from disttest.runner.system.clock import monotonic as real
        from disttest.runner.worker.delays import meetings

        def test_hidden(tmp_path):
            write_trial(tmp_path, Trial((Delay.parse("rank 0: 0.5 s before start"),), clock="hidden"))
            meetings.begin(str(tmp_path), 0)
            others = (
                lambda: time.clock_gettime(time.CLOCK_MONOTONIC),
                lambda: datetime.now().timestamp(),
                lambda: dates.datetime.now(dates.timezone.utc).timestamp(),
            )
            before = [read() for read in others]
            began, really = perf_counter(), real()
            meetings.start()
            assert (real() - really) - (perf_counter() - began) > 0.25
            assert all((real() - really) - (read() - x) > 0.25 for read, x in zip(others, before))
            assert isinstance(datetime.now(), datetime)
            really = real()
            threading.Event().wait(0.01)
            assert real() - really > 0.5
        """,
    )
    assert Finished(project, "test_a.py", env=light_torch(project)).outcomes() == {"test_hidden": "passed"}


def test_a_flaky_entry_stays_while_a_hunt_finds_a_race(project):
    file = add_sample(project, "hunted")
    project.write(
        "skiplists/a.yaml", f"entries: [{{action: flaky, reason: r, tests: ['{file}::test_racy']}}]"
    )
    (entry,) = project.json("unskip", file, "--repeat", 1, "--write")["entries"]
    assert (entry["verdict"], entry["removed"]) == ("flaky", False)
    assert f"s late after `barrier` at {line_of('hunted', '# the race')}" in entry["detail"]


@with_light_torch
def test_a_run_in_which_the_delay_never_happened_fails(project):
    project.write("test_a.py", COUNTS)
    results = Finished(project, "test_a.py", "--delay", "rank 0: 1 s after barrier at gone.py:3", code=1)
    assert list(results.outcomes().values()) == ["passed", "passed", "failed"]
    assert "after barrier at gone.py:3' did not happen" in (results.folder / "junit.xml").read_text()


@with_light_torch
def test_other_runs_load_nothing_of_it(project):
    project.write("test_a.py", "import sys\ndef test_a(): assert 'delays' not in str(list(sys.modules))")
    said = Finished(project, "test_a.py", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "runner.schedule.policy" in said and "runner.hunt" not in said and "protocol.delays" not in said


@with_light_torch
@pytest.mark.parametrize(("flags", "code", "counts"), [([], 1, [3, 3]), (["--repeat", 1], 0, [1, 1])])
def test_until_fail_runs_all_tests_in_rounds(project, flags, code, counts):
    project.write("test_a.py", COUNTS)
    project.write(
        "skiplists/a.yaml", "entries: [{action: flaky, reason: r, tests: [test_a.py::test_second]}]"
    )
    results = Finished(project, "test_a.py", "--until-fail", "--retries", 2, *flags, code=code)
    assert [len(each.attempts) for each in results.values()] == counts
    assert ("look for a race: disttest hunt test_a.py::test_second\n" in results.stdout) == bool(code)


@with_light_torch
def test_until_fail_reports_every_attempt_after_ctrl_c(project):
    project.write("test_a.py", COUNTS)
    process = project.start("run", "test_a.py::test_first", "--until-fail", "--out", "out")
    wait_until(lambda: (path := project.path / "first").exists() and len(path.read_text()) > 200)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    attempts = results_in(project.path / "out")["test_first"].attempts
    assert process.returncode == 130 and len((project.path / "first").read_text()) - len(attempts) in (0, 1)
    assert len((project.path / "out/journal.jsonl").read_text().splitlines()) < len(attempts) / 2
