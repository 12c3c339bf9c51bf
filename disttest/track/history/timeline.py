"""One label's results as arrays, with a row for each night and a column for each test."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from copy import copy
from datetime import date
from functools import cached_property

import numpy as np

from disttest.core.ids import SESSION_END, with_variant
from disttest.track.history.columns import FAILED, OUTCOME_BITS, SKIPPED, Note
from disttest.track.history.nights import Array, Night, Part, Request, nights_of
from disttest.track.history.store import Names
from disttest.track.table import Scope


class Tests:
    """The tests that some runs have, sorted by scope and name. A test's place here is its column."""

    def __init__(self, names: Sequence[Names], present: Array) -> None:
        """`present` says for each number in the store whether to take that test."""
        wanted = present.tolist()
        by_scope: dict[Scope, dict[str, int]] = {}
        self.guessed: set[str] = set()
        for first, scope, guessed, block in names:
            if taken := {name: number for number, name in enumerate(block, first) if wanted[number]}:
                by_scope.setdefault(scope, {}).update(taken)
                if guessed:
                    self.guessed.add(scope.file)
        self.scopes = sorted(by_scope)
        self.names: list[str] = []
        self.numbers: list[int] = []
        self.starts = [0]
        """Each scope's first column, and then the end."""
        for scope in self.scopes:
            ordered = sorted(by_scope[scope])
            self.names += ordered
            self.numbers += map(by_scope[scope].__getitem__, ordered)
            self.starts.append(len(self.names))
        self.scope_of = np.repeat(np.arange(len(self.scopes)), np.diff(self.starts))
        self.column_of = np.full(len(present), -1)
        """By number."""
        self.number_of = np.array(self.numbers, int)
        self.column_of[self.number_of] = np.arange(len(self.numbers))

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[Scope, range]]:
        return zip(self.scopes, map(range, self.starts, self.starts[1:]), strict=True)

    def scope(self, column: int) -> Scope:
        return self.scopes[int(self.scope_of[column])]

    @cached_property
    def ids(self) -> list[str]:
        ids = []
        for scope, columns in self:
            start, end = scope._replace(variant=()).id("x")[:-1], with_variant("", scope.variant)
            names = self.names[columns.start : columns.stop]
            ids += [f"{start}{name}{end}" if name else scope.id("") for name in names]
        return ids

    @cached_property
    def file_of(self) -> Array:
        """A number that is equal for the tests of one file."""
        files: dict[str, int] = {}
        numbers = [files.setdefault(scope.file, len(files)) for scope in self.scopes]
        return np.array(numbers, int)[self.scope_of]

    @cached_property
    def whole_files(self) -> list[int]:
        """The columns that stand for a file that failed to import or skipped itself."""
        return [columns.start for _, columns in self if not self.names[columns.start]]

    @cached_property
    def session_ends(self) -> list[int]:
        return [column for column, name in enumerate(self.names) if name == SESSION_END]


class Timeline:
    """Owns the arrays. `codes` are the store's outcome bytes, and 0 where a night lacks a test."""

    def __init__(self, label: str, parts: Sequence[Part], tests: Tests, left_out: int = 0) -> None:
        self.label, self.tests = label, tests
        self.left_out = left_out
        """The number of runs of older commits or of a few tests."""
        self.nights: list[Night] = nights_of(parts)
        shape = (len(self.nights), len(tests))
        self.codes = np.zeros(shape, np.uint8)
        self.errors = np.zeros(shape, np.uint32)
        """Equal where the error is."""
        self.stands_for: dict[int, list[int]] = {}
        """The other columns that may hold a test's note: its file's, and its earlier names'."""
        for row, night in enumerate(self.nights):
            by_number = np.zeros(len(tests.column_of), np.uint8)
            for part in night.parts:
                part.write_codes(by_number)
                failed, errors = part.errors()
                self.errors[row][tests.column_of[failed]] = errors
            self.codes[row] = by_number.take(tests.number_of)
        for column in tests.whole_files:
            self._spread(column)

    def _spread(self, file: int) -> None:
        """A file that fails to import breaks the tests that it had; they are not gone."""
        own = self.tests.scope(file)
        members = np.array(
            [
                column
                for scope, columns in self.tests
                if scope.file.removeprefix("test/") == own.file.removeprefix("test/")
                and all(dict(scope.variant).get(key, value) == value for key, value in own.variant)
                for column in columns
                if self.tests.names[column]
            ],
            int,
        )
        had = members[:0]
        for row, codes in enumerate(self.codes if len(members) else ()):
            if codes[members].any():
                had = members[codes[members] != 0]
            elif codes[file] & OUTCOME_BITS in (FAILED, SKIPPED) and len(had):
                codes[had], codes[file] = codes[file], 0
                self.errors[row, had] = self.errors[row, file]
        for column in members.tolist():
            self.stands_for.setdefault(column, []).append(file)

    def carry_over(self, old: int, new: int, row: int) -> None:
        """Give a renamed test the results from before `row`."""
        self.codes[:row, new], self.errors[:row, new] = self.codes[:row, old], self.errors[:row, old]
        self.stands_for.setdefault(new, []).extend((old, *self.stands_for.get(old, ())))

    def sizes(self) -> list[int]:
        """How many tests each night has."""
        return [int(np.count_nonzero(night)) for night in self.codes]

    def before(self, day: date) -> int:
        """How many nights there are before that day."""
        return bisect_left([night.date for night in self.nights], day)

    def first(self, nights: int) -> "Timeline":
        earlier = copy(self)
        earlier.nights, earlier.codes = self.nights[:nights], self.codes[:nights]
        return earlier

    def source(self, row: int, column: int) -> tuple[Part, int]:
        """The run that has a result, and the test's number in it."""
        night = self.nights[row]
        for each in (column, *self.stands_for.get(column, ())):
            if part := night.part_with(number := self.tests.numbers[each]):
                return part, number
        return night.parts[0], -1

    def note(self, row: int, column: int) -> Note:
        part, number = self.source(row, column)
        return part.note(number)

    def durations(self, row: int) -> Array:
        """Under the names of that night."""
        by_number = np.zeros(len(self.tests.column_of), np.float16)
        for part in self.nights[row].parts:
            by_number[part.span][part.present] = part.durations()
        return by_number.take(self.tests.number_of)

    def requests(self, row: int, columns: Array) -> Iterator[tuple[Request, Array]]:
        """The columns, divided by what the run that had them was asked to run."""
        parts = self.nights[row].parts
        for part in parts:
            last = all(other.request == part.request for other in parts[parts.index(part) :])
            inside = (
                np.full(len(columns), True)
                if last
                else np.isin(self.tests.number_of[columns], part.numbers())
            )
            if inside.any():
                yield part.request, columns[inside]
            columns = columns[~inside]
            if not len(columns):
                return


def tests_of(parts: Sequence[Part], names: Sequence[Names]) -> Array:
    """For each number in the store, whether one of the runs has that test."""
    present = np.zeros(max((block.first + len(block.names) for block in names), default=0), bool)
    for part in parts:
        present[part.span] |= part.present
    return present


def last_rows(codes: Array) -> Array:
    """Each column's last row with a result, or -1."""
    last = np.full(codes.shape[1], -1, np.int32)
    rest = np.arange(codes.shape[1])
    for row in reversed(range(len(codes))):
        found = codes[row].take(rest) != 0
        last[rest[found]], rest = row, rest[~found]
    return last
