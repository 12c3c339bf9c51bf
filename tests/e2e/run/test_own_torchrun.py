"""Tests that call torchrun themselves: warm, watched by rank, and otherwise as under pytest."""

import os
import shutil
import subprocess
import sys

import pytest

from support.light_torch import light_torchrun
from support.project import FOREIGN
from support.runs import SAMPLES, Finished, add_sample, as_under_nohup, line_of

PATH = {"PATH": os.pathsep.join((os.path.dirname(sys.executable), *os.get_exec_path()))}
# How the launcher and the worker started, where that is not warm for both.
STARTS = {
    "test_no_python_at_all": "cold/cold",
    "test_a_spy_on_waitpid": "cold/warm",
    "test_a_variable_set_by_the_script": "warm/warm cold/cold",  # The first attempt is void.
    "test_a_variable_set_by_its_import": "warm/warm cold/cold",
    "test_a_module_in_the_way": "warm/cold",
    "test_other_pythons": "warm/cold",  # Its parent is the test.
    "test_accelerate": "cold/warm",
    "test_shell": "cold/warm",
    "test_system": "cold/warm",
}
INNER = """
    import runpy, sys
    from torch.distributed import is_available

    def test_passes():
        sys.argv[1:] = ["draw"]
        runpy.run_path("worker.py", run_name="__main__")

    def test_fails():
        assert is_available is None
"""
FAILING = """
    import pytest, subprocess
    from test_own_torchrun import TORCHRUN, TWO, record

    def test_fails(record):
        subprocess.run([*TWO, "worker.py", "fail"], check=True)

    def test_exits(record):
        subprocess.run([*TWO, "worker.py", "end", "os._exit(4) if RANK else time.sleep(600)"])  # As expected.
        subprocess.run([*TWO, "worker.py", "end", "sys.exit(3) if RANK else time.sleep(600)"], check=True)

    @pytest.mark.disttest(launch="self", timeout=5)
    def test_hangs(record):
        subprocess.run([*TWO, "worker.py", "end", "print('I am', RANK); RANK and sleep()"])

    def test_leaves_it_running(record):
        subprocess.Popen([*TORCHRUN, "worker.py", "sleep"], stdout=subprocess.PIPE).stdout.readline()
"""
SERVER = """
    import pytest
    from test_own_torchrun import sleeping

    @pytest.fixture(scope="module")
    def server():
        process, _ = sleeping()
        yield process
        process.terminate()
        process.wait()

    @pytest.mark.parametrize("turn", range(4))
    def test_it_runs(server, turn):
        assert server.poll() is None
"""
IGNORED = """
    import signal
    from test_own_torchrun import TORCHRUN, record, run

    HANDLERS = "[signal.getsignal(number) for number in (1, 2, 3, signal.SIGPIPE, signal.SIGALRM)]"

    def test_inherited(record):
        record(eval(HANDLERS)[:3], run([*TORCHRUN, "worker.py", "end", f"print({HANDLERS}[:3])"]))

    def test_changed(record):
        changes = {1: print, 2: signal.SIG_DFL, signal.SIGPIPE: print, signal.SIGALRM: signal.SIG_IGN}
        before = {number: signal.signal(number, handler) for number, handler in changes.items()}
        record(run([*TORCHRUN, "worker.py", "end", f"print({HANDLERS})"]))
        for number, handler in before.items():
            signal.signal(number, handler)
"""
TRAINING = """
    import os, sys, torch, torch.distributed as dist
    from torch.distributed.elastic.multiprocessing.errors import record

    # Kept, since torch 2.4 can deadlock where gloo's thread frees a tensor while its group is destroyed.
    DRAW, DRAWS = torch.rand(4), [torch.zeros(4), torch.zeros(4)]

    @record
    def main():
        with open(os.environ["STARTS"], "a") as file:
            print("warm" if "disttest.runner.worker.main" in sys.modules else "cold", file=file)
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            raise RuntimeError("the first time")
        dist.init_process_group("gloo")
        dist.all_gather(DRAWS, DRAW)
        print("equal", DRAWS[0].equal(DRAWS[1]), "threads", torch.get_num_threads())
        dist.destroy_process_group()

    main()
"""
REAL = """
    import glob, pathlib
    from test_own_torchrun import TWO, record, run

    def test_restarts_and_logs(record, tmp_path):
        options = ["--max-restarts=1", f"--log-dir={tmp_path}", "--tee=1", "--redirects=2"]
        code, output, _ = run([*TWO, *options, "training.py"])
        logs = [path.read_text() for path in sorted(tmp_path.glob("*/attempt_1/*/stdout.log"))]
        errors = "".join(path.read_text() for path in tmp_path.glob("*/attempt_0/*/error.json"))
        record(code, *sorted(output.splitlines()), logs, "RuntimeError: the first time" in errors)
"""


def write_project(project):
    worker = (SAMPLES / "torchrun_worker.py").read_text()
    early = 'import os\nos.environ["OMP_NUM_THREADS"] = "2"\n'
    files = {"worker.py": worker, "shadow/worker.py": worker, "shadow/psutil.py": "", "elsewhere/empty": ""}
    files["bin/accelerate"] = "from torch.distributed.run import main\nmain()\n"
    files["inner.py"] = INNER
    for name, text in {**files, "early.py": early + worker, "sets_a_variable.py": early}.items():
        project.write(name, text)
    return add_sample(project, "own_torchrun")


class Records:
    """The folder into which the tests of one run write."""

    def __init__(self, project, env):
        self.folder = project.path / "records"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.env = {**PATH, **env, "RECORDS": str(self.folder)}

    def read(self, kind):
        return {path.stem: path.read_text() for path in self.folder.glob(f"*.{kind}")}

    def starts(self):
        return {name: set(text.split()) for name, text in self.read("starts").items()}


def under_pytest(project, target, env, **options):
    records = Records(project, env)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    command = [sys.executable, "-m", "pytest", "-q", target]
    subprocess.run(command, cwd=project.path, env={**inherited, **records.env}, check=True, **options)
    return records.read("seen")


@pytest.fixture(scope="module")
def light(module_project):
    write_project(module_project)
    return light_torchrun(module_project)


@pytest.fixture(scope="module")
def compared(module_project, light):
    expected = under_pytest(module_project, "test_own_torchrun.py", light)
    records = Records(module_project, light)
    run = Finished(module_project, "test_own_torchrun.py", "--no-confirm", env=records.env)
    return expected, records.read("seen"), records.starts(), run


def test_a_test_sees_what_it_sees_under_pytest(compared):
    expected, seen, _, run = compared
    assert expected.keys() == run.keys()
    for name in expected:
        assert seen[name] == expected[name], name


def test_launches_are_warm_unless_that_would_differ(compared):
    _, _, starts, run = compared
    launching = run.keys() - {"test_bad_arguments", "test_other_programs_call_no_mock"}
    assert starts == {name: {*STARTS.get(name, "warm/warm").split()} for name in launching}
    reasons = {name: result.attempts[0].start_reason for name, result in run.items()}
    assert "early.py:2 sets OMP_NUM_THREADS" in reasons["test_a_variable_set_by_the_script"]
    assert "shadow/psutil.py takes the place" in reasons["test_a_module_in_the_way"]
    assert reasons["test_script"] == ""


@pytest.mark.parametrize("start", ["warm", "cold"])
def test_workers_are_reported_by_rank(module_project, light, start):
    module_project.write("test_failing.py", FAILING)
    records = Records(module_project, light)
    options = ["--no-confirm", *(["--cold"] if start == "cold" else [])]
    run = Finished(module_project, "test_failing.py", *options, code=1, env=records.env)
    assert set.union(*records.starts().values()) == {f"{start}/{start}"}
    fails, exits, hangs = (run[f"test_{name}"].attempts[0] for name in ("fails", "exits", "hangs"))
    assert fails.message == "rank 1: ValueError: only here"
    assert 'raise ValueError("only here")' in fails.details and "CalledProcessError" in fails.details
    assert {rank.name: rank.status for rank in fails.ranks}.items() >= {
        "rank 0": "stopped",
        "rank 1": "failed",
    }.items()
    assert exits.message == "rank 1 exited with code 3"
    line = line_of("torchrun_worker", "# stuck").partition(":")[2]
    assert hangs.message.endswith(f"in body: rank 1 is at worker.py:{line}")
    assert [rank.output for rank in hangs.ranks if rank.name == "rank 0"] == ["I am 0\n"]
    assert run["test_leaves_it_running"].outcome == "passed"
    assert "(torchrun" in run.stderr


def test_a_launch_from_a_shared_fixture_serves_all_its_tests(module_project, light):
    module_project.write("test_server.py", SERVER)
    records = Records(module_project, light)
    env = {**records.env, "STARTS": str(records.folder / "server.starts")}
    Finished(module_project, "test_server.py", "--no-confirm", env=env)
    assert records.starts() == {"server": {"warm/warm"}}


def test_a_failure_is_confirmed_in_new_interpreters(module_project, light):
    module_project.write("test_failing.py", FAILING)
    records = Records(module_project, light)
    Finished(module_project, "test_failing.py::test_fails", code=1, env=records.env)
    starts = records.read("starts")["test_fails"].split()
    assert (starts[0], starts[-1]) == ("warm/warm", "cold/cold")


def test_the_real_torchrun_restarts_and_logs_as_under_pytest(project):
    write_project(project)
    project.write("training.py", TRAINING)
    project.write("test_real.py", REAL)
    expected = under_pytest(project, "test_real.py", {})
    records = Records(project, {})
    Finished(project, "test_real.py", "--no-confirm", env=records.env)
    assert records.read("seen") == expected
    assert {"0", "[default0]:equal False threads 1", "True"} <= {
        *expected["test_restarts_and_logs"].splitlines()
    }
    assert records.starts() == {"test_restarts_and_logs": {"warm"}}


def test_signals_that_the_caller_ignores_reach_tests_and_warm_launches(module_project, light):
    module_project.write("test_ignored.py", IGNORED)
    expected = under_pytest(module_project, "test_ignored.py", light, preexec_fn=as_under_nohup)
    assert expected["test_inherited"].count("SIG_IGN") == 6
    for start, flags in {"warm": (), "cold": ("--cold",)}.items():
        records = Records(module_project, light)
        module_project.disttest("run", "test_ignored.py", *flags, env=records.env, preexec_fn=as_under_nohup)
        assert records.read("seen") == expected
        assert records.starts() == {name: {f"{start}/{start}"} for name in expected}
