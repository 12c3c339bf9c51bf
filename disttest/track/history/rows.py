"""Everything about each test of a label, as plain values that every format draws from."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from disttest.track.explain import Explainer, Explanation
from disttest.track.history.context import Context
from disttest.track.history.encoding import OUTCOME_BITS, rounded
from disttest.track.history.failures import Flakiness
from disttest.track.history.nights import Array
from disttest.track.history.slowdowns import Slowdown
from disttest.track.history.states import GONE, PASSING, States
from disttest.track.history.trend import OpenGap, Trend

STRIP = 30
"""How many of the last nights a row shows."""
LETTERS = "_.FrsxX?"
"""For each stored outcome."""
LEGEND = ". passed, F failed, r passed on a retry, s skipped, x xfailed, X xpassed, ? not run, _ absent"
_LETTER_OF = bytes(ord(LETTERS[code & OUTCOME_BITS]) for code in range(256))

Chosen = Sequence[tuple[States, Sequence[int]]]
"""Each label with some of its tests."""


class Standing(NamedTuple):
    """A test's state and its dates. Nights are rows, and -1 where there is none."""

    state: int
    outcome: int
    since: int
    last_good: int
    first_bad: int
    last_run: int


class Detail(NamedTuple):
    """What more there is to say about a test. A test that simply passes has only an owner."""

    owner: str = ""
    message: str = ""
    why: Explanation | None = None
    flaky: Flakiness | None = None
    slower: Slowdown | None = None
    renamed_from: str = ""
    renamed_to: str = ""
    renamed: int = -1


class Rows:
    """Some tests of a label. Thousands share a standing or a detail, so each is kept only once.

    `standing_of`, `detail_of` and `seconds_of` give each test's place in the list of that name.
    """

    def __init__(
        self,
        states: States,
        chosen: Sequence[int] | Array,
        context: Context,
        nights: int = STRIP,
        trend: Trend | None = None,
    ) -> None:
        """A `trend` of the label saves explaining its gaps a second time."""
        tests = np.array(chosen, int)
        self.states, self._context, self._tests = states, context, tests.tolist()
        self._scopes = states.tests.scope_of[tests].tolist()
        codes = states.timeline.codes[-nights:].take(tests, axis=1)
        text = codes.T.tobytes().translate(_LETTER_OF).decode()
        self.recent = [text[start : start + len(codes)] for start in range(0, len(text), len(codes))]
        """For each test, a letter for each of the last nights, oldest first."""
        arrays = (states.state, states.outcome, states.since, states.last_good, states.first_bad, states.last)
        columns = [array[tests] for array in arrays]
        examples, self.standing_of = _distinct(columns)
        self.standings = list(map(Standing, *(column[examples].tolist() for column in columns)))
        seconds = states.seconds[states.last[tests], tests]
        examples, self.seconds_of = _distinct([seconds.view(np.uint16)])
        self.seconds = list(map(rounded, seconds[examples].tolist()))

        details: dict[Detail, int] = {}
        plain = [details.setdefault(Detail(owner), len(details)) for owner in context.file_owners]
        self.detail_of = list(map(plain.__getitem__, self._scopes))
        special = states.state != PASSING
        special[[*states.slowdowns, *states.renamed_from]] = True
        explainer = context.explainer(states)
        last_row = trend.points[-1].row if trend else None
        gaps = {gap.test: gap for gap in (trend.gaps if trend else ()) if gap.status != "missing"}
        for at in np.flatnonzero(special[tests]).tolist():
            test = self._tests[at]
            gap = gaps.get(test) if states.telling_row(test) == last_row else None
            detail = detail_of(states, test, context, explainer, gap)
            self.detail_of[at] = details.setdefault(detail, len(details))
        self.details = list(details)

    def ids(self) -> Iterator[str]:
        return map(self.states.tests.ids.__getitem__, self._tests)

    def areas(self, encode: Callable[[str], str] = str) -> Iterator[str]:
        return map(list(map(encode, self._context.areas)).__getitem__, self._scopes)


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


def detail_of(
    states: States, test: int, context: Context, explainer: Explainer, gap: OpenGap | None = None
) -> Detail:
    state, ids = states.state.item(test), states.tests.ids
    message, why = (gap.message, gap.why) if gap else ("", None)
    if not gap:
        case = states.timeline.case(states.telling_row(test), test)
        message = case.message if case else ""
        if state < PASSING or state == GONE:
            why = explainer.explain(states.tests.test(test), None if state == GONE else case)
    old, new = states.renamed_from.get(test), states.renamed_to.get(test)
    return Detail(
        (why.owner or "") if why else context.file_owners[states.tests.scope_of.item(test)],
        message,
        why,
        states.failures.flaky.get(test),
        states.slowdowns.get(test),
        ids[old.old] if old else "",
        ids[new.new] if new else "",
        new.row if new else old.row if old else -1,
    )
