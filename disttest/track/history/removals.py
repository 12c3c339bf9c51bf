"""Which tests are gone, as against those that a run left out, and which of them were only renamed."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from disttest.track.history.nights import Array, Asked
from disttest.track.history.timeline import Tests, Timeline, last_rows
from disttest.track.table import Scope

DAYS_ABSENT = 3
"""Where a report may be a mere part of a run, a test is gone once this many days lack it.

A shard is seldom lost on three days running.
"""
MAX_PAIRS = 900
"""Of old and new functions in one class; beyond it, comparing their names would be slow."""

_Kept = Callable[[Scope], Hashable]
# What stays of a scope when a file changes its folder, a class its file, and a test its class.
_MOVES: tuple[_Kept, ...] = (
    lambda scope: (posixpath.basename(scope.file), scope.classes, scope.variant),
    lambda scope: (scope.classes, scope.variant),
    lambda scope: (scope.file, scope.variant),
)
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
    for row in set(last[(last >= 0) & (last < len(timeline.nights) - 1)].tolist()):
        tests, runs = np.flatnonzero(last == row), timeline.nights[row].runs
        gone[tests] = _first_absence(timeline, row, runs[-1].asked)
        for run in (run for run in runs if run.asked != runs[-1].asked):
            own = tests[np.isin(timeline.tests.number_of[tests], run.numbers())]
            gone[own] = _first_absence(timeline, row, run.asked)
    return gone


def _first_absence(timeline: Timeline, row: int, asked: Asked) -> int:
    """The first later night that would have run what was `asked` at `row`. -1 while there is doubt."""
    nights, days, first = timeline.nights, set(), -1
    for later in range(row + 1, len(nights)):
        if covering := [other for other in nights[later].answered if _covers(other, asked)]:
            first = later if first < 0 else first
            days.add(nights[later].date)
            says_what_it_ran = any(other.selection is not None for other in covering)
            is_rerun = nights[later].revision == nights[row].revision
            if (
                says_what_it_ran
                or len(days) >= DAYS_ABSENT
                or not (is_rerun or timeline.is_part_of(later, row))
            ):
                return first
    return -1


def _covers(later: Asked, earlier: Asked) -> bool:
    if not earlier.suites:
        # Another runner's report does not say what it ran, and a run on somebody's desk is no successor.
        return not later.local and not later.selection
    return later.suites >= earlier.suites and (not later.selection or later.selection == earlier.selection)


def renames(timeline: Timeline, gone: Array) -> Iterator[Rename]:
    """Oldest first. A test is paired only where it has exactly one possible successor, and that no other."""
    if not (gone >= 0).any():
        return
    tests, first = timeline.tests, len(timeline.nights) - 1 - last_rows(timeline.codes[::-1])
    is_test = np.ones(len(tests), bool)
    is_test[[*tests.whole_files, *tests.session_ends]] = False
    for row in sorted(set(gone[gone >= 0].tolist())):
        old, new = (np.flatnonzero((rows == row) & is_test).tolist() for rows in (gone, first))
        for kept in (*_MOVES, None):
            if not (old and new):
                break
            pairs = dict(_by_name(kept, tests, old, new) if kept else _by_words(tests, old, new))
            yield from (Rename(before, after, row) for before, after in pairs.items())
            taken = set(pairs.values())
            old, new = [c for c in old if c not in pairs], [c for c in new if c not in taken]


def _by_name(kept: _Kept, tests: Tests, old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[int, int]]:
    def unique(columns: Sequence[int]) -> dict[Hashable, int]:
        keys = [(kept(tests.scope(column)), tests.names[column]) for column in columns]
        counts = Counter(keys)
        return {key: column for key, column in zip(keys, columns, strict=True) if counts[key] == 1}

    after = unique(new)
    return ((column, after[key]) for key, column in unique(old).items() if key in after)


def _by_words(tests: Tests, old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Pairs the tests of one class whose names are reworded, and whose parameters are the same."""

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
            for key in before[one].keys() & after[other] if ones[one] == others[other] == 1 else ():
                yield before[one][key], after[other][key]


def is_rewording(old: str, new: str) -> bool:
    """Words were added, dropped, joined or reordered. Another word, as `min` for `max`, is no sign."""
    ours, theirs = ([word.lower() for word in _WORDS.findall(name)] for name in (old, new))
    if old == new or not ours:
        return False
    shorter, longer = sorted((Counter(ours), Counter(theirs)), key=Counter.total)
    fits = shorter <= longer and shorter.total() >= 2 and 2 * shorter.total() >= longer.total()
    return fits or "".join(ours) == "".join(theirs)
