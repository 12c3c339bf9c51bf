"""A verdict for every listed test, and whether the evidence is enough to remove it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import product
from typing import Any

from disttest.config.conditions import parse_condition
from disttest.model.ids import split_variant, with_variant
from disttest.model.machine import FACTS, Machine
from disttest.model.pattern_index import PatternIndex
from disttest.model.plan import PlannedTest
from disttest.model.proof import Bar, Execution
from disttest.model.result import Run
from disttest.model.skiplist import Entry, ListedTest, Skiplist
from disttest.planning.decisions import facts_of
from disttest.planning.needs import facts_for
from disttest.skiplists.match import applies
from disttest.unskip.evidence import VERDICTS, Verdict, executions_of, judge_test
from disttest.unskip.survey import (
    Inventory,
    Listing,
    conditions_of,
    file_is_gone,
    holds_on,
    likely_name,
    why_unseen,
)

_SOFTWARE = ("torch", "python")
# Each suggestion compares a name with a whole file's, and nobody reads more.
_MAX_SUGGESTIONS = 100

TestKey = tuple[str, str]
"""A suite's name and an id: two suites may give one id to different tests."""


@dataclass(frozen=True)
class Finding:
    skiplist: Skiplist
    entry: Entry
    listed: ListedTest
    verdict: Verdict
    detail: str
    suggestion: str | None = None
    kept_because: str = ""
    """Why a fixed or stale test has to stay."""
    removed: bool = False
    since: date | None = None

    @property
    def removable(self) -> bool:
        return self.verdict in ("fixed", "stale") and not self.kept_because


@dataclass(frozen=True)
class Witness:
    """Where evidence came from."""

    source: str
    machine: Machine | None
    refused: str = ""
    """Why it is no evidence for any entry."""


@dataclass(frozen=True)
class Audit:
    findings: Sequence[Finding]
    machine: Machine
    reports: Sequence[Witness]
    """Empty where the tests ran here."""
    today: date
    diff: str = ""

    def is_expired(self, finding: Finding) -> bool:
        return finding.entry.expires is not None and finding.entry.expires < self.today

    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        return {
            **{verdict: verdicts[verdict] for verdict in VERDICTS},
            "expired": sum(map(self.is_expired, self.findings)),
        }

    @property
    def needs_attention(self) -> bool:
        counts = self.counts()
        return bool(counts["fixed"] or counts["stale"] or counts["expired"])


def key_of(test: PlannedTest) -> TestKey:
    return test.source.suite.name, test.id


def next_round(
    listings: Sequence[Listing],
    executions: Mapping[TestKey, Sequence[Execution]],
    machine: Machine,
    repeat: int | None,
) -> list[tuple[PlannedTest, bool]]:
    """The tests whose next execution could still change a verdict, each with whether it should be cold."""
    due: dict[TestKey, tuple[PlannedTest, bool]] = {}
    for listing in listings:
        bar = Bar.of(flaky=listing.entry.action == "flaky", repeat=repeat)
        covered = _applying(listing.entry, listing.tests, machine)
        tests = [(test, executions.get(key_of(test), ())) for test in covered if test.decision == "run"]
        outcomes = {each.outcome for _, seen in tests for each in seen}
        can_go = len(tests) == len(covered) and outcomes <= {"passed"} and not _unreached(listing, machine)
        for test, seen in tests:
            worth_it = can_go or not seen or seen[-1].outcome == "failed"
            if worth_it and (start := bar.next_start(seen)):
                cold = start == "cold" or due.get(key_of(test), (test, False))[1]
                due[key_of(test)] = replace(test, settings=replace(test.settings, isolation="test")), cold
    return list(due.values())


def witness(source: str, run: Run) -> Witness:
    machine = run.info.machine
    if machine and machine.assumed:
        return Witness(source, machine, "its machine was assumed")
    if machine is None and run.info.id:
        return Witness(source, None, "it is not from one known machine")
    return Witness(source, machine)


@dataclass(frozen=True)
class Judge:
    listings: Sequence[Listing]
    inventory: Inventory
    machine: Machine
    repeat: int | None = None
    trust_this_machine: bool = False

    def by_reruns(self, executions: Mapping[TestKey, Sequence[Execution]]) -> list[Finding]:
        findings = []
        for listing in self.listings:
            tests = [
                (test.id, executions.get(key_of(test), ()), test.reason or "it was not run")
                for test in _applying(listing.entry, listing.tests, self.machine)
            ]
            unreached = _unreached(listing, self.machine)
            elsewhere = _unmet(listing, self.machine)
            findings.append(self._finding(listing, tests, unreached, elsewhere))
        return self._with_suggestions(findings)

    def by_reports(self, runs: Sequence[Run]) -> list[Finding]:
        """`runs` are those whose `witness` was not refused."""
        index = PatternIndex(listing.listed.pattern for listing in self.listings)
        reported: dict[int, dict[str, list[Execution]]] = defaultdict(dict)
        for run in runs:
            for result in run.results:
                # A result for a whole file says that it did not import, and nothing about its tests.
                seen = (
                    executions_of(result, run.info.machine, foreign=not run.info.id)
                    if "::" in result.id
                    else []
                )
                for at in index.find(result.id) if seen else ():
                    reported[at].setdefault(result.id, []).extend(seen)
        machines = list(dict.fromkeys(run.info.machine for run in runs))
        findings = [
            self._by_report(listing, reported[at], machines) for at, listing in enumerate(self.listings)
        ]
        return self._with_suggestions(findings)

    def _by_report(
        self,
        listing: Listing,
        reported: Mapping[str, Sequence[Execution]],
        machines: Sequence[Machine | None],
    ) -> Finding:
        entry = listing.entry
        planned = {test.id: test for test in (*listing.unselected, *listing.tests)}

        def counts(test_id: str, machine: Machine | None) -> bool:
            if machine is None and any(each.keys() & set(FACTS) for each in conditions_of(entry)):
                return False
            if test := planned.get(test_id):
                return applies(entry, facts_of(test, machine or self.machine))
            return applies(entry, facts_for(machine or self.machine, split_variant(test_id)[1], None, None))

        tests = [
            (
                test_id,
                [each for each in reported.get(test_id, ()) if counts(test_id, each.machine)],
                "no report has an execution of it",
            )
            for test_id in dict.fromkeys((*planned, *reported))
            if any(counts(test_id, machine) for machine in machines)
        ]
        # A file that does not import here hides nothing from a listing that names one reported test.
        unreached = [
            why
            for source, why in listing.gaps
            if not (source and with_variant(listing.pattern.node, source.variant) in reported)
        ]
        finding = self._finding(
            listing, tests, unreached, f"no report is from where it applies ({describe_when(entry)})"
        )
        if finding.verdict == "stale" and reported:
            return replace(finding, verdict="unchecked", detail="not found here, but a report has it")
        return finding

    def _finding(
        self,
        listing: Listing,
        tests: Sequence[tuple[str, Sequence[Execution], str]],
        unreached: Sequence[str],
        elsewhere: str,
    ) -> Finding:
        """`tests` are the covered ids, each with its executions and the reason in case it has none."""
        entry = listing.entry
        unchecked = Finding(listing.skiplist, entry, listing.listed, "unchecked", "")
        if tests:
            verdict, detail = _combine(
                tests, unreached, Bar.of(flaky=entry.action == "flaky", repeat=self.repeat)
            )
            if verdict != "fixed":
                return replace(unchecked, verdict=verdict, detail=detail)
            machines = set.intersection(*({each.machine for each in seen} for _, seen, _ in tests))
            return replace(
                unchecked, verdict=verdict, detail=detail, kept_because=self._held(entry, machines)
            )
        if listing.found or not holds_on(entry, self.machine.facts(), _SOFTWARE):
            return replace(unchecked, detail=elsewhere or next(iter(unreached), "no suite runs it"))
        if why := why_unseen(listing, self.inventory, self.machine):
            return replace(unchecked, detail=why)
        if file_is_gone(listing, self.inventory):
            return replace(unchecked, verdict="stale", detail="no such file")
        return replace(
            unchecked, verdict="stale", detail="no such test", kept_because=self._held(entry, [self.machine])
        )

    def _held(self, entry: Entry, machines: Iterable[Machine | None]) -> str:
        facts = [machine.facts() for machine in machines if machine]
        for alternative in () if self.trust_this_machine else _alternatives(entry):
            condition = parse_condition(alternative)
            if not any(map(condition.holds, facts)):
                return f"no evidence from a machine with {condition}; --trust-this-machine overrides this"
        return ""

    def _with_suggestions(self, findings: list[Finding]) -> list[Finding]:
        stale = [at for at, finding in enumerate(findings) if finding.verdict == "stale"]
        for at in stale[:_MAX_SUGGESTIONS]:
            findings[at] = replace(findings[at], suggestion=likely_name(self.listings[at], self.inventory))
        return findings


def _combine(
    tests: Sequence[tuple[str, Sequence[Execution], str]], unreached: Sequence[str], bar: Bar
) -> tuple[Verdict, str]:
    """A listing is as good as the worst of its tests."""
    verdicts: list[tuple[str, Verdict, str]] = []
    for test_id, seen, why_not in tests:
        verdict, detail = judge_test(seen, bar) if seen else ("unchecked", why_not)
        verdicts.append((test_id, verdict, detail))
    for worst in ("failing", "flaky", "unchecked"):
        bad = [each for each in verdicts if each[1] == worst]
        if worst == "unchecked":
            # The others only lack repetitions, which were spared because of these.
            executed = {
                test_id for test_id, seen, _ in tests if {each.outcome for each in seen} == {"passed"}
            }
            if unreached and all(each[0] in executed for each in bad):
                return "unchecked", unreached[0]
            bad = [each for each in bad if each[0] not in executed] or bad
        if bad:
            test_id, verdict, detail = bad[0]
            return verdict, detail if len(
                tests
            ) == 1 else f"{len(bad)} of {len(tests)} tests; {test_id}: {detail}"
    return "fixed", verdicts[0][2] if len(tests) == 1 else f"all {len(tests)} tests {verdicts[0][2]}"


def _applying(entry: Entry, tests: Sequence[PlannedTest], machine: Machine) -> list[PlannedTest]:
    return [test for test in tests if applies(entry, facts_of(test, machine))]


def _unreached(listing: Listing, machine: Machine) -> list[str]:
    others = _applying(listing.entry, listing.unselected, machine)
    unselected = [f"{test.id} of suite {test.source.suite.name} was not selected" for test in others[:1]]
    return [*unselected, *(why for _, why in listing.gaps)]


def _unmet(listing: Listing, machine: Machine) -> str:
    """Why the entry does not apply here; empty where it does."""
    entry, tests = listing.entry, (*listing.tests, *listing.unselected)
    here = _applying(entry, tests, machine) if tests else holds_on(entry, machine.facts(), FACTS)
    return "" if here else f"the entry is for {describe_when(entry)}"


def describe_when(entry: Entry) -> str:
    return " and ".join(map(str, entry.when)) or "everywhere"


def _alternatives(entry: Entry) -> Iterator[dict[str, Any]]:
    """Each kind of machine that the entry names: `platform: [cuda, rocm]` is two."""
    conditions = conditions_of(entry)
    for condition in conditions:
        data = condition.to_data()
        for mapping in data if isinstance(data, list) else [data]:
            choices = {key: mapping[key] for key in FACTS if key in mapping}
            lists = (value if isinstance(value, list) else [value] for value in choices.values())
            for values in product(*lists) if choices else ():
                alternative = dict(zip(choices, values, strict=True))
                # The file may name several platforms, and the entry only one of them.
                platform = alternative.get("platform", "")
                if not platform.isalpha() or holds_on(entry, {"platform": platform}, ["platform"]):
                    yield alternative
