"""The nearest valid word, for error messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nlargest
from itertools import takewhile
from operator import eq

_MAX_COMPARED = 300


def nearest(word: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    word = word.lower()
    by_lower = {candidate.lower(): candidate for candidate in valid}

    def shared_ends(candidate: str) -> int:
        return _shared_start(word, candidate) + _shared_start(word[::-1], candidate[::-1])

    # difflib is too slow for a whole suite's ids, and a typo leaves most of both ends intact.
    close = get_close_matches(word, nlargest(_MAX_COMPARED, by_lower, key=shared_ends), n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def suggest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest valid one, else all of a short list."""
    words = list(dict.fromkeys(valid))
    if close := nearest(word, words):
        return f"; did you mean {close!r}?"
    return f"; choose from {', '.join(words)}" if 0 < len(words) <= 40 else ""
