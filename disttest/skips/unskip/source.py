"""`disttest unskip --source`: find the skips' tests, rerun them with the skips lifted, and edit the files."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from disttest.core.files import shown
from disttest.core.gc_pause import gc_paused
from disttest.core.installed import is_installed
from disttest.core.patterns import PatternIndex
from disttest.core.plan import PlannedTest
from disttest.core.result import Attempt, Result
from disttest.core.skip_reasons import read_reason
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.report.output import tell, warn
from disttest.runner.inputs import Inputs
from disttest.runner.plan.decisions import sources_of
from disttest.runner.plan.make import collect, open_runner
from disttest.runner.runner import Runner
from disttest.skips.ages import dates_in
from disttest.skips.editing import SavedText, diff
from disttest.skips.source.conditions import flags_on
from disttest.skips.source.imports import ImportRemover
from disttest.skips.source.inventory import names_in_ids
from disttest.skips.source.lifting import lifted_files, traced_files, without_skips
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.audit import Audit, Options
from disttest.skips.unskip.findings import Finding, hold_under_expected_failures
from disttest.skips.unskip.inventory import BlindSpot, Inventory, WholeProject, why_blind
from disttest.skips.unskip.neighbours import Rehearsal, causes_in_reports
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.reports import Evidence, read_evidence
from disttest.skips.unskip.source_skips import SourceFinding, judge_source_by_reports, name_of, survey_source
from disttest.skips.unskip.surveys import Replay
from disttest.skips.unskip.trials import (
    Journal,
    TestKey,
    judge_by_reruns,
    key_of,
    next_round,
    rerun,
    run_once,
)
from disttest.track.owners import Owners

_INSTALLED = "its file is part of an installed package; --write prints a patch for that package's source"


def audit_source(inputs: Inputs, options: Options, journal: Journal) -> Audit:
    project = WholeProject(inputs)
    fleet = [inputs.project.machine(path) for path in inputs.project.own_files("machine")]
    found = [skip for skip in project.skips.matching(project.named, options.matching) if not skip.is_need]
    traced, files = [skip for skip in found if not skip.unliftable], project.read_files()
    imports = ImportRemover(project.skips.modules, files.importers)
    # A history gives only the results of these files, which may hold the tests and their neighbours.
    near = {path for skip in traced for path in files.importers(skip.path)}
    near.update(*(paths for _, paths in project.named))
    sources, evidence = read_evidence(inputs.project, options.reports, map(str, near), inputs.suites)

    def surveyed(inventory: Inventory) -> list[SourceFinding]:
        with gc_paused():
            repeat, trust = inputs.spec.repeat, options.trust_this_machine
            findings = survey_source(found, inventory, project.skips, files, fleet, repeat, trust)
            return _selected(findings, project, inventory)

    if options.reports:
        replay = Replay(list(map(files.stamp, traced)), files, inputs.project.root)
        inventory = _recorded_inventory(project, replay, evidence)
        findings = surveyed(inventory)
        evidence = _about_this_text(evidence, findings, traced, replay)
        reported = ReportedFiles(inputs.project, inventory, (x for each in findings for x in each.absent))
        judge_source_by_reports(findings, evidence, reported, project.skips)
        causes_in = partial(causes_in_reports, evidence=evidence, files=reported, skips=project.skips)
    else:
        causes_in = None
        edited = traced_files(traced)
        with open_runner(project.inputs, None, journal.seed, definitions=True, edited=edited) as runner:
            may_go = [skip for skip in traced if _may_apply(skip, project.inputs, runner.detect())]
            findings = surveyed(inventory := project.collect_around(runner, files, may_go))
            with journal.until_interrupted():
                _see_which_apply(runner, findings)
        journal.recall(findings, files, inventory.machine)
        if not journal.is_interrupted and any(next_round(findings, journal.executions)):
            with journal.until_interrupted():
                _rerun_lifted(project.inputs, [each for each in findings if each.on_trial], imports, journal)
        for finding in findings:
            judge_by_reruns(finding, journal)
    warn(project.skips.modules.warnings)
    _describe(findings, inputs)
    hold_under_expected_failures(findings)

    rehearsal = Rehearsal(project, files, imports, inventory, traced, journal.seed)
    if not journal.is_interrupted:
        with journal.until_interrupted():
            rehearsal.hold_back(findings, options, causes_in)
    if journal.is_interrupted:
        for finding in (each for each in findings if each.can_go):
            finding.held = "interrupted before the other tests were checked without it"

    audit = Audit(findings, inventory.machine, sources, of_source=True, is_interrupted=journal.is_interrupted)
    if options.write and not audit.is_interrupted:
        audit.remove(partial(_edit_module, audit, imports))
    return audit


def _recorded_inventory(project: WholeProject, replay: Replay, evidence: Sequence[Evidence]) -> Inventory:
    """The tests as the runs have collected them. Paths and ids select among them under any suite's names."""
    inputs = project.selected
    with open_runner(replace(inputs, suites=[])) as runner:
        machine = runner.detect()
    inventory = replay.inventory((survey for report in evidence for survey in report.surveys), machine)
    selected: list[PlannedTest] = []
    others: list[PlannedTest] = []
    for test in inventory.unselected:
        (selected if project.is_named(test) else others).append(test)
    unopened = [each for suite, paths in project.inputs.files for each in sources_of(suite, paths, machine)]
    return replace(inventory, selected=selected, unselected=others, unopened=unopened)


def _about_this_text(
    evidence: Sequence[Evidence],
    findings: Sequence[SourceFinding],
    traced: Sequence[SourceSkip],
    replay: Replay,
) -> list[Evidence]:
    """Where a skip was lifted from another text, only failures count. One without a survey has to stay."""
    current: dict[Evidence, set[SourceSkip]] = {}
    keys = {skip.key for skip in traced}
    for report in evidence:
        known = {traced[number] for survey in report.surveys for number in replay.skips_of(survey)}
        outdated = keys - {skip.key for skip in known}
        kept = [each for each in report.results if each.fails_run or outdated.isdisjoint(each.lifted)]
        current[replace(report, results=kept, surveys=list(filter(replay.skips_of, report.surveys)))] = known
    for finding in findings:
        lacking = [report for report, known in current.items() if finding.skip not in known]
        finding.unsurveyed_in = {report for report in lacking if not report.is_foreign}
        if len(lacking) == len(current):
            file = shown(finding.skip.path)
            why = f"no run with --lift has recorded its tests for this text of {file} and what imports it"
            finding.blind_spots.insert(0, BlindSpot(None, why))
    return list(current)


def _may_apply(skip: SourceSkip, inputs: Inputs, machine: Machine) -> bool:
    """A suite's variables may make a skip apply, and so may those of one of its overrides."""
    envs = {suite.settings.env for suite in inputs.suites}
    envs |= {tuple(each.changes.get("env", ())) for suite in inputs.suites for each in suite.overrides}
    return any(skip.keeps_off(flags_on(machine, env)) is not False for env in envs)


def _selected(
    findings: Sequence[SourceFinding], project: WholeProject, inventory: Inventory
) -> list[SourceFinding]:
    """Those on selected tests, or within reach of a selected file that does not import."""
    names, chosen = names_in_ids(project.selected.files), PatternIndex(project.selected.ids or ["*"])
    written = project.skips.tests_under(names)
    by_real_path = {Path(os.path.realpath(path)): name for path, name in names}
    broken = {file.source.path for file in inventory.files if file.problem}.intersection(dict(names))
    behind_a_problem = set(project.skips.within_reach(*broken))

    def is_selected(finding: SourceFinding) -> bool:
        skip = finding.skip
        in_own_file = skip.written_as(by_real_path[skip.path]) if skip.path in by_real_path else []
        nodes = written.get(skip) or in_own_file
        finding.written = finding.written or nodes
        return bool(finding.tests or any(map(chosen.covers, nodes)) or skip in behind_a_problem)

    return list(filter(is_selected, findings))


def _see_which_apply(runner: Runner, findings: Sequence[SourceFinding]) -> None:
    """Where a condition cannot be worked out, run one test as it is, and see whether it skips."""
    skips_on = Counter(key_of(test) for finding in findings for test in finding.tests)
    samples = {}
    for finding in (each for each in findings if not each.skip.unliftable and each.skip.action != "return"):
        runnable = (test for test in finding.tests if test.decision == "run")
        if tests := [test for test in runnable if finding.applies_to(test) is None]:
            samples[finding] = min(tests, key=lambda test: skips_on[key_of(test)])
    if not samples:
        return
    tell(f"finding out whether {counted(len(samples), 'skip')} can apply here")
    results: dict[TestKey, Result] = {}
    run_once(runner, samples.values(), lambda test, result: results.update({key_of(test): result}))
    for finding, test in samples.items():
        skip, result = finding.skip, results[key_of(test)]
        last = result.attempts[-1] if result.attempts else Attempt(result.outcome, message=result.reason)
        if skip.action == "xfail":
            is_seen = last.outcome in ("xfailed", "xpassed") or "unexpected success" in last.message.lower()
        else:
            gives_its_reason = bool(skip.reason) and skip.reason in last.message
            is_only_cause = skips_on[key_of(test)] == 1 and not read_reason(last.message).need
            is_seen = last.outcome == "skipped" and (gives_its_reason or is_only_cause)
        finding.is_seen_to_apply = is_seen


def _rerun_lifted(
    inputs: Inputs, findings: Sequence[SourceFinding], imports: ImportRemover, journal: Journal
) -> None:
    tell(f"lifting {counted(len(findings), 'skip')}")
    tests = [test for finding in findings for test in finding.on_trial]
    paths = {*(test.source.path for test in tests), *(finding.skip.path for finding in findings)}
    suites = [suite for suite in inputs.suites if any(test.source.suite is suite for test in tests)]
    inputs = replace(inputs, suites=suites)
    edited = lifted_files((each.skip for each in findings), imports)
    with open_runner(inputs, None, journal.seed, edited=edited) as runner:
        files = collect(inputs, runner, lambda source: source.path in paths).files
        collected = {(file.source, test.node) for file in files for test in file.tests}
        problems = why_blind(files)
        for test in (each for each in tests if (each.source, each.node) not in collected):
            why = problems.get(test.source, "pytest does not collect it")
            journal.give_up(test, f"once the skips are lifted, {why}")
        rerun(runner, findings, journal)


def _describe(findings: Sequence[SourceFinding], inputs: Inputs) -> None:
    owners = Owners(inputs.project.root, [suite.root for suite in inputs.suites])
    dates = dates_in((finding.skip.path, finding.line) for finding in findings if finding.applies)
    for finding in findings:
        path = finding.skip.path
        finding.name, finding.since = name_of(finding), dates.get((path, finding.line))
        finding.entry = replace(finding.entry, owner=str(owners.of(path) or "") or None)
        finding.read_only = _INSTALLED if is_installed(str(path)) else ""
    warn(owners.warnings)


def _edit_module(audit: Audit, imports: ImportRemover, path: Path, going: Sequence[Finding]) -> str:
    """For an installed package nothing is saved, and the diff starts at the package's own folder."""
    skips = [finding.skip for finding in going if finding.skip]
    module = skips[0].module
    text, unused = without_skips(module, skips, imports)
    if going[0].read_only:
        top = next((up for up in path.parents if up.name in ("site-packages", "dist-packages")), path.parent)
        patch = diff(path.relative_to(top).as_posix(), module.text, text, ("a/", "b/"))
    else:
        SavedText(module.text, encoding=module.encoding).replace_in(path, text)
        patch = diff(shown(path), module.text, text)
    audit.unused_imports += [(f"{shown(path)}:{line}", name) for line, name in unused]
    return patch
