"""Read text as people save it, write files atomically, and name paths in arguments and messages."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from disttest.core.errors import CannotRun, InputError

MAX_BYTES = 64 * 2**20


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which is written to and never replaced."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """The descriptor that a path names. Opening `/dev/stdout` anew would empty a job's log."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def write_atomically(path: Path, text: str | Iterable[str], encoding: str = "utf-8") -> None:
    """Readers see the old file or the new one, never a part.

    Line ends stay as given. The folder is created, and an existing file keeps its mode and the links to it.
    """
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


def read_text(path: Path, limit: int | None = None) -> str:
    """The file's text, without a byte order mark and with `\\n` for every line ending."""
    limit = limit or MAX_BYTES
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {shown(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise InputError(f"{shown(path)} is larger than the limit of {limit // 2**20} MB")
    return decode(data, shown(path))


def head_of(path: Path) -> bytes:
    """Enough of a file's start to tell its format. Empty where there is no plain file."""
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.read(2**16)


def encoding_of(data: bytes) -> str:
    """UTF-8, -16 or -32. YAML tells them apart by the same rule as JSON."""
    return json.detect_encoding(data)


def decode(data: bytes, place: str) -> str:
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{place}:{line}: byte 0x{error.object[error.start]:02x} is not valid "
            f"{encoding.removesuffix('-sig').upper()}; save the file as UTF-8"
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def shown(path: Path) -> str:
    """The path for a message: from the current folder, where it lies inside."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def split_label(side: str) -> tuple[str, str]:
    """`LABEL=PATH`, or a path alone, which may hold a `=` itself."""
    label, equals, path = side.partition("=")
    if not equals or os.path.exists(side) or (os.sep in label and not os.path.exists(path)):
        label, path = "", side
    if not path:
        raise InputError(f"{side!r} names no path")
    # Shells leave a `~` after `=` alone.
    return label, os.path.expanduser(path)


def find_file(file: str, roots: Sequence[Path]) -> Path | None:
    """The file of a report's id, in this checkout."""
    parts = PurePosixPath(file).parts
    # An absolute path may be another machine's, and a report may start one folder higher.
    cuts = range(len(parts) if parts[:1] == ("/",) else 1 + (parts[:1] == ("test",)))
    paths = (os.path.join(root, *parts[cut:]) for cut in cuts for root in roots)
    return next(map(Path, filter(os.path.isfile, paths)), None)
