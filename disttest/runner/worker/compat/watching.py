"""Under `run --watch`, a copy of this file is the `sitecustomize` of every interpreter.

It has the copy of `protocol/file_notes.py` beside it note each file that the process uses.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False  # `typing` would slow the start of every program that a test runs.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_BYTECODE_READERS = ("get_data", "_read_pyc")  # The functions by which importlib and pytest read bytecode.
_SEARCHERS = ("importlib", "_frozen_importlib", "_pytest", "pkg_resources")
# These are bound now, since tests replace them with mocks, and the interpreter clears them as it ends.
_open, _write, _close, _getpid, _getframe = os.open, os.write, os.close, os.getpid, sys._getframe


def audit_hook(file_notes: Any, hook: Any) -> Callable[[str, tuple[Any, ...]], None]:
    """A function for `sys.addaudithook`, which tells the `FileHook` of each event and of who caused it."""
    events, own = file_notes.EVENTS, vars(file_notes)

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in events:
            return
        caller = _getframe().f_back
        if caller is None:
            hook.hear(event, arguments, False)
        elif event == "open":
            hook.hear(event, arguments, caller.f_code.co_name in _BYTECODE_READERS)
        elif caller.f_globals is not own:
            hook.hear(event, arguments, f"{caller.f_globals.get('__name__')}".startswith(_SEARCHERS))

    return hear


def _install(folder: str) -> None:
    __import__("disttest_file_notes")
    file_notes = sys.modules.pop("disttest_file_notes")
    sys.path[:] = [each for each in sys.path if each != folder]

    def append(kind: str, path: str, version: Any) -> None:
        # Opened for each record, so that a test which counts or closes descriptors meets none of ours.
        try:
            fd = _open(f"{folder}/{file_notes.NOTES}", os.O_WRONLY | os.O_APPEND)
        except OSError:
            return
        try:
            _write(fd, marshal.dumps((_getpid(), kind, path, version), 2))
        finally:
            _close(fd)

    hook = file_notes.FileHook(append, ignored=(os.path.dirname(folder) + "/",))
    hook.note_start()
    sys.addaudithook(audit_hook(file_notes, hook))


if __name__ == "sitecustomize":
    _install(os.path.dirname(__file__))
    del sys.modules[__name__]
    # Run the user's own `sitecustomize`. If there is none, `site` expects the ImportError.
    __import__(__name__)
