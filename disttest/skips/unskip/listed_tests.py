"""The tests under each line of a skiplist, and the verdict on that line where reruns do not give one."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from disttest.core.ids import split_variant, with_variant
from disttest.core.machine import FACTS, Machine
from disttest.core.patterns import Pattern, PatternIndex
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.skiplists import Skiplist, applies, holds_on
from disttest.core.suite import Source
from disttest.runner.plan.decisions import facts_of, ids_in
from disttest.runner.plan.needs import facts_for
from disttest.skips.unskip.findings import Finding, Reported, judge_by_reports
from disttest.skips.unskip.hardware import unproven
from disttest.skips.unskip.inventory import BlindSpot, Inventory, why_blind
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.stale import StaleSearch, names_one_file, reach_of
from disttest.skips.unskip.verdicts import Tried

_SOFTWARE = ("torch", "python")
"""An entry for other versions of these may list tests that exist only there."""


@dataclass(eq=False, kw_only=True)
class ListedFinding(Finding):
    """About one line of an entry's `tests`."""

    skiplist: Skiplist
    search: StaleSearch
    files: Sequence[CollectedFile] = ()
    """Those that its pattern may cover."""
    is_found: bool = False
    """Some collected test fits, whether or not a suite runs it."""

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.parse(self.name)

    def reaches(self, source: Source) -> bool:
        """A list that came with a shipped suite leaves the project's own suites alone."""
        return source.suite.shipped or not self.skiplist.shipped_suites_only

    def concerns(self, source: Source) -> bool:
        """Whether it could apply to a test of the file, in that variant."""
        variant = dict(source.variant)
        fits = self.pattern.covers_variant(source.variant) and holds_on(self.entry, variant, variant)
        return fits and self.reaches(source)

    def applies_to(self, test: PlannedTest) -> bool:
        return applies(self.entry, facts_of(test, self.inventory.machine))

    def why_unproven(self, machines: Collection[Machine]) -> str:
        kind = next(unproven(self.entry.when, machines), "")
        return kind and f"no evidence from a machine with {kind}"

    def judge_by_reports(self, reported: Reported, machines: Collection[Machine | None]) -> None:
        seen: dict[str, list[Execution]] = {}
        for report, result in reported:
            if executions := report.executions_of(result):
                seen.setdefault(result.id, []).extend(executions)
        planned = {test.id: test for test in (*self.unselected, *self.tests)}
        tried = []
        for test_id in dict.fromkeys((*planned, *seen)):
            test = planned.get(test_id, test_id)
            if counting := [machine for machine in machines if self._applies_on(machine, test)]:
                executions = [each for each in seen.get(test_id, ()) if each.machine in counting]
                tried.append(Tried(test_id, executions, "no report has an execution of it"))
        # A file that does not import here hides nothing from a line that names one reported test.
        gaps = [
            why
            for source, why in self.blind_spots
            if not (source and with_variant(self.pattern.node, source.variant) in seen)
        ]
        if tried:
            self.judge(tried, gaps)
        else:
            self._judge_untried(f"no report is from where it applies ({self.condition or 'everywhere'})")
            if self.verdict == "stale" and seen:
                self.doubt("not found here, but a report has it")

    def judge_without_reruns(self) -> None:
        tests, facts = (*self.tests, *self.unselected), self.inventory.machine.facts()
        is_for_here = any(map(self.applies_to, tests)) if tests else holds_on(self.entry, facts, FACTS)
        if is_for_here:
            self._judge_untried(next(iter(self.gaps), "no suite runs it"))
        else:
            self._judge_untried(f"the entry is for {self.condition}")

    def _judge_untried(self, why_not_tried: str) -> None:
        machine = self.inventory.machine
        is_foreign = not (self.inventory.has_own_suites or self.skiplist.shipped)
        if self.is_found or not holds_on(self.entry, machine.facts(), _SOFTWARE):
            self.detail = why_not_tried
        elif self.blind_spots:
            self.detail = self.blind_spots[0].why
        elif is_foreign and not (self.files and names_one_file(self.pattern)):
            self.detail = "no shipped suite has it, and this project has no suites of its own"
        elif why := self.search.why_it_may_exist(self.pattern, self.files):
            self.detail = why
        elif self.files:
            self.verdict, self.detail = "stale", "no such test"
            self.hold_unless_proven_on([machine])  # Its file may define it under `if TEST_WITH_ROCM:`.
        else:
            self.verdict, self.detail = "stale", "no such file"

    def _applies_on(self, machine: Machine | None, test: PlannedTest | str) -> bool:
        """`test` is an id where only a report has it. A fact that the report leaves open never holds."""
        unknown = set(FACTS) - set(machine.known_facts() if machine else ())
        if any(condition.keys() & unknown for condition in self.entry.when):
            return False
        machine = machine or self.inventory.machine
        if isinstance(test, str):
            return applies(self.entry, facts_for(machine, split_variant(test)[1], None, None))
        return applies(self.entry, facts_of(test, machine))


def survey_skiplists(
    skiplists: Sequence[Skiplist], search: StaleSearch, repeat: int | None = None, trust: bool = False
) -> list[ListedFinding]:
    inventory = search.inventory
    findings = [
        ListedFinding(
            skiplist=skiplist,
            search=search,
            entry=entry,
            line=listed.line,
            name=listed.pattern,
            condition=" and ".join(map(str, entry.when)),
            needed=RunsNeeded.of(flaky=entry.action == "flaky", repeat=repeat),
            trust_this_machine=trust,
            inventory=inventory,
        )
        for skiplist in skiplists
        for entry in skiplist.entries
        for listed in entry.tests
    ]
    _add_blind_files(findings, inventory)
    index = PatternIndex(finding.name for finding in findings)

    def covering(test_id: str, source: Source) -> list[ListedFinding]:
        return [findings[at] for at in index.find(test_id) if findings[at].reaches(source)]

    for test in inventory.selected:
        for finding in covering(test.id, test.source):
            finding.tests.append(test)
    for test in inventory.unselected:
        for finding in covering(test.id, test.source):
            finding.unselected.append(test)
    for file in inventory.files:
        for finding in (each for test_id in ids_in([file]) for each in covering(test_id, file.source)):
            finding.is_found = True
        for test_id in (with_variant(node, file.source.variant) for node in file.deselected):
            for finding in (each for each in covering(test_id, file.source) if each.concerns(file.source)):
                finding.blind_spots.append(BlindSpot(file.source, f"an option or a hook deselects {test_id}"))
    return findings


def _add_blind_files(findings: Sequence[ListedFinding], inventory: Inventory) -> None:
    blind = why_blind(inventory.files)
    blind |= {source: f"suite {source.suite.name} was not selected" for source in inventory.unopened}
    by_reach = defaultdict(list)
    for finding in findings:
        by_reach[reach_of(finding.pattern)].append(finding)
    for alike in by_reach.values():
        pattern = alike[0].pattern
        files = [file for file in inventory.files if pattern.may_cover_file(file.source.file)]
        spots = [
            BlindSpot(source, why) for source, why in blind.items() if pattern.may_cover_file(source.file)
        ]
        for finding in alike:
            finding.files = files
            finding.blind_spots += (spot for spot in spots if spot.source and finding.concerns(spot.source))
            if inventory.broken_suite and not (files and names_one_file(pattern)):
                finding.blind_spots.append(BlindSpot(None, inventory.broken_suite))


def judge_listed_by_reports(findings: Sequence[ListedFinding], evidence: Sequence[Evidence]) -> None:
    index = PatternIndex(finding.name for finding in findings)
    judge_by_reports(findings, evidence, lambda test_id: [findings[at] for at in index.find(test_id)])
