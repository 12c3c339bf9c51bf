"""Stored runs unpacked, and put together into nights.

A night is what one label ran of one revision, at whatever hour: a run, or all its shards and suites.
"""

import json
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from disttest.track.history.columns import FAILED, FLAKY, LISTED, NOTED, OUTCOME_BITS, Columns, Note
from disttest.track.history.records import StoredRun
from disttest.track.history.store import decoding

Array = NDArray[Any]

THREADS = 2
SPAN = timedelta(hours=12)
"""The runs of one night start within this time."""


class Request(NamedTuple):
    """What a run was asked to run."""

    suites: frozenset[str]
    selection: str | None
    local: bool


class Part:
    """One stored run, whose columns are unpacked as they are needed."""

    def __init__(self, run: StoredRun, columns: Columns, source: str) -> None:
        self.run, self.about = run, run.about
        self.request = Request(frozenset(self.about.suites), self.about.selection, self.about.local)
        self._columns, self._source = columns, source
        with decoding(source):
            self._outcomes = np.frombuffer(zlib.decompress(columns.outcomes), np.uint8)

    @property
    def span(self) -> slice:
        return slice(self._columns.first_test, self._columns.first_test + len(self._outcomes))

    @property
    def present(self) -> Array:
        """For each number in `span`."""
        return np.not_equal(self._outcomes, 0)

    def numbers(self) -> Array:
        return np.flatnonzero(self.present) + self._columns.first_test

    def codes(self) -> Array:
        """Like the next two, in the order of `numbers`."""
        return self._outcomes[self.present]

    def durations(self) -> Array:
        with decoding(self._source):
            low, high = np.frombuffer(zlib.decompress(self._columns.durations), np.uint8).reshape(2, -1)
        halves: Array = high.astype(np.uint16) << 8 | low
        return halves.view(np.float16)

    def write_codes(self, by_number: Array) -> None:
        by_number[self.span] |= self._outcomes

    def errors(self) -> tuple[Array, Array]:
        """The numbers of the tests that failed at least once, and a checksum of each one's error."""
        outcomes = self._outcomes & OUTCOME_BITS
        failed = np.flatnonzero((outcomes == FAILED) | (outcomes == FLAKY)) + self._columns.first_test
        with decoding(self._source):
            return failed, np.frombuffer(zlib.decompress(self._columns.errors), "<u4").reshape(failed.shape)

    def has(self, number: int) -> bool:
        at = number - self._columns.first_test
        return 0 <= at < len(self._outcomes) and bool(self._outcomes[at])

    def note(self, number: int) -> Note:
        if not (self.has(number) and self._outcomes[number - self._columns.first_test] & NOTED):
            return Note()
        noted, indices, notes = self._notes
        index = indices[bisect_left(noted, number)]
        if isinstance(note := notes[index], dict):
            note = notes[index] = Note.from_json(note)
        return note

    def entries(self) -> set[str]:
        """The places of the skiplist entries that applied."""
        notes = self._notes[2] if (self._outcomes & LISTED).any() else ()
        places = (note.get("entry") if isinstance(note, dict) else note.entry for note in notes)
        return set(filter(None, places))

    @cached_property
    def _notes(self) -> tuple[list[int], list[int], list[Note | dict[str, Any]]]:
        noted = np.flatnonzero(self._outcomes & NOTED != 0) + self._columns.first_test
        with decoding(self._source):
            data = json.loads(zlib.decompress(self._columns.notes))
            return noted.tolist(), data["of"], data["notes"]

    def shared(self, other: "Part") -> Array:
        """The numbers of the tests that both have."""
        start = max(self.span.start, other.span.start)
        stop = max(start, min(self.span.stop, other.span.stop))
        ours, theirs = (
            part._outcomes[start - part.span.start : stop - part.span.start] for part in (self, other)
        )
        numbers: Array = np.flatnonzero((ours != 0) & (theirs != 0)) + start
        return numbers

    def has_same_tests(self, other: "Part") -> bool:
        """For the most part. A few do not tell, since a file that fails to import is in every shard."""
        return 2 * len(self.shared(other)) >= max(1, min(self.run.tests, other.run.tests))

    def goes_with(self, other: "Part") -> bool:
        """Whether both can be of one night: they have different tests, or are one run, added twice."""
        numbers = self.shared(other)
        ours, theirs = (part._outcomes[numbers - part.span.start] for part in (self, other))
        if not np.array_equal(ours, theirs):
            return False
        if not self.has_same_tests(other):
            return True
        first, second = (part.durations()[np.searchsorted(part.numbers(), numbers)] for part in (self, other))
        return bool(np.array_equal(first, second))


class Night:
    """Its parts agree on every test that several of them have."""

    def __init__(self, first: Part) -> None:
        self.parts = [first]
        self.started, self.origin = first.about.started, first.about.origin
        self.date = self.started.date()

    def part_with(self, number: int) -> Part | None:
        return next((part for part in self.parts if part.has(number)), None)

    def finished_requests(self) -> Iterator[Request]:
        """Those to which it has the whole answer."""
        finished = [part for part in self.parts if part.about.finished]
        shards = {(s.plan, s.count, s.index) for part in finished if (s := part.about.shard)}
        for part in finished:
            s = part.about.shard
            if not s or all((s.plan, s.count, index) in shards for index in range(1, s.count + 1)):
                yield part.request

    @cached_property
    def finished(self) -> bool:
        return {part.request for part in self.parts} <= set(self.finished_requests())

    @cached_property
    def requests(self) -> frozenset[tuple[frozenset[str], str]]:
        return frozenset((part.request.suites, part.request.selection or "") for part in self.parts)

    @cached_property
    def revision(self) -> object:
        """Equal only for nights that are known to have tested the same code."""
        origin = self.origin
        if not origin.commit or origin.dirty:
            return self
        # Where torch's commit is unknown, it may be another each day.
        return origin.commit, origin.torch_commit or self.date


def nights_of(parts: Sequence[Part]) -> list[Night]:
    """`parts` are oldest first."""
    nights: list[Night] = []
    by_revision: dict[object, list[Night]] = {}
    for part in parts:
        origin = part.about.origin
        recent = by_revision.setdefault((origin.commit, origin.torch_commit, bool(origin.dirty)), [])
        recent[:] = (night for night in recent if part.about.started - night.started < SPAN)
        # A shard goes to the night that lacks it; any other run only to the newest, which keeps their order.
        choices = recent if part.about.shard else [night for night in nights[-1:] if night in recent]
        if night := next((night for night in choices if all(map(part.goes_with, night.parts))), None):
            night.parts.append(part)
        else:
            nights.append(Night(part))
            recent.append(nights[-1])
    return nights
