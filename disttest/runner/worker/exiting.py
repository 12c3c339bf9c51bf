"""Leaving a forked process: all that Python does at exit, but for the slow teardown of every module."""

import contextlib
import ctypes
import gc
import os
import stat
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from disttest.runner.worker.compat import cpython

_flush_c_streams = ctypes.CDLL(None).fflush
_libc = ctypes.PyDLL(None)  # It keeps the GIL, so that no daemon thread runs among the destructors.
_exit: Any = os._exit
_frozen_files: "weakref.WeakSet[Any]" = weakref.WeakSet()


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    _flush_c_streams(None)


def _files_being_written() -> list[Any]:
    """The files opened for writing since the last `freeze`, but for pipes, whose flush may block."""
    files = []
    for each in [each for each in gc.get_objects() if issubclass(type(each), cpython.FILE_CLASS)]:
        with contextlib.suppress(Exception):
            if each.writable() and each.fileno() > 2 and stat.S_ISREG(os.fstat(each.fileno()).st_mode):
                files.append(each)
    return files


def _flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(Exception):
            file.flush()


def freeze() -> None:
    """Prepare to fork: flush files, or each fork would, and keep the collector from copying every page."""
    _frozen_files.update(_files_being_written())
    _flush(list(_frozen_files))
    flush_streams()
    gc.freeze()


def _finish_files() -> None:
    own = _files_being_written()
    _flush(own)
    for file in own:
        # Close wrappers such as gzip's, which write their last bytes only then.
        if type(file).__module__ != cpython.FILE_CLASS.__module__:
            with contextlib.suppress(Exception):
                file.close()
    _flush([*own, *_frozen_files])


def skip_destructors_so_far() -> None:
    """Have forks run the native destructors of all that is loaded from now on, but not torch's slow ones.

    C's exit handlers run newest first, and this one ends the process.
    """
    global _exit
    if hasattr(_libc, "on_exit"):  # musl lacks it.
        _libc.on_exit(_libc._exit, None)
        _exit = _libc.exit


def leave(code: int, last: Callable[[], None] = lambda: None) -> NoReturn:
    try:
        cpython.join_threads_and_run_exit_handlers()
        if logging := sys.modules.get("logging"):
            logging.shutdown()
        save_coverage()
        _finish_files()
        flush_streams()
        last()
    finally:
        _exit(code & 0xFF)
        raise AssertionError("exit has returned")


def save_coverage() -> None:
    """Save coverage.py's data, which it would itself do only in the process that started it.

    Without `parallel` all processes have one file, which is for the first alone to write.
    """
    while (coverage := sys.modules.get("coverage")) and (running := coverage.Coverage.current()):
        if not running.get_option("run:parallel"):
            break
        running.stop()
        running.save()
        if coverage.Coverage.current() is running:
            break
