"""Where each test of a label stands, and since when."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from disttest.core.environment import Difference
from disttest.core.result import Outcome
from disttest.track.history import encoding as stored
from disttest.track.history.failures import find_failures
from disttest.track.history.nights import Array, Night
from disttest.track.history.removals import Rename, gone_since, renames
from disttest.track.history.slowdowns import Slowdown, all_durations, find_slowdowns
from disttest.track.history.timeline import Timeline, last_rows, passes_in

STATES = ("broken", "flaky", "skipped", "passing", "gone")
BROKEN, FLAKY, SKIPPED, PASSING, GONE = range(5)
UNKNOWN = 5
"""No result so far, or a whole file or the end of a session that has since been mended."""
AMOUNTS_TO: tuple[Outcome | None, ...] = ("failed", "flaky", "skipped", "passed", None, None)
"""For each state, the outcome that stands for it in a comparison."""


class Breakage(NamedTuple):
    """Tests that began to fail on one night with one error. Rows are -1 where there is none."""

    last_good: int
    """The latest among its tests, which is the narrowest range of commits."""
    first_bad: int
    mended: int
    """When the last of them passed again."""
    tests: list[int]
    broken: int
    """How many of them are broken by it now. They come first."""

    def members(self) -> list[int]:
        """The tests that it keeps broken, or all that it broke if it is over."""
        return self.tests[: self.broken or None]


class States:
    """Judges a timeline, which it leaves as it is. Each array has a value for each test.

    Nights are given as rows of the timeline, and as -1 where there is none.
    """

    def __init__(self, timeline: Timeline, gone: Array, renamed: Sequence[Rename]) -> None:
        self.timeline, self.label, self.tests = timeline, timeline.label, timeline.tests
        self.nights: list[Night] = timeline.nights
        self.gone, self.renames = gone, renamed
        self.renamed_to = {rename.old: rename for rename in renamed}
        self.renamed_from = {rename.new: rename for rename in renamed}
        self.failures = failures = find_failures(timeline)
        everyone = np.arange(len(self.tests))

        # A test that a run never reached keeps its state.
        outcomes = timeline.codes & stored.OUTCOME_BITS
        self.last = last_rows(outcomes * (outcomes != stored.NOT_RUN))
        if len(never := np.flatnonzero(self.last < 0)):
            self.last[never] = last_rows(outcomes[:, never])
        self.outcome = outcomes[self.last, everyone]

        lasting = failures.breakages[failures.breakages["mended"] < 0]
        self.state = np.full(len(everyone), PASSING)
        self.state[list(failures.flaky)] = FLAKY
        self.state[lasting["test"]] = BROKEN
        self.state[self.outcome >= stored.SKIPPED] = SKIPPED
        self.state[self.outcome == stored.XPASSED] = PASSING
        self.state[gone >= 0] = GONE
        self.state[self.last < 0] = UNKNOWN
        self.state[[file for file in self.tests.whole_files if self._is_mended(file)]] = UNKNOWN
        self.state[[end for end in self.tests.session_ends if self._has_ended_well(end)]] = UNKNOWN

        self.last_good, self.first_bad = failures.last_pass.copy(), np.full(len(everyone), -1)
        for test, spell in failures.flaky.items():
            if self.state[test] == FLAKY:
                self.last_good[test], self.first_bad[test] = spell.last_good, spell.first
        self.last_good[lasting["test"]] = lasting["last_good"]
        self.first_bad[lasting["test"]] = lasting["first_bad"]

    @classmethod
    def of(cls, timeline: Timeline) -> "States":
        """Judges a new timeline, in which it first gives each renamed test its past."""
        gone = gone_since(timeline)
        renamed = list(renames(timeline, gone))
        for rename in renamed:
            timeline.carry_over(*rename)
        return cls(timeline, gone, renamed)

    def after(self, nights: int) -> "States":
        """As things stood after that many nights."""
        gone = np.where(self.gone < nights, self.gone, -1)
        return States(self.timeline.first(nights), gone, [each for each in self.renames if each.row < nights])

    def _is_mended(self, file: int) -> bool:
        siblings = self.tests.file_of == self.tests.file_of[file]
        return bool(self.gone[file] >= 0 or self.last[siblings].max() > self.last[file])

    def _has_ended_well(self, end: int) -> bool:
        """Since a session last ended badly, that night's tests, or its one file's, have all run again."""
        row, tests = self.last[end], self.tests
        ran = (self.timeline.codes[row] != 0) & (self.gone < 0)
        ran[[*tests.session_ends, *tests.whole_files]] = False
        if tests.scope(end).file:
            ran &= tests.file_of == tests.file_of[end]
        return bool(self.gone[end] >= 0 or (ran.any() and self.last[ran].min() > row))

    def outcomes(self) -> list[Outcome | None]:
        """The outcome that each test's state amounts to, and None where it is gone or unknown."""
        xpassed = (self.outcome == stored.XPASSED) & (self.state < GONE)
        return list(np.where(xpassed, "xpassed", np.array(AMOUNTS_TO)[self.state]).tolist())

    def counts(self) -> dict[str, int]:
        return dict(zip(STATES, np.bincount(self.state, minlength=UNKNOWN).tolist(), strict=False))

    def when(self, row: int) -> str:
        return str(self.nights[row]) if row >= 0 else ""

    @cached_property
    def since(self) -> Array:
        """The first night of each test's state."""
        since = np.full(len(self.tests), -1, np.int32)
        skipped = self.state == SKIPPED
        for row, codes in enumerate(self.timeline.codes):
            outcomes = codes & stored.OUTCOME_BITS
            skips = (outcomes == stored.SKIPPED) | (outcomes == stored.XFAILED)
            passes = (outcomes == stored.PASSED) | (outcomes == stored.XPASSED)
            alike = (skips & skipped) | (passes & ~skipped)
            np.copyto(since, row, where=alike & (since < 0))
            np.copyto(since, -1, where=~alike & (outcomes != 0) & (outcomes != stored.NOT_RUN))
        return np.select([self.state <= FLAKY, self.state == GONE], [self.first_bad, self.gone], since)

    @cached_property
    def seconds(self) -> Array:
        """Each test's duration, with a row for each night."""
        return all_durations(self.timeline, self.renames)

    @cached_property
    def slowdowns(self) -> dict[int, Slowdown]:
        last_pass = np.where((self.state == PASSING) | (self.state == FLAKY), self.failures.last_pass, -1)
        return find_slowdowns(self.timeline, self.seconds, last_pass)

    def telling_row(self, test: int) -> int:
        """The night whose result explains the state."""
        return self.failures.flaky[test].last if self.state.item(test) == FLAKY else self.last.item(test)

    def remark(self, test: int) -> stored.Remark:
        return self.timeline.remark(self.telling_row(test), test)

    def latest_row(self, breakage: Breakage) -> int:
        """The last night in a row on which its first test failed with its error."""
        errors = self.timeline.errors[breakage.first_bad :, breakage.tests[0]]
        return breakage.first_bad + int(np.append(errors != errors[0], True).argmax()) - 1

    def error(self, breakage: Breakage) -> str:
        return self.timeline.remark(self.latest_row(breakage), breakage.tests[0]).message

    def changed(self, breakage: Breakage) -> tuple[Difference, ...]:
        """What differs between its two ends, for a test that passed on its last good night."""
        good, codes = breakage.last_good, self.timeline.codes
        witness = breakage.tests[int(passes_in(codes[good, breakage.tests]).argmax())]
        return self.timeline.changed(witness, good, breakage.first_bad)

    def breakages(self, among: Sequence[int] | None = None) -> Iterator[Breakage]:
        """Those that keep one of these tests broken, the newest first. Without tests, the others follow."""
        found = self.failures.breakages
        wanted = np.full(len(self.tests), among is None)
        wanted[list(among or ())] = True
        wanted &= self.state != UNKNOWN
        wanted[list(self.renamed_to)] = False
        found = found[wanted[found["test"]]]
        now = (found["mended"] < 0) & (self.state[found["test"]] == BROKEN)
        order = np.lexsort((found["test"], ~now, found["error"], found["first_bad"]))
        found, now = found[order], now[order]
        if not len(found):
            return
        differs = (np.diff(found["first_bad"]) != 0) | (found["error"][1:] != found["error"][:-1])
        starts = np.flatnonzero(np.concatenate([[True], differs]))
        sizes, broken = np.diff(starts, append=len(found)), np.add.reduceat(now.astype(int), starts)
        last_good = np.maximum.reduceat(found["last_good"], starts)
        unmended = np.minimum.reduceat(found["mended"], starts) < 0
        mended = np.where(unmended, -1, np.maximum.reduceat(found["mended"], starts))
        for at in np.lexsort((-sizes, -found["first_bad"][starts], broken == 0)):
            if among is not None and not broken[at]:
                return
            members = found[starts[at] : starts[at] + sizes[at]]
            rows = (int(last_good[at]), int(members["first_bad"][0]), int(mended[at]))
            yield Breakage(*rows, members["test"].tolist(), int(broken[at]))
