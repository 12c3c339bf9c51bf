"""What this process has that a fork of it would lack: threads, children and a process group."""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterator

from disttest.runner.system import processes
from disttest.runner.worker.compat import cpython, patches
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.compat.torch import has_process_group
from disttest.runner.worker.templates.callers import place_of

_DISPENSABLE = ("tqdm",)  # Its thread only tends a progress bar.
_started_at: dict[int, str] = {}


@contextlib.contextmanager
def noting_starts() -> Iterator[None]:
    def start(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        _started_at[id(thread)] = place_of(cpython.caller(3))
        original(thread)

    with patches.during(Patch.THREAD_START, start):
        yield


def _is_helper(thread: threading.Thread, plugins: Collection[str]) -> bool:
    package = (getattr(cpython.thread_target(thread), "__module__", None) or "").partition(".")[0]
    return thread.daemon and (package in plugins or package in _DISPENSABLE)


def lost_in_a_fork(plugins: Collection[str] = ()) -> str:
    """What a fork would lack, in words that follow "its import". Helper threads of `plugins` do not count."""
    if has_process_group():
        return "initialised a process group"
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not _is_helper(thread, plugins):
            place = _started_at.get(id(thread))
            return f"started a thread at {place}" if place else f"started a thread ({thread.name})"
    children = (pid for pid in processes.children(os.getpid()) if not processes.is_cleanup_helper(pid))
    return "started other processes" if any(processes.is_alive(pid) for pid in children) else ""
