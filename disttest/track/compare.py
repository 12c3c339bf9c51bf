"""The comparison of two tables of results, and the two rules that say what a difference means.

`status_of` is for a candidate and a reference, and `change_of` for two moments. The history keeps its nights
as arrays, and applies the same rules to those.
"""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, get_args

from disttest.core.result import Outcome
from disttest.track.join import Guessed, join
from disttest.track.table import PASSING, Record, Table, Test, count_tests, outcome_of

Status = Literal["match", "failed", "skipped", "missing", "ahead", "neither"]
STATUSES: tuple[Status, ...] = get_args(Status)
GAP_STATUSES: tuple[Status, ...] = ("failed", "skipped", "missing")

Change = Literal[
    "regressed", "skip_now_fails", "new_failing", "flaky", "skipped", "new_skipped", "gone",
    "fixed", "unskipped", "steady", "new",
]  # fmt: skip

# A test is much slower only past both limits: a ratio alone flags the noise of short tests, and a
# difference alone the noise of long ones.
SLOWER_RATIO = 3.0
SLOWER_SECONDS = 1.0

_AMOUNTS_TO: dict[Outcome | None, Outcome] = {"xpassed": "passed", "xfailed": "skipped", "not_run": "skipped"}
_CHANGES: dict[tuple[Outcome | None, Outcome | None], Change] = {
    (None, "failed"): "new_failing",
    (None, "skipped"): "new_skipped",
    (None, "passed"): "new",
    ("skipped", "failed"): "skip_now_fails",
    ("skipped", "passed"): "unskipped",
    ("failed", "passed"): "fixed",
    ("flaky", "passed"): "steady",
}
_CHANGES_FROM_ANY: dict[Outcome | None, Change] = {
    "failed": "regressed",
    "flaky": "flaky",
    "skipped": "skipped",
    None: "gone",
}


def status_of(outcome: Outcome | None, reference: Outcome | None) -> Status:
    """None stands for a test that the side does not have."""
    if reference not in PASSING:
        return "ahead" if outcome in PASSING else "neither"
    if outcome in PASSING:
        return "match"
    return "missing" if outcome in (None, "not_run") else "skipped" if outcome == "skipped" else "failed"


def change_of(was: Outcome | None, now: Outcome | None) -> Change | None:
    """What happened to a test between two runs, if anything. None stands for a run without the test."""
    was, now = _AMOUNTS_TO.get(was, was), _AMOUNTS_TO.get(now, now)
    return None if was == now else _CHANGES.get((was, now)) or _CHANGES_FROM_ANY[now]


def is_much_slower(seconds: float, reference: float) -> bool:
    return seconds >= max(reference * SLOWER_RATIO, reference + SLOWER_SECONDS)


class Share(NamedTuple):
    """Of the tests that passed on the reference, how many pass on the candidate."""

    numerator: int
    denominator: int

    @property
    def parity(self) -> float | None:
        return 100 * self.numerator / self.denominator if self.denominator else None

    @property
    def gaps(self) -> int:
        return self.denominator - self.numerator


class Difference(NamedTuple):
    """One test in both tables. A record is None where its table lacks the test."""

    test: Test
    """As the reference spells it, if it has the test."""
    record: Record | None
    reference: Record | None

    @property
    def status(self) -> Status:
        return status_of(outcome_of(self.record), outcome_of(self.reference))


class TableDiff:
    """A table joined to a reference. The table is used up, since a copy would double the memory."""

    def __init__(
        self, table: Table, reference: Table, guessed: Guessed = ((), ()), ignored: Collection[str] = ()
    ) -> None:
        """`ignored` are the keys in which the variants of one test may differ."""
        self.tests = count_tests(table)
        self.reference = reference
        self.joined = join(table, reference, guessed, ignored)
        self.plain_passes = 0
        """How many tests the last whole iteration left out."""

    def __iter__(self) -> Iterator[Difference]:
        """Leaves out the tests that simply pass on both sides in about the same time, which are most."""
        plain_passes = 0
        for scope, tests in self.reference.items():
            own = self.joined.table.get(scope, {})
            for name, expected in tests.items():
                record = own.get(name)
                if type(record) is float and type(expected) is float and record - expected < SLOWER_SECONDS:
                    plain_passes += 1
                else:
                    yield Difference((scope, name), record, expected)
        self.plain_passes = plain_passes
        for scope, tests in self.joined.rest.items():
            yield from (Difference((scope, name), record, None) for name, record in tests.items())

    def own_test(self, test: Test) -> Test:
        """The table's spelling of a test of the reference, with the reference's file if it names none."""
        own, name = self.joined.origin(*test)
        return (own if own.file else test[0]._replace(variant=own.variant)), name
