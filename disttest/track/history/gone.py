"""Which tests are gone, as against those that a run left out, and which of them were only renamed."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from disttest.core.ids import SESSION_END
from disttest.track.history.nights import Array, Request
from disttest.track.history.timeline import Tests, Timeline, last_rows
from disttest.track.table import Scope

DAYS_ABSENT = 3
"""Where a report may be a mere part of a run, a test is gone once this many days lack it."""
MAX_PAIRS = 900
"""Of old and new functions in one class; beyond it they count as gone and new."""

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*|\d+")


class Rename(NamedTuple):
    old: int
    new: int
    row: int
    """The first night with the new name."""


def gone_since(timeline: Timeline) -> Array:
    """For each test the first night that should have had it and lacks it, or -1."""
    last = last_rows(timeline.codes)
    gone = np.full(len(last), -1, np.int32)
    sizes = timeline.sizes()
    finished = [set(night.finished_requests()) for night in timeline.nights]
    for row in np.unique(last[(last >= 0) & (last < len(sizes) - 1)]).tolist():
        for request, columns in timeline.requests(row, np.flatnonzero(last == row)):
            days, sure, first = set(), np.zeros(len(columns), bool), -1
            for later in range(row + 1, len(sizes)):
                if covering := [other for other in finished[later] if _covers(other, request)]:
                    first = later if first < 0 else first
                    days.add(timeline.nights[later].date)
                    if len(days) >= DAYS_ABSENT or any(other.selection is not None for other in covering):
                        sure[:] = True
                        break
                    sure |= _seems_whole(timeline, row, later, sizes[later] / sizes[row], columns)
            gone[columns[sure]] = first
    return gone


def _covers(later: Request, earlier: Request) -> bool:
    if not earlier.suites:
        # Another producer's report does not say what it ran, and a run on somebody's desk is no successor.
        return not later.local and not later.selection
    return later.suites >= earlier.suites and (not later.selection or later.selection == earlier.selection)


def _seems_whole(timeline: Timeline, row: int, later: int, share: float, columns: Array) -> Array | bool:
    """A rerun of the failures is small, and a lost shard takes whole files with it."""
    if share < 0.5 or timeline.nights[row].revision == timeline.nights[later].revision:
        return False
    files = timeline.tests.file_of
    return share >= 0.9 or np.isin(files[columns], files[timeline.codes[later] != 0])


def renames(timeline: Timeline, gone: Array) -> Iterator[Rename]:
    """Oldest first. A test is paired only where it has exactly one possible successor, and that no other."""
    if not (gone >= 0).any():
        return
    first = len(timeline.nights) - 1 - last_rows(timeline.codes[::-1])
    tests = timeline.tests
    for row in np.unique(gone[gone >= 0]).tolist():
        old, new = (
            [
                column
                for column in np.flatnonzero(rows == row).tolist()
                if tests.names[column] not in ("", SESSION_END)
            ]
            for rows in (gone, first)
        )
        for pairing in (*map(_by_key, _MOVES), _by_words):
            if old and new:
                pairs = dict(pairing(tests, old, new))
                yield from (Rename(before, after, row) for before, after in pairs.items())
                taken = set(pairs.values())
                old, new = [c for c in old if c not in pairs], [c for c in new if c not in taken]


_Pairing = Callable[[Tests, Sequence[int], Sequence[int]], Iterator[tuple[int, int]]]

# What stays of a scope when a file changes its folder, a class its file, and a test its class.
_MOVES: tuple[Callable[[Scope], Hashable], ...] = (
    lambda scope: (posixpath.basename(scope.file), scope.classes, scope.variant),
    lambda scope: (scope.classes, scope.variant),
    lambda scope: (scope.file, scope.variant),
)


def _by_key(kept: Callable[[Scope], Hashable]) -> _Pairing:
    kept = cache(kept)

    def pairing(tests: Tests, old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[int, int]]:
        def unique(columns: Sequence[int]) -> dict[Hashable, int]:
            keys = [(kept(tests.scope(column)), tests.names[column]) for column in columns]
            counts = Counter(keys)
            return {key: column for key, column in zip(keys, columns, strict=True) if counts[key] == 1}

        after = unique(new)
        return ((column, after[key]) for key, column in unique(old).items() if key in after)

    return pairing


def _by_words(tests: Tests, old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Within a class, and with the same parameters."""

    def functions(columns: Sequence[int]) -> dict[Scope, dict[str, dict[str, int]]]:
        found: dict[Scope, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        for column in columns:
            function, _, parameters = tests.names[column].partition("[")
            found[tests.scope(column)][function][parameters] = column
        return found

    later = functions(new)
    for scope, before in functions(old).items():
        after = later[scope]
        if len(before) * len(after) > MAX_PAIRS:
            continue
        pairs = [(one, other) for one in before for other in after if is_rewording(one, other)]
        ones, others = Counter(one for one, _ in pairs), Counter(other for _, other in pairs)
        for one, other in pairs:
            if ones[one] == others[other] == 1:
                yield from (
                    (before[one][key], after[other][key]) for key in before[one].keys() & after[other]
                )


def is_rewording(old: str, new: str) -> bool:
    """Words were added, dropped, joined or reordered. Another word, as `min` for `max`, is no sign."""
    ours, theirs = ([word.lower() for word in _WORDS.findall(name)] for name in (old, new))
    if old == new or not ours:
        return False
    shorter, longer = sorted((Counter(ours), Counter(theirs)), key=Counter.total)
    fits = shorter <= longer and shorter.total() >= 2 and 2 * shorter.total() >= longer.total()
    return fits or "".join(ours) == "".join(theirs)
