"""`disttest plan`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from disttest.app.earlier_runs import EarlierRun, history_of
from disttest.app.project import Project
from disttest.cli.options import (
    chosen_suites,
    complete_names,
    current_project,
    directory_option,
    format_option,
    skiplist_option,
    split_label,
    suite_option,
)
from disttest.cli.output import warn
from disttest.config.discovery import suite_files
from disttest.model.errors import ExitCode, InputError, NothingSelected
from disttest.model.machine import Machine
from disttest.model.plan import PlannedTest
from disttest.model.skiplist import Skiplist
from disttest.model.suite import Suite
from disttest.planning.decisions import plan_tests, sources_of
from disttest.planning.fleet.plan import plan_fleet
from disttest.render.fleet import fleet_json, fleet_lines, github_matrix
from disttest.results.load import read_report
from disttest.results.timings import read_timings
from disttest.support.text import counted

# GitHub's limits on a matrix, and on a job's outputs, which it counts in UTF-16.
_MAX_JOBS = 256
_MAX_CHARACTERS = 2**19


@click.command("plan")
@suite_option
@click.option(
    "--machine",
    "machine_names",
    multiple=True,
    required=True,
    metavar="NAME|FILE",
    shell_complete=complete_names("machine"),
    help="A machine of the fleet. May be repeated.",
)
@skiplist_option
@click.option(
    "--from",
    "reports",
    multiple=True,
    metavar="[MACHINE=]REPORT",
    help="An earlier run or JUnit, for durations and for needs that skips revealed. May be repeated.",
)
@click.option(
    "--timings", type=click.Path(path_type=Path), metavar="FILE", help="Durations, where --from has none."
)
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Estimate for N tests at once."
)
@click.option("--check", is_flag=True, help="Exit 1 if a test would run nowhere, or a file fails to import.")
@format_option("terminal", "json", "github")
@directory_option
def command(
    suite_names: tuple[str, ...],
    machine_names: tuple[str, ...],
    skiplist_names: tuple[str, ...],
    reports: tuple[str, ...],
    timings: Path | None,
    jobs: int,
    check: bool,
    output_format: str,
) -> ExitCode:
    """Show what a fleet would run, what would run nowhere, and the cheapest machine for each test.

    Without --suite it takes the project's default suites, else all. --format github prints a job matrix.

    \b
    Examples:
      disttest plan --suite c10d --machine t4x4 --check
      disttest plan --machine t4x4 --machine a10gx4 --from last-night.xml --format github
    """
    project = current_project()
    names = suite_names or project.defaults.suites or [suite.name for suite in project.suites()]
    suites, _ = chosen_suites(project, names, (), None)
    machines = _machines(project, machine_names)
    skiplists = project.skiplists(skiplist_names, suites)
    earlier = [_earlier_run(project, argument) for argument in reports]
    timings = timings or project.defaults.existing_timings
    seconds = read_timings(timings) if timings else {}

    plans = _plan_each(suites, machines, skiplists)
    history = history_of(earlier, {test.id: None for tests in plans.values() for test in tests})
    plan = plan_fleet(plans, history.observations, seconds, jobs)
    if not plan.tests:
        raise NothingSelected("the suites have no tests")

    warnings = [*history.warnings]
    warnings += [f"the tests of {file} are unknown: {why}" for file, why in plan.import_errors.items()]
    arguments: dict[Path | None, str] = {project.locate("suite", name): name for name in names}
    if output_format == "terminal":
        click.echo("\n".join(fleet_lines(plan)))
    elif output_format == "json":
        click.echo(json.dumps(fleet_json(plan, arguments), indent=2))
    else:
        matrix = github_matrix(plan, arguments)
        text = json.dumps(matrix, separators=(",", ":"))
        click.echo(text)
        if plan.nowhere:
            warnings.append(f"no job runs {counted(len(plan.nowhere), 'test')}, such as {plan.nowhere[0].id}")
        if plan.unknown:
            warnings.append(
                f"the needs of {counted(len(plan.unknown), 'test')} are unknown; they may skip in their job"
            )
        if len(matrix["include"]) > _MAX_JOBS or len(text) > _MAX_CHARACTERS:
            warnings.append(f"GitHub takes at most {_MAX_JOBS} jobs and 1 MB; plan fewer suites at a time")
    warn(warnings)
    return ExitCode.FAILED if check and (plan.nowhere or plan.import_errors) else ExitCode.OK


def _machines(project: Project, names: Sequence[str]) -> list[Machine]:
    machines = list(dict.fromkeys(project.machine(name) for name in names))
    labels = [machine.name for machine in machines]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"two machines are called {label!r}; give one of the files another `name`")
    return machines


def _earlier_run(project: Project, argument: str) -> EarlierRun:
    name, path = split_label(argument)
    machine = project.machine(name) if name else None
    return EarlierRun(path, read_report([Path(path)]), machine)


def _plan_each(
    suites: Sequence[Suite], machines: Sequence[Machine], skiplists: Sequence[Skiplist]
) -> dict[Machine, list[PlannedTest]]:
    from disttest.runner.session import Session

    files = [(suite, suite_files(suite)) for suite in suites]
    sources = {machine: [sources_of(suite, found, machine) for suite, found in files] for machine in machines}
    # Machines mostly give a file the same settings, and then share its import.
    distinct = list(
        dict.fromkeys(source for groups in sources.values() for group in groups for source in group)
    )
    with Session(suites) as session:
        collected = dict(zip(distinct, session.collect(distinct), strict=True))
    return {
        machine: [
            test
            for group in groups
            for test in plan_tests([replace(collected[s], source=s) for s in group], machine, skiplists)
        ]
        for machine, groups in sources.items()
    }
