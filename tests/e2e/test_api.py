"""`disttest.run`, `load` and `compare`, each called from a program of its own."""

import json
import os
import signal
import subprocess
import sys
import uuid

import pytest

import disttest
from support.documented import shown_file
from support.light_torch import light_torch
from support.project import FOREIGN
from support.reports import case, junit
from support.runs import TAG, results_in, survivors, wait_until

TESTS = "def test_good(): pass\ndef test_bad(): assert 0"

CALLER = """
    import asyncio, json, os, resource, signal, subprocess, sys, threading, psutil
    import disttest

    def state():
        return (
            [signal.getsignal(number) for number in signal.valid_signals()],
            signal.pthread_sigmask(signal.SIG_BLOCK, ()),
            os.getcwd(),
            dict(os.environ),
            resource.getrlimit(resource.RLIMIT_NOFILE),
            [child.pid for child in psutil.Process().children(recursive=True)],
            psutil.Process().num_fds(),
            threading.active_count(),
        )

    async def in_a_loop():
        direct = disttest.run(["test_a.py"], cwd="tests", out="../first", fail_fast=True, confirm=False)
        calls = ({"resume": "first", "quiet": True}, {"paths": "tests", "keyword": "none", "quiet": True})
        return [direct, *await asyncio.gather(*(asyncio.to_thread(disttest.run, **each) for each in calls))]

    resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
    child = subprocess.Popen(["sh", "-c", "exit 7"])
    before = state()
    runs = asyncio.run(in_a_loop())
    assert state() == before
    assert child.wait() == 7
    assert "torch" not in sys.modules
    try:
        disttest.run("tests/test_b.py", quiet=True)
    except disttest.InputError as error:
        runs = [[run.exit_code, [each.outcome for each in run.results], str(run.path)] for run in runs]
        print(json.dumps([str(error), *runs]))
    """


def start(project, program, **env):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    return subprocess.Popen(
        [sys.executable, project.write("program.py", program)],
        cwd=project.path,
        env={**inherited, **light_torch(project), **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_runs_leave_the_caller_as_it_was(project):
    project.write("tests/test_a.py", TESTS + "\ndef test_last(): pass")
    stdout, stderr = start(project, CALLER).communicate(timeout=200)
    assert stdout.count("FAILED") == 1, stderr
    error, first, resumed, empty = json.loads(stdout.splitlines()[-1])
    assert "did you mean 'tests/test_a.py'" in error
    assert first[:2] == [1, ["passed", "failed", "not_run"]]
    assert resumed == [1, ["passed", "failed", "passed"], str(project.path / "first")]
    assert empty == [5, [], "None"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_ends_with_its_caller_and_is_reported(project, number):
    project.write("test_a.py", "import time\ndef test_stuck(): open('stuck', 'w'); time.sleep(600)")
    tag = uuid.uuid4().hex
    program = """
        import disttest, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        disttest.run("test_a.py", out="out")
        """
    caller = start(project, program, **{TAG: tag})
    wait_until(lambda: (project.path / "stuck").exists() or caller.poll() is not None)
    caller.send_signal(number)
    caller.communicate(timeout=100)
    assert caller.returncode == -number
    wait_until(lambda: not survivors(tag), 30)
    assert results_in(project.path / "out")["test_stuck"].outcome == "not_run"
    assert (project.path / "out/junit.xml").exists()


def test_the_example_of_the_manual(project):
    project.write("tests/test_a.py", TESTS)
    cases = (case(name, classname="tests.test_a") for name in ("test_good", "test_bad"))
    project.write("reference.xml", junit(*cases))
    program = start(project, shown_file("ci.md", "nightly.py"))
    assert program.communicate(timeout=200) == ("tests/test_a.py::test_bad failed\nparity is 50%\n", "")
    assert program.returncode == 1


def test_importing_the_package_imports_nothing_else():
    code = "import sys; before = set(sys.modules); import disttest; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["disttest"]


def test_a_truncated_report_is_neither_green_nor_complete(project):
    whole = project.write("whole.xml", junit(case("test_a"), case("test_b")))
    cut = project.write("cut.xml", whole.read_text().partition('name="test_b"')[0])
    assert (disttest.load(whole).exit_code, disttest.load(cut).exit_code) == (0, 1)
    comparison = disttest.compare(cut, whole, project=project.path)
    assert (comparison.parity, comparison.complete) == (50, False)
    assert [(gap.id, gap.status) for gap in comparison.gaps] == [("test_a.py::TestA::test_b", "missing")]


@pytest.mark.parametrize("wrong", [{"jobs": 0}, {"retries": "2"}, {"timeout": -1}, {"cwd": "/no/such"}])
def test_wrong_values_are_refused(project, wrong):
    project.write("tests/test_a.py", TESTS)
    with pytest.raises(disttest.InputError, match=next(iter(wrong)).replace("jobs", "-j")):
        disttest.run("tests", **{"cwd": project.path, **wrong})
