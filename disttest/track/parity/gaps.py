"""Find the gaps: what passes on the reference and not on a candidate."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from disttest.core.text import counted
from disttest.report.describe import signature
from disttest.track.checkout import Checkout, EarlyReturn
from disttest.track.compare import GAP_STATUSES, Share, Status, TableDiff, is_much_slower
from disttest.track.explain import AMBIGUOUS, Cause, Explainer, Explanation, count_causes
from disttest.track.parity.sides import Side
from disttest.track.table import (
    Case,
    Record,
    Scope,
    Table,
    Test,
    as_case,
    file_of,
    grouped,
    is_executed,
    passes,
    steps,
)


class Gap(NamedTuple):
    scope: Scope
    name: str
    status: Status
    why: Explanation

    @property
    def test(self) -> Test:
        """As the reference spells it."""
        return self.scope, self.name

    @property
    def id(self) -> str:
        return self.scope.id(self.name)


class Slower(NamedTuple):
    id: str
    seconds: float
    reference_seconds: float


class Candidate:
    """One side set against the reference. The side's table is used up."""

    def __init__(self, side: Side, reference: Side, checkout: Checkout, ignored: Collection[str]) -> None:
        self.side, self._reference = side, reference
        self._whole_files = _whole_files(side.report.table)
        guessed = side.report.guessed, reference.report.guessed
        self._explainer = Explainer(checkout, side.facts, set().union(*guessed))
        self.diff = TableDiff(side.report.table, reference.report.table, guessed, ignored)
        self.joined = self.diff.joined
        self.extra: Table = {}
        """Its tests that the reference lacks, spelled as by the first candidate that has them."""
        self.counts: Counter[Status] = Counter()
        self.gaps: list[Gap] = []
        self.ahead: list[Test] = []
        self.flaky: list[Test] = []
        self.slower: list[Slower] = []
        self.holes: list[str] = []
        """Why it may lack gaps."""
        self.warnings: list[str] = []
        self._skip_early_returns()
        self._count()
        self.inapplicable_matches = self._count_marked_matches() if checkout.notes.marks_any else 0
        """The number of tests that are marked as never applying, and pass on both sides all the same."""
        self.warnings += (*self._doubts_about_join(), *self._doubts_about_machine(checkout))

    @property
    def share(self) -> Share:
        return Share(self.counts["match"], self.counts["match"] + len(self.gaps))

    @property
    def parity(self) -> float | None:
        return self.share.parity

    def applicable(self) -> Share:
        """The share without the tests that are marked as never applying."""
        matches = self.counts["match"] - self.inapplicable_matches
        return Share(matches, matches + sum(not gap.why.never_applies for gap in self.gaps))

    def causes(self) -> dict[Cause, int]:
        return count_causes(gap.why for gap in self.gaps)

    def own_test(self, gap: Gap) -> Test:
        return self.diff.own_test(gap.test)

    def file_case(self, scope: Scope) -> Case | None:
        """The result of the scope's whole file, if that failed to import or skipped itself."""
        path = steps(Scope(scope.file, ())) if self._whole_files else ()
        # PyTorch's reports differ by a leading `test/`, according to where pytest was started.
        for spelling in (path, ("test", *path), path[1:] if path[:1] == ("test",) else path):
            for file, case in self._whole_files.get(spelling, ()):
                if all(dict(scope.variant).get(key, value) == value for key, value in file.variant):
                    return case
        return None

    def _skip_early_returns(self) -> None:
        joined, label, facts = self.joined, self.side.label, self._reference.facts
        on_both = self._explainer.early_returns(joined.table.items(), facts, self.diff.own_test)
        only_here = self._explainer.early_returns(joined.rest.items(), facts)
        undecided = _as_skips(joined.table, on_both) + _as_skips(joined.rest, only_here)
        if not undecided:
            return
        first = undecided[0]
        doubt = (
            f"{label}: {counted(len(undecided), 'passed test')} may have returned early, as at {first.place}"
        )
        if self.side.facts.get("platform"):
            self.warnings.append(f"{doubt}; the machine's facts do not decide `{first.condition}`")
        else:
            self.holes.append(f"{doubt}; its platform is unknown, so give --machine {label}=NAME")

    def _count(self) -> None:
        records = (record for tests in self.diff.reference.values() for record in tests.values())
        has_times = any(as_case(record).duration for record in records)
        for difference in self.diff:
            (test, record, expected), status = difference, difference.status
            self.counts[status] += 1
            if status in GAP_STATUSES:
                self.gaps.append(Gap(*test, status, self._explain(test, record)))
            elif record is not None and status != "neither":
                outcome, seconds, *_ = as_case(record)
                if outcome == "flaky":
                    self.flaky.append(test)
                if status == "ahead" or expected is None:
                    self.ahead.append(test)
                elif has_times and is_much_slower(seconds, usual := as_case(expected).duration):
                    self.slower.append(Slower(test[0].id(test[1]), seconds, usual))
        self.counts["match"] += self.diff.plain_passes
        self.slower.sort(key=lambda test: test.reference_seconds - test.seconds)

    def _explain(self, test: Test, record: Record | None) -> Explanation:
        scope, own = test[0], self.diff.own_test(test)
        if test in self.joined.unsure:
            return self._explainer.with_owner_and_note(AMBIGUOUS, own, scope)
        return self._explainer.explain(
            own, self.file_case(scope) if record is None else as_case(record), scope
        )

    def _count_marked_matches(self) -> int:
        notes = (
            self._explainer.note(self.diff.own_test((scope, name)), scope)
            for scope, tests in self.joined.table.items()
            for name, record in tests.items()
            if passes(record) and passes(self.diff.reference[scope][name])
        )
        return sum(note.never_applies for note in notes if note)

    def _doubts_about_join(self) -> Iterator[str]:
        label, joined, tests, reference = self.side.label, self.joined, self.diff.tests, self._reference
        if joined.ambiguities:
            ours, theirs = joined.ambiguities[0]
            has_variants = any("@" in test for test in (*ours, *theirs))
            yield (
                f"{label}: {len(joined.unsure):,} of the reference's tests were not joined, because the join "
                f"is ambiguous: {' and '.join(ours[:3])} could be {' or '.join(theirs[:3])}"
                + ("; choose one with --variant KEY=VALUE" if has_variants else "")
            )
        if not tests:
            yield f"{label} has no tests"
        elif joined.rest and (len(joined) + len(joined.unsure)) * 2 < min(tests, len(reference.report)):
            scope, names = next(iter(joined.rest.items()))
            other = next(each.test[0].id(each.test[1]) for each in self.diff if each.record is None)
            keys = [key for key, _ in scope.variant if f"{key}=" in other.rpartition("@")[2]]
            yield (
                f"{label} and {reference.label} barely overlap: {len(joined):,} of {tests:,} and "
                f"{len(reference.report):,} tests are on both. "
                f"{label} has {scope.id(next(iter(names)))}; {reference.label} has {other}"
                + (f". To compare across variants, use --ignore-variant {keys[0]}" if keys else "")
            )

    def _doubts_about_machine(self, checkout: Checkout) -> Iterator[str]:
        label = self.side.label
        if checkout.skiplists and not (self.side.machine or checkout.has_named_lists):
            tests = (self.own_test(gap) for gap in self.gaps if gap.why.cause != "explained")
            if entries := [*filter(None, (self._explainer.entry(test, lenient=True) for test in tests))]:
                yield (
                    f"{label}: skiplist entries such as {entries[0].path.name}:{entries[0].line} might "
                    f"explain {counted(len(entries), 'gap')}, but too little is known of its machine; "
                    f"give --machine {label}=NAME"
                )
        if not self.side.facts and any(test.when for test in checkout.notes.tests):
            yield (
                f"the platform of {label} is unknown, so notes for one platform were left out; "
                "name it, as in rocm=report.xml, or give --machine"
            )


class ParityRow(NamedTuple):
    """One test on all sides. A record is None where its side lacks the test."""

    scope: Scope
    name: str
    reference: Record | None
    candidates: tuple[Record | None, ...]


class Parity:
    """Some candidates, each set against one reference."""

    def __init__(
        self, sides: Sequence[Side], reference: Side, checkout: Checkout, ignored: Collection[str] = ()
    ) -> None:
        self.reference = reference
        table, facts = reference.report.table, reference.facts
        _as_skips(table, Explainer(checkout, facts).early_returns(table.items(), facts))
        self.holes = [hole for side in (*sides, reference) for hole in side.holes()]
        """Why the comparison may lack tests or gaps."""
        self.warnings = [warning for side in (*sides, reference) for warning in side.warnings()]
        self.candidates = [Candidate(side, reference, checkout, ignored) for side in sides]
        self._extra: Table = {}
        """The tests that only candidates have."""
        guessed: set[str] = set()
        for candidate in self.candidates:
            self.holes += candidate.holes
            self.warnings += candidate.warnings
            self._add_extra(candidate, guessed, ignored)
            guessed |= candidate.side.report.guessed
        if not any(candidate.share.denominator for candidate in self.candidates):
            self.warnings.append(
                f"no test passed on the reference, {reference.label}, so there is no percentage"
            )
        self.warnings += checkout.warnings
        self.nowhere = list(self._not_executed())
        """The tests that no side executed, each with a reason."""

    def rows(self) -> Iterator[ParityRow]:
        for scope, tests, others, on_reference in self._scopes():
            for name, record in tests.items():
                records = tuple(other.get(name) for other in others)
                yield ParityRow(scope, name, record if on_reference else None, records)

    def _scopes(self) -> Iterator[tuple[Scope, dict[str, Record], list[dict[str, Record]], bool]]:
        """Each scope with its tests, those of each candidate, and whether the tests are the reference's."""
        for scope, tests in self.reference.report.table.items():
            yield scope, tests, [each.joined.table.get(scope, {}) for each in self.candidates], True
        for scope, tests in self._extra.items():
            yield scope, tests, [each.extra.get(scope, {}) for each in self.candidates], False

    def _not_executed(self) -> Iterator[tuple[Test, str]]:
        unsure = {test for candidate in self.candidates for test in candidate.joined.unsure}
        for scope, tests, others, _ in self._scopes():
            for name, record in tests.items():
                if isinstance(record, Case) and not is_executed(record):
                    ran = (scope, name) in unsure or any(is_executed(other.get(name)) for other in others)
                    yield from () if ran else [((scope, name), record.message)]

    def _add_extra(self, candidate: Candidate, guessed: set[str], ignored: Collection[str]) -> None:
        """Joins candidates with each other on what the reference lacks, so that each test has one row."""
        rest = {scope: dict(tests) for scope, tests in candidate.joined.rest.items()}
        shared = TableDiff(rest, self._extra, (candidate.side.report.guessed, guessed), ignored).joined
        candidate.extra = shared.table
        joined = {shared.origin(scope, name) for scope, tests in shared.table.items() for name in tests}
        for scope, tests in candidate.joined.rest.items():
            if own := {name: record for name, record in tests.items() if (scope, name) not in joined}:
                candidate.extra.setdefault(scope, {}).update(own)
                self._extra.setdefault(scope, {}).update(own)


def _as_skips(table: Table, returns: Iterator[tuple[Test, EarlyReturn]]) -> list[EarlyReturn]:
    """Turns the passes that certainly returned early into skips, and gives the returns that are in doubt."""
    undecided = []
    for (scope, name), found in returns:
        if passes(record := table[scope][name]):
            if found.is_certain:
                table[scope][name] = Case("skipped", as_case(record).duration, found.message)
            else:
                undecided.append(found)
    return undecided


def _whole_files(table: Table) -> dict[tuple[str, ...], list[tuple[Scope, Case]]]:
    """The files that failed to import or skipped themselves, by the steps of their paths."""
    files: dict[tuple[str, ...], list[tuple[Scope, Case]]] = {}
    for scope, tests in table.items():
        if "" in tests:
            files.setdefault(steps(scope), []).append((scope, as_case(tests[""])))
    return files


def by_reason(gaps: Iterable[Gap]) -> list[list[Gap]]:
    """Two failures whose messages differ only in numbers have one reason, but two such skips have two."""

    @cache
    def key(status: Status, why: Explanation) -> Hashable:
        reason = signature(why.reason) if status == "failed" and why.cause != "explained" else why.reason
        return status, why.cause, why.in_source, why.issue, why.never_applies, reason

    return grouped(gaps, lambda gap: key(gap.status, gap.why))


def by_owner(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return grouped(gaps, lambda gap: gap.why.owner)


def by_file(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return grouped(gaps, lambda gap: file_of(gap.scope))


def by_class(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return grouped(gaps, lambda gap: gap.scope[:2])
