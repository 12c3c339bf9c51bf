"""`disttest check`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from disttest.core.errors import ExitCode, InputError
from disttest.core.files import shown
from disttest.core.patterns import EVERYTHING
from disttest.core.project import Project
from disttest.core.skiplists.entries import Skiplist
from disttest.core.suite import Suite
from disttest.runner.check.collected import check_tests
from disttest.runner.check.files import Findings, check_across_files, may_be_ignored
from disttest.runner.check.report import check_json, check_lines
from disttest.runner.inputs import Inputs, project_of, with_flags
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import suite_files
from disttest.runner.suites.manifest import find_suite
from disttest.runner.suites.schema import schema_text
from disttest.skips.source.declared import read_declared
from disttest.track.gap_notes import gap_notes_file, gap_notes_of


def check(spec: RunSpec, *, no_collect: bool, schema: str | None, output_format: str) -> ExitCode:
    if schema:
        click.echo(schema_text(schema), nl=False)
        return ExitCode.OK
    project = project_of(spec)
    findings, suites, skiplists = _check_files(project, spec)
    if not findings.checked:
        raise InputError(
            f"nothing to check in {shown(project.root)}; `disttest init FOLDER` writes a manifest"
        )
    if suites and not no_collect:
        assumed = findings.attempt(project.machine, spec.machine) if spec.machine else None
        # One job at a time stands in for the defaults where their file is the broken one.
        jobs = None if findings.attempt(lambda: project.defaults) else 1
        suites = [with_flags(suite, spec) for suite in suites]
        _check_collected(findings, Inputs(RunSpec(jobs=jobs), project, suites, skiplists, assumed=assumed))
    if output_format == "json":
        click.echo(json.dumps(check_json(findings, project.root), indent=2))
    else:
        click.echo("\n".join(check_lines(findings)))
    return ExitCode.FAILED if findings.errors or findings.orphans else ExitCode.OK


def _check_files(project: Project, spec: RunSpec) -> tuple[Findings, list[Suite], list[Skiplist]]:
    """Check the project's files and the named ones, and return those suites and skiplists that are sound."""

    def named(kind: str, names: Sequence[str | None]) -> list[Path]:
        return [project.locate(kind, name) for name in names if name]

    manifests = list(dict.fromkeys((*project.own_files("suite"), *named("suite", spec.suites))))
    lists = named("skiplist", spec.skiplists) or project.own_files("skiplist")
    machines = list(dict.fromkeys((*project.own_files("machine"), *named("machine", [spec.machine]))))
    findings = Findings(checked=[*manifests, *lists, *machines])

    loaded = (findings.attempt(find_suite, project, path) for path in manifests)
    suites = [suite for suite in loaded if suite and findings.attempt(suite_files, suite) is not None]
    skiplists = [each for path in lists for each in findings.attempt(project.skiplists, [path], suites) or ()]
    for path in machines:
        findings.attempt(project.machine, path)
    for kind in ("suite", "skiplist", "machine"):
        for path in project.own_files(kind):
            findings.attempt(project.locate, kind, path.stem)  # x.yaml beside x.yml
    if project.defaults_file:
        findings.checked.append(project.defaults_file)
        findings.attempt(_check_defaults, project, project.defaults_file)
    if notes := gap_notes_file(project.root):
        findings.checked.append(notes)
        findings.attempt(gap_notes_of, project)
    check_across_files(
        findings, project.root, suites, skiplists, has_all_suites=len(suites) == len(manifests)
    )
    return findings, suites, skiplists


def _check_defaults(project: Project, path: Path) -> None:
    read_declared(project.defaults.skip_decorators)
    for name in project.defaults.suites:
        try:
            project.locate("suite", name)
        except InputError as error:
            raise InputError(f"{shown(path)}: suites: {error}") from None


def _check_collected(findings: Findings, inputs: Inputs) -> None:
    from disttest.runner.plan.make import collect, open_session

    with open_session(inputs) as session:
        machine, files, _ = collect(inputs, session)
        check_tests(findings, inputs.suites, files, machine, inputs.skiplists)
        # A file that pytest itself leaves out is left out on purpose, and only pytest can tell.
        if doubtful := set(filter(may_be_ignored, findings.orphans)):
            roots = {suite.root: suite for suite in inputs.suites if not suite.shipped}
            whole = [replace(suite, tests=(EVERYTHING,), exclude=()) for suite in roots.values()]
            files = collect(
                replace(inputs, suites=whole), session, lambda source: source.path in doubtful
            ).files
            ignored = {file.source.path for file in files if file.ignored}
            findings.orphans = [path for path in findings.orphans if path not in ignored]
