"""Which files a process has used, and whether they have changed since.

Under `run --watch`, every interpreter runs a copy of this file, so it imports only what Python has loaded by
then. It hears of files through audit events, and so misses those that native code opens by itself.
"""

from __future__ import annotations

import os
import stat
import sys
from os import fsdecode, getcwd
from os.path import dirname, normpath, split

TYPE_CHECKING = False  # `typing` would slow the start of every program that a test runs.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

NOTES = "notes"
"""The file beside that copy. Each of its records is `(pid, kind, path, version)`, marshalled."""
FILE, MODULES, DATA, WROTE, IMPORT = "file", "modules", "data", "wrote", "import"
"""The kinds: a file read; a folder listed for code, or for anything; a path changed; a module looked for."""
MISSING, _NOT_A_FILE = "", "not a file"
LISTED = "/."

# For each audit event, the positions of the arguments that name the paths which it changes.
_MOVES = {"os.rename": (0, 1), "shutil.rmtree": (0,)}
_WRITES = {
    **_MOVES,
    "os.link": (0, 1),
    "os.symlink": (1,),
    **dict.fromkeys(("os.remove", "os.mkdir", "os.chmod", "os.chown", "os.utime"), (0,)),
}
_LISTS = ("os.listdir", "os.scandir")
EVENTS = frozenset(("open", "import", "ctypes.dlopen", "sqlite3.connect", "os.truncate", *_LISTS, *_WRITES))
_SETTLED_NS = 2 * 10**9
"""Bytecode must be this much newer than its source, since some file systems round their times."""
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
# These are bound now, since tests replace them with mocks.
_stat, _listdir, _open_file = os.stat, os.listdir, open


def _absolute(path: str) -> str:
    """Like `abspath`, but safe from a mock of `os.getcwd`."""
    return normpath(path if path.startswith("/") else f"{getcwd().rstrip('/')}/{path}")


def version_of(path: str) -> str:
    """A text that differs after any save, also one that keeps the size and the time.

    A path that ends in `LISTED` has a new version whenever its folder gains or loses an entry.
    """
    try:
        found = _stat(path)
    except (OSError, ValueError):
        return MISSING
    if not stat.S_ISREG(found.st_mode) and not path.endswith(LISTED):
        return _NOT_A_FILE
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(_listdir(folder))
    except (OSError, ValueError):
        return frozenset()


def holds_packages(folder: str) -> bool:
    return folder.endswith(("/site-packages", "/dist-packages"))


def is_installed(path: str) -> bool:
    """As in `core.installed`, which the copy of this file cannot import."""
    return f"{path}/".startswith(_STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path


def _source_of(bytecode: str) -> str | None:
    folder, name = split(bytecode)
    module, tag, _ = name.partition(f".{sys.implementation.cache_tag}")
    prefix = _absolute(sys.pycache_prefix) if sys.pycache_prefix else None
    if tag and prefix and bytecode.startswith(prefix + "/"):
        return f"{folder[len(prefix) :]}/{module}.py"
    return f"{dirname(folder)}/{module}.py" if tag and folder.endswith("/__pycache__") else None


def may_be_stale(bytecode: str, source: str) -> bool:
    """Whether bytecode is not clearly newer than its source. Python's own check misses two quick saves."""
    try:
        written, saved = _stat(bytecode).st_mtime_ns, _stat(source)
    except OSError:
        return False
    # Installers compile at once, and often leave us no right to compile again.
    return written < (saved.st_mtime_ns if is_installed(source) else saved.st_ctime_ns + _SETTLED_NS)


class FileHook:
    """An audit hook that tells `sink` of each path once, before its use. Forks inherit what it has seen."""

    def __init__(self, sink: Callable[[str, str, Any], None], ignored: tuple[str, ...] = ()) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._sink = sink
        self._has_loaded = False
        """The last event was about to load native code."""
        self._ignored = ("/proc/", "/sys/", *ignored)

    def hear(self, event: str, arguments: tuple[Any, ...], by_importer: bool) -> None:
        """Take one of the `EVENTS`. `by_importer`: its caller is looking for modules, or loading one."""
        try:
            is_stale = self._take(event, arguments, by_importer)
        except Exception:  # This happens while the interpreter ends. The audited call must go on.
            return
        if is_stale:  # importlib and pytest then compile the source, and renew the bytecode.
            raise OSError(f"{arguments[0]} may be older than its source")

    def _take(self, event: str, arguments: tuple[Any, ...], by_importer: bool) -> bool:
        if self._has_loaded:
            self._has_loaded = False
            self._note_shared_libraries()
        if event == "open":
            return self._opened(self._path(arguments[0]), arguments[2] & os.O_ACCMODE, by_importer)
        if event == "import":
            self.note(IMPORT, arguments[0].partition(".")[0])
            self._loading(arguments[1])  # The file is given only for an extension module.
        elif event == "ctypes.dlopen":
            self._loading(arguments[0])
        elif event in _LISTS:
            self.note(MODULES if by_importer else DATA, self._path(arguments[0] or "."))
        elif event in ("sqlite3.connect", "os.truncate"):
            self._opened(self._path(arguments[0]), os.O_RDWR, False)
        # Where the last argument is a folder's descriptor, as inside `rmtree`, the paths are relative to it.
        elif not (isinstance(arguments[-1], int) and arguments[-1] >= 0):
            self._changing(event, [self._path(arguments[position]) for position in _WRITES[event]])
        return False

    def _changing(self, event: str, paths: list[str]) -> None:
        """Note a write. A noted folder stands for all in it, so one that exists and stays is left out."""
        for path in paths:
            if event in _MOVES or version_of(path) != _NOT_A_FILE:
                self.note(WROTE, path)

    def _loading(self, library: object) -> None:
        self.note(FILE, self._path(library))
        self._has_loaded = library is not None

    def _note_shared_libraries(self) -> None:
        """Note the libraries that an extension module has loaded, as `torch._C` loads all of torch's C++."""
        with _open_file("/proc/self/maps", "rb") as file:
            regions = [line.split(None, 5) for line in file.read().splitlines()]
        for path in {each[5] for each in regions if len(each) == 6 and b"x" in each[1]}:
            if path.startswith(b"/") and not path.endswith(b" (deleted)"):
                self.note(FILE, self._path(path))

    def _opened(self, path: str, access: int, by_importer: bool) -> bool:
        if source := _source_of(path) if path.endswith(".pyc") else None:
            if not by_importer:
                return False
            self.note(FILE, source)
            return not source.startswith(self._ignored) and may_be_stale(path, source)
        if access != os.O_RDONLY and version_of(path) != _NOT_A_FILE:
            self.note(WROTE, path)
        if access != os.O_WRONLY:
            self.note(FILE, path)
        return False

    def _path(self, given: object) -> str:
        path = _absolute(fsdecode(given)) if isinstance(given, (str, bytes, os.PathLike)) else ""
        return "" if f"{path}/".startswith(self._ignored) else path

    def note(self, kind: str, path: str) -> None:
        if not path or (kind, path) in self._seen or "/__pycache__" in path:
            return
        self._seen.add((kind, path))
        if kind not in (MODULES, DATA):
            self._sink(kind, path, version_of(path) if kind == FILE else None)
        elif holds_packages(path) or not is_installed(path):
            self._sink(kind, path, names_in(path))

    def note_start(self) -> None:
        """Note what the interpreter read before any hook could listen."""
        for entry in map(self._path, filter(None, sys.path)):
            self.note(FILE, entry)
            self.note(MODULES, entry)
            for name in names_in(entry) if holds_packages(entry) else ():
                if name.endswith(".pth"):
                    self.note(FILE, f"{entry}/{name}")
        for module in list(sys.modules.values()):
            self.note(FILE, self._path(getattr(module, "__file__", None)))
