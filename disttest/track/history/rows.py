"""Everything about each test of a label, as plain values that every format draws from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from disttest.track.history.columns import OUTCOME_BITS
from disttest.track.history.nights import Array
from disttest.track.history.ownership import Account, Ownership, facts_of
from disttest.track.history.slowdowns import Slowdown
from disttest.track.history.states import PASSING, States

STRIP = 30
"""Nights."""
LETTERS = "_.FrsxX?"
"""For each stored outcome."""
LEGEND = ". passed, F failed, r passed on a retry, s skipped, x xfailed, X xpassed, ? not run, _ absent"
_LETTER_OF = bytes(ord(LETTERS[code & OUTCOME_BITS]) for code in range(256))

_S = TypeVar("_S")
_D = TypeVar("_D")
_T = TypeVar("_T")


class Standing(NamedTuple):
    """What many tests have in common. Nights are rows, and -1 where there is none."""

    state: int
    outcome: int
    since: int
    last_good: int
    first_bad: int
    last_run: int


class Detail(NamedTuple):
    """What most tests lack."""

    message: str = ""
    account: Account = Account()
    flakes: int = 0
    executions: int = 0
    slower: Slowdown | None = None
    renamed_from: str = ""
    renamed_to: str = ""
    renamed: int = -1

    @property
    def flake_rate(self) -> float | None:
        return self.flakes / self.executions if self.executions else None


class Row(NamedTuple):
    id: str
    recent: str
    standing: Standing
    detail: Detail


def strips(states: States, tests: Sequence[int] | Array, nights: int = STRIP) -> list[str]:
    """A letter for each of the last nights, oldest first."""
    codes = states.timeline.codes[-nights:].take(tests, axis=1)
    text = codes.T.tobytes().translate(_LETTER_OF).decode()
    return [text[start : start + len(codes)] for start in range(0, len(text), len(codes))]


class Rows:
    """Some tests of a label. Thousands share a standing or a detail, so each is encoded only once."""

    def __init__(
        self, states: States, chosen: Sequence[int] | Array, ownership: Ownership, nights: int = STRIP
    ) -> None:
        tests = np.array(chosen, int)
        self._ownership, self._tests = ownership, tests.tolist()
        self.recent = strips(states, tests, nights)
        arrays = (states.state, states.outcome, states.since, states.last_good, states.first_bad, states.last)
        columns = [array[tests] for array in arrays]
        examples, self.standing_of = _distinct(columns)
        self.standings = list(map(Standing, *(column[examples].tolist() for column in columns)))
        seconds = states.seconds[states.last[tests], tests]
        examples, self.seconds_of = _distinct([seconds.view(np.uint16)])
        self.seconds = list(map(rounded, seconds[examples].tolist()))

        details: dict[Detail, int] = {}
        owners = {owner: Detail(account=Account(owner)) for owner in ownership.file_owners}
        plain = [details.setdefault(owners[owner], len(details)) for owner in ownership.file_owners]
        self.detail_of: list[int] = np.array(plain, int)[states.tests.scope_of[tests]].tolist()
        special = states.state != PASSING
        special[[*states.slowdowns, *states.renamed_from]] = True
        facts = facts_of(states)
        for at in np.flatnonzero(special[tests]).tolist():
            detail = _detail(states, self._tests[at], ownership, facts)
            self.detail_of[at] = details.setdefault(detail, len(details))
        self.details = list(details)

    def ids(self) -> Iterator[str]:
        return map(self._ownership.tests.ids.__getitem__, self._tests)

    def areas(self, encode: Callable[[str], str] = str) -> Iterator[str]:
        areas = list(map(cache(encode), self._ownership.areas))
        return map(areas.__getitem__, map(self._ownership.scope_of.__getitem__, self._tests))

    def parts(
        self,
        standing: Callable[[Standing], _S],
        detail: Callable[[Detail], _D],
        seconds: Callable[[float], _T],
    ) -> tuple[Iterator[_S], Iterator[_D], Iterator[_T]]:
        """Each test's standing, detail and duration, as these functions encode them."""
        return (
            map(list(map(standing, self.standings)).__getitem__, self.standing_of),
            map(list(map(detail, self.details)).__getitem__, self.detail_of),
            map(list(map(seconds, self.seconds)).__getitem__, self.seconds_of),
        )

    def __iter__(self) -> Iterator[Row]:
        standings, details, _ = self.parts(Standing._make, Detail._make, float)
        return map(Row, self.ids(), self.recent, standings, details)


def _distinct(columns: Sequence[Array]) -> tuple[Array, list[int]]:
    """The place of an example of each distinct row, and for each row which of those it is."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        size = int(column.max(initial=0)) + 2
        if int(keys.max(initial=0)) * size >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * size + column + 1
    _, examples, which = np.unique(keys, return_index=True, return_inverse=True)
    return examples, which.tolist()


def _detail(states: States, test: int, ownership: Ownership, facts: Mapping[str, Any]) -> Detail:
    note, failures, ids = states.note(test), states.failures, states.tests.ids
    old, new = states.renamed_from.get(test), states.renamed_to.get(test)
    return Detail(
        note.message,
        ownership.account(test, facts, note),
        failures.flakes.item(test),
        failures.executions.item(test),
        states.slowdowns.get(test),
        ids[old.old] if old else "",
        ids[new.new] if new else "",
        new.row if new else old.row if old else -1,
    )


def rounded(seconds: float) -> float:
    """To the three digits that the store keeps."""
    return round(float(f"{seconds:.3g}"), 3) if seconds < 1000 else round(seconds, 0)
