"""`run --hold`: waiting until the user has done with a hung test's processes."""

import asyncio
import contextlib
import os
import signal
import termios
from collections.abc import Callable, Mapping
from pathlib import Path

_GO_ON = signal.SIGUSR1


def _has_terminal() -> bool:
    """A job in the background would be stopped if it read its terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _needs_root() -> bool:
    """Under Yama, the user's debugger may only attach to its own descendants."""
    try:
        return os.geteuid() != 0 and Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip() != "0"
    except OSError:
        return False


class Hold:
    def __init__(self) -> None:
        self._end: Callable[[], object] | None = None
        """Set from the start of a hold until its test has a result."""
        self._interrupt: Callable[[], None] | None = None
        # From now on and for good, so that a signal before or after a hold does no harm.
        signal.signal(_GO_ON, lambda *_: self._end and self._end())

    async def wait(self, pids: Mapping[int, str], say: Callable[[str], None]) -> None:
        """Tell how to debug the processes, which `pids` names, and wait for Enter or a signal."""
        loop, has_terminal = asyncio.get_running_loop(), _has_terminal()
        ended = asyncio.Event()
        self._end = lambda: loop.is_closed() or loop.call_soon_threadsafe(ended.set)

        def read_line() -> None:
            with contextlib.suppress(OSError):
                if _has_terminal() and os.read(0, 4096):
                    return ended.set()
            loop.remove_reader(0)

        if has_terminal:
            termios.tcflush(0, termios.TCIFLUSH)  # What was typed earlier is no answer.
            loop.add_reader(0, read_line)
        gdb, width = "sudo gdb" if _needs_root() else "gdb", max(map(len, pids.values()), default=0)
        lines = [f"  {name:<{width}}  pid {pid}  {gdb} -p {pid}" for pid, name in pids.items()]
        how = f"{'press Enter or run' if has_terminal else 'run'} `kill -USR1 {os.getpid()}`"
        last = f"To end them and go on, {how}. Ctrl-C ends the run too."
        say("\n".join(["Its processes are stopped, and held for a debugger:", *lines, last]))
        try:
            await ended.wait()
        finally:
            if has_terminal:
                loop.remove_reader(0)

    def puts_off(self, interrupt: Callable[[], None]) -> bool:
        """During a hold, any Ctrl-C first ends only that, so that the test gets its result."""
        if self._end is None:
            return False
        self._interrupt = interrupt
        self._end()
        return True

    def conclude(self) -> None:
        """The test's processes have ended. Its result follows before the event loop runs again."""
        self._end = None
        if self._interrupt:
            asyncio.get_running_loop().call_soon(self._interrupt)
            self._interrupt = None
