"""A verdict for every listed test, and whether the evidence is enough to remove it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from disttest.core.config.conditions import Condition, parse_condition
from disttest.core.ids import split_variant, with_variant
from disttest.core.machine import FACTS, Machine
from disttest.core.pattern_index import PatternIndex
from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.skiplists.entries import Entry
from disttest.core.skiplists.match import applies, holds_on
from disttest.runner.plan.decisions import facts_of
from disttest.runner.plan.needs import facts_for
from disttest.skips.unskip.audit import Finding
from disttest.skips.unskip.evidence import Evidence, Tried, combine, executions_of, is_virtual, judge_each
from disttest.skips.unskip.rounds import TestKey, Trial, key_of
from disttest.skips.unskip.survey import Inventory, Listing, file_is_gone, likely_name, why_unseen

_SOFTWARE = ("torch", "python")
# Each suggestion compares a name with a whole file's, and nobody reads more.
_MAX_SUGGESTIONS = 100


@dataclass(frozen=True)
class Judge:
    listings: Sequence[Listing]
    inventory: Inventory
    machine: Machine
    repeat: int | None = None
    trust_this_machine: bool = False

    def trials(self) -> list[Trial]:
        return [
            Trial(
                _applying(listing.entry, listing.tests, self.machine),
                self._bar(listing.entry),
                not _unreached(listing, self.machine),
            )
            for listing in self.listings
        ]

    def by_reruns(self, executions: Mapping[TestKey, Sequence[Execution]]) -> list[Finding]:
        findings = []
        for listing in self.listings:
            tests = [
                Tried(test.id, executions.get(key_of(test), ()), test.reason or "it was not run")
                for test in _applying(listing.entry, listing.tests, self.machine)
            ]
            unreached = _unreached(listing, self.machine)
            elsewhere = _unmet(listing, self.machine)
            findings.append(self._finding(listing, tests, unreached, elsewhere))
        return self._with_suggestions(findings)

    def by_reports(self, runs: Sequence[Evidence]) -> list[Finding]:
        index = PatternIndex(listing.listed.pattern for listing in self.listings)
        reported: dict[int, dict[str, list[Execution]]] = defaultdict(dict)
        for run in runs:
            for result in run.results:
                # A result for a whole file says that it did not import, and nothing about its tests.
                seen = executions_of(result, run.machine, foreign=run.is_foreign) if "::" in result.id else []
                for at in index.find(result.id) if seen else ():
                    reported[at].setdefault(result.id, []).extend(seen)
        machines = list(dict.fromkeys(run.machine for run in runs))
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
            unknown = set(FACTS) - set(machine.known_facts() if machine else ())
            if any(each.keys() & unknown for each in entry.when):
                return False
            if test := planned.get(test_id):
                return applies(entry, facts_of(test, machine or self.machine))
            return applies(entry, facts_for(machine or self.machine, split_variant(test_id)[1], None, None))

        tests = [
            Tried(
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
        tests: Sequence[Tried],
        unreached: Sequence[str],
        elsewhere: str,
    ) -> Finding:
        entry = listing.entry
        unchecked = Finding(entry, listing.listed, "unchecked", "", tests=judge_each(tests, self._bar(entry)))
        if tests:
            verdict, detail = combine(tests, unreached, self._bar(entry), trust=self.trust_this_machine)
            if verdict != "fixed":
                return replace(unchecked, verdict=verdict, detail=detail)
            machines = set.intersection(*({each.machine for each in seen} for _, seen, _ in tests))
            held = self._held(entry, (machine for machine in machines if not is_virtual(machine)))
            return replace(unchecked, verdict=verdict, detail=detail, kept_because=held)
        if listing.found or not holds_on(entry, self.machine.facts(), _SOFTWARE):
            return replace(unchecked, detail=elsewhere or next(iter(unreached), "no suite runs it"))
        if why := why_unseen(listing, self.inventory, self.machine):
            return replace(unchecked, detail=why)
        if file_is_gone(listing, self.inventory):
            return replace(unchecked, verdict="stale", detail="no such file")
        return replace(
            unchecked, verdict="stale", detail="no such test", kept_because=self._held(entry, [self.machine])
        )

    def _bar(self, entry: Entry) -> RunsNeeded:
        return RunsNeeded.of(flaky=entry.action == "flaky", repeat=self.repeat)

    def _held(self, entry: Entry, machines: Iterable[Machine | None]) -> str:
        facts = [machine.known_facts() for machine in machines if machine]
        for kind in () if self.trust_this_machine else kinds_of_machine(entry.when):
            if not any(map(kind.holds, facts)):
                return f"no evidence from a machine with {kind}; --trust-this-machine overrides this"
        return ""

    def _with_suggestions(self, findings: list[Finding]) -> list[Finding]:
        stale = [at for at, finding in enumerate(findings) if finding.verdict == "stale"]
        for at in stale[:_MAX_SUGGESTIONS]:
            findings[at] = replace(findings[at], suggestion=likely_name(self.listings[at], self.inventory))
        return findings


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


def kinds_of_machine(conditions: Sequence[Condition]) -> Iterator[Condition]:
    """Each that some conditions name together: `platform: [cuda, rocm]` is two."""
    for condition in conditions:
        data = condition.to_data()
        for mapping in data if isinstance(data, list) else [data]:
            choices = {key: mapping[key] for key in FACTS if key in mapping}
            lists = (value if isinstance(value, list) else [value] for value in choices.values())
            for values in product(*lists) if choices else ():
                alternative = dict(zip(choices, values, strict=True))
                # The file may name several platforms, and the entry only one of them.
                platform = alternative.get("platform", "")
                if not platform.isalpha() or all(
                    each.holds_on(alternative, ["platform"]) for each in conditions
                ):
                    yield parse_condition(alternative)
