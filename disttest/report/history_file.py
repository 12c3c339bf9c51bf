"""Recognise a history file. Every command that writes a file asks, so this imports nothing."""

from pathlib import Path

_MAGIC = b"SQLite format 3\0"


def is_history(path: Path) -> bool:
    """Any SQLite file counts, so that another program's gets a message that says what it is not."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
