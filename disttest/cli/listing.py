"""`disttest list`."""

from typing import Any

import click

from disttest.cli import options
from disttest.runner.plan.list_command import list_tests


@click.command("list", cls=options.Collecting)
@options.ids_argument
@options.suite_option
@options.skiplist_option
@options.machine_option
@options.virtual_gpus_option
@options.nodes_option
@options.keyword_option
@options.marks_option
@options.world_size_option
@options.isolation_option
@options.preload_option
@options.shard_option
@options.timings_option
@options.only_listed_option
@options.format_option("terminal", "json", "ids")
@options.directory_option
def command(**given: Any) -> None:
    """Show what would run, what not, and why. Test files are imported, but no test runs.

    \b
    Examples:
      disttest list --suite rpc-cuda --machine mi300x8
      disttest list tests/test_x.py -k "send and not profiler" --format ids
    """
    list_tests(options.take_spec(given), **given)
