r"""Text with `*`, the only wildcard, and `\*` for a star itself. Every other backslash is an ordinary one.

Matching never backtracks, so many stars cost no more than few.
"""

import re
from collections.abc import Iterable, Sequence

_WILDCARD = re.compile(r"(?<!\\)\*")


def literal(text: str) -> str:
    """The pattern that fits only this text. A real test's id needs it on its way into a list."""
    return text.replace("*", r"\*")


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern and bool(_WILDCARD.search(pattern))


def pieces_of(pattern: str) -> list[str]:
    """The literal texts between its wildcards: one piece where it has none."""
    if r"\*" not in pattern:
        return pattern.split("*")
    return [piece.replace(r"\*", "*") for piece in _WILDCARD.split(pattern)]


def fits(pattern: str, text: str) -> bool:
    if "*" not in pattern:
        return pattern == text
    pieces = pieces_of(pattern)
    return fits_up_to(pieces, text, (len(text),)) if pieces[1:] else pieces[0] == text


def fits_up_to(pieces: Sequence[str], text: str, ends: Iterable[int]) -> bool:
    """Whether a pattern, split at its wildcards, fits `text[:end]` for any of `ends`."""
    if not text.startswith(pieces[0]):
        return False
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return any(end >= position and text.endswith(pieces[-1], position, end) for end in ends)
