"""pdb in a test or a rank, on the terminal that the runner lends to one process at a time."""

import contextlib
import os
from collections.abc import Callable
from types import TracebackType
from typing import Any

from disttest.runner.protocol.events import ReturnsTerminal, WantsTerminal
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython


def _borrow_terminal() -> Any:
    import pdb

    agent.tell(WantsTerminal())
    agent.listen()
    if not (fds := agent.take_fds()):
        raise RuntimeError("breakpoint() has no terminal here; run this test with -s or --pdb")

    class Debugger(pdb.Pdb):
        def set_continue(self) -> None:
            super().set_continue()
            if not self.breaks:
                agent.tell(ReturnsTerminal())

        def set_quit(self) -> None:
            super().set_quit()
            agent.tell(ReturnsTerminal())

    keys, screen = fds
    # Under pytest it is our own terminal, which stops a reader that is not in the foreground.
    with contextlib.suppress(OSError):
        os.setpgid(0, os.tcgetpgrp(keys))
    # Unbuffered, so that piped commands meant for a later prompt are not swallowed by this one.
    debugger = Debugger(stdin=_Lines(keys), stdout=open(screen, "w"), nosigint=True)  # type: ignore[arg-type]  # noqa: SIM115
    debugger.prompt = f"({agent.process.name} pdb) "
    return debugger


class _Lines:
    def __init__(self, fd: int) -> None:
        self._file = os.fdopen(fd, "rb", buffering=0)

    def readline(self) -> str:
        return self._file.readline().decode(errors="replace")


def at_breakpoint(usual: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if os.environ.get("PYTHONBREAKPOINT"):
        usual(*args, **kwargs)
    else:
        _borrow_terminal().set_trace(cpython.caller(2))


def after_failure(error: BaseException, traceback: TracebackType | None) -> None:
    """Under `--pdb`, look at the place where `error` was raised."""
    if agent.context.pdb and traceback is not None:
        debugger = _borrow_terminal()
        debugger.message(f"{agent.process.name} failed: {type(error).__name__}: {error}")
        debugger.reset()
        debugger.interaction(None, traceback)
        agent.tell(ReturnsTerminal())
