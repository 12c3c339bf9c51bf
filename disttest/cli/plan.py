"""`disttest plan`."""

from typing import Any

import click

from disttest.cli import options
from disttest.runner.plan.fleet.command import show_fleet_plan


@click.command("plan", cls=options.Collecting)
@options.suite_option
@click.option(
    "--machine",
    "machine_names",
    multiple=True,
    required=True,
    metavar="NAME|FILE",
    shell_complete=options.complete_names("machine"),
    help="A machine of the fleet. May be repeated.",
)
@options.skiplist_option
@options.marks_option
@click.option(
    "--from",
    "reports",
    multiple=True,
    metavar="[MACHINE=]REPORT",
    help="An earlier run or JUnit, for durations and for needs that skips revealed. May be repeated.",
)
@click.option("--timings", type=options.PATH, metavar="FILE", help="Durations, where --from has none.")
@click.option(
    "-j",
    "--jobs",
    "jobs_at_once",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Estimate for N tests at once.",
)
@click.option("--check", is_flag=True, help="Exit 1 if a test would run nowhere, or a file fails to import.")
@options.format_option("terminal", "json", "github")
@options.directory_option
def command(**given: Any) -> int:
    """Show what a fleet would run, what would run nowhere, and the cheapest machine for each test.

    Without --suite it takes the project's default suites, else all. --format github prints a job matrix.

    \b
    Examples:
      disttest plan --suite c10d --machine t4x4 --check
      disttest plan --machine t4x4 --machine a10gx4 --from last-night.xml --format github
    """
    return show_fleet_plan(options.take_spec(given), **given)
