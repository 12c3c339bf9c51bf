"""`disttest plan`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from disttest.cli.collecting import Collecting
from disttest.cli.earlier_runs import nodes_in, observed_in, read_earlier_run
from disttest.cli.options import PATH, complete_names, directory_option, format_option
from disttest.cli.spec_options import read_all_inputs, spec_options, take_spec
from disttest.core.errors import ExitCode, InputError, NothingSelected
from disttest.core.project import Project
from disttest.hardware.machine import Machine
from disttest.report.output import warn
from disttest.runner.inputs import project_of
from disttest.runner.plan.fleet.output import fleet_json, fleet_lines, github_matrix, matrix_warnings
from disttest.runner.plan.fleet.plan import plan_fleet, virtual_gains, virtual_twins
from disttest.runner.plan.make import (
    about_empty_files,
    collect_for,
    open_runner,
    plan_for_machine,
    unused_timings,
)
from disttest.runner.plan.timings import timings_for
from disttest.runner.suites.manifest import all_suites
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.needs import Needs


@click.command("plan", cls=Collecting, checks_options=False)
@spec_options("suites")
@click.option(
    "--machine",
    "machine_names",
    multiple=True,
    required=True,
    metavar="NAME|FILE",
    shell_complete=complete_names("machine"),
    help="A machine of the fleet. May be repeated.",
)
@spec_options("skiplists", "marks")
@click.option(
    "--from",
    "reports",
    multiple=True,
    metavar="[MACHINE=]REPORT",
    help="An earlier run or JUnit, for durations, for needs that skips revealed, and for tests that "
    "exist only with GPUs. Write MACHINE= if it records no hardware. May be repeated.",
)
@click.option("--timings", type=PATH, metavar="FILE", help="Durations, where --from has none.")
@click.option(
    "-j",
    "--jobs",
    "jobs_at_once",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Estimate for N tests at once.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit 1 if a test would run nowhere or has unknown needs, or a file fails to import.",
)
@format_option("terminal", "json", "github")
@directory_option
def command(
    machine_names: Sequence[str],
    reports: Sequence[str],
    jobs_at_once: int,
    check: bool,
    output_format: str,
    **given: Any,
) -> int:
    """Show what a fleet would run, what would run nowhere, and the cheapest machine for each test.

    Without --suite it takes the project's default suites, else all. --format github prints a job matrix.

    \b
    Examples:
      disttest plan --suite c10d --machine t4x4 --check
      disttest plan --machine t4x4 --machine a10gx4 --from last-night.xml --format github
    """
    spec = take_spec(given)
    project = project_of(spec)
    names = spec.suites or project.defaults.suites or tuple(suite.name for suite in all_suites(project))
    inputs = read_all_inputs(replace(spec, suites=names))
    machines = _machines(project, machine_names)
    earlier = [read_earlier_run(project, argument) for argument in reports]

    with open_runner(inputs, definitions=True) as runner:
        collections = collect_for(inputs, runner, [*machines, *virtual_twins(machines).values()])
    needs = Needs(SourceSkips.of(project, (suite.root for suite in inputs.suites)))
    reported = nodes_in(earlier, {file.source.file for one in collections for file in one.files})
    each = []
    for machine, found, _ in collections:
        files = [needs.with_unseen(file, machine, reported.get(file.source.file, ())) for file in found]
        each.append(plan_for_machine(inputs, machine, files))
    plans = {one.machine: needs.predicted(one.tests, one.files, one.machine) for one in each}
    warnings = list(dict.fromkeys(warning for one in each for warning in one.warnings))
    tests = [test for planned in plans.values() for test in planned]
    observed = observed_in(earlier, {test.id: None for test in tests})
    seconds = timings_for(tests, inputs.timings)
    plan = plan_fleet({one: plans[one] for one in machines}, observed.observations, seconds, jobs_at_once)
    gains = virtual_gains(plan, plans, observed.observations)
    if not plan.tests:
        raise NothingSelected("the suites have no tests")

    warnings += [*observed.warnings, *(() if seconds else unused_timings(inputs, tests))]
    warnings += about_empty_files(each[0].files)
    warnings += [f"the tests of {file} are unknown: {why}" for file, why in plan.errors.items()]
    arguments: dict[Path | None, str] = {project.locate("suite", name): name for name in names}
    if output_format == "terminal":
        click.echo("\n".join(fleet_lines(plan, gains)))
    elif output_format == "json":
        click.echo(json.dumps(fleet_json(plan, gains, arguments), indent=2))
    else:
        matrix = github_matrix(plan, arguments)
        text = json.dumps(matrix, separators=(",", ":"))
        click.echo(text)
        warnings += matrix_warnings(plan, len(matrix["include"]), len(text))
    warn(warnings)
    return ExitCode.FAILED if check and (plan.nowhere or plan.unknown or plan.errors) else ExitCode.OK


def _machines(project: Project, names: Sequence[str]) -> list[Machine]:
    machines = list(dict.fromkeys(project.machine(name) for name in names))
    for machine in machines:
        if machine.virtual_gpus:
            raise InputError(
                f"{machine.name} has virtual GPUs, which are no coverage; describe its real ones"
            )
    labels = [machine.name for machine in machines]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"two machines are called {label!r}; give one of the files another `name`")
    return machines
