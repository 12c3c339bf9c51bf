"""The private parts of the interpreter that forks need, and whose code is calling."""

import _thread
import atexit
import contextlib
import functools
import io
import opcode
import os
import re
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable
from types import FrameType, TracebackType
from typing import Any

from disttest.core.installed import is_installed
from disttest.runner.worker.compat import patches

FILE_CLASS: type = io.IOBase.__mro__[1]
"""The C base of all files. A check against it calls no Python code."""
_FORK_WARNING = (
    "ignore",
    re.compile(r"This process \(pid=\d+\) is multi-threaded"),
    DeprecationWarning,
    None,
    0,
)
_FORK_MESSAGE = "This process (pid={}) is multi-threaded, use of {}() may lead to deadlocks in the child."
_uncounted: set[str] = set()
_listdir, _getpid, _warn = os.listdir, os.getpid, warnings.warn  # Bound now, since tests mock them.


def caller(depth: int = 1) -> FrameType:
    """The frame that called the function that asks, or one further out."""
    return sys._getframe(depth + 1)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_project_code(frame: FrameType) -> bool:
    """Whether the frame is the project's. torch may be a checkout too, but is not what is being tested."""
    return _package(frame) not in ("torch", "disttest") and not is_installed(frame.f_code.co_filename)


def is_for_project(frame: FrameType | None) -> bool:
    """Whether the project asked for this, directly or through the standard library."""
    # Past importlib, it is some library's own import.
    while frame is not None and "importlib" not in _package(frame):
        if _package(frame) not in sys.stdlib_module_names:
            return is_project_code(frame)
        frame = frame.f_back
    return False


def place_of(frame: FrameType | None, past: tuple[str, ...] = ("_pytest",)) -> str:
    """The `file:line` from which a call came, past the standard library and those packages. Not ours."""
    while frame and (_package(frame) in sys.stdlib_module_names or _package(frame) in past):
        frame = frame.f_back
    if frame is None or _package(frame) == "disttest":
        return ""
    return line_of(frame.f_code.co_filename, frame.f_lineno)


def line_of(file: str, number: int) -> str:
    folder, name = os.path.split(file)
    return f"{os.path.basename(folder)}/{name}:{number}" if name == "__init__.py" else f"{name}:{number}"


def start_uncounted_thread(work: Callable[[], None]) -> None:
    """Start a thread that `threading` does not know of, so that tests which count threads miss it."""
    started = _thread.allocate_lock()
    started.acquire()

    def run() -> None:
        _uncounted.add(str(_thread.get_native_id()))
        started.release()
        work()

    _thread.start_new_thread(run, ())
    # Python 3.14's faulthandler stops at a thread that has not yet begun, and so would give no stack.
    started.acquire()


def frames_of_threads() -> tuple[list[tuple[str, str, str]], ...]:
    """The frames of all other threads, innermost first. The main thread comes first."""
    tops, main = sys._current_frames(), threading.main_thread().ident
    del tops[_thread.get_ident()]
    return tuple(named_frames(traceback.walk_stack(tops[x])) for x in sorted(tops, key=lambda x: x != main))


def packages_of_raw_threads() -> set[str]:
    """For each thread that runs Python unknown to `threading`, the package in which it began."""
    tops, known = sys._current_frames(), {thread.ident for thread in threading.enumerate()}
    return {_package([*traceback.walk_stack(tops[x])][-1][0]) for x in tops.keys() - known}


def named_frames(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, str, str]]:
    return [(frame.f_code.co_filename, str(line), frame.f_code.co_name) for frame, line in frames]


class _QuietFork:
    """`os.fork`, but without the warning that Python 3.12 gives if the only other thread is ours.

    It is a class, since a function would bind as a method where the built-in does not.
    """

    def __init__(self, original: Callable[[], Any]) -> None:
        functools.update_wrapper(self, original)
        self._original = original
        self.__module__ = "os"

    def __reduce__(self) -> str:
        return self._original.__name__

    def __call__(self) -> Any:
        parent = _getpid()
        filters: Any = warnings.filters
        filters.insert(0, _FORK_WARNING)  # Python's own warning would also name this line, not the caller's.
        try:
            result = self._original()
        finally:
            filters[:] = [each for each in filters if each is not _FORK_WARNING]
        # Warn as Python does: in the parent, after libraries have ended their threads, and never as an error.
        with contextlib.suppress(OSError, DeprecationWarning):
            if _getpid() == parent and len(set(_listdir("/proc/self/task")) - _uncounted) > 1:
                _warn(_FORK_MESSAGE.format(parent, self._original.__name__), DeprecationWarning, stacklevel=2)
        return result


if sys.version_info >= (3, 12):
    os.register_at_fork(after_in_child=_uncounted.clear)
    patches.put(patches.Patch.FORK, _QuietFork)


def thread_target(thread: threading.Thread) -> object:
    return getattr(thread, "_target", None) or thread.run


def disown_exit_handlers() -> None:
    """Drop the exit handlers so far. A fork must not remove what the next fork needs too."""
    atexit._clear()
    finalize = weakref.finalize
    for finalizer in getattr(finalize, "_registry", {}).values():
        finalizer.atexit = False
    finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    # Since Python 3.13 nothing else flushes a process's queues and ends its daemons.
    if util := sys.modules.get("multiprocessing.util"):
        atexit.register(util._exit_function)


def join_threads_and_run_exit_handlers() -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def is_at_raise(trace: TracebackType) -> bool:
    """Whether the error began at a `raise` or an `assert` of this frame, and not in a call."""
    return opcode.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


def may_have_run_on(trace: TracebackType) -> bool:
    """Whether the frame may have run code since the error came to it. The end of a `with` leaves no trace."""
    frame = trace.tb_frame
    return frame.f_lasti != trace.tb_lasti or opcode.opmap["WITH_EXCEPT_START"] in frame.f_code.co_code[::2]
