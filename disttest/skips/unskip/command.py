"""`disttest unskip`: judge skiplist entries or the skips in the source, and remove those that can go."""

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import click

from disttest.core.errors import DisttestError, ExitCode
from disttest.core.files import shown, write_atomically
from disttest.core.installed import is_installed
from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.proof import Execution
from disttest.core.skiplists.entries import Skiplist
from disttest.report.output import warn
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import Inputs, project_of, read_inputs
from disttest.runner.plan.make import open_runner
from disttest.runner.plan.selection import ids_in
from disttest.runner.spec import RunSpec
from disttest.runner.suites.manifest import all_suites
from disttest.skips.ages import line_dates
from disttest.skips.editing import SavedText, diff, locked
from disttest.skips.lists.edit import remove_tests
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.project import flags_on, source_skips
from disttest.skips.unskip import report as render
from disttest.skips.unskip.audit import Audit, Finding
from disttest.skips.unskip.evidence import Evidence
from disttest.skips.unskip.from_reports import read_evidence, under_our_ids
from disttest.skips.unskip.journal import Journal, stamps
from disttest.skips.unskip.project import read_project
from disttest.skips.unskip.rounds import TestKey, Trial, key_of, progress_of
from disttest.skips.unskip.session import rerun, take_inventory, with_other_suites
from disttest.skips.unskip.source_command import audit_source, write_source
from disttest.skips.unskip.survey import listed_files, survey
from disttest.skips.unskip.verdicts import Judge


@dataclass(frozen=True)
class Options:
    """The flags that are no part of a RunSpec. Journals store these names."""

    source: bool = False
    check: bool = False
    write: bool = False
    trust_this_machine: bool = False
    output_format: str = "terminal"


def unskip(spec: RunSpec, given: Mapping[str, Any], reports: Sequence[str], resume: Path | None) -> ExitCode:
    """`given` has the fields of `Options` that the command line sets."""
    if resume:
        journal, spec, stored = Journal.resume(resume, spec)
        known = {name: stored[name] for name in asdict(Options()) if name in stored}
        # Each of these two takes the other's place.
        known |= {"check": False, "write": False} if given.keys() & {"check", "write"} else {}
        given = {**known, **given}
    else:
        journal = Journal() if reports else Journal.begin(project_of(spec).root, spec, given)
    code = None
    try:
        code = _unskip(spec, Options(**given), reports, journal)
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    finally:
        if code != ExitCode.INTERRUPTED and (code is not None or journal.is_empty):
            journal.remove()
        elif journal.folder:
            with suppress(OSError):  # It may be the terminal's closing that interrupted it.
                click.echo(
                    f"To go on: disttest unskip --resume {shlex.quote(shown(journal.folder))}", err=True
                )
    return code


def _unskip(spec: RunSpec, options: Options, reports: Sequence[str], journal: Journal) -> ExitCode:
    source, write = options.source, options.write
    project = project_of(spec)
    if not (spec.suites or spec.ids):
        if not project.own_files("suite"):
            warn(["this project has no suites, so the shipped ones are judged; for your tests, give paths"])
        spec = replace(spec, suites=tuple(str(suite.manifest) for suite in all_suites(project)))
    inputs, saved = read_inputs(spec), {}
    if write and not source:
        saved = {skiplist.path: SavedText.read(skiplist.path) for skiplist in inputs.skiplists}
        # Loaded after their text is kept, the lists either are that text or will not be written.
        inputs = read_inputs(spec)
    names = [path.relative_to(suite.root).as_posix() for suite, files in inputs.files for path in files]
    wanted = None if source else listed_files(inputs.skiplists, names)
    witnesses, evidence = read_evidence(project, reports, wanted, inputs.suites)

    judge = partial(audit_source, run_files=write or options.check) if source else _audit_lists
    with virtual_gpus(spec.virtual_gpus):
        machine, findings = judge(inputs, evidence if reports else None, options.trust_this_machine, journal)
    audit = Audit(findings, machine, witnesses, date.today(), of_source=source)
    code = ExitCode.FAILED if options.check and audit.needs_attention else ExitCode.OK
    if journal.is_interrupted:
        audit, code = replace(audit, is_interrupted=True), ExitCode.INTERRUPTED
    elif write:
        audit, problems = write_source(audit) if source else _write(audit, inputs.skiplists, saved)
        for problem in problems.values():
            click.echo(f"error: {problem}", err=True)
            code = problem.exit_code
        audit = replace(audit, findings=[_after_writing(each, problems) for each in audit.findings])
    if options.output_format == "json":
        click.echo(json.dumps(render.as_json(audit), indent=2))
    elif options.output_format == "markdown":
        click.echo(render.as_markdown(audit))
    else:
        render.print_audit(audit)
    return code


def _audit_lists(
    inputs: Inputs, evidence: Sequence[Evidence] | None, trust: bool, journal: Journal
) -> tuple[Machine, list[Finding]]:
    spellings = [
        (path, path.relative_to(suite.root).as_posix()) for suite, files in inputs.files for path in files
    ]
    wanted = listed_files(inputs.skiplists, (name for _, name in spellings))
    opened = {path for path, name in spellings if name in wanted}
    everything, _ = with_other_suites(inputs)
    skips = source_skips(inputs.project, (suite.root for suite in everything.suites))
    needed = [suite for suite, files in everything.files if any(path in opened for path in files)]
    project = read_project(everything) if evidence is None else None
    with open_runner(replace(inputs, suites=needed), None, journal.seed, definitions=True) as session:
        machine, inventory = take_inventory(inputs, session, lambda source: source.path in opened, skips)
        judge = Judge(survey(inputs.skiplists, inventory), inventory, machine, inputs.spec.repeat, trust)
        if project:
            trials, stamp = judge.trials(), stamps(project, machine)
            executions = journal.recall((test for trial in trials for test in trial.tests), stamp, machine)
            with journal.until_interrupted():
                rerun(session, trials, machine, executions, partial(journal.add, stamp))
            _name_source_skips(executions, trials, inventory.files, machine, skips)
            findings = [
                finding.cut_short(progress_of(trial, executions))
                for finding, trial in zip(judge.by_reruns(executions), trials, strict=True)
            ]
        else:
            ids = set(ids_in(inventory.files))
            findings = judge.by_reports([under_our_ids(each, ids) for each in evidence or ()])
    return machine, _with_file_facts(findings, inputs.skiplists)


def _name_source_skips(
    executions: dict[TestKey, list[Execution]],
    trials: Sequence[Trial],
    files: Sequence[CollectedFile],
    machine: Machine,
    skips: SourceSkips,
) -> None:
    """Where a listed test is skipped in its source too, say where, and what lifts that."""
    tests: dict[TestKey, PlannedTest] = {key_of(test): test for trial in trials for test in trial.tests}
    skipped = [
        test for key, test in tests.items() if any(each.outcome == "skipped" for each in executions[key])
    ]
    for test, covering in skips.on_tests(skipped, files):
        flags = flags_on(machine, test.settings.env)
        if skip := next(
            (each for each in covering if each.lifting and each.applies(flags, needs=False)), None
        ):
            by = f"{skip.label} at {skip.place}"
            executions[key_of(test)] = [replace(each, skipped_by=by) for each in executions[key_of(test)]]


def _with_file_facts(findings: Sequence[Finding], skiplists: Sequence[Skiplist]) -> list[Finding]:
    dates = {skiplist.path: line_dates(skiplist.path) for skiplist in skiplists}
    installed = {
        skiplist.path
        for skiplist in skiplists
        if skiplist.shipped or is_installed(str(skiplist.path.resolve()))
    }
    completed = []
    for finding in findings:
        path = finding.entry.path
        if finding.removable and path in installed:
            finding = replace(
                finding, kept_because="this list is part of an installed package; copy it to skiplists/"
            )
        completed.append(replace(finding, since=dates[path].get(finding.listed.line)))
    return completed


def _write(
    audit: Audit, skiplists: Sequence[Skiplist], saved: Mapping[Path, SavedText]
) -> tuple[Audit, dict[Path, DisttestError]]:
    """A file that cannot be edited costs neither the other files' edits nor the verdicts."""
    positions = {entry: at for skiplist in skiplists for at, entry in enumerate(skiplist.entries)}
    by_file = defaultdict(set)
    for finding in audit.findings:
        if finding.removable:
            by_file[finding.entry.path].add((positions[finding.entry], finding.listed.pattern))
    diffs, problems = [], {}
    for path, tests in by_file.items():
        try:
            with locked(path):
                if (old := SavedText.read(path)) != saved.get(path):
                    raise DisttestError(f"{shown(path)} changed while the tests ran, so it was left as it is")
                new = remove_tests(old.text, path, tests)
                write_atomically(path, old.mark + new, old.encoding)
            diffs.append(diff(path, old.text, new))
        except DisttestError as error:
            problems[path] = error
    return replace(audit, diff="".join(diffs)), problems


def _after_writing(finding: Finding, problems: Mapping[Path, DisttestError]) -> Finding:
    problem = str(problems.get(finding.entry.path, ""))
    return replace(finding, removed=not problem, kept_because=problem) if finding.removable else finding
