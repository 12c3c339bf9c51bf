"""Waking our processes, and ending them."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterable

from disttest.core.errors import CannotRun
from disttest.runner.system import processes

_TERM_PATIENCE = 2.0  # Seconds for a handler of SIGTERM to clean up.
_KILL_PATIENCE = 120.0  # A driver can take this long to release the GPU of a killed process.


def wake(pids: Iterable[int]) -> None:
    """Continue those processes that a signal has stopped."""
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
        # A helper removes the shared memory of those that have died, and then exits by itself.
        await wait_until_gone(find, _TERM_PATIENCE)
        left = await wait_until_gone(lambda: killed(find()), _KILL_PATIENCE)
    if left:
        raise CannotRun(
            f"process {left[0]} ({processes.command_line(left[0])[:80]}) outlived SIGKILL by "
            f"{_KILL_PATIENCE:.0f} s and may hold a device; it is probably stuck in a driver"
        )
