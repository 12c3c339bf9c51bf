"""A look into a hang before its timeout: `stacks`, Ctrl-C and `--hold`."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import takewhile

import pytest

from disttest.report.journal import read_journal
from disttest.runner.system import processes
from support.light_torch import with_light_torch
from support.runs import TAG, results_in, survivors, wait_until

pytestmark = with_light_torch
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
NATIVE = {"DISTTEST_PYSTACK": "1"}

# A signal or a stop would end the first two waits, and the test would pass.
HANG = """
    import ctypes, os, pathlib, select, time
    import pytest

    @pytest.mark.disttest(world_size=3)
    def test_hang(rank):
        poller, event = select.epoll(), ctypes.create_string_buffer(16)
        pathlib.Path(f"at-{rank}-{os.getpid()}").touch()
        if rank == 0:
            ctypes.CDLL(None).epoll_wait(poller.fileno(), event, 1, -1)
        elif rank == 1:
            ctypes.PyDLL(None).sleep(600)
        else:
            time.sleep(600)
"""
WHERE = "rank 0 is at test_hang.py:9; rank 1 is at test_hang.py:11; rank 2 is at test_hang.py:13"


@contextmanager
def live(project, *args, env=None, ranks=3):
    """A run whose ranks all wait. It must leave no process."""
    tag = uuid.uuid4().hex
    with project.start(
        "run", "--out", "out", *args, env={TAG: tag, **NO_PLUGINS, **(env or {})}, start_new_session=True
    ) as run:
        try:
            wait_until(lambda: len(pids(project)) == ranks or run.poll() is not None)
            wait_until(lambda: all(processes.state(pid) in ("S", "T", "t") for pid in pids(project)))
            yield run
        finally:
            run.kill()
    assert survivors(tag) == []


def pids(project):
    return [int(file.name.rpartition("-")[2]) for file in sorted(project.path.glob("at-*"))]


def test_stacks_ends_no_wait_and_ctrl_c_keeps_the_evidence(project):
    project.write("test_hang.py", HANG)
    with live(project, "test_hang.py") as run:
        assert WHERE in project.disttest("stacks").stdout
        os.killpg(run.pid, signal.SIGINT)
        shown, _ = run.communicate()
    assert run.returncode == 130
    assert f"interrupted: {WHERE}" in shown and "Stack of rank 1" in shown
    assert results_in(project.path / "out")["test_hang"].outcome == "not_run"
    assert not read_journal(project.path / "out").is_settled("test_hang.py::test_hang")
    assert "line 11, in test_hang" in (project.path / "out/junit.xml").read_text()
    assert "is not live" in project.disttest("stacks", "out", code=2).stderr


@pytest.mark.skipif(not find_spec("pystack"), reason="needs PyStack")
def test_a_held_test_is_reported_as_its_timeout_whatever_the_user_does(project):
    source = HANG.replace("world_size=3", "world_size=1").replace("rank == 0", "rank == 2")
    project.write("test_hang.py", source + "\n    def test_later(): pass\n")
    with live(project, "test_hang.py", "--hold", "--timeout", "0.5", env=NATIVE, ranks=1) as run:
        said = "".join(takewhile(lambda line: "held for a debugger" not in line, run.stderr))
        assert re.search(r"Native frames of rank 0 .*\n +The main thread:\n +\w*(sleep|select)", said)
        (pid,) = pids(project)
        assert run.stderr.readline().endswith(f"gdb -p {pid}\n")
        assert f"kill -USR1 {run.pid}" in run.stderr.readline()
        assert processes.state(pid) == "T"
        os.kill(pid, signal.SIGKILL)
        run.terminate()
        run.communicate()
    results = results_in(project.path / "out")
    assert (run.returncode, results["test_later"].outcome) == (130, "not_run")
    (attempt,) = results["test_hang"].attempts
    assert attempt.message == "timed out after 0.5 s in body: rank 0 is at test_hang.py:13"


def test_ctrl_c_under_pytest_shows_where_it_ended_the_ranks(project):
    project.write(
        "test_hang.py",
        """
        import multiprocessing, os, pathlib, time

        def work():
            pathlib.Path(f"at-0-{os.getpid()}").touch(); time.sleep(600)

        def test_hang():
            (child := multiprocessing.get_context("fork").Process(target=work)).start()
            child.join()
        """,
    )
    command = [sys.executable, "-m", "pytest", "-p", "disttest.plugin", "--disttest"]
    env = {**os.environ, **NO_PLUGINS}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.path, env=env, start_new_session=True, **pipes) as run:
        wait_until(lambda: pids(project) and processes.is_asleep(pids(project)[0]))
        os.killpg(run.pid, signal.SIGINT)
        assert "test_hang was interrupted\n  rank 0 is at test_hang.py:4" in run.communicate()[1]
    assert run.returncode == pytest.ExitCode.INTERRUPTED


def test_what_cannot_work_is_refused(project):
    assert "no `disttest run` of yours is live" in project.disttest("stacks", code=2).stderr
    assert "--hold is for local runs" in project.disttest("run", "--hold", "--executor=slurm", code=2).stderr
