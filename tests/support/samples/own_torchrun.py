"""Tests that call torchrun. Each records what it saw, so that two runners can be compared."""

import asyncio
import contextlib
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

MODULE = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
TORCHRUN = ["torchrun", *MODULE[3:]]
TWO = [*TORCHRUN, "--nproc-per-node=2"]
DESCRIBE = ["worker.py", "describe"]


@pytest.fixture
def record(request, monkeypatch):
    path = Path(os.environ["RECORDS"], request.node.name)
    monkeypatch.setenv("STARTS", f"{path}.starts")
    return lambda *seen: Path(f"{path}.seen").write_text("\n".join(map(str, seen)))


def steady(text):
    """Without torchrun's log lines, times and pids."""
    return re.sub(r"(?m)^\[?[WE]\d+ .*\n|^  (time|error_file|traceback) .*\n|\(pid: \d+\).*", "", text)


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return done.returncode, done.stdout, steady(done.stderr)


def test_script(record):
    record(*run([*TORCHRUN, *DESCRIBE, "two words", ""]))


def test_two_workers(record):
    record(*sorted(subprocess.check_output([*TWO, *DESCRIBE], text=True).splitlines()))


def test_modules_in_another_folder(record):
    path = os.pathsep.join(filter(None, ["..", "/absent", os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, "MINE": "1"}
    record(*run([*MODULE, "-m", "worker", "describe"], cwd="elsewhere", env=env))


def test_asyncio(record):
    async def launch():
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*TORCHRUN, "worker.py", "echo", **pipes)
        return (await process.communicate(b"typed"))[0], await process.wait()

    record(*asyncio.run(launch()))


def test_inherited_streams(record, capfd):
    code = subprocess.call([*TORCHRUN, *DESCRIBE])
    record(code, *map(steady, capfd.readouterr()))


def test_no_python(record):
    record(*run([*TORCHRUN, "--no-python", sys.executable, *DESCRIBE]))


def test_no_python_at_all(record):
    record(*run([*TORCHRUN, "--no-python", "sh", "-c", 'echo $RANK; echo cold/cold > "$STARTS"']))


def test_pytest_as_the_worker(record):
    code, output, _ = run([*TORCHRUN, "-m", "pytest", "-q", "-p", "no:cacheprovider", "inner.py"])
    record(code, re.findall(r"\d+ (?:passed|failed)", output))


def test_exit_handlers_and_threads(record):
    record(*run([*TORCHRUN, "worker.py", "late"]))


def test_a_worker_spawns(record):
    record(*run([*TORCHRUN, "worker.py", "spawn"]))


ENDS = {
    "code": "sys.exit(3)",
    "text": "sys.exit('why')",
    "error": "{}['key']",
    "interrupt": "raise KeyboardInterrupt",
    "signal": "os.kill(os.getpid(), 9)",
}


@pytest.mark.parametrize("how", ENDS)
def test_end(record, how):
    code, _, errors = run([*TORCHRUN, "worker.py", "end", ENDS[how]])
    own = re.split(r"Traceback.*\n.*bin/torchrun|  exitcode", errors)[0]
    record(code, own, re.findall(r"exitcode  : (-?\d+)", errors))


def test_draws_differ(record):
    record(len(set(run([*TWO, "worker.py", "draw"])[1].split())))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def sleeping(**options):
    process = subprocess.Popen([*TORCHRUN, "worker.py", "sleep"], stdout=subprocess.PIPE, **options)
    worker, parent = map(int, process.stdout.readline().split())
    assert parent == process.pid
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    return process, worker


def test_terminate(record):
    process, worker = sleeping()
    same_group = os.getpgid(process.pid) == os.getpgrp()
    process.terminate()
    record(same_group, process.communicate(), process.returncode, is_gone(worker))


def test_a_signal_handler_waits_too(record):
    (process, _), seen = sleeping(), []
    handler = signal.signal(signal.SIGALRM, lambda *_: seen.append(os.waitpid(process.pid, os.WNOHANG)))
    for count in range(1, 50):
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while len(seen) < count:
            assert process.poll() is None
    signal.signal(signal.SIGALRM, handler)
    process.terminate()
    record(set(seen), process.wait())


def test_kill_a_new_session(record):
    process, worker = sleeping(start_new_session=True)
    (child,) = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGKILL)
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    if hasattr(os, "pidfd_open"):
        select.select([os.pidfd_open(process.pid)], [], [])
    os.killpg(os.getpgid(process.pid), signal.SIGKILL)  # Allowed until it has been waited for.
    record(child.pid == worker, ended[2:], process.poll(), is_gone(worker))
    child.kill()


def test_variables_that_are_read_at_start(record):
    changes = ({"OMP_NUM_THREADS": "2"}, {"OMP_NUM_THREADS": "3"}, {"PYTHONOPTIMIZE": "1"})
    command = [*TORCHRUN, "worker.py", "end", "print(torch.get_num_threads(), __debug__)"]
    record(*(run(command, env={**os.environ, **each}) for each in changes))


def test_accelerate(record):
    record(*run([sys.executable, "bin/accelerate", *TORCHRUN[1:], *DESCRIBE]))


def test_a_variable_set_by_the_script(record):
    record(*run([*TORCHRUN, "early.py", "draw"])[::2])


def test_a_variable_set_by_its_import(record):
    record(*run([*TORCHRUN, "worker.py", "helper"]))


def test_a_variable_set_by_its_fork(record):
    record(*run([*TORCHRUN, "worker.py", "forked"]))


def test_a_module_in_the_way(record):
    record(*run([*TORCHRUN, "shadow/worker.py", "end", "import psutil; print(psutil.__file__)"]))


def test_shell(record):
    record(*run(" ".join([*TORCHRUN, *DESCRIBE, "| sort"]), shell=True))


def test_system(record, capfd):
    record(os.system(" ".join([*TORCHRUN, *DESCRIBE])), capfd.readouterr().out)


def test_another_umask(record):
    previous = os.umask(0o077)
    record(*run([*TORCHRUN, "worker.py", "end", "print(os.umask(0))"]))
    os.umask(previous)


def test_a_spy_on_waitpid(record):
    with mock.patch("os.waitpid", wraps=os.waitpid):
        process = subprocess.Popen([*TORCHRUN, "worker.py", "end", "sys.exit(3)"])
    record(process.wait())


def test_other_programs_call_no_mock(record):
    names = ("builtins.open", "shutil.which", "os.open", "os.write", "os.getsid", "os.path.isfile")
    with contextlib.ExitStack() as patches:
        mocks = [patches.enter_context(mock.patch(name)) for name in names]
        codes = subprocess.call(["true"]), subprocess.call([sys.executable, "-c", ""]), os.system("true")
    record(codes, [each.call_count for each in mocks])


def test_other_pythons(record):
    plain = [sys.executable, "worker.py", "end", "pass"]
    record(run(plain, env={**os.environ, "RANK": "0", "LOCAL_RANK": "0"}))


def test_bad_arguments(record):
    with pytest.raises(FileNotFoundError) as raised:
        subprocess.run([*TORCHRUN, *DESCRIBE], cwd="absent")
    for words, variables in (["a\0"], {}), ([], {"A=B": ""}), ([], {"A": "\0"}):
        with pytest.raises(ValueError):
            subprocess.run([*TORCHRUN, *DESCRIBE, *words], env={**os.environ, **variables})
    record(raised.value, run([*TORCHRUN, "absent.py"])[0])
