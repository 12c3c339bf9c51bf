"""Tell breakages from flakiness.

A streak is a test's failures in a row; nights that lack the test or skip it do not end one. Time is counted
in the test's passes. A streak is a breakage unless `_proofs` finds evidence that the test fails by chance.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from disttest.track.history.encoding import FAILED, FLAKY, OUTCOME_BITS
from disttest.track.history.nights import Array
from disttest.track.history.timeline import Timeline, passes_in

SHORT = 2
"""The longest streak that is a sign of flakiness. A real breakage is seldom mended sooner."""
BROKEN_NOW, BROKEN_EVER = 5, 10
"""So many failures in a row are a breakage even in a flaky test: while they last, and once they are over.

At a rate of 10%, chance gives the first once in 100,000 times. A year offers chance many more tries.
"""
MEMORY = 100
"""Streaks this many passes apart have nothing to do with each other."""
MIN_PASSES, QUIET_GAPS = 20, 6
"""Flakiness ends after as many passes as a `flaky` entry needs, and six times the usual gap between flakes.

Chance gives so long a gap once in 400 times.
"""
PADDING = 10
"""Passes added to a spell to find its usual gap, since two flakes close together are not yet a high rate."""
OUTAGE = 3
"""An error is an outage where it begins in this many times as many tests as break on a usual night."""
OUTAGES, OUTAGES_WITHIN = 4, 30
"""A bad commit or machine is no fault of each test, unless it comes so often within so few passes."""


class Streak(NamedTuple):
    """Nights are rows of the timeline, and -1 where there is none."""

    test: int
    passes: int
    """How often the test had passed before."""
    length: int
    last_good: int
    first_bad: int
    last_bad: int
    mended: int
    error: int
    last_error: int
    retried: bool
    """It is a failure and a pass in one run."""
    outage: bool


_STREAK = np.dtype(
    [(name, {int: np.int64, bool: bool}[kind]) for name, kind in Streak.__annotations__.items()]
)


class Flakiness(NamedTuple):
    """A spell in which a test fails by chance. The first three are rows of the timeline."""

    last_good: int
    first: int
    last: int
    flakes: int
    executions: int

    @property
    def rate(self) -> float:
        return self.flakes / self.executions


_Verdict = tuple[list[Streak], Flakiness | None]


class FailureHistory(NamedTuple):
    breakages: Array
    """The streaks that are not chance, as an array with the fields of `Streak`."""
    last_pass: Array
    """For each test a row, or -1."""
    flaky: dict[int, Flakiness]
    """For the tests that are flaky now, or were when they broke."""


def find_failures(timeline: Timeline) -> FailureHistory:
    streaks, passes, last_pass = _streaks(timeline)
    # Most tests that ever failed cannot be flaky, as after an outage, and need no closer look.
    short = streaks[(streaks["length"] <= SHORT) & (streaks["mended"] >= 0)]
    suspects = np.bincount(short["test"], np.where(short["outage"], 1, OUTAGES), len(passes)) >= OUTAGES
    doubtful = suspects[streaks["test"]]

    real: list[Streak] = []
    flaky = {}
    for series in _series(list(map(Streak._make, streaks[doubtful].tolist()))):
        breakages, spell = _verdict(series, passes.item(series[0].test), timeline)
        real += breakages
        if spell:
            flaky[series[0].test] = spell
    return FailureHistory(np.concatenate([streaks[~doubtful], np.array(real, _STREAK)]), last_pass, flaky)


def _streaks(timeline: Timeline) -> tuple[Array, Array, Array]:
    """All streaks by test and time, each test's number of passes, and the row of its last."""
    width = len(timeline.tests)
    passes, last_pass = np.zeros(width, np.int32), np.full(width, -1, np.int32)
    failing, current = np.zeros(width, bool), np.zeros(width, _STREAK)
    found = []

    def begun(tests: Array, row: int) -> Array:
        new = np.zeros(len(tests), _STREAK)
        new["test"], new["passes"], new["last_good"] = tests, passes[tests], last_pass[tests]
        new["first_bad"], new["last_bad"], new["mended"] = row, row, -1
        new["error"] = new["last_error"] = timeline.errors[row, tests]
        return new

    for row, codes in enumerate(timeline.codes):
        outcomes, passed = codes & OUTCOME_BITS, passes_in(codes)
        ended = np.flatnonzero(passed & failing)
        current["mended"][ended], failing[ended] = row, False
        retried = begun(np.flatnonzero(outcomes == FLAKY), row)
        retried["length"], retried["mended"], retried["retried"] = 1, row, True
        found += [current[ended], retried]

        failed = np.flatnonzero(outcomes == FAILED)
        new = failed[~failing[failed]]
        current[new], failing[new] = begun(new, row), True
        current["last_bad"][failed], current["last_error"][failed] = row, timeline.errors[row, failed]
        current["length"][failed] += 1

        passes += passed
        np.copyto(last_pass, row, where=passed)
    streaks = np.concatenate([*found, current[failing]])

    onsets = np.flatnonzero(~streaks["retried"])
    rows = streaks["first_bad"][onsets]
    usual = np.sort(np.bincount(rows, minlength=len(timeline.nights)))[(len(timeline.nights) - 1) // 2]
    _, group, sizes = np.unique(
        rows << 32 | streaks["error"][onsets], return_inverse=True, return_counts=True
    )
    streaks["outage"][onsets] = sizes[group] >= OUTAGE * max(1, usual)
    return streaks[np.argsort(streaks["test"], kind="stable")], passes, last_pass


def _series(streaks: Sequence[Streak]) -> Iterator[Sequence[Streak]]:
    """The streaks, cut wherever the test changes or has passed for longer than `MEMORY`."""
    start = 0
    for end, (one, other) in enumerate(zip(streaks, [*streaks[1:], None], strict=False), 1):
        if other is None or other.test != one.test or other.passes - one.passes > MEMORY:
            yield streaks[start:end]
            start = end


def _verdict(series: Sequence[Streak], passes: int, timeline: Timeline) -> _Verdict:
    """A change of environment may clear a test, but never makes it flaky, which a baseline would forgive."""
    by_code = _proofs(series, timeline, lambda *_: False)
    unexplained = [each for each in series if not _was_rolled_back(each, timeline)] if by_code else []
    proofs = _proofs(unexplained, timeline, timeline.changed)
    verdict = _judge(series, proofs, passes, timeline)
    if verdict[1] and proofs != by_code and not (plain := _judge(series, by_code, passes, timeline))[1]:
        return plain
    return verdict


def _was_rolled_back(streak: Streak, timeline: Timeline) -> bool:
    """Whether it came with a version or a variable with which the test never passed, and went with it."""
    test = streak.test
    if streak.retried or not (came := timeline.changed(test, streak.last_good, streak.first_bad)):
        return False
    went = set(timeline.changed(test, streak.last_bad, streak.mended))
    if not (undone := [name for name, old, new in came if (name, new, old) in went]):
        return False
    codes, bad = timeline.codes[:, test].copy(), timeline.environment(streak.first_bad, test)
    rows = np.flatnonzero(passes_in(codes) | (codes & OUTCOME_BITS == FLAKY)).tolist()
    return any(
        all(timeline.environment(row, test).get(name) != bad.get(name) for row in rows) for name in undone
    )


def _proofs(
    series: Sequence[Streak], timeline: Timeline, changed: Callable[[int, int, int], object]
) -> list[Streak]:
    """The streaks that show the test to be flaky, if any do. `changed` is like that of the timeline."""
    nights = timeline.nights

    def came_or_went_by_itself(each: Streak) -> bool:
        ends = (each.last_good, each.first_bad), (each.last_bad, each.mended)
        return any(
            one >= 0 and nights[one].revision == nights[other].revision and not changed(each.test, one, other)
            for one, other in ends
        )

    # What fails between two edits of a working tree says nothing about luck.
    short = [
        each
        for each in series
        if each.retried
        or (each.mended >= 0 and each.length <= SHORT and not nights[each.first_bad].origin.dirty)
    ]
    own = [each for each in short if not each.outage]
    singles = Counter(each.error for each in own if each.length == 1)
    if proofs := [
        each for each in own if each.retried or singles[each.error] > 1 or came_or_went_by_itself(each)
    ]:
        return proofs
    if len(own) >= 3:  # Two may be two bad commits.
        return own
    spans = zip(short, short[OUTAGES - 1 :], strict=False)
    return short if any(last.passes - first.passes <= OUTAGES_WITHIN for first, last in spans) else []


def _judge(series: Sequence[Streak], proofs: Sequence[Streak], passes: int, timeline: Timeline) -> _Verdict:
    """The breakages among a test's streaks, and its flakiness if that lasts to the last of its `passes`."""
    usual = {each.error for each in proofs}
    flakes: list[Streak] = []
    breakages: list[Streak] = []
    for each in series:
        # Flakiness begins with a usual error. From then on any brief failure is part of it, but for outages.
        fits = each.error in usual or (flakes and (each.last_error in usual or not each.outage))
        (flakes if fits and each.mended >= 0 and each.length < BROKEN_EVER else breakages).append(each)
    if not flakes:
        return breakages, None

    first, last = flakes[0], flakes[-1]
    quiet = min(MEMORY, max(MIN_PASSES, QUIET_GAPS * (last.passes - first.passes + PADDING) / len(flakes)))
    if passes - last.passes - last.retried >= quiet:
        return breakages, None
    if (now := series[-1]).mended < 0:
        if now.last_error in usual and now.length < BROKEN_NOW:
            flakes.append(breakages.pop())
        elif now.error in usual and now.last_error not in usual:
            breakages[-1] = _from_its_last_error(now, timeline)
    failures = sum(each.length for each in flakes)
    # The passes before the first flake count too, unless they are too many for this rate.
    counted = passes - (first.passes if first.passes >= quiet else 0) - sum(each.retried for each in flakes)
    return breakages, Flakiness(
        first.last_good, first.first_bad, flakes[-1].last_bad, failures, counted + failures
    )


def _from_its_last_error(streak: Streak, timeline: Timeline) -> Streak:
    """The streak without the flakes that came just before it, which would blame the wrong commit."""
    errors = timeline.errors[:, streak.test]
    start = streak.first_bad + int((errors[streak.first_bad :] == streak.last_error).argmax())
    before = int(np.flatnonzero(errors[:start] == streak.error)[-1])
    return streak._replace(last_good=before, first_bad=start, error=streak.last_error)
