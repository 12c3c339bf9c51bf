"""Running PyStack, which reads the stacks of a process from outside."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from importlib.util import find_spec
from typing import NamedTuple

from disttest.runner.system import processes

SWITCH = "DISTTEST_PYSTACK"
ABSENT = "PyStack is not installed: pip install pystack"
PATIENCE = 20.0
"""The seconds that PyStack gets for all the processes of a test."""
_REFUSED = (
    "ptrace is not permitted: end any debugger, give a container --cap-add SYS_PTRACE, "
    "or set kernel.yama.ptrace_scope to 1 or 0"
)
_running: set[subprocess.Popen[bytes]] = set()
"""Those of all tests, which share the cores."""


class Reading(NamedTuple):
    printed: str = ""
    problem: str = ""
    """Why there is nothing, and what to do. Empty where the user has turned PyStack off."""


def _command() -> list[str]:
    if find_spec("pystack"):
        return [sys.executable, "-m", "pystack"]
    return [os.path.abspath(found)] if (found := shutil.which("pystack")) else []


async def read(pids: Collection[int], *, native: bool, patience: float = PATIENCE) -> dict[int, Reading]:
    """For native frames PyStack stops the process. Otherwise it only reads its memory."""
    if os.environ.get(SWITCH) == "0" or not pids:
        return dict.fromkeys(pids, Reading())
    if not (command := _command()):
        return dict.fromkeys(pids, Reading(problem=ABSENT))
    command += ["remote", "--no-color", "--native-all" if native else "--no-block"]
    deadline, late = time.monotonic() + patience, Reading(problem=f"PyStack took more than {patience:g} s")

    async def of(pid: int) -> Reading:
        while len(_running) >= len(os.sched_getaffinity(0)) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        try:
            return (time.monotonic() < deadline and await _run(command, pid, native, deadline)) or late
        except OSError as error:
            return Reading(problem=f"PyStack cannot start: {error.strerror}")

    return dict(zip(pids, await asyncio.gather(*map(of, pids)), strict=True))


async def _run(command: list[str], pid: int, native: bool, deadline: float) -> Reading | None:
    was_running = processes.state(pid) != "T"
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        tool = subprocess.Popen(
            [*command, str(pid)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",  # No file of the project may stand in for one of its modules.
            env={**os.environ, "DEBUGINFOD_URLS": ""},  # It would download symbols.
            start_new_session=True,
        )
        _running.add(tool)
        try:
            while tool.poll() is None and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            _running.remove(tool)
            code = tool.poll()
            tool.kill()
            tool.wait()
            if code != 0 and native and was_running:  # Its signal to stop may still be pending.
                processes.send_signal([pid], signal.SIGCONT)
        output.seek(0)
        printed = output.read()
    if code is None or code == 0:
        return None if code is None else Reading(printed)
    if "not permitted" in printed or "Permission denied" in printed:
        return Reading(problem=_REFUSED)
    last = printed.strip().rpartition("\n")[2].strip("💀 ")[:200]
    return Reading(problem=f"PyStack failed: {last or f'exit code {code}'}")
