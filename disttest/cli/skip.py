"""`disttest skip list`, `skip import` and `skip add`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from disttest.cli import options
from disttest.cli.collecting import Collecting
from disttest.cli.spec_options import spec_options, take_spec
from disttest.core.skiplists import Action


@click.group("skip")
@options.directory_option
def command() -> None:
    """List the skips in the source, and import or add skiplist entries.

    \b
    Examples:
      disttest skip list test/distributed --machine mi300x8
      disttest skip import audit.txt --when platform=rocm -o skiplists/rocm.yaml
      disttest skip add --last-failed --reason "Hangs since the RCCL update"
    """


@command.command("list")
@click.argument("ids", nargs=-1, metavar="[PATH]...")
@spec_options("suites", "machine")
@options.match_option
@click.option("--no-age", is_flag=True, help="Leave out the ages, which take `git blame` a while.")
@options.format_option("terminal", "json", "csv")
@options.directory_option
def list_command(**given: Any) -> None:
    """Show the skips that are written in the source. No test file is imported.

    \b
    Examples:
      disttest skip list test/distributed --match rocm
      disttest skip list --suite rpc-cuda --machine mi300x8 --format csv
    """
    from disttest.skips.source.list_command import list_skips

    list_skips(take_spec(given), **given)


def _entry_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--expires", metavar="DATE", help="After this day, `unskip --check` fails."),
        click.option("--owner", metavar="NAME", help="Whom to ask."),
        click.option("--issue", metavar="URL", help="Where the problem is tracked."),
        click.option(
            "--action", type=click.Choice(get_args(Action), case_sensitive=False), help="[default: skip]"
        ),
        click.option(
            "--when",
            multiple=True,
            metavar="CONDITION",
            help="Where it applies, such as platform=rocm or 'gpus<4'. May be repeated; all must hold.",
        ),
        options.directory_option,
    ):
        function = option(function)
    return function


@command.command("import", cls=Collecting)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--reason", metavar="TEXT", help="Why they are listed. Reasons in FILE are added to it.")
@_entry_options
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--force", is_flag=True, help="Replace the output file, if that is a skiplist.")
@click.option("--strict", is_flag=True, help="On any warning, write nothing and exit 1.")
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG:CONDITION",
    help="The machines that a tag means, as in 'A2:gpu_name=*910B*'. Unknown tags' tests are left out.",
)
@click.option("--variable", metavar="NAME", help="The list to take from a Python file that has several.")
@click.option(
    "--bare-names",
    type=click.Choice(("files", "tests")),
    help="What a name such as test_nn is in a Python list.  [default: files if others are paths, else tests]",
)
@click.option(
    "--none",
    type=click.Choice(("run", "skip")),
    help="Whether a file or class with the value None runs whole or is skipped whole. Without it, such keys "
    "are left out, with a warning.",
)
@click.option(
    "--match",
    type=click.Choice(("exact", "prefix", "substring", "regex")),
    help="How the list's own runner matches a test's name. substring suits lists for `pytest -k`, though "
    "here case matters. Without it, names match exactly, with a warning.",
)
@click.option(
    "--device",
    metavar="NAME",
    help="The device whose suffix the names may lack: with xla, test_sort covers test_sort_xla_int8.",
)
@click.option(
    "--key-file",
    metavar="TEMPLATE",
    help="The file that a key such as nn stands for, as in 'test_{}.py'; '*' if such keys are only headings. "
    "Without it, they are left out, with a warning.",
)
@click.option("--add-prefix", metavar="DIR", help="Put this folder before each path.")
@click.option("--strip-prefix", metavar="DIR", help="Then take this folder off each path that has it.")
@click.option(
    "--suite",
    "suites",
    multiple=True,
    metavar="NAME|FILE",
    shell_complete=options.complete_names("suite"),
    help="Resolve the names against this suite's tests, and report those that match none.",
)
@spec_options("marks")
def import_command(**given: Any) -> int:
    """Turn a list that you already have into a skiplist.

    FILE is a `file | test | (__main__.Class)` table, a list of pytest ids, options or waivers, PyTorch's
    disabled-tests JSON, or a Python file with a literal list or dict of names.

    \b
    Examples:
      disttest skip import audit.txt --when platform=rocm --reason "No TensorPipe" -o skiplists/rocm.yaml
      disttest skip import run_test.py --variable ROCM_BLOCKLIST --when platform=rocm
      disttest skip import skip_list.py --none run --match substring --strip-prefix ../../test
    """
    from disttest.skips.lists.commands import EntryFlags, import_list

    return import_list(take_spec(given), EntryFlags.take(given), **given)


@command.command("add")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--last-failed",
    is_flag=True,
    help="The last run's failures, which apply to that run's platform unless you give --when.",
)
@click.option("--reason", required=True, metavar="TEXT", help="Why they are listed.")
@_entry_options
@click.option(
    "--skiplist",
    "-o",
    "name",
    default="known-failures",
    show_default=True,
    metavar="NAME|FILE",
    shell_complete=options.complete_names("skiplist"),
    help="The list to add to. It is created if need be.",
)
def add_command(**given: Any) -> None:
    """Append an entry to a skiplist, and leave the rest of the file as it is.

    \b
    Examples:
      disttest skip add test_p2p.py::test_send --when platform=rocm --reason "Hangs in RCCL"
      disttest skip add --last-failed --action flaky --reason "Races at shutdown"
    """
    from disttest.skips.lists.commands import EntryFlags, add_entry

    add_entry(options.current_project(), EntryFlags.take(given), **given)
