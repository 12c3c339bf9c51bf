"""Stored runs unpacked, and put together into nights.

A night is what one label ran of one revision, at whatever hour: a run, or all its shards and suites.
"""

import json
import zlib
from collections.abc import Sequence
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from disttest.core.environment import differences
from disttest.track.checkout import EarlyReturn
from disttest.track.history.encoding import FAILED, FLAKY, OUTCOME_BITS, REMARKED, Blobs, Remark
from disttest.track.history.runs import StoredRun
from disttest.track.history.store import decoding

Array = NDArray[Any]

NIGHT = timedelta(hours=12)
"""The runs of one night start within this time. Shards may queue for hours, but not until the next night."""
_NO_REMARK = Remark()


class Asked(NamedTuple):
    """What a run was asked to run, and whether it entered by itself."""

    suites: frozenset[str]
    selection: str | None
    local: bool


class UnpackedRun:
    """One stored run, whose blobs are unpacked as they are needed. It knows tests by their numbers."""

    def __init__(self, run: StoredRun, blobs: Blobs, source: str) -> None:
        self.number, self.about, self.size = run.number, run.about, run.tests
        self.asked = Asked(frozenset(self.about.suites), self.about.selection, self.about.local)
        self.environment = self.about.known_environment
        self._blobs, self._source = blobs, source
        self._remark_at = cache(lambda place: Remark.from_json(self._notes[1][place]))
        with decoding(source):
            self.codes = np.frombuffer(zlib.decompress(blobs.outcomes), np.uint8)
        self.span = slice(blobs.first_test, blobs.first_test + len(self.codes))
        """The numbers that `codes` are for."""

    def numbers(self) -> Array:
        return np.flatnonzero(self.codes) + self.span.start

    def durations(self) -> Array:
        """In the order of `numbers`."""
        with decoding(self._source):
            low, high = np.frombuffer(zlib.decompress(self._blobs.durations), np.uint8).reshape(2, -1)
        halves: Array = high.astype(np.uint16) << 8 | low
        return halves.view(np.float16)

    def errors(self) -> tuple[Array, Array]:
        """The numbers of the tests that failed at least once, and a checksum of each one's error."""
        outcomes = self.codes & OUTCOME_BITS
        failed = np.flatnonzero((outcomes == FAILED) | (outcomes == FLAKY)) + self.span.start
        with decoding(self._source):
            return failed, np.frombuffer(zlib.decompress(self._blobs.errors), "<u4").reshape(failed.shape)

    def has(self, number: int) -> bool:
        return self.span.start <= number < self.span.stop and self.codes.item(number - self.span.start) != 0

    def remark(self, number: int) -> Remark:
        """Empty for a plain pass, and for a test that the run lacks."""
        place = self._notes[0].get(number)
        return _NO_REMARK if place is None else self._remark_at(place)

    def early_returns(self) -> dict[int, list[EarlyReturn]]:
        """By the test's number, as the source had them when the run was added."""
        with decoding(self._source):
            notes = zlib.decompress(self._blobs.notes)
            returns = json.loads(notes).get("returns", {}) if b'"returns":' in notes else {}
            return {int(number): [EarlyReturn(*each) for each in own] for number, own in returns.items()}

    def entries(self) -> set[str]:
        """The places of the skiplist entries that applied."""
        return {remark["entry"] for remark in self._notes[1] if "entry" in remark}

    @cached_property
    def _notes(self) -> tuple[dict[int, int], list[dict[str, Any]]]:
        """For each test that has a remark, its place among the distinct ones; and those, as stored."""
        numbers = np.flatnonzero(self.codes & REMARKED != 0) + self.span.start
        with decoding(self._source):
            data = json.loads(zlib.decompress(self._blobs.notes))
            return dict(zip(numbers.tolist(), data["of"], strict=True)), data["notes"]

    def shared(self, other: "UnpackedRun") -> Array:
        """The numbers of the tests that both have."""
        start = max(self.span.start, other.span.start)
        stop = max(start, min(self.span.stop, other.span.stop))
        ours, theirs = (run.codes[start - run.span.start : stop - run.span.start] for run in (self, other))
        numbers: Array = np.flatnonzero((ours != 0) & (theirs != 0)) + start
        return numbers

    def has_same_tests(self, other: "UnpackedRun") -> bool:
        """Whether they share most tests. A few do not tell: a file that fails to import is in every shard."""
        return 2 * len(self.shared(other)) >= max(1, min(self.size, other.size))

    def goes_with(self, other: "UnpackedRun") -> bool:
        """Whether both can be of one night: they have different tests, or are one run, added twice."""
        numbers = self.shared(other)
        ours, theirs = (run.codes[numbers - run.span.start] for run in (self, other))
        if not np.array_equal(ours, theirs):
            return False
        if not self.has_same_tests(other):
            return True
        if not (self.about.shard or other.about.shard) and differences(self.environment, other.environment):
            return False
        first, second = (run.durations()[np.searchsorted(run.numbers(), numbers)] for run in (self, other))
        return bool(np.array_equal(first, second))


class Night:
    """Its runs agree on every test that several of them have."""

    def __init__(self, first: UnpackedRun) -> None:
        self.runs = [first]
        self.started, self.origin = first.about.started, first.about.origin
        self.date = self.started.date()

    def __str__(self) -> str:
        return f"{self.date} {short(self.origin.commit)}".rstrip() + " with edits" * bool(self.origin.dirty)

    @cached_property
    def answered(self) -> set[Asked]:
        """What it ran to the end, with all shards."""
        finished = [run for run in self.runs if run.about.finished]
        shards = {(s.plan, s.count, s.index) for run in finished if (s := run.about.shard)}
        return {
            run.asked
            for run in finished
            if not (s := run.about.shard) or all((s.plan, s.count, n + 1) in shards for n in range(s.count))
        }

    @property
    def finished(self) -> bool:
        return all(run.asked in self.answered for run in self.runs)

    @cached_property
    def suites(self) -> set[str]:
        return {suite for run in self.runs for suite in run.asked.suites}

    @cached_property
    def selections(self) -> frozenset[tuple[frozenset[str], str]]:
        """Equal for nights that were asked to run the same tests."""
        return frozenset((run.asked.suites, run.asked.selection or "") for run in self.runs)

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all its runs had the same environment."""
        return all(run.environment == self.runs[0].environment for run in self.runs[1:])

    @cached_property
    def revision(self) -> object:
        """Equal only for nights that are known to have tested the same code."""
        origin = self.origin
        if not origin.commit or origin.dirty:
            return self
        # Where torch's commit is unknown, it may be another each day.
        return origin.commit, origin.torch_commit or self.date


def nights_of(runs: Sequence[UnpackedRun]) -> list[Night]:
    """Both are oldest first."""
    nights: list[Night] = []
    by_revision: dict[object, list[Night]] = {}
    for run in runs:
        origin = run.about.origin
        recent = by_revision.setdefault((origin.commit, origin.torch_commit, bool(origin.dirty)), [])
        recent[:] = (night for night in recent if run.about.started - night.started < NIGHT)
        # A shard goes to the night that lacks it; any other run only to the newest, which keeps their order.
        choices = recent if run.about.shard else [night for night in nights[-1:] if night in recent]
        if night := next((night for night in choices if all(map(run.goes_with, night.runs))), None):
            night.runs.append(run)
        else:
            nights.append(Night(run))
            recent.append(nights[-1])
    return nights


def short(commit: str | None) -> str:
    """A hash as git shortens it; a tag stays whole."""
    return commit[:10] if commit and len(commit) >= 40 and commit.isalnum() else commit or ""
