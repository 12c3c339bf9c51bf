"""What changed for a label's tests since a day."""

from datetime import date
from typing import NamedTuple

import numpy as np

from disttest.track.history.nights import Array
from disttest.track.history.states import BROKEN, FLAKY, GONE, PASSING, SKIPPED, UNKNOWN, States

# Each kind with its heading, the worst first.
KINDS = {
    "regressed": "Regressed",
    "skip_now_fails": "Were skipped, and now fail",
    "new_failing": "New, and failing",
    "flaky": "Became flaky",
    "slower": "Became slower",
    "skipped": "Are now skipped",
    "new_skipped": "New, and skipped",
    "gone": "Gone",
    "fixed": "Fixed",
    "unskipped": "No longer skipped",
    "steady": "No longer flaky",
    "broke_and_fixed": "Broke, and were fixed since",
    "renamed": "Renamed",
    "new": "New, and passing",
}


class Changes(NamedTuple):
    states: States
    start: int
    """The first night that counts as a change. The one before it is what all is compared with."""
    was: Array
    """Each test's state then."""
    tests: dict[str, list[int]]
    """By kind. A test has one kind, but may be `slower` as well."""


def changes_since(states: States, day: date) -> Changes:
    """Where the history begins after that day, its first night is the start."""
    start = max(1, states.timeline.before(day))
    earlier = states.after(start)
    was, now = earlier.state, states.state
    absent, well = (was == UNKNOWN) | (was == GONE), (now == PASSING) | (now == FLAKY)
    broken, recent = now == BROKEN, states.first_bad >= start
    renamed, mended = np.zeros(len(now), bool), np.zeros(len(now), bool)
    renamed[[rename.old for rename in states.renames if rename.row >= start]] = True
    breakages = states.failures.breakages
    mended[breakages["test"][breakages["mended"] >= start]] = True

    # The first that holds is the kind.
    rules = {
        "renamed": renamed & ~absent,
        "new_failing": broken & absent & (states.last_good < 0),
        "skip_now_fails": broken & (was == SKIPPED) & (states.last_good < start),
        "regressed": broken & (recent | (was != BROKEN)),
        "gone": (now == GONE) & ~absent,
        "new_skipped": (now == SKIPPED) & absent,
        "skipped": (now == SKIPPED) & (was != SKIPPED),
        "flaky": (now == FLAKY) & (was != FLAKY),
        "new": well & absent,
        "unskipped": well & (was == SKIPPED),
        "fixed": (was == BROKEN) & (well | (now == UNKNOWN)),
        "steady": (now == PASSING) & (was == FLAKY),
        "broke_and_fixed": well & mended,
    }
    kinds = np.select(list(rules.values()), list(range(len(rules))), -1)
    tests = {kind: np.flatnonzero(kinds == at).tolist() for at, kind in enumerate(rules)}
    tests["slower"] = [test for test, step in states.slowdowns.items() if step.first_bad >= start]
    return Changes(states, start, was, {kind: tests[kind] for kind in KINDS})
