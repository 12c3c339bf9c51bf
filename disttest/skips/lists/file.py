"""A skiplist as it lies on disk: its exact text, where it may be edited, and the age of its lines."""

import codecs
import fcntl
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime, timezone
from difflib import unified_diff
from pathlib import Path

from disttest.core.errors import CannotRun
from disttest.core.git import find_repository
from disttest.core.textfile import encoding_of, shown

_PACKAGE = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class SavedText:
    """Unlike `read_text`, this keeps what an edit must put back."""

    text: str = ""
    """With its own line endings."""
    mark: str = ""
    """The byte order mark, if there is one."""
    encoding: str = "utf-8"

    @classmethod
    def read(cls, path: Path) -> "SavedText":
        """For a file that has been loaded, and so is known to decode."""
        data = path.read_bytes()
        encoding = encoding_of(data).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
        whole = data.decode(encoding, errors="replace")
        text = whole.lstrip("\ufeff")
        return cls(text, whole[: len(whole) - len(text)], encoding)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other disttest commands from editing the file between our reading and our writing it."""
    real = Path(os.path.realpath(path))
    if real.exists() and not real.is_file():
        yield  # A pipe or a device has no earlier content to lose.
        return
    while True:
        is_new = not real.exists()
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            # NFS locks only a file that is open for writing.
            access = os.O_RDWR if is_new or os.access(real, os.W_OK) else os.O_RDONLY
            descriptor = os.open(real, access | os.O_CREAT, 0o666)
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None
        try:
            with suppress(OSError):  # Lustre can be mounted without locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Whoever held the lock has probably replaced the file, and the lock is then on the old one.
            if _is_at(descriptor, real):
                try:
                    yield
                finally:
                    if is_new and _is_at(descriptor, real) and not real.stat().st_size:
                        real.unlink()
                return
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def is_installed(path: Path) -> bool:
    real = path.resolve()
    return real.is_relative_to(_PACKAGE) or not {"site-packages", "dist-packages"}.isdisjoint(real.parts)


def diff(path: Path, old: str, new: str) -> str:
    lines = unified_diff(old.splitlines(), new.splitlines(), shown(path), shown(path), lineterm="")
    return "".join(line + "\n" for line in lines)


def line_dates(path: Path, lines: Iterable[int] = ()) -> dict[int, date]:
    """When each line, or each of these, was committed. Empty outside git, and in a shallow clone."""
    real = path.resolve()
    repository = find_repository([real.parent])
    blame = repository.blame(real, sorted(set(lines))) if repository else ""
    found = re.findall(r"^[0-9a-f]{40,} \d+ (\d+).*\n.*\n.*\nauthor-time (\d+)$", blame, re.MULTILINE)
    return {int(line): datetime.fromtimestamp(int(time), timezone.utc).date() for line, time in found}


def dates_in(places: Iterable[tuple[Path, int]]) -> dict[tuple[Path, int], date]:
    lines = defaultdict(list)
    for path, line in places:
        lines[path].append(line)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        dates = zip(lines, pool.map(line_dates, lines, lines.values()), strict=True)
        return {(path, line): day for path, days in dates for line, day in days.items()}
