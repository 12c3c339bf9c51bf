"""Retries, confirmation, repeats and skiplist actions: every attempt counts, and the exit code agrees."""

import xml.etree.ElementTree as ET

import pytest

from support.light_torch import light_torch, with_light_torch
from support.runs import Finished

SCRIPTED = """
    import glob, os, time, pytest

    @pytest.mark.parametrize("script", os.environ["SCRIPTS"].split())
    def test(script):
        "Each attempt does what the next letter says: pass, fail, skip, or collide over a port."
        with open(f"count-{script}", "a") as file:
            step = script[min(file.tell(), len(script) - 1)]
            file.write(".")
        while script == "p" and "BESIDE" in os.environ and len(glob.glob("count-*")) < 2:
            time.sleep(0.01)
        if step == "s":
            pytest.skip("changed its mind")
        if step == "c":
            raise OSError(98, "Address already in use")
        assert step == "p"
    """


@pytest.fixture
def run(project):
    def scripted(scripts, *flags, code, isolation="test", **env):
        project.write("test_x.py", SCRIPTED)
        flags = ("--isolation", isolation, *flags)
        return Finished(
            project, "test_x.py", *flags, code=code, env={"SCRIPTS": scripts, **light_torch(project), **env}
        )

    return scripted


def history(result):
    return result.outcome, [f"{attempt.outcome} {attempt.start}" for attempt in result.attempts]


def test_a_failure_is_confirmed_cold_and_never_hidden(run):
    results = run("p fp fs c1 f1 f2 f3", code=1)
    assert history(results["test[p]"]) == ("passed", ["passed module"])
    assert history(results["test[fp]"]) == ("flaky", ["failed module", "passed cold"])
    assert results["test[fp]"].fails_run
    assert "start: cold" in results["test[fp]"].warnings[0]
    assert history(results["test[fs]"]) == ("failed", ["failed module", "skipped cold"])
    confirmed = [len(results[f"test[{script}]"].attempts) for script in ("c1", "f1", "f2", "f3")]
    assert confirmed == [2, 2, 2, 1]


def test_a_failure_that_disttest_cannot_have_caused_is_not_confirmed(run):
    results = run("fp ffp", code=1, isolation="session")
    assert [history(result) for result in results.values()] == [("failed", ["failed libraries"])] * 2


def test_a_retry_in_a_session_gets_past_a_fixture_that_failed(project):
    project.write(
        "test_x.py",
        """
        import pytest

        TRIES = []

        @pytest.fixture(scope="module")
        def server():
            TRIES.append(1)
            assert len(TRIES) > 1

        def test_x(server): pass
        """,
    )
    assert Finished(project, ".", "--retries", 1, env=light_torch(project)).outcomes() == {"test_x": "flaky"}


def test_a_collision_is_not_forgiven_where_the_test_ran_alone(run):
    assert run("cp", code=1)["test[cp]"].outcome == "flaky"


def test_a_collision_that_only_the_source_in_the_traceback_names_is_none(run):
    assert "`lock`" in run("fp p", "-j", 2, code=1, BESIDE="1")["test[fp]"].warnings[0]


def test_a_collision_with_another_of_our_tests_is_forgiven(run):
    result = run("cp p", "-j", 2, code=0, BESIDE="1")["test[cp]"]
    assert history(result) == ("passed", ["failed module", "passed cold"])
    assert "collided" in result.warnings[0]


def test_retries_keep_every_attempt(run):
    results = run("ffp", "--retries", 2, code=0)
    assert history(results["test[ffp]"]) == ("flaky", ["failed module", "failed module", "passed module"])
    assert len(ET.parse(results.folder / "junit.xml").findall(".//flakyFailure")) == 2


def test_a_pass_in_confirmation_is_no_retry(run):
    result = run("ffp", "--retries", 1, code=1)["test[ffp]"]
    assert history(result) == ("flaky", ["failed module", "failed module", "passed cold"])


def test_a_skip_after_a_failure_is_no_way_out(run):
    assert run("fsp", "--retries", 3, code=1).outcomes() == {"test[fsp]": "failed"}


def test_repeat_gives_failure_rates(run):
    results = run("pfpp p", "--repeat", 4, code=1)
    assert results.outcomes() == {"test[pfpp]": "flaky", "test[p]": "passed"}
    assert "1/4 failed (25%)  test_x.py::test[pfpp]" in results.stdout
    assert "0/4 failed (0%)  test_x.py::test[p]" in results.stdout


@with_light_torch
def test_fail_fast_then_last_failed(run, project):
    first = run("p ffp pp", "--fail-fast", code=1)
    assert list(first.outcomes().values()) == ["passed", "failed", "not_run"]
    again = Finished(project, "--last-failed", env={"SCRIPTS": "p ffp pp"})
    assert again.outcomes() == {"test[ffp]": "passed", "test[pp]": "passed"}


SKIPLIST = """
    entries:
      - {reason: listed, tests: ["test_x.py::test[p]"]}
      - {reason: known, action: xfail, tests: ["test_x.py::test[f]", "test_x.py::test[pp]"]}
      - {reason: unsteady, action: flaky, tests: ["test_x.py::test[ff]"]}
    """


def test_the_three_actions(run, project):
    project.write("list.yaml", SKIPLIST)
    results = run("p f ff", "--skiplist", "list.yaml", code=0)
    assert [history(result) for result in results.values()] == [
        ("skipped", []),
        ("xfailed", ["failed module"]),
        ("failed", ["failed module"]),
    ]
    assert (results["test[p]"].reason, results["test[p]"].entry) == ("listed", "list.yaml:2")
    assert run("pp", "--skiplist", "list.yaml", code=1).outcomes() == {"test[pp]": "xpassed"}


def test_only_listed_gathers_what_unskip_needs(run, project):
    project.write("list.yaml", SKIPLIST)
    results = run("p ppp", "--skiplist", "list.yaml", "--only-listed", code=0)
    assert [history(result) for result in results.values()] == [
        ("passed", ["passed module", "passed cold", "passed module"])
    ]


def test_a_run_of_nothing_says_so(run):
    assert "NOTHING WAS EXECUTED" in run("s", code=0).stdout


@with_light_torch
def test_nothing_selected_and_the_wrong_machine_end_before_any_test(project):
    project.write("test_a.py", "def test_a(): open('ran', 'w')")
    assert "of 1 collected" in project.disttest("run", "test_a.py", "-k", "other", code=5).stderr
    assert "gpus" in project.disttest("run", "test_a.py", "--expect", "gpus>=999", code=3).stderr
    assert not (project.path / "ran").exists()
    assert list((project.path / ".disttest/runs").iterdir()) == []


@pytest.mark.parametrize("apart", [True, False], ids=["locked", "control"])
def test_locks_and_serial_files_keep_tests_apart(project, apart):
    body = """
        import glob, os, pathlib, time, pytest

        @pytest.mark.parametrize("number", range(2))
        def test_{0}(number):
            mine, seen = pathlib.Path(f"in-{1}-{{os.getpid()}}"), pathlib.Path("overlap-{1}")
            mine.touch()
            until = time.monotonic() + {2}
            while time.monotonic() < until and not seen.exists():
                if len(glob.glob("in-{1}-*")) > 1:
                    seen.touch()
                time.sleep(0.01)
            mine.unlink()
        """
    for name, shared in (("a", "port"), ("b", "port"), ("c", "file")):
        project.write(f"test_{name}.py", body.format(name, shared, 0.3 if apart else 60))
    overrides = "[{tests: [test_a.py, test_b.py], lock: port}, {tests: [test_c.py], parallel: false}]"
    project.write("suites/all.yaml", f"{{root: .., tests: [.], overrides: {overrides if apart else []}}}")
    assert len(Finished(project, "--suite", "all", "-j", 6, env=light_torch(project))) == 6
    overlaps = sorted(path.name for path in project.path.glob("overlap-*"))
    assert overlaps == ([] if apart else ["overlap-file", "overlap-port"])
