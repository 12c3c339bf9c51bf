"""Nothing lost and nothing left behind, however a run or its templates end."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest
from junitparser import Error, JUnitXml

from support.light_torch import light_torch, with_light_torch
from support.runs import TAG, Finished, results_in, survivors, wait_until

STUCK = """
    import os, pathlib, subprocess, time, pytest

    @pytest.mark.parametrize("name", ["first", "stuck", "last"])
    def test_step(name):
        with open("ran", "a") as file:
            print(name, file=file)
        if name == "stuck" and not os.path.exists("go-on"):
            subprocess.run("setsid sleep 600 >&- 2>&- &", shell=True)
            pathlib.Path("stuck").touch()
            time.sleep(600)
    """


def cases(path):
    return {case.name: case.result for suite in JUnitXml.fromfile(str(path)) for case in suite}


@pytest.fixture
def stuck(project, tmp_path_factory):
    """Starts a run, and returns once it is stuck in its second test."""
    tag, temporary = uuid.uuid4().hex, tmp_path_factory.mktemp("t")
    started = []

    def start(*flags):
        project.write("test_stuck.py", STUCK)
        env = {TAG: tag, "TMPDIR": str(temporary), **light_torch(project)}
        arguments = ("run", "test_stuck.py", "--out", "out", "--junit", "report.xml", *flags)
        started.append(project.start(*arguments, env=env, start_new_session=True))
        wait_until((project.path / "stuck").exists)
        return started[0]

    yield start
    started[0].kill()
    started[0].communicate()
    wait_until(lambda: not survivors(tag), 30)
    assert os.listdir(temporary) == []


@pytest.mark.parametrize(("number", "flags"), [(signal.SIGINT, ()), (signal.SIGTERM, ("--cold",))])
def test_an_interrupted_run_writes_a_whole_report(project, stuck, number, flags):
    run = stuck(*flags)
    os.killpg(run.pid, number)
    stdout, stderr = run.communicate(timeout=60)
    assert run.returncode == 130, stderr
    assert "1 passed, 2 not run" in stdout
    assert "disttest run --resume out" in stderr
    results = cases(project.path / "report.xml")
    assert [[type(each) for each in result] for result in results.values()] == [[], [Error], [Error]]


@pytest.mark.parametrize("flags", [(), ("--cold",), ("--world-size", 2)], ids=["warm", "cold", "ranks"])
def test_a_killed_run_is_reported_from_its_journal_and_resumed(project, stuck, flags):
    project.write("report.xml", "<testsuite/>")
    run = stuck(*flags)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert not (project.path / "report.xml").exists()
    with (project.path / "out/journal.jsonl").open("a") as journal:
        journal.write('{"result":{"id":"test_stuck.py::test_step[stuck]","outcome":"pas')
    project.disttest("report", "out", "--junit", "built.xml", code=1)
    assert [bool(result) for result in cases(project.path / "built.xml").values()] == [False, True, True]

    (project.path / "go-on").touch()
    (project.path / "ran").unlink()
    resumed = project.disttest("run", "--resume", "out", env={**light_torch(project), "NCCL_PROTO": "LL"})
    assert "from before and after a change: NCCL_PROTO unset -> LL\n" in resumed.stdout
    assert set((project.path / "ran").read_text().split()) == {"stuck", "last"}
    assert list(cases(project.path / "report.xml").values()) == [[], [], []]

    journal = (project.path / "out/journal.jsonl").read_bytes()
    assert "leave out" in project.disttest("run", "--resume", "out", "-k", "other", code=2).stderr
    assert (project.path / "out/journal.jsonl").read_bytes() == journal


def test_two_runs_do_not_disturb_each_other(project, stuck):
    first = stuck()
    refused = project.disttest("run", "test_stuck.py", "--out", "out", code=3, env=light_torch(project))
    assert "another run is writing to out" in refused.stderr
    project.disttest("run", "test_stuck.py", "-k", "last", env=light_torch(project))
    assert first.poll() is None
    assert results_in(project.path / "out")["test_step[first]"].outcome == "passed"


@with_light_torch
def test_a_run_interrupted_while_it_collects_names_its_files(project):
    project.write("test_slow.py", "import pathlib, time\npathlib.Path('importing').touch()\ntime.sleep(600)")
    run = project.start("run", "test_slow.py", "--junit", "report.xml")
    wait_until((project.path / "importing").exists)
    run.terminate()
    run.communicate(timeout=60)
    assert run.returncode == 130
    assert [[type(each) for each in result] for result in cases(project.path / "report.xml").values()] == [
        [Error]
    ]


STRIKE = """
    import multiprocessing, os, pathlib, psutil, signal, subprocess, pytest

    def strike(generations, name):
        once = pathlib.Path(f"struck-{name}")
        if not once.exists():
            once.touch()
            subprocess.run("setsid sleep 600 >&- 2>&- &", shell=True)
            ancestors = psutil.Process().parents()[:generations]
            assert not any("test_above.py" in each.cmdline() for each in ancestors), "that is the runner"
            ancestors[-1].send_signal(signal.Signals[name])
"""
ABOVE_AN_ISOLATED_TEST = ["session", "its host", "libraries", "their host", "keeper"]


def striking(project, tests, code=0):
    project.write("test_above.py", STRIKE + tests)
    flags = ("--timeout", 60, "--isolation", "test")
    return Finished(project, "test_above.py", *flags, code=code, env=light_torch(project))


@pytest.mark.parametrize("struck", ABOVE_AN_ISOLATED_TEST)
def test_templates_that_die_or_stop_are_replaced(project, struck):
    """A run has one death, since that changes the line of ancestors."""
    tests = f"""
    @pytest.mark.parametrize("name", ["SIGSTOP", "SIGKILL"])
    def test_above(name):
        strike({ABOVE_AN_ISOLATED_TEST.index(struck) + 1}, name)

    def test_next():
        pass
    """
    run = striking(project, tests)
    assert [(result.outcome, len(result.attempts)) for result in run.values()] == [("passed", 1)] * 3
    if struck == "session":
        assert "started over" in run["test_above[SIGKILL]"].warnings[0]


def test_the_template_of_a_rank_is_replaced_and_a_test_that_always_kills_its_own_fails(project):
    tests = """
    @pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
    def test_above_a_rank(name):
        rank = multiprocessing.get_context("spawn").Process(target=strike, args=(1, name))
        rank.start()
        rank.join()
        assert rank.exitcode == 0

    def test_always_kills_its_parent():
        os.kill(os.getppid(), signal.SIGKILL)
    """
    run = striking(project, tests, code=1)
    assert "does it kill its parent?" in run.pop("test_always_kills_its_parent").failure.message
    assert [(result.outcome, len(result.attempts)) for result in run.values()] == [("passed", 1)] * 2


@pytest.mark.parametrize(
    ("flag", "path", "cause"),
    [
        ("--junit", "test_a.py/report.xml", "test_a.py/report.xml"),
        ("--junit", "/dev/full", "No space left on device"),
        ("--out", "test_a.py/run", "test_a.py/run"),
        ("--out", "full", "No space left on device"),
    ],
)
def test_unwritable_output_is_found_before_any_test(project, flag, path, cause):
    project.write("test_a.py", "def test_a(): open('ran', 'w')")
    (project.path / "full").mkdir()
    (project.path / "full/journal.jsonl").symlink_to("/dev/full")
    stderr = project.disttest("run", "test_a.py", flag, path, code=3).stderr
    assert stderr.startswith("error: cannot write")
    assert cause in stderr
    assert not (project.path / "ran").exists()


@with_light_torch
def test_a_disk_that_fills_in_mid_run_ends_it_plainly(project):
    project.write(
        "test_a.py",
        """
        import pathlib, psutil, resource, time

        def test_first(): pass

        def test_fills():
            # A session goes on to the next test while the runner is still recording the last.
            while '"outcome":"passed"' not in pathlib.Path("out/journal.jsonl").read_text(): time.sleep(0.01)
            runner = [each for each in psutil.Process().parents() if "--out" in each.cmdline()][0]
            runner.rlimit(resource.RLIMIT_FSIZE, (1, 1))
        """,
    )
    stderr = project.disttest("run", "test_a.py", "--out", "out", code=3).stderr
    assert "error: cannot write out/journal.jsonl" in stderr
    outcomes = {name: result.outcome for name, result in results_in(project.path / "out").items()}
    assert outcomes == {"test_first": "passed", "test_fills": "not_run"}


def test_a_journal_of_a_later_format_is_refused(project):
    project.write("out/journal.jsonl", '{"journal": 99, "run": {}}\n')
    assert "upgrade disttest" in project.disttest("run", "--resume", "out", code=2).stderr


@with_light_torch
def test_an_error_in_a_callback_of_the_event_loop_ends_the_run(project):
    script = """
        from disttest.runner.runner import Runner
        from disttest.runner.workers import Workers

        with Workers() as workers, Runner(workers, []) as runner:
            workers.loop.call_soon(lambda: 1 / 0)
            runner.detect()
        """
    process = subprocess.run([sys.executable, project.write("x.py", script)], capture_output=True, text=True)
    assert (process.returncode, process.stderr.splitlines()[-1]) == (1, "ZeroDivisionError: division by zero")


def test_nothing_stays_below_a_dead_keeper_for_a_killed_runner_to_leave(stuck):
    runner = psutil.Process(stuck().pid)
    (keeper,) = runner.children()
    below = keeper.children(recursive=True)
    for process in below:
        process.suspend()
    keeper.kill()

    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(lives, below)))
    assert len(below) >= 4
    wait_until(lambda: len([each for each in runner.children(recursive=True) if lives(each)]) >= len(below))
