"""The two rules that say what a difference between results means.

`status_of` is for a candidate and a reference, and `change_of` for two moments. The history keeps its nights
as arrays, and applies the same rules to those.
"""

from typing import Literal, NamedTuple, get_args

from disttest.core.result import Outcome
from disttest.track.table import PASSING

Status = Literal["match", "failed", "skipped", "missing", "ahead", "neither"]
STATUSES: tuple[Status, ...] = get_args(Status)
GAP_STATUSES: tuple[Status, ...] = ("failed", "skipped", "missing")

ChangeKind = Literal[
    "regressed", "skip_now_fails", "new_failing", "flaky", "skipped", "new_skipped", "gone",
    "fixed", "unskipped", "steady", "new",
]  # fmt: skip

# A test is much slower only past both limits: a ratio alone flags the noise of short tests, and a
# difference alone the noise of long ones.
SLOWER_RATIO = 3.0
SLOWER_SECONDS = 1.0

_AMOUNTS_TO: dict[Outcome | None, Outcome] = {"xpassed": "passed", "xfailed": "skipped", "not_run": "skipped"}
_CHANGES: dict[tuple[Outcome | None, Outcome | None], ChangeKind] = {
    (None, "failed"): "new_failing",
    (None, "skipped"): "new_skipped",
    (None, "passed"): "new",
    ("skipped", "failed"): "skip_now_fails",
    ("skipped", "passed"): "unskipped",
    ("failed", "passed"): "fixed",
    ("flaky", "passed"): "steady",
}
_CHANGES_FROM_ANY: dict[Outcome | None, ChangeKind] = {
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


def change_of(was: Outcome | None, now: Outcome | None) -> ChangeKind | None:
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

    def __str__(self) -> str:
        return f"{self.numerator:,} of {self.denominator:,}"

    def to_json(self) -> dict[str, float | None]:
        return {"parity": self.parity, **self._asdict()}
