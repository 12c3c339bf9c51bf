"""Find the gaps, which pass on the reference and not on a candidate, and put them into groups."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, get_args

from disttest.core.environment import differences
from disttest.core.text import counted
from disttest.report.describe import signature
from disttest.track.checkout import Checkout, EarlyReturn, Returns, counting_return
from disttest.track.compare import GAP_STATUSES, Share, Status, is_much_slower, status_of
from disttest.track.explain import Explainer, Explanation, GapCause
from disttest.track.join import Join
from disttest.track.parity.sides import Side
from disttest.track.table import (
    Case,
    Records,
    Scope,
    Table,
    Test,
    as_case,
    count_tests,
    grouped,
    id_of,
    is_executed,
    outcome_of,
    passes,
)

# What may have happened to a test since an earlier report: the word, and its title.
CHANGES = {
    "regressed": "Regressed, after passing before",
    "changed": "Changed, and still a gap",
    "new": "New tests",
    "newly counted": "Newly counted, since the reference now passes them",
    "opened": "Opened; the previous report is too old to say if they passed",
    "closed": "Closed",
    "dropped": "Not closed, but no longer passing on the reference",
}
OPENED = ("regressed", "new", "newly counted", "opened")
NAME_THE_PLATFORM = "name it, as in rocm=report.xml, or give --machine"


class GapChanges(NamedTuple):
    previous_parity: float | None
    tests: dict[str, list[str]]
    """The ids for each word of `CHANGES`."""
    was: dict[str, str]
    """The earlier status of those that are `changed`."""


class ParityGap(NamedTuple):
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


class Gaps(list[ParityGap]):
    """Each of its groupings has the largest group first."""

    def by(self, key: Callable[[ParityGap], Hashable]) -> list["Gaps"]:
        return list(map(Gaps, grouped(self, key)))

    def by_reason(self) -> list["Gaps"]:
        """Two failures whose messages differ only in numbers have one reason, but two such skips have two."""

        @cache
        def key(status: Status, why: Explanation) -> Hashable:
            reason = signature(why.reason) if status == "failed" and why.cause != "explained" else why.reason
            return status, why.cause, why.in_source, why.issue, why.never_applies, reason

        return self.by(lambda gap: key(gap.status, gap.why))

    def by_owner(self) -> list["Gaps"]:
        return self.by(lambda gap: gap.why.owner)

    def by_file(self) -> list["Gaps"]:
        return self.by(lambda gap: gap.scope.shown_file)

    def by_class(self) -> list["Gaps"]:
        return self.by(lambda gap: gap.scope[:2])


class Slower(NamedTuple):
    id: str
    seconds: float
    reference_seconds: float


class Candidate:
    """One side set against the reference. The side's table is used up."""

    def __init__(self, side: Side, reference: Side, checkout: Checkout, ignored: Collection[str]) -> None:
        self.side, self.label, self._reference = side, side.label, reference
        table, guessed = side.report.table, (side.report.guessed, reference.report.guessed)
        self._whole_files = [(file, as_case(own[""])) for file, own in table.items() if "" in own]
        self.file_case = cache(self._file_case)
        """The result of a scope's whole file, if that failed to import or skipped itself."""
        self.joined = Join(table, reference.report.table, guessed, ignored)
        self.changed = differences(reference.report.environment, side.report.environment)
        """The versions and variables in which it differs from the reference."""
        reruns = side.report.info().reruns
        self.explainer = Explainer(checkout, side.facts, set().union(*guessed), self.joined, reruns)
        self.extra: Table = {}
        """Its tests that the reference lacks, spelled as by the first candidate that has them."""
        self.counts: Counter[Status] = Counter()
        self.gaps = Gaps()
        self.ahead: list[Test] = []
        self.flaky: list[Test] = []
        self.slower: list[Slower] = []
        self.changes: GapChanges | None = None
        """Set by `note_changes`."""
        self.holes: list[str] = []
        """Why it may lack gaps."""
        self.warnings: list[str] = []
        self._skip_early_returns(checkout)
        self._count()
        self.warnings += (*self._doubts_about_join(), *self._doubts_about_machine(checkout))

        matches, own, theirs = self.counts["match"], self.joined.table, self.joined.reference
        self.share = Share(matches, matches + len(self.gaps))
        marked = self.explainer.never_applying(own)
        matches -= sum(passes(own[scope][name]) and passes(theirs[scope][name]) for scope, name in marked)
        self.applicable = Share(matches, matches + sum(not gap.why.never_applies for gap in self.gaps))
        """The share without the tests that are marked as never applying."""
        causes = Counter(gap.why.cause for gap in self.gaps)
        self.causes = {cause: causes[cause] for cause in get_args(GapCause)}

    def words(self) -> dict[str, str]:
        """For each id, what happened to it since the earlier report."""
        changed = self.changes.tests if self.changes else {}
        return {test: word for word, tests in changed.items() for test in tests}

    def _file_case(self, scope: Scope) -> Case | None:
        return next((case for file, case in self._whole_files if file.holds(scope)), None)

    def _skip_early_returns(self, checkout: Checkout) -> None:
        doubts = []
        for table in (self.joined.table, self.joined.rest):
            if own := dict(checkout.early_returns(table, self.side.facts, self.joined.own_test)):
                theirs = dict(checkout.early_returns(table, self._reference.facts, self.joined.own_test))
                doubts += _as_skips(table, own, theirs)
        if not doubts:
            return
        count, first = counted(len(doubts), "passed test"), doubts[0]
        doubt = f"{self.label}: {count} may have returned early, as at {first.place}"
        if self.side.facts.get("platform"):
            self.warnings.append(f"{doubt}; the machine's facts do not decide `{first.condition}`")
        else:
            self.holes.append(f"{doubt}; its platform is unknown, so give --machine {self.label}=NAME")

    def _count(self) -> None:
        joined, reference = self.joined, self.joined.reference
        has_times = any(as_case(each).duration for tests in reference.values() for each in tests.values())
        for test, record, expected in joined.differences():
            self.counts[status := status_of(outcome_of(record), outcome_of(expected))] += 1
            if status in GAP_STATUSES:
                case = self.file_case(test[0]) if record is None else as_case(record)
                self.gaps.append(ParityGap(*test, status, self.explainer.explain(test, case)))
            elif record is not None and status != "neither":
                outcome, seconds, *_ = as_case(record)
                if outcome == "flaky":
                    self.flaky.append(test)
                if status == "ahead" or expected is None:
                    self.ahead.append(test)
                elif has_times and is_much_slower(seconds, usual := as_case(expected).duration):
                    self.slower.append(Slower(id_of(test), seconds, usual))
        # The tests that are no difference.
        self.counts["match"] += count_tests(reference) + count_tests(joined.rest) - self.counts.total()
        self.slower.sort(key=lambda test: test.reference_seconds - test.seconds)

    def _doubts_about_join(self) -> Iterator[str]:
        label, joined, tests, reference = self.label, self.joined, self.joined.candidate_size, self._reference
        if joined.ambiguities:
            doubt = joined.doubt()
            yield f"{label}: {doubt}" + ("; choose one with --variant KEY=VALUE" if "@" in doubt else "")
        if not tests:
            yield f"{label} has no tests"
        elif joined.rest and (len(joined) + len(joined.unsure)) * 2 < min(tests, len(reference.report)):
            scope, names = next(iter(joined.rest.items()))
            other = next(id_of(test) for test, record, _ in joined.differences() if record is None)
            keys = [key for key, _ in scope.variant if f"{key}=" in other.rpartition("@")[2]]
            yield (
                f"{label} and {reference.label} barely overlap: {len(joined):,} of {tests:,} and "
                f"{len(reference.report):,} tests are on both. "
                f"{label} has {scope.id(next(iter(names)))}; {reference.label} has {other}"
                + (f". To compare across variants, use --ignore-variant {keys[0]}" if keys else "")
            )

    def _doubts_about_machine(self, checkout: Checkout) -> Iterator[str]:
        label = self.label
        if checkout.skiplists and not (self.side.machine or checkout.has_named_lists):
            tests = (self.joined.own_test(gap.test) for gap in self.gaps if gap.why.cause != "explained")
            if entries := [*filter(None, (self.explainer.entry(test, lenient=True) for test in tests))]:
                yield (
                    f"{label}: skiplist entries such as {entries[0].path.name}:{entries[0].line} might "
                    f"explain {counted(len(entries), 'gap')}, but too little is known of its machine; "
                    f"give --machine {label}=NAME"
                )
        if not self.side.facts and any(test.when for test in checkout.notes.tests):
            cause = f"the platform of {label} is unknown, so notes for one platform were left out"
            yield f"{cause}; {NAME_THE_PLATFORM}"


class Parity:
    """Some candidates, each set against one reference."""

    def __init__(
        self, sides: Sequence[Side], reference: Side, checkout: Checkout, ignored: Collection[str] = ()
    ) -> None:
        self.reference, self.checkout = reference, checkout
        returns = dict(checkout.early_returns(reference.report.table, reference.facts))
        _as_skips(reference.report.table, returns, returns)
        self.holes = [hole for side in (*sides, reference) for hole in side.holes()]
        """Why the comparison may lack tests or gaps."""
        warnings = [warning for side in (*sides, reference) for warning in side.warnings()]
        self.candidates = [Candidate(side, reference, checkout, ignored) for side in sides]
        self._extra: Table = {}
        """The tests that only candidates have."""
        guessed: set[str] = set()
        for candidate in self.candidates:
            self.holes += candidate.holes
            warnings += candidate.warnings
            self._add_extra(candidate, guessed, ignored)
            guessed |= candidate.side.report.guessed
        if not any(candidate.share.denominator for candidate in self.candidates):
            warnings.append(f"no test passed on the reference, {reference.label}, so there is no percentage")
        self.warnings = [*self.holes, *warnings, *checkout.owners.warnings]
        self.nowhere = dict(self._not_executed())
        """The tests that no side executed, each with a reason."""

    def scopes(self) -> Iterator[tuple[Scope, Records, Records, list[Records]]]:
        """Each scope with its tests, those of the reference, and those of each candidate."""
        for scope, tests in self.reference.report.table.items():
            yield scope, tests, tests, [each.joined.table.get(scope, {}) for each in self.candidates]
        for scope, tests in self._extra.items():
            yield scope, tests, {}, [each.extra.get(scope, {}) for each in self.candidates]

    def _not_executed(self) -> Iterator[tuple[Test, str]]:
        unsure = {test for candidate in self.candidates for test in candidate.joined.unsure}
        for scope, tests, _, others in self.scopes():
            for name, record in tests.items():
                if isinstance(record, Case) and not is_executed(record):
                    ran = (scope, name) in unsure or any(is_executed(other.get(name)) for other in others)
                    yield from () if ran else [((scope, name), record.message)]

    def _add_extra(self, candidate: Candidate, guessed: set[str], ignored: Collection[str]) -> None:
        """Joins candidates with each other on what the reference lacks, so that each test has one row."""
        rest = {scope: dict(tests) for scope, tests in candidate.joined.rest.items()}
        shared = Join(rest, self._extra, (candidate.side.report.guessed, guessed), ignored)
        candidate.extra = shared.table
        joined = {shared.origin(scope, name) for scope, tests in shared.table.items() for name in tests}
        for scope, tests in candidate.joined.rest.items():
            if own := {name: record for name, record in tests.items() if (scope, name) not in joined}:
                candidate.extra.setdefault(scope, {}).update(own)
                self._extra.setdefault(scope, {}).update(own)


def _as_skips(table: Table, own: Returns, reference: Returns) -> list[EarlyReturn]:
    """Turns the passes that certainly returned early into skips, and gives the returns that are in doubt."""
    undecided = []
    for (scope, name), returns in own.items():
        found = counting_return(returns, reference.get((scope, name), ()))
        if found and passes(record := table[scope][name]):
            if found.is_certain:
                table[scope][name] = Case("skipped", as_case(record).duration, found.message)
            else:
                undecided.append(found)
    return undecided
