"""`disttest unskip --source`: find the skips that apply, lift them, and rerun their tests."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import click

from disttest.core.errors import DisttestError
from disttest.core.files import shown, write_atomically
from disttest.core.gc_pause import gc_paused
from disttest.core.ids import split_id, split_variant
from disttest.core.installed import is_installed
from disttest.core.machine import Machine
from disttest.core.pattern_index import PatternIndex
from disttest.core.plan import CollectedFile
from disttest.core.proof import Execution
from disttest.core.result import Result
from disttest.core.text import counted
from disttest.report.output import warn
from disttest.runner.inputs import Inputs
from disttest.runner.plan.make import collect, open_runner
from disttest.runner.runner import Runner
from disttest.skips.ages import dates_in
from disttest.skips.editing import locked
from disttest.skips.source.edit import edit, patch
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.modules import Module
from disttest.skips.source.project import flags_on, lifted_in_workers, source_skips, traced_in_workers
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.audit import Audit, Finding
from disttest.skips.unskip.evidence import Evidence
from disttest.skips.unskip.from_reports import under_our_ids
from disttest.skips.unskip.journal import Journal, stamps
from disttest.skips.unskip.neighbours import all_tests, failures_without, why_reports_fall_short
from disttest.skips.unskip.project import collect_plainly, read_project
from disttest.skips.unskip.project_files import ProjectFiles
from disttest.skips.unskip.rounds import TestKey, Trial, key_of, next_round, progress_of
from disttest.skips.unskip.session import rerun, run_once, take_inventory, with_other_suites
from disttest.skips.unskip.side_effects import causes_of_effects, causes_of_failures, side_effect
from disttest.skips.unskip.source_survey import SkipUse, survey_source
from disttest.skips.unskip.source_verdicts import SourceJudge, shows_that_it_applies, with_expected_failures
from disttest.skips.unskip.survey import Inventory, blind_spots
from disttest.track.owners import Owners

_INSTALLED = "its file is part of an installed package; --write prints a patch for that package's source"


def audit_source(
    inputs: Inputs, evidence: Sequence[Evidence] | None, trust: bool, journal: Journal, *, run_files: bool
) -> tuple[Machine, list[Finding]]:
    """With `run_files`, a skip that reruns have shown to be fixed must also break no test around it."""
    project, (everything, _) = inputs.project, with_other_suites(inputs)
    skips = source_skips(project, (suite.root for suite in everything.suites))
    fleet = [project.machine(path) for path in project.own_files("machine")]
    selected = {path for _, files in inputs.files for path in files}
    with gc_paused():
        found = [*dict.fromkeys(skip for path in sorted(selected) for skip in skips.within_reach(path))]
    found = [skip for skip in found if not skip.is_need]
    traced = [skip for skip in found if not skip.unliftable]
    files = read_project(everything, skips.modules.paths())

    observed: set[SkipUse] = set()
    with traced_in_workers(traced), open_runner(everything, None, journal.seed, definitions=True) as session:
        machine = session.detect()
        flags = cache(lambda env: flags_on(machine, env))
        # A suite's variables may make a skip apply, and those of one of its overrides too.
        envs = {suite.settings.env for suite in inputs.suites}
        envs |= {tuple(each.changes.get("env", ())) for suite in inputs.suites for each in suite.overrides}
        may_go = any(
            evidence is not None or skip.applies(flags(env), needs=False) is not False
            for skip in traced
            for env in envs
        )
        plain = collect_plainly(everything, session, files) if may_go else []
        _, inventory = take_inventory(inputs, session, lambda source: may_go, skips)
        with gc_paused():
            uses = survey_source(found, traced, inventory, plain, skips, files)
            uses = _selected_uses(uses, inputs, inventory, skips)
        judge = SourceJudge(lambda test: flags(test.settings.env), fleet, inputs.spec.repeat, trust)
        if evidence is None:
            with journal.until_interrupted():
                observed = _observe(session, machine, uses, judge)

    if evidence is not None:
        findings = _by_reports(judge, uses, evidence, inventory, plain, skips)
    else:
        trials = judge.trials(uses, observed)
        executions = _try_lifted(inputs, trials, machine, files, journal)
        findings = [
            judge.by_reruns(use, trials.get(use), executions, flags(())).cut_short(
                progress_of(trials[use], executions) if use in trials else ""
            )
            for use in uses
        ]
    warn(skips.modules.warnings)
    findings = with_expected_failures(_with_file_facts(findings, inputs))

    @cache
    def effect_of(removed: frozenset[SourceSkip]) -> str:
        click.echo(f"collecting the project without {counted(len(removed), 'skip')}", err=True)
        with lifted_in_workers(removed, traces=True), open_runner(everything, None, journal.seed) as session:
            after = [*collect_plainly(everything, session, files), *collect(everything, session).files]
        numbers = {number for number, skip in enumerate(traced) if skip in removed}
        return side_effect([*plain, *inventory.files], after, numbers)

    def causes_among(going: Sequence[SourceSkip]) -> dict[SourceSkip, str]:
        if (causes := causes_of_effects(going, effect_of)) or not run_files or evidence is not None:
            return causes
        around = {use.skip: use.files for use in uses if use.skip in going}
        return causes_of_failures(around, partial(failures_without, everything, plain, journal.seed))

    return machine, _without_side_effects(findings, causes_among, journal)


def _goes(finding: Finding) -> bool:
    return finding.removable or finding.kept_because == _INSTALLED


def _try_lifted(
    inputs: Inputs, trials: Mapping[SkipUse, Trial], machine: Machine, files: ProjectFiles, journal: Journal
) -> dict[TestKey, list[Execution]]:
    tests, lifted = {}, defaultdict(list)
    for use, trial in trials.items():
        for test in trial.tests:
            tests[key_of(test)] = test
            lifted[key_of(test)].append(use.skip.place)
    stamp = stamps(files, machine, lifted)
    executions = journal.recall(tests.values(), stamp, machine)
    if journal.is_interrupted or not next_round(list(trials.values()), executions):
        return executions
    click.echo(f"lifting {counted(len(trials), 'skip')}", err=True)
    paths = {*(test.source.path for test in tests.values()), *(use.skip.path for use in trials)}
    with (
        journal.until_interrupted(),
        lifted_in_workers(use.skip for use in trials),
        open_runner(inputs, None, journal.seed) as session,
    ):
        collected = collect(replace(inputs, ids=()), session, lambda source: source.path in paths).files
        nodes = {(file.source, test.node) for file in collected for test in file.tests}
        problems = dict(blind_spots(collected))
        for key, test in tests.items():
            if (test.source, test.node) not in nodes:
                why = problems.get(test.source, "pytest does not collect it")
                executions[key] = [Execution("skipped", message=f"once the skips are lifted, {why}")]
        rerun(session, list(trials.values()), machine, executions, partial(journal.add, stamp))
    return executions


def _without_side_effects(
    findings: list[Finding],
    causes_among: Callable[[Sequence[SourceSkip]], dict[SourceSkip, str]],
    journal: Journal,
) -> list[Finding]:
    """No trace shows that a hook skips one test for another's mark, or that one test spoils another."""
    if not journal.is_interrupted:
        with journal.until_interrupted():
            while causes := causes_among([each.skip for each in findings if each.skip and _goes(each)]):
                findings = with_expected_failures(
                    [
                        replace(each, verdict="unchecked", detail=causes[each.skip], kept_because="")
                        if each.skip in causes
                        else each
                        for each in findings
                    ]
                )
            return findings
    why = "interrupted before the other tests were checked without it"
    return [replace(each, kept_because=why) if _goes(each) else each for each in findings]


def _selected_uses(
    uses: Sequence[SkipUse], inputs: Inputs, inventory: Inventory, skips: SourceSkips
) -> list[SkipUse]:
    """The skips on selected tests. An imported file may have others."""
    names = [
        (path, path.relative_to(suite.root).as_posix()) for suite, files in inputs.files for path in files
    ]
    written = skips.tests_under(names)
    real, chosen = (
        {Path(os.path.realpath(path)): name for path, name in names},
        PatternIndex(inputs.ids or ["*"]),
    )
    blind = {file.source.path for file in inventory.files if file.problem} & {path for path, _ in names}
    behind_a_problem = {skip for path in blind for skip in skips.within_reach(path)}

    def is_selected(use: SkipUse) -> bool:
        skip = use.skip
        nodes = written.get(skip) or (skip.written_as(real[skip.path]) if skip.path in real else [])
        use.written = use.written or nodes
        return bool(use.tests or any(map(chosen.covers, nodes)) or (use.gaps and skip in behind_a_problem))

    return list(filter(is_selected, uses))


def _observe(session: Runner, machine: Machine, uses: Sequence[SkipUse], judge: SourceJudge) -> set[SkipUse]:
    """Where a condition cannot be worked out, run one test as it is, and see whether it skips."""
    skips_on = Counter(key_of(test) for use in uses for test in use.tests)
    samples = {}
    for use in uses:
        tests = [test for test in judge.applying(use, certainly=False) if test.decision == "run"]
        if tests and not use.skip.unliftable and use.skip.action != "return":
            samples[use] = min(tests, key=lambda test: skips_on[key_of(test)])
    if not samples:
        return set()
    click.echo(f"finding out whether {counted(len(samples), 'skip')} can apply here", err=True)
    results: dict[TestKey, Result] = {}
    due = [(test, False) for test in {key_of(test): test for test in samples.values()}.values()]
    run_once(session, due, machine, lambda test, result: results.update({key_of(test): result}))
    return {
        use
        for use, test in samples.items()
        if shows_that_it_applies(use.skip, results[key_of(test)], is_alone=skips_on[key_of(test)] == 1)
    }


def _by_reports(
    judge: SourceJudge,
    uses: Sequence[SkipUse],
    evidence: Sequence[Evidence],
    inventory: Inventory,
    plain: Sequence[CollectedFile],
    skips: SourceSkips,
) -> list[Finding]:
    paths = {file.source.file: file.source.path for file in (*plain, *inventory.files)}
    under = defaultdict(list)
    for use in uses:
        for test in (*use.tests, *use.unselected):
            under[test.id].append(use.skip)
    ids, traced = all_tests(inventory.files, plain), {use.skip for use in uses if use.is_traced}
    reported: dict[SourceSkip, list[tuple[Evidence, Result]]] = defaultdict(list)
    for each in (under_our_ids(each, ids) for each in evidence):
        for result in each.results:
            # Its machine may have generated tests that this one does not, of which only the text tells.
            node = split_variant(result.id)[0]
            if "::" in node and (path := paths.get(split_id(node).file)):
                written = skips.covering(path, node)
                unseen = (skip for skip in written if result.id not in ids or skip not in traced)
                for skip in dict.fromkeys((*under[result.id], *unseen)):
                    reported[skip].append((each, result))
    machines = {each.machine for each in evidence}
    tried = {
        skip: [(each, result) for each, result in pairs if judge.executions_without(skip, each, result)]
        for skip, pairs in reported.items()
    }
    charged = {id(result) for pairs in tried.values() for _, result in pairs}

    def checked(use: SkipUse) -> Finding:
        finding = judge.by_reports(use, reported[use.skip], machines)
        if finding.verdict != "fixed":
            return finding
        without = [*{id(each): each for each, _ in tried[use.skip]}.values()]
        neighbours = {each: source for each, source in ids.items() if source.path in use.files}
        why = why_reports_fall_short(use.skip, neighbours, without, lambda _, result: id(result) in charged)
        return replace(finding, verdict="unchecked", detail=why, kept_because="") if why else finding

    return list(map(checked, uses))


def _with_file_facts(findings: Sequence[Finding], inputs: Inputs) -> list[Finding]:
    owners = Owners(inputs.project.root, [suite.root for suite in inputs.suites])
    dates = dates_in((finding.entry.path, finding.listed.line) for finding in findings if finding.applies)
    completed = []
    for finding in findings:
        path, owner = finding.entry.path, owners.of(finding.entry.path)
        if finding.removable and is_installed(str(path.resolve())):
            finding = replace(finding, kept_because=_INSTALLED)
        entry = replace(finding.entry, owner=str(owner) if owner else None)
        completed.append(replace(finding, entry=entry, since=dates.get((path, finding.listed.line))))
    warn(owners.warnings)
    return completed


def write_source(audit: Audit) -> tuple[Audit, dict[Path, DisttestError]]:
    """A file that cannot be edited costs neither the other files' edits nor the verdicts."""
    findings, diffs, unused, problems = audit.findings, [], [], {}
    # Expected failures first, since one that has to stay holds other skips back.
    ordered = sorted(filter(_goes, findings), key=lambda finding: finding.entry.action != "xfail")
    for module in dict.fromkeys(finding.skip.module for finding in ordered if finding.skip):
        own = [each.skip for each in findings if each.skip and each.skip.module is module and _goes(each)]
        try:
            edited = edit(module, filter(None, (skip.lifting for skip in own)))
            diffs.append(_save(module, edited.text) if own else "")
            unused += [(f"{shown(module.path)}:{line}", name) for line, name in edited.unused_imports]
        except DisttestError as error:
            problems[module.path] = error
            findings = with_expected_failures(
                [replace(each, kept_because=str(error)) if each.skip in own else each for each in findings]
            )
    return replace(audit, findings=findings, diff="".join(diffs), unused_imports=unused), problems


def _save(module: Module, text: str) -> str:
    """Returns the diff. For an installed package, it starts at the folder that holds the package."""
    path = module.path
    if is_installed(str(path.resolve())):
        top = next((up for up in path.parents if up.name in ("site-packages", "dist-packages")), path.parent)
        return patch(path.relative_to(top).as_posix(), module.text, text, ("a/", "b/"))
    with locked(path):
        if path.read_bytes() != module.data:
            raise DisttestError(f"{shown(path)} changed while the tests ran, so it was left as it is")
        write_atomically(path, text, module.encoding)
    return patch(shown(path), module.text, text)
