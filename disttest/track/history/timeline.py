"""One label's results as arrays, with a row for each night and a column for each test."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from copy import copy
from datetime import date
from functools import cached_property
from itertools import chain

import numpy as np

from disttest.core.environment import Difference, Environment, differences
from disttest.core.ids import SESSION_END, with_variant
from disttest.track.checkout import EarlyReturn
from disttest.track.history.encoding import FAILED, OUTCOME_BITS, OUTCOMES, SKIPPED, Remark, decode
from disttest.track.history.nights import Array, Night, UnpackedRun, nights_of
from disttest.track.history.store import Names
from disttest.track.table import PASSING, Case, Scope, Test, id_of

THREADS = 2
"""zlib and numpy release the GIL, so a second thread pays."""
USUAL_SIZE = 0.9
"""A night with fewer tests than this share of others is suspect: commits seldom remove so many."""
FROM_FILE = 0x40
"""Marks the code of a test that only has the result of its whole file. It is never stored."""
_IS_PASS = bytes(OUTCOMES[code & OUTCOME_BITS] in PASSING for code in range(256))


class Tests:
    """The tests that some runs have, sorted by scope and name. A test's place here is its column."""

    def __init__(self, names: Sequence[Names], runs: Sequence[UnpackedRun]) -> None:
        present = np.zeros(max((block.first + len(block.names) for block in names), default=0), bool)
        for run in runs:
            present[run.span] |= run.codes != 0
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
        """By the test's number in the store."""
        self.number_of = np.array(self.numbers, int)
        self.column_of[self.number_of] = np.arange(len(self.numbers))

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[Scope, range]]:
        return zip(self.scopes, map(range, self.starts, self.starts[1:]), strict=True)

    def scope(self, column: int) -> Scope:
        return self.scopes[int(self.scope_of.item(column))]

    def test(self, column: int) -> Test:
        return self.scope(column), self.names[column]

    def column(self, test: Test) -> int:
        at = bisect_left(self.scopes, test[0])
        return bisect_left(self.names, test[1], self.starts[at], self.starts[at + 1])

    def by_scope(self) -> dict[Scope, list[str]]:
        return {scope: self.names[columns.start : columns.stop] for scope, columns in self}

    @cached_property
    def ids(self) -> list[str]:
        ids = []
        for scope, columns in self:
            start, end = scope.node and f"{scope.node}::", with_variant("", scope.variant)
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
    """`codes` are the store's outcome bytes, and 0 where a night lacks a test."""

    def __init__(self, label: str, runs: Sequence[UnpackedRun], tests: Tests, left_out: int = 0) -> None:
        self.label, self.tests = label, tests
        self.left_out = left_out
        """The number of runs of older commits or of a few tests."""
        self.nights: list[Night] = nights_of(runs)
        shape = (len(self.nights), len(tests))
        self.codes = np.zeros(shape, np.uint8)
        self.errors = np.zeros(shape, np.uint32)
        """A checksum of each failure's error."""
        self.stands_for: dict[int, list[int]] = {}
        """The other columns that may hold a test's remark: its file's, and its earlier names'."""
        self._differences: dict[tuple[int, int], tuple[Difference, ...]] = {}
        for row, night in enumerate(self.nights):
            by_number = np.zeros(len(tests.column_of), np.uint8)
            for run in night.runs:
                by_number[run.span] |= run.codes
                failed, errors = run.errors()
                self.errors[row][tests.column_of[failed]] = errors
            self.codes[row] = by_number.take(tests.number_of)
        for column in tests.whole_files:
            self._spread(column)
        self.sizes = [int(np.count_nonzero(night)) for night in self.codes]
        """How many tests each night has."""

    def _spread(self, file: int) -> None:
        """A file that fails to import breaks the tests that it had; they are not gone."""
        own = self.tests.scope(file)
        inside = (columns for scope, columns in self.tests if own.holds(scope))
        members = np.array([column for column in chain(*inside) if self.tests.names[column]], int)
        had = members[:0]
        for row, codes in enumerate(self.codes if len(members) else ()):
            if codes[members].any():
                had = members[codes[members] != 0]
            elif codes[file] & OUTCOME_BITS in (FAILED, SKIPPED) and len(had):
                codes[had], codes[file] = codes[file] | FROM_FILE, 0
                self.errors[row, had] = self.errors[row, file]
        for column in members.tolist():
            self.stands_for.setdefault(column, []).append(file)

    def carry_over(self, old: int, new: int, row: int) -> None:
        """Give a renamed test the results from before `row`."""
        self.codes[:row, new], self.errors[:row, new] = self.codes[:row, old], self.errors[:row, old]
        self.stands_for.setdefault(new, []).extend((old, *self.stands_for.get(old, ())))

    def before(self, day: date) -> int:
        """How many nights there are before that day."""
        return bisect_left([night.date for night in self.nights], day)

    def first(self, nights: int) -> "Timeline":
        earlier = copy(self)
        earlier.nights, earlier.codes = self.nights[:nights], self.codes[:nights]
        return earlier

    def source(self, row: int, column: int) -> tuple[UnpackedRun, int]:
        """The run that has a result, and the test's number in it."""
        runs = self.nights[row].runs
        for each in (column, *self.stands_for.get(column, ())):
            for run in runs:
                if run.has(number := self.tests.numbers[each]):
                    return run, number
        return runs[0], -1

    def environment(self, row: int, column: int) -> Environment:
        """That in which a test ran."""
        night = self.nights[row]
        return (night.runs[0] if night.is_uniform else self.source(row, column)[0]).environment

    def changed(self, column: int, row: int, later: int) -> tuple[Difference, ...]:
        """What differs between a test's runs of two nights. Nothing if a row is -1."""
        if row < 0 or later < 0:
            return ()
        old, new = self.environment(row, column), self.environment(later, column)
        if (key := (id(old), id(new))) not in self._differences:
            self._differences[key] = differences(old, new)
        return self._differences[key]

    def remark(self, row: int, column: int) -> Remark:
        run, number = self.source(row, column)
        return run.remark(number)

    def case(self, row: int, column: int) -> Case | None:
        """A test's result as a report has it, but for its duration. None where the night lacks it."""
        run, number = self.source(row, column)
        if number < 0:
            return None
        code, remark = run.codes.item(number - run.span.start), run.remark(number)
        result = decode(id_of(self.tests.test(column)), code, remark) if run.about.run_id else None
        return Case(OUTCOMES[code & OUTCOME_BITS] or "not_run", 0.0, remark.message, (), result)

    def early_returns(self, row: int) -> dict[int, list[EarlyReturn]]:
        """By column. A test that was renamed later has them under both names."""
        runs, column_of = self.nights[row].runs, self.tests.column_of
        found = {column_of.item(number): own for run in runs for number, own in run.early_returns().items()}
        names = self.stands_for.items() if found else ()
        return {new: found[old] for new, earlier in names for old in earlier if old in found} | found

    def durations(self, row: int) -> Array:
        """Each test's seconds, under the names of that night."""
        by_number = np.zeros(len(self.tests.column_of), np.float16)
        for run in self.nights[row].runs:
            by_number[run.span][run.codes != 0] = run.durations()
        return by_number.take(self.tests.number_of)

    def is_complete(self, row: int) -> bool:
        """Whether a night surely has all its tests, so that a change in percent may be measured from it."""
        return self.nights[row].finished and self.sizes[row] >= USUAL_SIZE * self.sizes[self._usual(row)]

    def is_truncated(self, row: int) -> bool:
        """Whether a night surely lacks some of its tests."""
        return not self.nights[row].finished or self.is_part_of(row, self._usual(row))

    def _usual(self, row: int) -> int:
        """The night of middle size among the three on each side. Those after it show up a truncated first.

        A night that says what it ran is believed, unless its neighbours ran more suites.
        """
        night = self.nights[row]
        is_foreign = night.runs[0].about.selection is None
        near = range(max(0, row - 3), min(row + 4, len(self.nights)))
        peers = [at if is_foreign or self.nights[at].suites > night.suites else row for at in near]
        return sorted(peers, key=self.sizes.__getitem__)[len(peers) // 2]

    def is_part_of(self, row: int, other: int) -> bool:
        """Whether a night looks like a mere part of another, which another runner's report would not say.

        A rerun of the failures has under half of the tests. A lost shard takes whole files with it, and
        leaves less than the usual size.
        """
        share, files = self.sizes[row] / max(1, self.sizes[other]), self.tests.file_of
        if share >= USUAL_SIZE:
            return False
        return share < 0.5 or not np.isin(files[self.codes[other] != 0], files[self.codes[row] != 0]).all()


def passes_in(codes: Array) -> Array:
    """For each code, whether it is a pass. `translate` is several times faster than indexing an array."""
    return np.frombuffer(bytearray(codes).translate(_IS_PASS), bool)


def last_rows(codes: Array) -> Array:
    """Each column's last row with a result, or -1."""
    last = np.full(codes.shape[1], -1, np.int32)
    rest = np.arange(codes.shape[1])
    for row in reversed(range(len(codes))):
        found = codes[row].take(rest) != 0
        last[rest[found]], rest = row, rest[~found]
    return last
