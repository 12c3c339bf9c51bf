"""`disttest report`."""

from pathlib import Path
from typing import Any

import click

from disttest.cli.options import current_project, directory_option, format_option
from disttest.track.report_command import report_on

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@click.option("--junit", type=_FILE, help="Write one JUnit file.")
@click.option("--html", type=_FILE, help="Write one HTML page, which works offline.")
@click.option("--timings", type=_FILE, help="Write each test's duration, for balancing shards.")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    help="An earlier run, JUnit report or history; only failures that it lacks give exit 1.",
)
@click.option("--commit", default="", help="The commit of the tests, in place of what the reports say.")
@click.option("--torch-commit", default="", help="The commit of torch, likewise.")
@click.option(
    "--as-retries", is_flag=True, help="Take a test's later results for retries of its earlier ones."
)
@format_option("terminal", "json", "markdown")
@directory_option
def command(**given: Any) -> int:
    """Merge and show runs or any JUnit, and exit as the run would.

    A PATH is a disttest run, a JUnit file, a folder tree, a zip or a .gz; the default is the latest run.
    For a run that was killed, the JUnit file in its folder is built from its journal.

    \b
    Examples:
      disttest report shard-*/ --junit merged.xml --html report.html
      disttest report --baseline main.xml
    """
    return report_on(current_project(), **given)
