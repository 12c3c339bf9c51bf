"""`disttest check`."""

from typing import Any

import click

from disttest.cli import options
from disttest.runner.check.command import check


@click.command("check", cls=options.Collecting)
@options.suite_option
@options.skiplist_option
@options.marks_option
@options.machine_option
@click.option("--no-collect", is_flag=True, help="Import no test file: quick, for a pre-commit hook.")
@click.option(
    "--schema",
    type=click.Choice(["suite", "skiplist", "machine", "gaps"]),
    help="Check nothing, and print the JSON Schema of this kind of file.",
)
@options.format_option("terminal", "json")
@options.directory_option
def command(**given: Any) -> int:
    """Validate manifests, skiplists and machines, and find test files that no suite runs.

    Exits 1 on an error or an orphan. --suite adds a suite to the project's own.

    \b
    Examples:
      disttest check
      disttest check --no-collect --format json
    """
    return check(options.take_spec(given), **given)
