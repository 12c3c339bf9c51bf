"""What passes on the reference and not on a candidate."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from disttest.core.machine import Machine
from disttest.track.gap_notes import Note
from disttest.track.join import Join, Test, join
from disttest.track.owners import Owner
from disttest.track.parity.causes import CAUSES, FindEntry, Why, from_report, from_skiplists
from disttest.track.read.load import Report
from disttest.track.read.naming import steps
from disttest.track.table import NOT_EXECUTED, PASSING, Case, Record, Scope, Table, as_case

Status = Literal["match", "failed", "skipped", "missing", "ahead", "neither"]
STATUSES: tuple[Status, ...] = ("match", "failed", "skipped", "missing", "ahead", "neither")

# A test is much slower where it is past both.
SLOWER_RATIO = 3.0
SLOWER_SECONDS = 1.0


@dataclass
class Side:
    label: str
    path: str
    report: Report
    machine: Machine | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The machine's facts, or as little as is known."""


class Gap(NamedTuple):
    scope: Scope
    name: str
    status: Status
    why: Why
    owner: Owner | None = None
    note: Note | None = None

    @property
    def never_applies(self) -> bool:
        return self.note is not None and self.note.never_applies

    @property
    def id(self) -> str:
        return self.scope.id(self.name)


class Slower(NamedTuple):
    id: str
    seconds: float
    reference_seconds: float


class Applicable(NamedTuple):
    """Parity without the tests that are marked as never applying."""

    parity: float | None
    numerator: int
    denominator: int
    left_out: int


@dataclass
class Candidate:
    side: Side
    tests: int
    joined: Join
    extra: Table = field(default_factory=dict)
    """Its tests that the reference lacks, under the names that the first candidate to have them uses."""
    counts: Counter[Status] = field(default_factory=Counter)
    gaps: list[Gap] = field(default_factory=list)
    ahead: list[Test] = field(default_factory=list)
    flaky: list[Test] = field(default_factory=list)
    slower: list[Slower] = field(default_factory=list)
    file_failures: dict[Scope, Case] = field(default_factory=dict)
    """For the reference's scopes that are missing because their file failed to import."""
    inapplicable_matches: int = 0
    """Tests that are marked as never applying, and pass on both sides all the same."""

    @property
    def denominator(self) -> int:
        return self.counts["match"] + len(self.gaps)

    @property
    def parity(self) -> float | None:
        return 100 * self.counts["match"] / self.denominator if self.denominator else None

    def applicable(self) -> Applicable:
        gaps = sum(gap.never_applies for gap in self.gaps)
        left_out = gaps + self.inapplicable_matches
        matches, total = self.counts["match"] - self.inapplicable_matches, self.denominator - left_out
        return Applicable(100 * matches / total if total else None, matches, total, left_out)

    def record(self, gap: Gap) -> Record | None:
        return self.joined.table.get(gap.scope, {}).get(gap.name)

    def causes(self) -> dict[str, int]:
        counts = Counter(gap.why.cause for gap in self.gaps)
        return {cause: counts[cause] for cause in CAUSES}

    def own_test(self, gap: Gap) -> Test:
        return self.spelling(gap.scope, gap.name)

    def spelling(self, scope: Scope, name: str) -> Test:
        """The candidate's spelling of a test of the reference, unless only the reference's has a file."""
        own, own_name = self.joined.origin(scope, name)
        return (own if own.file else scope._replace(variant=own.variant)), own_name


class Row(NamedTuple):
    """One test on all sides. None where a side does not have it."""

    scope: Scope
    name: str
    reference: Record | None
    candidates: tuple[Record | None, ...]


@dataclass
class Comparison:
    reference: Side
    candidates: list[Candidate]
    extra: Table
    """The tests that only candidates have."""
    nowhere: list[tuple[Test, str]] = field(default_factory=list)
    """The tests that no side executed, each with a reason."""
    warnings: list[str] = field(default_factory=list)
    holes: list[str] = field(default_factory=list)
    """Why the comparison may lack tests or gaps."""

    def rows(self) -> Iterator[Row]:
        for scope, tests in self.reference.report.table.items():
            others = [candidate.joined.table.get(scope, {}) for candidate in self.candidates]
            for name, record in tests.items():
                yield Row(scope, name, record, tuple(other.get(name) for other in others))
        for scope, tests in self.extra.items():
            others = [candidate.extra.get(scope, {}) for candidate in self.candidates]
            for name in tests:
                yield Row(scope, name, None, tuple(other.get(name) for other in others))


def passes(record: Record | None) -> bool:
    return record is not None and (not isinstance(record, Case) or record.outcome in PASSING)


def status_of(record: Record | None, reference: Record | None) -> Status:
    if not passes(reference):
        return "ahead" if passes(record) else "neither"
    outcome = record.outcome if isinstance(record, Case) else "not_run" if record is None else "passed"
    if outcome in PASSING:
        return "match"
    return "missing" if outcome == "not_run" else "skipped" if outcome == "skipped" else "failed"


def compare(
    sides: Sequence[Side],
    reference: Side,
    ignored: Collection[str],
    find_entry: FindEntry | None,
    correct: Callable[[Candidate, Comparison], None],
) -> Comparison:
    """Uses up the tables of the candidates. `correct` may change their outcomes, once they are joined."""
    comparison = Comparison(reference, [], {})
    for side in (*sides, reference):
        unfinished = [run.info.id for run in side.report.runs if not run.finished]
        holes = [*side.report.holes(), *side.report.stand_ins()]
        holes += (f"run {run} did not finish" for run in unfinished)
        comparison.holes += (f"{side.label}: {hole}" for hole in holes)
        comparison.warnings += (f"{side.label}: {warning}" for warning in side.report.warnings)
        if side.report.has_virtual_gpus:
            comparison.warnings.append(
                f"{side.label} ran on virtual GPUs, which stand in for real ones only in part"
            )
    guessed: set[str] = set()
    for side in sides:
        tests = len(side.report)
        whole_files = _whole_files(side.report.table)
        joined = join(
            side.report.table,
            reference.report.table,
            (side.report.guessed, reference.report.guessed),
            ignored,
        )
        candidate = Candidate(side, tests, joined)
        correct(candidate, comparison)
        _count(candidate, reference, _Explainer(candidate, reference, whole_files, find_entry))
        comparison.warnings += _doubts(candidate, reference)
        _add_extra(candidate, comparison.extra, guessed, ignored)
        guessed |= side.report.guessed
        comparison.candidates.append(candidate)
    if not any(candidate.denominator for candidate in comparison.candidates):
        comparison.warnings.append(
            f"no test passed on the reference, {reference.label}, so there is no percentage"
        )
    comparison.nowhere = list(_nowhere(comparison))
    return comparison


def _count(candidate: Candidate, reference: Side, explainer: "_Explainer") -> None:
    table = reference.report.table
    timed = any(as_case(record).duration for tests in table.values() for record in tests.values())
    matches = 0
    for scope, tests in table.items():
        own = candidate.joined.table.get(scope, {})
        for name, expected in tests.items():
            record = own.get(name)
            if type(record) is float and type(expected) is float and record - expected < SLOWER_SECONDS:
                matches += 1
                continue
            status = status_of(record, expected)
            candidate.counts[status] += 1
            if status in ("failed", "skipped", "missing"):
                candidate.gaps.append(Gap(scope, name, status, explainer.explain(scope, name, record)))
            elif record is not None and status != "neither":
                _note_pass(
                    candidate, (scope, name), as_case(record), as_case(expected) if timed else None, status
                )
    candidate.counts["match"] += matches
    for scope, tests in candidate.joined.rest.items():
        for name, record in tests.items():
            status = status_of(record, None)
            candidate.counts[status] += 1
            if status == "ahead":
                _note_pass(candidate, (scope, name), as_case(record), None, status)
    candidate.slower.sort(key=lambda test: test.reference_seconds - test.seconds)


def _note_pass(candidate: Candidate, test: Test, case: Case, expected: Case | None, status: Status) -> None:
    if case.outcome == "flaky":
        candidate.flaky.append(test)
    if status == "ahead":
        candidate.ahead.append(test)
    elif expected and case.duration >= max(
        expected.duration * SLOWER_RATIO, expected.duration + SLOWER_SECONDS
    ):
        candidate.slower.append(Slower(test[0].id(test[1]), case.duration, expected.duration))


def _whole_files(table: Table) -> dict[tuple[str, ...], list[tuple[Scope, Case]]]:
    """Files that failed to import or skipped themselves, which is why their tests are absent."""
    files: dict[tuple[str, ...], list[tuple[Scope, Case]]] = {}
    for scope, tests in table.items():
        if "" in tests:
            files.setdefault(steps(scope), []).append((scope, as_case(tests[""])))
    return files


@dataclass
class _Explainer:
    candidate: Candidate
    reference: Side
    whole_files: dict[tuple[str, ...], list[tuple[Scope, Case]]]
    find_entry: FindEntry | None
    _known: dict[tuple[str, str] | None, Why] = field(default_factory=dict)

    def explain(self, scope: Scope, name: str, record: Record | None) -> Why:
        if (scope, name) in self.candidate.joined.unsure:
            return Why("unexplained", "ambiguous: several tests could be this one")
        side = self.candidate.side
        case = self._file_case(scope) if record is None else as_case(record)
        if case and record is None and case.outcome == "failed":
            self.candidate.file_failures[scope] = case
        if case and case.result:
            why = from_report(case, side.facts)
        else:
            key = (case.outcome, case.message) if case else None
            why = self._known.get(key) or self._known.setdefault(key, from_report(case, side.facts))
        if why.cause == "explained" or self.find_entry is None:
            return why
        own, own_name = self.candidate.own_test(Gap(scope, name, "missing", why))
        guessed = own.file in side.report.guessed or own.file in self.reference.report.guessed
        root_known = not guessed and not own.file.startswith("/")
        return from_skiplists(self.find_entry, own, own_name, side.facts, root_known=root_known) or why

    def _file_case(self, scope: Scope) -> Case | None:
        if not self.whole_files:
            return None
        path = steps(Scope(scope.file, ()))
        # PyTorch's reports differ by a leading `test/`, according to where pytest was started.
        for spelling in (path, ("test", *path), path[1:] if path[:1] == ("test",) else path):
            for file, case in self.whole_files.get(spelling, ()):
                if all(dict(scope.variant).get(key, value) == value for key, value in file.variant):
                    return case
        return None


def _doubts(candidate: Candidate, reference: Side) -> Iterator[str]:
    label, joined = candidate.side.label, candidate.joined
    if joined.ambiguities:
        ours, theirs = joined.ambiguities[0]
        advice = (
            "; choose one with --variant KEY=VALUE" if any("@" in test for test in (*ours, *theirs)) else ""
        )
        yield (
            f"{label}: {len(joined.unsure):,} of the reference's tests were not joined, because the join is "
            f"ambiguous: {' and '.join(ours[:3])} could be {' or '.join(theirs[:3])}{advice}"
        )
    if not candidate.tests:
        yield f"{label} has no tests"
    elif joined.rest and (len(joined) + len(joined.unsure)) * 2 < min(candidate.tests, len(reference.report)):
        scope, tests = next(iter(joined.rest.items()))
        other = next(
            other.id(name)
            for other, names in reference.report.table.items()
            for name in names
            if name not in joined.table.get(other, ())
        )
        own = scope.id(next(iter(tests)))
        differing = [key for key, _ in scope.variant if f"{key}=" in other.rpartition("@")[2]]
        advice = f". To compare across variants, use --ignore-variant {differing[0]}" if differing else ""
        yield (
            f"{label} and {reference.label} barely overlap: {len(joined):,} of {candidate.tests:,} and "
            f"{len(reference.report):,} tests are on both. "
            f"{label} has {own}; {reference.label} has {other}{advice}"
        )


def _add_extra(candidate: Candidate, extra: Table, guessed: set[str], ignored: Collection[str]) -> None:
    """Join candidates with each other on what the reference lacks, so that the matrix has a row a test."""
    rest = {scope: dict(tests) for scope, tests in candidate.joined.rest.items()}
    shared = join(dict(rest), extra, (candidate.side.report.guessed, guessed), ignored)
    candidate.extra = shared.table
    joined = {shared.origin(scope, name) for scope, tests in shared.table.items() for name in tests}
    for scope, tests in candidate.joined.rest.items():
        own = {name: record for name, record in tests.items() if (scope, name) not in joined}
        if own:
            candidate.extra.setdefault(scope, {}).update(own)
            extra.setdefault(scope, {}).update(own)


def _nowhere(comparison: Comparison) -> Iterator[tuple[Test, str]]:
    candidates = comparison.candidates
    unsure = {test for candidate in candidates for test in candidate.joined.unsure}
    for table, others in (
        (comparison.reference.report.table, [candidate.joined.table for candidate in candidates]),
        (comparison.extra, [candidate.extra for candidate in candidates]),
    ):
        for scope, tests in table.items():
            for name, record in tests.items():
                if (
                    not isinstance(record, Case)
                    or record.outcome not in NOT_EXECUTED
                    or (scope, name) in unsure
                ):
                    continue
                records = (other.get(scope, {}).get(name) for other in others)
                if all(each is None or as_case(each).outcome in NOT_EXECUTED for each in records):
                    yield (scope, name), record.message
