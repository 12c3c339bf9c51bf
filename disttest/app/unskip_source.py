"""`disttest unskip --source`: find the skips that apply, lift them, and rerun their tests."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import click

from disttest.app.inputs import Inputs
from disttest.app.output import warn
from disttest.app.plan import collect, open_session
from disttest.app.source_skips import flags_on, lifted_in_workers, source_skips
from disttest.app.unskip_reports import under_our_ids
from disttest.app.unskip_session import rerun, run_once, take_inventory, with_other_suites
from disttest.config.discovery import find_test_files
from disttest.config.owners import Owners
from disttest.model.errors import DisttestError
from disttest.model.ids import split_id, split_variant
from disttest.model.machine import Machine
from disttest.model.pattern_index import PatternIndex
from disttest.model.result import Result
from disttest.planning.selection import ids_in
from disttest.results.runs import new_run_id
from disttest.runner.session import Session
from disttest.skiplists.file import dates_in, is_installed, locked
from disttest.skiplists.source.edit import edit, patch
from disttest.skiplists.source.inventory import SourceSkips
from disttest.skiplists.source.modules import Module
from disttest.skiplists.source.skip import SourceSkip
from disttest.support.collector import collector_paused
from disttest.support.files import write_atomically
from disttest.support.text import counted
from disttest.support.textfile import shown
from disttest.unskip.audit import Audit, Finding
from disttest.unskip.evidence import Evidence
from disttest.unskip.rounds import key_of
from disttest.unskip.source_survey import SkipUse, survey_source
from disttest.unskip.source_verdicts import SourceJudge, shows_that_it_applies
from disttest.unskip.survey import Inventory

_INSTALLED = "its file is part of an installed package; --write prints a patch for that package's source"


def audit_source(
    inputs: Inputs, evidence: Sequence[Evidence] | None, trust: bool
) -> tuple[Machine, list[Finding]]:
    project, (everything, _) = inputs.project, with_other_suites(inputs)
    skips = source_skips(project, (suite.root for suite in everything.suites))
    fleet = [project.machine(path) for path in project.own_files("machine")]
    selected = {path for _, files in inputs.files for path in files}
    with collector_paused():
        found = [*dict.fromkeys(skip for path in sorted(selected) for skip in skips.within_reach(path))]
    found = [skip for skip in found if not skip.is_need]

    seed = new_run_id()  # Both sessions must give the same ids.
    with open_session(inputs, None, seed, origins=True) as session:
        machine = session.detect()
        flags = cache(lambda env: flags_on(machine, env))
        possible = set(found)
        if evidence is None:
            # A suite's variables may make a skip apply, and those of one of its overrides too.
            envs = {suite.settings.env for suite in inputs.suites}
            envs |= {
                tuple(each.changes.get("env", ())) for suite in inputs.suites for each in suite.overrides
            }
            possible = {
                s for s in found if any(s.applies(flags(env), needs=False) is not False for env in envs)
            }
        liftable = {skip for skip in possible if not skip.unliftable}
        keep = cache(lambda path: not liftable.isdisjoint(skips.within_reach(path)))
        _, inventory = take_inventory(inputs, session, lambda source: keep(source.path), skips)
        uses = _selected_uses(found, inputs, inventory, skips, liftable)
        judge = SourceJudge(lambda test: flags(test.settings.env), fleet, inputs.spec.repeat, trust)
        observed = _observe(session, machine, uses, judge) if evidence is None else set()

    if evidence is not None:
        findings = _by_reports(judge, uses, evidence, inventory, skips)
    else:
        trials, executions = judge.trials(uses, observed), {}
        if paths := {test.source.path for trial in trials.values() for test in trial.tests}:
            click.echo(f"lifting {counted(len(trials), 'skip')}", err=True)
            with lifted_in_workers(use.skip for use in trials), open_session(inputs, None, seed) as session:
                collect(replace(inputs, ids=()), session, lambda source: source.path in paths)
                executions = rerun(session, list(trials.values()), machine)
        findings = [judge.by_reruns(use, trials.get(use), executions, flags(())) for use in uses]
    warn(skips.modules.warnings)
    return machine, _with_file_facts(findings, inputs)


def _selected_uses(
    found: Sequence[SourceSkip],
    inputs: Inputs,
    inventory: Inventory,
    skips: SourceSkips,
    liftable: Collection[SourceSkip],
) -> list[SkipUse]:
    """The skips on selected tests. An imported file may have others."""
    with collector_paused():
        uses = survey_source(found, inventory, skips, _files_that_may_inherit(inputs, inventory, liftable))
        names = [
            (path, path.relative_to(suite.root).as_posix()) for suite, files in inputs.files for path in files
        ]
        written = skips.tests_under(names)
    real, chosen = (
        {Path(os.path.realpath(path)): name for path, name in names},
        PatternIndex(inputs.ids or ["*"]),
    )
    blind = {file.source.path for file in inventory.files if file.problem}
    behind_a_problem = {skip for path in blind for skip in skips.within_reach(path)}

    def is_selected(use: SkipUse) -> bool:
        skip = use.skip
        nodes = written.get(skip) or (skip.written_as(real[skip.path]) if skip.path in real else [])
        use.written = use.written or nodes
        return bool(use.tests or any(map(chosen.covers, nodes)) or (use.gaps and skip in behind_a_problem))

    return list(filter(is_selected, uses))


def _files_that_may_inherit(
    inputs: Inputs, inventory: Inventory, skips: Collection[SourceSkip]
) -> dict[Path, str]:
    """Test files that were not collected, and that mention a module with a skip on a class's tests."""
    stems = {
        skip.path.stem.encode() for skip in skips if skip.level == "class" or "." in "".join(skip.targets)
    }
    opened = {file.source.path for file in inventory.files}
    found = {}
    for root in {suite.root for suite in inputs.suites if not suite.shipped} if stems else ():
        for path in find_test_files(root):
            if (
                path not in opened
                and os.access(path, os.R_OK)
                and any(map(path.read_bytes().__contains__, stems))
            ):
                found[path] = path.relative_to(root).as_posix()
    return found


def _observe(session: Session, machine: Machine, uses: Sequence[SkipUse], judge: SourceJudge) -> set[SkipUse]:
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
    results = run_once(
        session, [(test, False) for test in {key_of(t): t for t in samples.values()}.values()], machine
    )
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
    skips: SourceSkips,
) -> list[Finding]:
    paths = {file.source.file: file.source.path for file in inventory.files}
    origins = {test.node: test.origins for file in inventory.files for test in file.tests}
    ids = set(ids_in(inventory.files))
    reported: dict[SourceSkip, list[tuple[Evidence, Result]]] = defaultdict(list)
    for each in (under_our_ids(each, ids) for each in evidence):
        for result in each.results:
            # Its machine may have generated tests that this one does not.
            node = split_variant(result.id)[0]
            if "::" in node and (path := paths.get(split_id(node).file)):
                for skip in skips.covering(path, node, origins.get(node, ())):
                    reported[skip].append((each, result))
    machines = {each.machine for each in evidence}
    return [judge.by_reports(use, reported[use.skip], machines) for use in uses]


def _with_file_facts(findings: Sequence[Finding], inputs: Inputs) -> list[Finding]:
    owners = Owners(inputs.project.root, [suite.root for suite in inputs.suites])
    dates = dates_in((finding.entry.path, finding.listed.line) for finding in findings if finding.applies)
    completed = []
    for finding in findings:
        path, owner = finding.entry.path, owners.of(finding.entry.path)
        if finding.removable and is_installed(path):
            finding = replace(finding, kept_because=_INSTALLED)
        entry = replace(finding.entry, owner=str(owner) if owner else None)
        completed.append(replace(finding, entry=entry, since=dates.get((path, finding.listed.line))))
    warn(owners.warnings)
    return completed


def write_source(audit: Audit) -> tuple[Audit, dict[Path, DisttestError]]:
    """A file that cannot be edited costs neither the other files' edits nor the verdicts."""
    edits = defaultdict(list)
    for finding in audit.findings:
        if (
            finding.skip
            and finding.skip.lifting
            and (finding.removable or finding.kept_because == _INSTALLED)
        ):
            edits[finding.skip.module].append(finding.skip.lifting)
    diffs, unused, problems = [], [], {}
    for module, changes in edits.items():
        try:
            edited = edit(module, changes)
            diffs.append(_save(module, edited.text))
            unused += [(f"{shown(module.path)}:{line}", name) for line, name in edited.unused_imports]
        except DisttestError as error:
            problems[module.path] = error
    return replace(audit, diff="".join(diffs), unused_imports=unused), problems


def _save(module: Module, text: str) -> str:
    """Returns the diff. For an installed package, it starts at the folder that holds the package."""
    path = module.path
    if is_installed(path):
        top = next((up for up in path.parents if up.name in ("site-packages", "dist-packages")), path.parent)
        return patch(path.relative_to(top).as_posix(), module.text, text, ("a/", "b/"))
    with locked(path):
        if path.read_bytes() != module.data:
            raise DisttestError(f"{shown(path)} changed while the tests ran, so it was left as it is")
        write_atomically(path, text, module.encoding)
    return patch(shown(path), module.text, text)
