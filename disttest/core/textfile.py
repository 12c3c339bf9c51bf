"""Text files as people save them: any byte order mark, UTF-16, any line ending."""

import json
from pathlib import Path

from disttest.core.errors import InputError

MAX_BYTES = 64 * 2**20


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


def encoding_of(data: bytes) -> str:
    """YAML and JSON allow the same encodings, and tell them apart by the same rule."""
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
