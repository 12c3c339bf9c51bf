"""Taking stacks does not change the hang that they are to show."""

import asyncio
import subprocess
import sys
import time

from disttest.runner.attempt.diagnosis import take_stacks
from disttest.runner.protocol.names import STACK_SIGNAL
from disttest.runner.system import processes
from support.runs import wait_until

# Any signal ends the C library's `sleep`, and this process then frees its peer.
LATE = 'print(file=sys.stderr, flush=True); ctypes.PyDLL(None).sleep(600); print("go", flush=True)'
WAITING = "print(file=sys.stderr, flush=True); input()"


def start(folder, name, line, **pipes):
    (folder / f"{name}.py").write_text(
        "import ctypes, faulthandler, sys, time\n"
        f"faulthandler.register({STACK_SIGNAL}, open('{name}.stacks', 'w'))\n"
        f"{line}\n"
        "time.sleep(600)\n"
    )
    process = subprocess.Popen([sys.executable, f"{name}.py"], cwd=folder, stderr=subprocess.PIPE, **pipes)
    process.stderr.readline()
    wait_until(lambda: processes.is_asleep(process.pid))
    return process


def test_a_process_that_the_signal_wakes_does_not_move_its_peer(tmp_path, monkeypatch):
    def on_a_busy_machine(pid, number, send=processes.signal_main_thread):
        send(pid, number)
        time.sleep(0.3)

    monkeypatch.setattr(processes, "signal_main_thread", on_a_busy_machine)
    with (
        start(tmp_path, "late", LATE, stdout=subprocess.PIPE) as late,
        start(tmp_path, "waiting", WAITING, stdin=late.stdout) as waiting,
    ):
        try:
            files = {late.pid: f"{tmp_path}/late.stacks", waiting.pid: f"{tmp_path}/waiting.stacks"}
            stacks = asyncio.run(take_stacks(files))
        finally:
            late.kill()
            waiting.kill()
    assert [stacks[pid].place()[0] for pid in files] == ["late.py:3", "waiting.py:3"]
