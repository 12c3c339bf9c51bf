"""Write a file so that readers see the old one or the new one, never a part."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from disttest.model.errors import CannotRun


def write_atomically(path: Path, text: str | Iterable[str], encoding: str = "utf-8") -> None:
    """Write with line ends as given. Creates the folder; keeps an existing file's mode and links to it."""
    chunks = [text] if isinstance(text, str) else text
    try:
        if path.exists() and not path.is_file():
            _write(path, chunks, encoding, sync=False)  # A pipe or a device must not be replaced.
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
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        file.writelines(chunks)
        if sync:
            file.flush()
            os.fsync(file.fileno())
