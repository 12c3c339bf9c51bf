"""`disttest unskip`."""

from typing import Any

import click
from click.core import ParameterSource

from disttest.cli import options
from disttest.cli.spec_options import Collecting, ids_argument, spec_options, take_spec
from disttest.skips.unskip.command import unskip


@click.command("unskip", cls=Collecting)
@ids_argument
@options.directory_option
@spec_options("suites", "skiplists", "marks", "isolation", "preload", "virtual_gpus")
@click.option("--source", is_flag=True, help="Judge the skips that are written in the source instead.")
@click.option("--check", is_flag=True, help="Exit 1 if a test is fixed or stale, or an entry has expired.")
@click.option("--write", is_flag=True, help="Remove what is fixed or stale from its file.")
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    metavar="N",
    help="The passes that make a test fixed.  [default: 3, and 20 under a flaky entry]",
)
@click.option(
    "--from",
    "reports",
    multiple=True,
    metavar="[MACHINE=]REPORT...",
    help="Run nothing, and take the evidence from runs, JUnit or a history. Arguments are then reports too. "
    "MACHINE is a machine file or a platform; for a history, it is the one label to take.",
)
@click.option(
    "--trust-this-machine",
    is_flag=True,
    help="Remove a skip also where it names hardware from which there is no evidence, and count passes on "
    "virtual GPUs.",
)
@click.option(
    "--resume",
    type=options.PATH,
    metavar="DIR",
    help="Go on with an interrupted unskip, with its flags. You may give another --timeout, -j or --format, "
    "and add --check, --write or --trust-this-machine.",
)
@spec_options("jobs", "timeout")
@options.format_option("terminal", "json", "markdown")
def command(**given: Any) -> int:
    """Find the skiplist entries, or the skips in the source, that can go.

    Reruns the listed tests whose entries apply on this machine, and calls each listed test fixed, stale,
    failing, flaky or unchecked. Without --suite or paths, it looks at every suite.

    \b
    Examples:
      disttest unskip --check
      disttest unskip --suite rpc-cuda --write --format markdown > pull-request.md
      disttest unskip --source test/distributed/test_c10d_gloo.py
      disttest unskip --from nightly/*.xml mi300x8=theirs.xml
    """
    if given["check"] and given["write"]:
        raise click.UsageError("--check changes nothing, so it cannot go with --write")
    if given["source"] and given["skiplists"]:
        raise click.UsageError("--source judges no skiplist, so it cannot go with --skiplist")
    resume = given.pop("resume")
    if resume and (given["reports"] or given["source"]):
        raise click.UsageError("--resume goes on as it began, so it cannot go with --from or --source")
    if given["reports"]:
        given["reports"], given["ids"] = (*given["reports"], *given["ids"]), ()
    spec, source_of = take_spec(given), click.get_current_context().get_parameter_source
    flags = {name: value for name, value in given.items() if source_of(name) != ParameterSource.DEFAULT}
    return unskip(spec, flags, resume)
