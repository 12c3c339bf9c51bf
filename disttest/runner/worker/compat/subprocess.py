"""The private parts of `subprocess.Popen`, through which asyncio and torchrun start their processes too."""

import inspect
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat.patches import Patch

_Popen: Any = subprocess.Popen
_PIPES = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
_USED = ("_execute_child", "_close_pipe_fds", "_internal_poll", "_try_wait", "_handle_exitstatus")
_WORKER_STARTER = "torch.distributed.elastic.multiprocessing.subprocess_handler"
_UNUSUAL = {"close_fds": True, "restore_signals": True, "uid": None, "gid": None, "gids": None, "umask": -1}


@dataclass(frozen=True)
class PopenCall:
    """A `Popen` that has made its pipes, and is about to start its process."""

    popen: Any
    options: dict[str, Any]
    is_worker: bool
    """torchrun is starting one of its workers."""

    @property
    def words(self) -> list[str]:
        """The program and its arguments. Empty for a shell command or another `executable`."""
        words = self.options["args"]
        if self.options["shell"] or self.options["executable"] or not isinstance(words, list | tuple):
            return []
        return [os.fsdecode(word) for word in words]

    @property
    def environment(self) -> dict[str, str]:
        given = os.environ if self.options["env"] is None else self.options["env"]
        return {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}

    @property
    def folder(self) -> str:
        return os.path.realpath(os.fsdecode(self.options["cwd"] or "."))

    @property
    def streams(self) -> list[int]:
        given = (self.options[name] for name in ("p2cread", "c2pwrite", "errwrite"))
        return [own if fd == -1 else fd for own, fd in enumerate(given)]

    @property
    def process_group(self) -> int | None:
        """The group to join; 0 for a new group, and None for a new session."""
        if self.options["start_new_session"] or self.options["preexec_fn"] is os.setsid:
            return None
        chosen: int = 0 if self.options["preexec_fn"] is os.setpgrp else self.options.get("process_group", -1)
        return os.getpgrp() if chosen == -1 else chosen

    @property
    def unusual_option(self) -> str:
        """The name of any option that only a real fork of the caller can carry out."""
        if self.options["preexec_fn"] not in (None, os.setsid, os.setpgrp):
            return "preexec_fn"
        if self.options["pass_fds"]:
            return "pass_fds"
        return next((name for name, usual in _UNUSUAL.items() if self.options[name] != usual), "")


def around_start(instead: Callable[[PopenCall], int | None], after: Callable[[PopenCall, int], None]) -> None:
    """`instead` returns the pid of a process that it has started, or None to have `Popen` start it."""
    if not all(hasattr(_Popen, name) for name in _USED):
        return
    names = list(inspect.signature(_Popen._execute_child).parameters)[1:]

    def execute(original: Callable[..., None], popen: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        # Above this frame are the replacement, `Popen.__init__` and its caller.
        caller = sys._getframe(2).f_back
        is_worker = bool(caller and caller.f_globals.get("__name__", "").startswith(_WORKER_STARTER))
        start = PopenCall(popen, dict(zip(names, args, strict=False), **kwargs), is_worker)
        if (pid := instead(start)) is None:
            original(popen, *args, **kwargs)
        else:
            sys.audit(
                "subprocess.Popen", start.words[0], start.words, *map(start.options.get, ("cwd", "env"))
            )
            popen.pid, popen._child_created = pid, True
            popen._close_pipe_fds(*(start.options[name] for name in _PIPES))
        after(start, popen.pid)

    patches.apply(Patch.POPEN_START, execute)


def poll_through_os(is_ours: Callable[[int], bool]) -> None:
    """Have `poll` call our `os.waitpid`. It keeps the original, whose error it takes for exit code 0."""

    def poll(original: Callable[..., Any], popen: Any, *args: Any, **kwargs: Any) -> Any:
        if popen.returncode is not None or not is_ours(popen.pid):
            return original(popen, *args, **kwargs)
        if popen._waitpid_lock.acquire(False):
            try:
                if popen.returncode is None and (waited := popen._try_wait(os.WNOHANG))[0]:
                    popen._handle_exitstatus(waited[1])
            finally:
                popen._waitpid_lock.release()
        return popen.returncode

    patches.apply(Patch.POPEN_POLL, poll)


def after_exit(note: Callable[[int, int], None]) -> None:
    """`note` gets the pid and the exit code, when a `Popen` learns it."""

    def handle(original: Callable[..., None], popen: Any, *args: Any, **kwargs: Any) -> None:
        original(popen, *args, **kwargs)
        note(popen.pid, popen.returncode)

    patches.apply(Patch.POPEN_EXIT, handle)
