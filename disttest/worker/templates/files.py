"""The files that a template's imports read. A rank in a new interpreter would read them again."""

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from disttest.support.origins import is_installed
from disttest.worker.compat import cpython
from disttest.worker.templates.callers import is_for_project

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_BYTECODE = os.path.abspath(sys.pycache_prefix) + "/" if sys.pycache_prefix else "/__pycache__"
_stat = os.stat


def _version(path: str, listed: bool) -> tuple[int, ...] | None:
    try:
        found = _stat(path)
    except (OSError, ValueError):
        return None
    return (
        () if stat.S_ISDIR(found.st_mode) and not listed else (found.st_ino, found.st_size, found.st_ctime_ns)
    )


@dataclass
class Files:
    """Each path that imports looked at, and whether they listed it, with its version at that time."""

    versions: dict[tuple[str, bool], tuple[int, ...] | None] = field(default_factory=dict)
    own: set[int] = field(default_factory=set)
    """The temporary folders that the imports made, by hash: `randomness` looks for who keeps their names."""

    def note(self, path: object, listed: bool = False) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            name = os.path.abspath(os.fsdecode(path))
            ignored = name.startswith(_NOT_FILES) or _BYTECODE in name or is_installed(name)
            if not ignored and not self._is_own(name) and (name, listed) not in self.versions:
                self.versions[name, listed] = _version(name, listed)

    def _is_own(self, name: str) -> bool:
        ends = (end for end, character in enumerate(f"{name}/") if character == "/")
        return bool(self.own) and any(hash(name[:end]) in self.own for end in ends)

    def changed(self) -> str:
        return next(
            (path for (path, listed), was in self.versions.items() if _version(path, listed) != was), ""
        )


preloaded = Files()
_watching: list[Files] = []
_hooked = False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching:
        return
    if event == "open" and arguments[2] & os.O_ACCMODE != os.O_WRONLY:
        _watching[0].note(arguments[0])
    elif event == "tempfile.mkdtemp":
        _watching[0].own.add(hash(os.path.abspath(os.fsdecode(arguments[0]))))
    elif event in ("os.listdir", "os.scandir") and is_for_project(cpython.caller()):
        _watching[0].note(arguments[0] or ".", listed=True)


class _NotingStat:
    """`os.stat`, which is behind `exists` and raises no audit event. It stays equal to the original."""

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        if _watching and is_for_project(cpython.caller()):
            _watching[0].note(path)
        return _stat(path, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is _stat

    def __hash__(self) -> int:
        return hash(_stat)


@contextlib.contextmanager
def watched(files: Files) -> Iterator[None]:
    global _hooked
    if not _hooked:  # An audit hook cannot be removed.
        _hooked = True
        sys.addaudithook(_audit)
    known = set(sys.modules)
    _watching.append(files)
    os.stat = _NotingStat()
    try:
        yield
    finally:
        os.stat = _stat
        _watching.clear()
        for name in sys.modules.keys() - known:  # Those from the bytecode cache never opened their source.
            with contextlib.suppress(Exception):
                files.note(vars(sys.modules[name]).get("__file__"))


def being_read() -> dict[int, int]:
    """The position in each file that is open for reading, which all forks would otherwise share."""
    positions = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.fstat(fd).st_mode) and not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE:
                positions[fd] = os.lseek(fd, 0, os.SEEK_CUR)
    return positions


def reopen(positions: Mapping[int, int]) -> None:
    for fd, position in positions.items():
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{fd}", "rb", buffering=0) as own:
            own.seek(position)
            os.dup2(own.fileno(), fd, os.get_inheritable(fd))
