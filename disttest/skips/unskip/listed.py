"""`disttest unskip` for skiplists: collect the listed tests, judge them, and edit the lists."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from disttest.core.accelerators import platforms
from disttest.core.files import read_text, shown
from disttest.core.ids import split_id, split_path, split_variant, with_variant
from disttest.core.installed import is_installed
from disttest.core.patterns import Pattern
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.pytorch_checkout import is_run_test
from disttest.core.skiplists import ListedTest, SkipIndex, Skiplist, applies, holds_on
from disttest.core.suite import Source
from disttest.hardware.machine import FACTS, Machine
from disttest.runner.inputs import Inputs, read_inputs
from disttest.runner.plan.decisions import facts_of, ids_in
from disttest.runner.plan.make import open_runner
from disttest.runner.plan.needs import facts_for
from disttest.runner.suites.discovery import find_test_files
from disttest.runner.suites.lost_paths import LostPaths, reach_of
from disttest.skips.ages import line_dates
from disttest.skips.editing import SavedText, diff
from disttest.skips.lists import blocklists
from disttest.skips.lists.edit import remove_tests
from disttest.skips.source.conditions import flags_on
from disttest.skips.source.inventory import SourceSkips, names_in_ids
from disttest.skips.source.skip import matches
from disttest.skips.unskip.audit import Audit, Options
from disttest.skips.unskip.findings import Finding, Reported, judge_by_reports
from disttest.skips.unskip.inventory import BlindSpot, Inventory, TestInFile, WholeProject, why_blind
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.reports import Evidence, read_evidence
from disttest.skips.unskip.stale import StaleSearch
from disttest.skips.unskip.trials import Journal, judge_by_reruns, key_of, rerun
from disttest.skips.unskip.verdicts import Tried, having, unproven

_INSTALLED = "this list is part of an installed package; copy it to skiplists/"
_MAX_SUGGESTIONS = 100
"""Each compares a name with all those of a file, and nobody reads more."""
_SOFTWARE = ("torch", "python")
"""An entry for other versions of these may list tests that exist only there."""


def _names_one_file(pattern: Pattern) -> bool:
    return "*" not in reach_of(pattern) and reach_of(pattern).endswith(".py")


def _place(path: Path | None, test_id: str) -> TestInFile:
    """What identifies a test, wherever its id starts."""
    return path, split_path(test_id)[1] if path else test_id


@dataclass(eq=False, kw_only=True)
class ListedFinding(Finding):
    """About one line of an entry's `tests`."""

    skiplist: Skiplist
    listed: ListedTest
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
        seen: dict[TestInFile, list[Execution]] = {}
        tests: dict[TestInFile, PlannedTest | str]
        tests = {_place(test.source.path, test.id): test for test in (*self.unselected, *self.tests)}
        for report, key, result in reported:
            if executions := report.executions_of(result):
                seen.setdefault(_place(*key), []).extend(executions)
                tests.setdefault(_place(*key), result.id)
        tried = []
        for key, test in tests.items():
            if counting := [each for each in machines if self._applies_on(each, test)]:
                executions = [each for each in seen.get(key, ()) if each.machine in counting]
                test_id = test if isinstance(test, str) else test.id
                tried.append(Tried(key[0], test_id, executions, "no report has an execution of it"))
        # A file may define its tests only on other hardware.
        empty = (file.source for file in self.files if not (file.tests or file.deselected or file.problem))
        spots = [
            BlindSpot(each, f"{each.file} defines no tests here") for each in filter(self.concerns, empty)
        ]
        whole = [key for report, key, _ in reported if report.is_whole]
        gaps = [
            why
            for source, why in (*self.blind_spots, *spots)
            if not (source and self._is_reported(source, seen, whole))
        ]
        if tried:
            self.judge(tried, gaps)
        else:
            self._judge_untried(f"no report is from where it applies ({self.condition or 'everywhere'})")
            if self.verdict == "stale" and seen:
                self.doubt("not found here, but a report has it")

    def _is_reported(self, source: Source, seen: Collection[TestInFile], whole: Iterable[TestInFile]) -> bool:
        """Whether reports have all its tests of a file. `whole` are those of runs that left none out."""
        if _place(source.path, with_variant(self.pattern.node, source.variant)) in seen:
            return True
        own = [split_id(each) for path, each in whole if path == source.path]
        own = [part for part in own if part.variant == source.variant]
        # The line may have covered less when that run was made.
        written = self.search.skips.written
        found = {written.find(source.path, part.classes, part.name) for part in own}
        name = self.search.name_for(self.pattern, source) or source.file
        missing = (test.node(name) for test in written.of(source.path) if test not in found)
        return bool(own) and not any(self.pattern.covers(with_variant(x, source.variant)) for x in missing)

    def matches(self, pattern: str) -> bool:
        """As a skip in the source does. An entry that is for every platform names none."""
        named = [name for name in platforms() if holds_on(self.entry, {"platform": name}, ["platform"])]
        names = named if len(named) < len(platforms()) else ()
        tests = (self.name, *(test.id for test in self.tests))
        return any(
            matches(pattern, names, self.entry.path.absolute(), line, tests)
            for line in (self.line, self.entry.line)
        )

    def judge_without_reruns(self) -> None:
        tests, facts = (*self.tests, *self.unselected), self.inventory.machine.facts()
        is_for_here = any(map(self.applies_to, tests)) if tests else holds_on(self.entry, facts, FACTS)
        why_not = next(iter(self.gaps), "no suite runs it")
        self._judge_untried(why_not if is_for_here else f"the entry is for {self.condition}")

    def _judge_untried(self, why_not_tried: str) -> None:
        machine = self.inventory.machine
        is_foreign = not (self.inventory.has_own_suites or self.skiplist.shipped)
        if self.is_found or not holds_on(self.entry, machine.facts(), _SOFTWARE):
            self.detail = why_not_tried
        elif self.blind_spots:
            self.detail = self.blind_spots[0].why
        elif is_foreign and not (self.files and _names_one_file(self.pattern)):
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
            listed=listed,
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
    _add_blind_files(findings, search)
    over = _findings_over(findings, search.index)

    def covering(test_id: str, source: Source) -> list[ListedFinding]:
        return [finding for finding in over(test_id, source.path) if finding.reaches(source)]

    for test in inventory.selected:
        for finding in covering(test.id, test.source):
            finding.tests.append(test)
    selected = {_place(test.source.path, test.id) for test in inventory.selected}
    for test in (each for each in inventory.unselected if _place(each.source.path, each.id) not in selected):
        for finding in covering(test.id, test.source):
            finding.unselected.append(test)
    for file in inventory.files:
        for finding in (each for test_id in ids_in([file]) for each in covering(test_id, file.source)):
            finding.is_found = True
        for test_id in (with_variant(node, file.source.variant) for node in file.deselected):
            for finding in (each for each in covering(test_id, file.source) if each.concerns(file.source)):
                finding.blind_spots.append(BlindSpot(file.source, f"an option or a hook deselects {test_id}"))
    return findings


def _findings_over(
    findings: Sequence[ListedFinding], index: SkipIndex
) -> Callable[[str, Path | None], list[ListedFinding]]:
    """A function from a test's id and its file to the findings whose patterns cover it."""
    by_line = {id(finding.listed): finding for finding in findings}
    return lambda test_id, path: [
        by_line[id(each)] for _, each in index.all(test_id, path) if id(each) in by_line
    ]


def _add_blind_files(findings: Sequence[ListedFinding], search: StaleSearch) -> None:
    inventory = search.inventory
    blind = why_blind(inventory.files)
    for source in inventory.unopened:
        what = f"suite {source.suite.name}" if source.suite.manifest else shown(source.path)
        blind[source] = f"{what} was not selected"
    by_reach = defaultdict(list)
    for finding in findings:
        by_reach[reach_of(finding.pattern)].append(finding)
    for alike in by_reach.values():
        pattern = alike[0].pattern
        files = [file for file in inventory.files if search.name_for(pattern, file.source)]
        near = [source for source in blind if search.name_for(pattern, source)]
        # From another root, the same path may lead to tests that are only ever run by path.
        named = search.index.roots.paths_named(pattern.file or "") if files else ()
        known = [*(file.source.path for file in files), *(source.path for source in near)]
        outside = [path for path in named if not any(each.is_relative_to(path) for each in known)]
        outside = [path for path in outside if path.is_file() or find_test_files(path)]
        for finding in alike:
            finding.files = files
            finding.blind_spots += (
                BlindSpot(source, blind[source]) for source in near if finding.concerns(source)
            )
            if outside and not finding.skiplist.shipped_suites_only:
                finding.blind_spots.append(
                    BlindSpot(None, f"it also names {shown(outside[0])}, which no suite runs")
                )
            if inventory.broken_suite and not (files and _names_one_file(pattern)):
                finding.blind_spots.append(BlindSpot(None, inventory.broken_suite))


def judge_listed_by_reports(
    findings: Sequence[ListedFinding], evidence: Sequence[Evidence], index: SkipIndex, files: ReportedFiles
) -> None:
    over = _findings_over(findings, index)
    judge_by_reports(findings, evidence, files, lambda test: over(test[1], test[0]))


def audit_skiplists(inputs: Inputs, options: Options, journal: Journal) -> Audit:
    saved = {each.path: SavedText.read(each.path) for each in inputs.skiplists if options.write}
    if saved:
        # The lists are loaded after their text is kept, so they either are that text or will not be written.
        inputs = read_inputs(inputs.spec)
    index = SkipIndex(inputs.skiplists)
    project, names = WholeProject(inputs), _files_with_listed_tests(inputs, index)
    sources, evidence = read_evidence(inputs.project, options.reports, names.values(), inputs.suites)
    files = None if options.reports else project.read_files()
    lost = LostPaths(inputs.project, (suite.root for suite in project.inputs.suites))

    needed = [suite for suite, paths in project.inputs.files if not names.keys().isdisjoint(paths)]
    with open_runner(replace(inputs, suites=needed), None, journal.seed, definitions=True) as runner:
        inventory = project.take_inventory(runner, lambda source: source.path in names)
        others = project.files_without_a_suite(inventory.machine)
        inventory = replace(inventory, unopened=[*inventory.unopened, *others])
        search = StaleSearch(inventory, project.skips, index, lost)
        findings = survey_skiplists(inputs.skiplists, search, inputs.spec.repeat, options.trust_this_machine)
        findings = [
            each for each in findings if not options.matching or any(map(each.matches, options.matching))
        ]
        if files:
            journal.recall(findings, files, inventory.machine)
            with journal.until_interrupted():
                rerun(runner, findings, journal)

    if options.reports:
        judge_listed_by_reports(findings, evidence, index, ReportedFiles(inputs.project, inventory))
    else:
        for finding in findings:
            judge_by_reruns(finding, journal)
        _point_at_source_skips(findings, journal, inventory, project.skips)
    for finding in [each for each in findings if each.verdict == "stale"][:_MAX_SUGGESTIONS]:
        finding.suggestion = search.likely_name(finding.pattern, finding.files)
    dates = {each.path: line_dates(each.path) for each in inputs.skiplists}
    installed = {
        each.path for each in inputs.skiplists if each.shipped or is_installed(str(each.path.resolve()))
    }
    for finding in findings:
        finding.since = dates[finding.entry.path].get(finding.line)
        finding.read_only = _INSTALLED if finding.entry.path in installed else ""
        if is_run_test(path := finding.entry.path):
            has_line = blocklists.has_own_line(read_text(path), finding.line, finding.name)
            finding.read_only = finding.read_only or ("" if has_line else blocklists.NOT_ON_ITS_OWN_LINE)

    positions = {entry: at for skiplist in inputs.skiplists for at, entry in enumerate(skiplist.entries)}

    def edit_list(path: Path, going: Sequence[Finding]) -> str:
        if not (going := [each for each in going if not each.read_only]):
            return ""
        if is_run_test(path):
            text = blocklists.remove_lines(saved[path].text, {each.line for each in going})
        else:
            text = remove_tests(saved[path].text, path, {(positions[x.entry], x.name) for x in going})
        saved[path].replace_in(path, text)
        return diff(shown(path), saved[path].text, text)

    audit = Audit(findings, inventory.machine, sources, is_interrupted=journal.is_interrupted)
    if options.write and not audit.is_interrupted:
        audit.remove(edit_list)
    return audit


def _files_with_listed_tests(inputs: Inputs, index: SkipIndex) -> dict[Path, str]:
    """Those that may hold one, each with its name in ids."""
    listed = (test for skiplist in inputs.skiplists for entry in skiplist.entries for test in entry.tests)
    patterns = {reach_of(pattern): pattern for pattern in (Pattern.parse(test.pattern) for test in listed)}
    return {
        path: name
        for path, name in names_in_ids(inputs.files)
        if any(index.name_for(pattern, name, path) for pattern in patterns.values())
    }


def _point_at_source_skips(
    findings: Sequence[Finding], journal: Journal, inventory: Inventory, skips: SourceSkips
) -> None:
    """Where a listed test is skipped in its source too, say where, and what lifts that."""
    unchecked = ((test, each) for each in findings if each.verdict == "unchecked" for test in each.on_trial)
    skipped = {each: test for test, each in unchecked if having("skipped", journal.executions[key_of(test)])}
    with_skips = skips.on_tests(skipped.values(), inventory.files)
    for finding, (test, covering) in zip(skipped, with_skips, strict=True):
        flags = flags_on(inventory.machine, test.settings.env)
        if skip := next((each for each in covering if each.lifting and each.keeps_off(flags)), None):
            finding.detail += f" ({skip.label} at {skip.place}, which `unskip --source` lifts)"
