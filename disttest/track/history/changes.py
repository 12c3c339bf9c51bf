"""What changed for a label's tests since a day."""

from datetime import date
from typing import NamedTuple

import numpy as np

from disttest.track.compare import change_of
from disttest.track.history.nights import Array
from disttest.track.history.states import AMOUNTS_TO, BROKEN, FLAKY, GONE, PASSING, UNKNOWN, States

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
_PLACE = {kind: at for at, kind in enumerate(KINDS)}
_KIND_OF = np.array([[_PLACE.get(change_of(was, now) or "", -1) for now in AMOUNTS_TO] for was in AMOUNTS_TO])


class LabelChanges(NamedTuple):
    states: States
    start: int
    """The first night that counts as a change. The one before it is what all is compared with."""
    was: Array
    """Each test's state then."""
    tests: dict[str, list[int]]
    """By kind. A test has one kind, but may be `slower` as well."""


def changes_since(states: States, day: date) -> LabelChanges:
    """Where the history begins after that day, its first night is the start."""
    timeline, now = states.timeline, states.state
    start = max(1, timeline.before(day))
    was = states.after(start).state
    # What only a truncated first night lacks is not new, and is compared from the first whole night on.
    whole = next((row for row in range(len(states.nights)) if not timeline.is_truncated(row)), 0)
    if whole >= start:
        was = np.where(was == UNKNOWN, states.after(whole + 1).state, was)

    # A whole file has no state once it is mended.
    kinds = _KIND_OF[was, np.where(now == UNKNOWN, np.where(was == BROKEN, PASSING, was), now)]
    # The rest needs the nights in between.
    breakages = states.failures.breakages
    mended = breakages["test"][breakages["mended"] >= start]
    kinds[mended[(kinds[mended] < 0) & np.isin(now[mended], (PASSING, FLAKY))]] = _PLACE["broke_and_fixed"]
    kinds[(now == BROKEN) & (states.last_good >= start)] = _PLACE["regressed"]
    renamed = [each.old for each in states.renames if each.row >= start and was[each.old] < GONE]
    kinds[renamed] = _PLACE["renamed"]

    tests = {kind: np.flatnonzero(kinds == at).tolist() for kind, at in _PLACE.items()}
    tests["slower"] = [test for test, step in states.slowdowns.items() if step.first_bad >= start]
    return LabelChanges(states, start, was, tests)
