"""The tests under each skip in the source, and the verdict on that skip where reruns do not give one.

A collected test is under a skip if it carries the skip's mark, belongs to its class or to one derived from
it, or is, wraps or names its function. `runner/worker/pytest/traces.py` finds that out while pytest collects.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from disttest.core.files import shown
from disttest.core.ids import split_id, with_variant
from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.skiplists import Action, Entry
from disttest.core.suite import Suite
from disttest.hardware.machine import Machine
from disttest.runner.protocol.names import SHARING_MARKS
from disttest.skips.source.conditions import Flags, flags_on, recorded_flags
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.findings import Finding, Reported, judge_by_reports
from disttest.skips.unskip.inventory import (
    BlindSpot,
    Inventory,
    ProjectFiles,
    TestInFile,
    place_of,
    why_blind,
)
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.trials import key_of
from disttest.skips.unskip.verdicts import Tried, having, machines_of_all, narrower_skip, why_skip_is_unproven


@dataclass(eq=False, kw_only=True)
class SourceFinding(Finding):
    """About one skip in the source."""

    skip: SourceSkip
    fleet: Collection[Machine]
    """The project's own machine files."""
    files: set[Path] = field(default_factory=set)
    """The test files that hold its tests or import its module. Their other tests are its neighbours."""
    written: list[str] = field(default_factory=list)
    """Its tests as the syntax trees show them."""
    absent: list[tuple[Path, str]] = field(default_factory=list)
    """Those of `written` of which this machine collects nothing."""
    is_traced: bool = False
    """Some test that is collected here carries it, though perhaps one for another device."""
    is_generated: bool = False
    """PyTorch generates its tests for each device that a machine has."""
    is_seen_to_apply: bool = False
    """Its condition cannot be worked out, but it has skipped a test here."""
    unsurveyed_in: Collection[Evidence] = ()
    """Our own runs that did not lift it from this text. A pass there may be from before it was written."""
    lifted_in: dict[Evidence, set[TestInFile]] = field(default_factory=lambda: defaultdict(set))
    """The reports that were made without it, each with those of its tests that failed there."""

    def applies_to(self, test: PlannedTest) -> bool | None:
        if self.skip.unliftable:
            return None
        applies = self.skip.keeps_off(flags_on(self.inventory.machine, test.settings.env))
        return True if applies is None and self.is_seen_to_apply else applies

    def why_unproven(self, machines: Collection[Machine]) -> str:
        if why := why_skip_is_unproven(self.skip, machines, self.fleet):
            return why
        for path, node in self.absent:
            if not any(test.path == path and test.id.startswith(node) for test in self.tried):
                return f"{node} is under it too, and was not collected"
        if not self.is_traced:
            return "no test under it is collected here"
        if self.is_generated and not self.skip.device and all(each.platform == "cpu" for each in machines):
            return "its tests for GPUs are generated only there"
        return ""

    def judge(self, tried: Sequence[Tried], gaps: Sequence[str]) -> None:
        super().judge(tried, gaps)
        failures = (each for test in tried for each in having("failed", test.executions))
        failed = {each.machine for each in failures if each.machine}
        if gaps or not (failed or self.verdict == "fixed"):
            return

        def is_fixed_on(machine: Machine) -> bool:
            own = ([each for each in test.executions if each.machine == machine] for test in tried)
            return all(map(self.needed.is_fixed_by, own))

        # Passes add up across machines, but one that stands against a failure needs enough by itself.
        passed = [machine for machine in machines_of_all(tried) if not failed or is_fixed_on(machine)]
        self.suggestion = narrower_skip(self.skip, passed, failed, self.fleet)

    def judge_without_reruns(self) -> None:
        envs = {test.settings.env for test in self.tests} or {()}
        flags = (flags_on(self.inventory.machine, env) for env in envs)
        why = next(iter(self.gaps), "no test under it is collected here")
        self._judge_untried(flags, why, has_tests=bool(self.tests))

    def judge_by_reports(self, reported: Reported, machines: Collection[Machine | None]) -> None:
        seen: dict[TestInFile, list[Execution]]
        seen = {(test.source.path, test.id): [] for test in (*self.tests, *self.unselected)}
        for report, test, result in reported:
            applies = self.skip.keeps_off(recorded_flags(report.machine))
            executions = report.executions_of(result)
            # `--lift` takes each skip that may apply, so a pass counts only where that could be decided.
            is_lifted = self.skip.key in result.lifted and (applies is not None or self.trust_this_machine)
            if not is_lifted:
                if not (applies and self.skip.action == "skip"):
                    continue
                # Where it applies, a test that did not skip has run without it.
                executions = [each for each in executions if each.outcome != "skipped"]
            if report in self.unsurveyed_in:
                executions = having("failed", executions)
            seen.setdefault(test, []).extend(executions)
            if executions:
                self.lifted_in[report] |= {test} if having("failed", executions) else set()
        if self.lifted_in and not self.skip.unliftable:
            why_not = "no report has an execution of it without the skip"
            suites: dict[TestInFile, Suite]
            suites = {(x.source.path, x.id): x.source.suite for x in (*self.tests, *self.unselected)}
            hints = {test: f"; run it with --suite {x.name}" for test, x in suites.items() if x.manifest}
            tried = [Tried(*test, own, why_not + hints.get(test, "")) for test, own in seen.items()]
            self.judge(tried, [spot.why for spot in self.blind_spots])
        else:
            unknown = (spot.why for spot in self.blind_spots if not spot.source)
            why_not = next(unknown, "no report has its tests without the skip")
            self._judge_untried(map(recorded_flags, machines), why_not)

    def _judge_untried(self, flags: Iterable[Flags], why_not_tried: str, *, has_tests: bool = True) -> None:
        skip = self.skip
        outcomes = {skip.keeps_off(each) for each in flags}
        if not outcomes:
            self.detail = "none of the reports counts"
        elif outcomes == {False}:
            self.detail, self.applies = f"the skip is for {skip.condition or 'another device'}", False
        elif skip.unliftable:
            self.detail = f"cannot be lifted: {skip.unliftable}"
        elif has_tests and True not in outcomes:
            self.detail = f"it was not seen to apply, and {skip.condition} cannot be worked out"
        else:
            self.detail = why_not_tried


def survey_source(
    found: Sequence[SourceSkip],
    inventory: Inventory,
    skips: SourceSkips,
    project: ProjectFiles,
    fleet: Collection[Machine] = (),
    repeat: int | None = None,
    trust: bool = False,
) -> list[SourceFinding]:
    """The inventory was collected while those of `found` that can be lifted were traced, in their order."""
    findings = {
        skip: SourceFinding(
            skip=skip,
            entry=_as_entry(skip),
            line=skip.line,
            name="",
            condition=skip.condition,
            needed=RunsNeeded.of(flaky=skip.is_for_flakiness, repeat=repeat),
            trust_this_machine=trust,
            inventory=inventory,
            fleet=fleet,
        )
        for skip in found
    }
    liftable = [findings[skip] for skip in found if not skip.unliftable]
    _add_traced_tests(liftable, inventory)
    _add_blind_files(liftable, inventory, project)
    # Nothing is decided about the others, so their text is enough to name their tests.
    for test, covering in skips.on_tests(inventory.selected, inventory.files):
        for skip in covering:
            if skip in findings and skip.unliftable:
                findings[skip].tests.append(test)

    names = {file.source.path: file.source.file for file in (*inventory.plain, *inventory.files)}
    modules = {finding.skip.path for finding in liftable}
    importers = {module: {path for path in names if project.imports(path, module)} for module in modules}
    for finding in liftable:
        finding.files = importers[finding.skip.path] | {test.source.path for test in finding.tests}
    for path in sorted(set().union(*importers.values())):
        for skip, nodes in skips.tests_under([(path, names[path])]).items():
            if skip in findings:
                _add_written_tests(findings[skip], nodes, path)
    return list(findings.values())


def name_of(finding: SourceFinding) -> str:
    """The test that it covers if there is only one, else what it stands on."""
    skip, nodes = finding.skip, {test.node for test in finding.tests}
    functions = {node.partition("[")[0] for node in nodes} or set(finding.written)
    if len(functions) == 1 and skip.level not in ("class", "module"):
        return (nodes if len(nodes) == 1 and skip.level == "parameter" else functions).pop()
    own = (test.source.file for test in finding.tests if test.source.path.resolve() == skip.path)
    return skip.pattern or skip.written_as(next(own, shown(skip.path)))[0]


def _as_entry(skip: SourceSkip) -> Entry:
    reason = f"{skip.label}: {why}" if (why := skip.reason or skip.comment) else skip.label
    action: Action = "xfail" if skip.action == "xfail" else "skip"
    return Entry(reason, (), skip.path, skip.line, action, issue=skip.issue)


def _add_traced_tests(findings: Sequence[SourceFinding], inventory: Inventory) -> None:
    """A test that carries a skip in the plain collection is under it in every suite."""
    planned = defaultdict(list)
    for tests, is_selected in ((inventory.selected, True), (inventory.unselected, False)):
        for test in tests:
            planned[place_of(test.source, test.node)].append((test, is_selected))
    added = set()
    files = [(each, False) for each in inventory.files] + [(each, True) for each in inventory.plain]
    for file, is_plain in files:
        source, deselected = file.source, set(file.deselected)
        sharing = next((test for test in file.tests if SHARING_MARKS.intersection(test.marks)), None)
        for node, finding in ((trace.node, findings[at]) for trace in file.traces for at in trace.skips):
            finding.is_traced = True
            if not finding.skip.is_for_device_of(split_id(node).classes):
                continue
            test_id, in_suites, why = with_variant(node, source.variant), planned[place_of(source, node)], ""
            if node in deselected and not (is_plain and in_suites):
                why = f"an option or a hook deselects {test_id}"
            elif not in_suites:
                why = f"{test_id} is under it too, and was not selected"
            elif sharing:
                why = f"the marks of {sharing.node} let one test's skip decide about others"
            finding.blind_spots += [BlindSpot(source, why)] if why else []
            for test, is_selected in in_suites:
                if (is_plain or test.source == source) and (finding, key_of(test)) not in added:
                    added.add((finding, key_of(test)))
                    (finding.tests if is_selected else finding.unselected).append(test)


def _add_blind_files(findings: Sequence[SourceFinding], inventory: Inventory, project: ProjectFiles) -> None:
    """A file that cannot be collected may have tests under the skips of any module that it imports."""
    seen = {file.source.path for file in inventory.files if not (file.problem or file.ignored)}
    blind = why_blind(inventory.files)
    blind |= {source: why for source, why in why_blind(inventory.plain).items() if source.path not in seen}
    for finding in findings:
        for source, why in blind.items():
            if project.imports(source.path, finding.skip.path):
                finding.blind_spots.append(BlindSpot(source, why))
            elif doubt := project.why_it_may_import(source.path, finding.skip.path):
                may_import = f"{source.file} may import this skip's module, since {doubt}"
                finding.blind_spots.append(BlindSpot(source, f"{may_import}, and {why}"))


def _add_written_tests(finding: SourceFinding, nodes: Sequence[str], path: Path) -> None:
    """Another machine may collect what this one does not, such as a subclass under `if TEST_CUDA:`."""
    tests = (test for test in (*finding.tests, *finding.unselected) if test.source.path == path)
    collected = {"::".join(split_id(test.node).classes) for test in tests}
    finding.written += nodes
    for node in nodes:
        cls = "::".join(split_id(node).classes)
        finding.is_generated |= cls + "CPU" in collected
        if not any(each.startswith(cls) for each in collected):
            finding.absent.append((path, node))


def judge_source_by_reports(
    findings: Sequence[SourceFinding], evidence: Sequence[Evidence], files: ReportedFiles, skips: SourceSkips
) -> None:
    by_skip = {finding.skip: finding for finding in findings}
    traced_to: dict[TestInFile, list[SourceFinding]] = defaultdict(list)
    for finding in findings:
        for test in (*finding.tests, *finding.unselected):
            traced_to[test.source.path, test.id].append(finding)

    @cache
    def covering(test: TestInFile) -> list[SourceFinding]:
        """A report may have tests that this machine does not generate. For those, only the text tells."""
        path, test_id = test
        is_collected = path and test_id in files.inventory.by_path[path]
        written = [by_skip[skip] for skip in skips.covering(path, test_id) if skip in by_skip] if path else []
        unseen = (finding for finding in written if not (is_collected and finding.is_traced))
        return list(dict.fromkeys((*traced_to[test], *unseen)))

    judge_by_reports(findings, evidence, files, covering)
