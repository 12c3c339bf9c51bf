"""pytest's options as they may stand in a file that gets published."""

import re
from collections.abc import Iterator, Sequence

HIDDEN = "..."
_KEPT = frozenset(
    (
        *("-k", "-m", "-p", "-c", "-r", "-n", "-W", "--deselect", "--ignore", "--ignore-glob", "--rootdir"),
        *("--import-mode", "--capture", "--tb", "--maxfail", "--log-level", "--dist"),
    )
)
"""Options of pytest and xdist whose values say what ran, and are no secret."""
_NAME = re.compile(r"--[\w-]+(?==|$)|-[lqsvx]+$|-[A-Za-z]")


def without_secrets(arguments: Sequence[str]) -> tuple[str, ...]:
    """Any other option keeps its name and loses its value, which may be a token."""
    return tuple(_words(arguments))


def _words(arguments: Sequence[str]) -> Iterator[str]:
    for before, word in zip(("", *arguments), arguments, strict=False):
        name = found[0] if (found := _NAME.match(word)) else ""
        if word == name or name in _KEPT or before in _KEPT:
            yield word
        else:
            yield f"{name}{'=' * name.startswith('--')}{HIDDEN}"
