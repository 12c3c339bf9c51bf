"""The files that a template's imports read. A rank in a new interpreter would read them again."""

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Collection, Iterator
from typing import Any

from disttest.core.installed import is_installed
from disttest.runner.protocol.file_notes import LISTED, version_of
from disttest.runner.worker.compat import cpython, patches
from disttest.runner.worker.compat.patches import Patch

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_BYTECODE = os.path.abspath(sys.pycache_prefix) + "/" if sys.pycache_prefix else "/__pycache__"
_stat = os.stat

versions: dict[str, str] = {}
"""The `version_of` each path that was read."""
_made: list[tuple[str, str]] = []
_positions: dict[int, int] = {}
_is_watching = False
_is_hooked = False


def _note(path: object, end: str = "") -> None:
    if isinstance(path, str | bytes | os.PathLike):
        name = os.path.abspath(os.fsdecode(path)) + end
        ignored = name.startswith((*_NOT_FILES, *(made for made, _ in _made))) or _BYTECODE in name
        if not ignored and not is_installed(name) and name not in versions:
            versions[name] = version_of(name)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _is_watching:
        return
    if event == "open" and arguments[2] & os.O_ACCMODE != os.O_WRONLY and not arguments[2] & os.O_EXCL:
        _note(arguments[0])
    elif event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
        _made.append((os.path.abspath(os.fsdecode(arguments[0])), cpython.place_of(cpython.caller())))
    elif event in ("os.listdir", "os.scandir") and cpython.is_for_project(cpython.caller()):
        _note(arguments[0] or ".", LISTED)


class _NotingStat:
    """`os.stat`, which is behind `exists` and raises no audit event. It stays equal to the original."""

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        if _is_watching and cpython.is_for_project(cpython.caller()):
            _note(path)
        return _stat(path, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is _stat

    def __hash__(self) -> int:
        return hash(_stat)


@contextlib.contextmanager
def watched() -> Iterator[list[tuple[str, str]]]:
    """Note the files that are read. Gives the temporary ones, each with the line that made it."""
    global _is_hooked, _is_watching
    if not _is_hooked:  # An audit hook cannot be removed.
        _is_hooked = True
        sys.addaudithook(_audit)
    known = set(sys.modules)
    _is_watching = True
    try:
        with patches.putting(Patch.STAT, lambda _: _NotingStat()):
            yield _made
    finally:
        _is_watching = False
        # A module that came from the bytecode cache never opened its source.
        for name in sys.modules.keys() - known:
            with contextlib.suppress(Exception):
                if not name.startswith("torch."):
                    _note(vars(sys.modules[name]).get("__file__"))


def note_positions(but: Collection[int] = ()) -> None:
    """Note the position in each file that is open for reading, so that `reopen` can give a fork its own."""
    _positions.clear()
    for fd in {*map(int, os.listdir("/proc/self/fd"))} - {0, *but}:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.fstat(fd).st_mode) and not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE:
                _positions[fd] = os.lseek(fd, 0, os.SEEK_CUR)


def reopen() -> None:
    for fd, position in _positions.items():
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{fd}", "rb", buffering=0) as own:
            own.seek(position)
            os.dup2(own.fileno(), fd, os.get_inheritable(fd))
