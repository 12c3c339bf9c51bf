"""Everything about each test of a label, as plain values that every format draws from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from disttest.track.explain import Explanation
from disttest.track.history.context import Context, Detail
from disttest.track.history.encoding import OUTCOME_BITS, rounded
from disttest.track.history.nights import Array
from disttest.track.history.states import PASSING, States

STRIP = 30
"""How many of the last nights a row shows."""
LETTERS = "_.FrsxX?"
"""For each stored outcome."""
LEGEND = ". passed, F failed, r passed on a retry, s skipped, x xfailed, X xpassed, ? not run, _ absent"
_LETTER_OF = bytes(ord(LETTERS[code & OUTCOME_BITS]) for code in range(256))

_Item = TypeVar("_Item")
Chosen = Sequence[tuple[States, list[int]]]
"""Each label with some of its tests."""


class Rows:
    """Some tests of a label. Thousands have the same state, dates and detail, so each kind is kept once."""

    def __init__(
        self,
        states: States,
        chosen: Sequence[int] | Array,
        context: Context,
        nights: int = STRIP,
        explained: Mapping[int, tuple[str, Explanation]] = {},
    ) -> None:
        """`explained` is as for `Context.detail`, by test."""
        tests = np.array(chosen, int)
        self.states, self.ids = states, pick(states.tests.ids, tests.tolist())
        self.areas = pick(context.areas, states.tests.scope_of[tests].tolist())
        codes = states.timeline.codes[-nights:].take(tests, axis=1)
        text = codes.T.tobytes().translate(_LETTER_OF).decode()
        self.recent = [text[start : start + len(codes)] for start in range(0, len(text), len(codes))]
        """For each test, a letter for each of the last nights, oldest first."""
        seconds = states.seconds[states.last[tests], tests]
        examples, which = _distinct([seconds.view(np.uint16)])
        self.seconds = pick(list(map(rounded, seconds[examples].tolist())), which)

        numbers: dict[Detail, int] = {}
        plain = [numbers.setdefault(Detail(owner), len(numbers)) for owner in context.file_owners]
        detail_of = np.array(plain, int)[states.tests.scope_of]
        special = states.state != PASSING
        special[[*states.slowdowns, *states.renamed_from]] = True
        for test in tests[special[tests]].tolist():
            detail = context.detail(states, test, explained.get(test))
            detail_of[test] = numbers.setdefault(detail, len(numbers))
        arrays = (states.state, states.outcome, states.since, states.last_good, states.first_bad, states.last)
        examples, self.kind_of = _distinct([array[tests] for array in (*arrays, detail_of)])
        details = list(numbers)
        self.kinds = [(test, details[detail_of.item(test)]) for test in tests[examples].tolist()]
        """One test of each kind, with its detail. `kind_of` has each test's place here."""


def pick(items: Sequence[_Item], places: Iterable[int]) -> list[_Item]:
    return list(map(items.__getitem__, places))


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
