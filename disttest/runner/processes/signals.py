"""Taking the stacks of our processes, and ending them."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping

from disttest.core.errors import CannotRun
from disttest.runner.attempt.stacks import Stack, parse_stack
from disttest.runner.protocol.launch import STACK_SIGNAL
from disttest.runner.system import processes

_STACK_PATIENCE = 3.0
_TERM_PATIENCE = 2.0
_KILL_PATIENCE = 120.0
_MAX_DUMP = 1 << 20


def read_dump(path: str, offset: int = 0) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(_MAX_DUMP).decode(errors="replace")
    except OSError:
        return ""


async def take_stacks(files: Mapping[int, str]) -> dict[int, Stack]:
    """`files` has the stack file of each pid.

    A signal can end a wait, and that process may then free its peers. So all stand still until each has the
    signal pending, which it handles before it runs on.
    """
    offsets = {pid: os.path.getsize(path) for pid, path in files.items() if os.path.exists(path)}
    processes.send_signal(files, signal.SIGSTOP)
    for pid in offsets:
        processes.signal_main_thread(pid, STACK_SIGNAL)
    processes.send_signal(files, signal.SIGCONT)
    deadline = time.monotonic() + _STACK_PATIENCE
    resend_at = deadline - _STACK_PATIENCE / 3
    dumps: dict[int, str] = {}
    while offsets and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        earlier, dumps = dumps, {pid: read_dump(files[pid], offset) for pid, offset in offsets.items()}
        if dumps == earlier and all(dump or processes.state(pid) in ("", "Z") for pid, dump in dumps.items()):
            break
        if time.monotonic() > resend_at:  # The main thread may have blocked the signal.
            processes.send_signal((pid for pid, dump in dumps.items() if not dump), STACK_SIGNAL)
            resend_at = deadline
    return {pid: parse_stack(dumps.get(pid, "")) for pid in files}


def wake(pids: Iterable[int]) -> None:
    """Those that a signal has stopped."""
    processes.send_signal((pid for pid in pids if processes.state(pid) == "T"), signal.SIGCONT)


async def wait_until_gone(find: Callable[[], list[int]], patience: float) -> list[int]:
    began = time.monotonic()
    while (left := find()) and (waited := time.monotonic() - began) < patience:
        await asyncio.sleep(0.002 + waited / 10)
    return left


async def end_processes(find: Callable[[], list[int]]) -> None:
    """TERM, then KILL, until `find` finds none. It reads the live tree, so no stale pid is signalled."""

    def users() -> list[int]:
        return [pid for pid in find() if not processes.is_cleanup_helper(pid)]

    def killed(pids: list[int]) -> list[int]:
        processes.send_signal(pids, signal.SIGKILL)
        return pids

    if not find():
        return
    processes.send_signal(left := users(), signal.SIGTERM)
    processes.send_signal(left, signal.SIGCONT)
    await wait_until_gone(users, _TERM_PATIENCE)
    if not (left := await wait_until_gone(lambda: killed(users()), _KILL_PATIENCE)):
        # A janitor removes the shared memory of those that have gone, and then leaves by itself.
        await wait_until_gone(find, _TERM_PATIENCE)
        left = await wait_until_gone(lambda: killed(find()), _KILL_PATIENCE)
    if left:
        raise CannotRun(
            f"process {left[0]} ({processes.command_line(left[0])[:80]}) outlived SIGKILL by "
            f"{_KILL_PATIENCE:.0f} s and may hold a device; it is probably stuck in a driver"
        )
