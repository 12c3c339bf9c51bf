"""Programs that a template has forked for this process, which treats them as its own children.

The kernel takes them for the template's. So the functions of `os` for children get their answers here.
"""

import contextlib
import errno
import os
import select
import signal
import threading
from collections.abc import Callable
from typing import Any

from disttest.runner.protocol.requests import Fork, Reply
from disttest.runner.protocol.wire import Channel
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat import subprocess as private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.templates.forking import reported_exit

_PARENT = "parent-"


class _Program:
    """Owns the channel on which the template reports its end. It turns readable then, and stays so."""

    def __init__(self, pid: int, channel: Channel[Fork, Reply], group: int) -> None:
        self._pid = pid
        self.channel = channel
        self.group = group
        self.parent_link = f"{agent.context.address.folder}/{_PARENT}{pid}"
        self._code: int | None = None

    def code(self, wait: bool = False) -> int | None:
        # Take it first, as another thread may close the channel once the code is known.
        fd = self.channel.fileno()
        if wait and self._code is None:
            poll = select.poll()
            poll.register(fd, select.POLLIN)
            poll.poll()
        if (code := reported_exit(self.channel, self._pid)) is not None and self._code is None:
            self._code = code
        return self._code


_programs: dict[int, _Program] = {}
"""By pid: the programs that have not yet been waited for."""
_installed = False
_installing = threading.Lock()
_known_waitpid = os.waitpid


def can_answer() -> bool:
    """False while a test has patched `os.waitpid`. Undoing that would undo ours, and hide exit codes."""
    return os.waitpid is _known_waitpid


def _install() -> None:
    global _installed, _known_waitpid
    with _installing:
        if _installed:
            return
        os.register_at_fork(after_in_child=_programs.clear)
        private.poll_through_os(_programs.__contains__)
        patches.apply(Patch.WAIT_PID, _waitpid)
        patches.apply(Patch.WAIT_ID, _waitid)
        patches.apply(Patch.SIGNAL_ENDED_CHILD, _after_its_end)
        _known_waitpid = os.waitpid
        _installed = True


def treat_as_child(pid: int, channel: Channel[Fork, Reply], group: int) -> None:
    if not _installed:
        _install()
    _programs[pid] = program = _Program(pid, channel, group)
    with contextlib.suppress(OSError):
        os.symlink(str(os.getpid()), program.parent_link)


def parents() -> dict[int, int]:
    """The parent of each forked program in the whole test, so that psutil finds torchrun's workers."""
    folder, found = agent.context.address.folder, {}
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):
                if name.startswith(_PARENT):
                    found[int(name.removeprefix(_PARENT))] = int(os.readlink(f"{folder}/{name}"))
    return found


def _waitpid(original: Callable[[int, int], tuple[int, int]], pid: int, options: int) -> tuple[int, int]:
    if (program := _programs.get(pid)) is None:
        return original(pid, options)
    if (code := program.code(wait=not options & os.WNOHANG)) is None:
        return 0, 0
    if _programs.pop(pid, None) is None:
        raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
    program.channel.close()
    with contextlib.suppress(OSError):
        os.unlink(program.parent_link)
    return pid, -code if code < 0 else code << 8


def _waitid(original: Callable[[int, int, int], Any], kind: int, pid: int, options: int) -> Any:
    if kind != os.P_PID or not options & os.WEXITED or (program := _programs.get(pid)) is None:
        return original(kind, pid, options)
    if (code := program.code(wait=not options & os.WNOHANG)) is None:
        return None
    if not options & os.WNOWAIT:
        os.waitpid(pid, 0)
    how = os.CLD_KILLED if code < 0 else os.CLD_EXITED
    return os.waitid_result((pid, os.getuid(), int(signal.SIGCHLD), abs(code), how))


def _after_its_end(original: Callable[..., Any], pid: int, *args: Any, **kwargs: Any) -> Any:
    """Let `os.kill` and its like succeed until the program is waited for, as they do for a real child."""
    try:
        return original(pid, *args, **kwargs)
    except ProcessLookupError:
        name = getattr(original, "__name__", "")
        if (program := _programs.get(pid)) is None or (name == "killpg" and program.group != pid):
            raise
        if name == "pidfd_open":
            return os.dup(program.channel.fileno())
        return program.group if name == "getpgid" else None
