"""Write a file so that readers see the old one or the new one, never a part."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from disttest.core.errors import CannotRun


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which is written to and never replaced."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """`/dev/stdout` may lead to a job's log, which has to keep what it holds."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def write_atomically(path: Path, text: str | Iterable[str], encoding: str = "utf-8") -> None:
    """Write with line ends as given. Creates the folder; keeps an existing file's mode and links to it."""
    chunks = [text] if isinstance(text, str) else text
    try:
        if is_stream(path):
            _write(path, chunks, encoding, sync=False)
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".disttest-{os.urandom(6).hex()}.tmp")
        try:
            _write(draft, chunks, encoding, sync=True)
            if target.exists():
                draft.chmod(target.stat().st_mode & 0o7777)
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror or error}") from None


def _write(path: Path, chunks: Iterable[str], encoding: str, *, sync: bool) -> None:
    descriptor = _descriptor(path)
    target = path if descriptor is None else os.dup(descriptor)
    with open(target, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        file.writelines(chunks)
        if sync:
            file.flush()
            os.fsync(file.fileno())
