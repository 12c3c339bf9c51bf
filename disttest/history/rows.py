"""Everything about each test of a label, as plain values that every format draws from."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from disttest.history.columns import OUTCOME_BITS
from disttest.history.nights import Array
from disttest.history.ownership import Account, Ownership, facts_of
from disttest.history.slowdowns import Slowdown
from disttest.history.states import PASSING, States

STRIP = 30
"""Nights."""
LETTERS = "_.FrsxX?"
"""For each stored outcome."""
LEGEND = ". passed, F failed, r passed on a retry, s skipped, x xfailed, X xpassed, ? not run, _ absent"
_LETTER_OF = bytes(ord(LETTERS[code & OUTCOME_BITS]) for code in range(256))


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
    area: str
    seconds: float
    """In its last run."""
    recent: str
    standing: Standing
    detail: Detail


def strips(states: States, tests: Sequence[int] | Array, nights: int = STRIP) -> list[str]:
    """A letter for each of the last nights, oldest first."""
    codes = states.timeline.codes[-nights:].take(tests, axis=1)
    text = codes.T.tobytes().translate(_LETTER_OF).decode()
    return [text[start : start + len(codes)] for start in range(0, len(text), len(codes))]


def rows_of(
    states: States, chosen: Sequence[int], ownership: Ownership, nights: int = STRIP
) -> Iterator[Row]:
    tests = np.array(chosen, int)
    ids, areas, scope_of = states.tests.ids, ownership.areas, ownership.scope_of
    arrays = (states.state, states.outcome, states.since, states.last_good, states.first_bad, states.last)
    standings = map(cache(Standing), *(array[tests].tolist() for array in arrays))
    seconds = map(cache(rounded), states.seconds[states.last[tests], tests].tolist())
    special = {*states.slowdowns, *states.renamed_from}
    plain = [Detail(account=Account(owner)) for owner in ownership.file_owners]
    facts, failures = facts_of(states), states.failures

    def detail(test: int, standing: Standing) -> Detail:
        found = plain[scope_of[test]]
        if standing.state != PASSING:
            note = states.note(test)
            flakes = (failures.flakes.item(test), failures.executions.item(test))
            found = Detail(note.message, ownership.account(test, facts, note), *flakes)
        if test in special:
            found = found._replace(slower=states.slowdowns.get(test))
            if rename := states.renamed_from.get(test):
                found = found._replace(renamed_from=ids[rename.old], renamed=rename.row)
        if rename := states.renamed_to.get(test):
            found = found._replace(renamed_to=ids[rename.new], renamed=rename.row)
        return found

    for test, standing, duration, strip in zip(
        chosen, standings, seconds, strips(states, tests, nights), strict=True
    ):
        scope = scope_of[test]
        usual = standing.state == PASSING and test not in special
        yield Row(
            ids[test],
            areas[scope],
            duration,
            strip,
            standing,
            plain[scope] if usual else detail(test, standing),
        )


def rounded(seconds: float) -> float:
    """To the three digits that the store keeps."""
    return round(float(f"{seconds:.3g}"), 3) if seconds < 1000 else round(seconds, 0)
