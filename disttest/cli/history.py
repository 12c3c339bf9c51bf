"""`disttest history`. Imports wait for their use: `add` needs no numpy, and the answers no JUnit reader."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from disttest.cli.options import current_project, directory_option, format_option, retries_option
from disttest.core.errors import ExitCode
from disttest.core.gc_pause import gc_paused
from disttest.core.text import counted, one_line

if TYPE_CHECKING:
    from disttest.track.history.command import Question

_FILE = click.Path(dir_okay=False, path_type=Path)
_DAY = "a date, or 7d or 2w for that long ago"
_FORMATS = ("terminal", "json", "csv", "markdown")

_db = click.option("--db", type=_FILE, help="The history.  [default: .disttest/history.db]")
_label = click.option(
    "--label", "labels", multiple=True, metavar="LABEL", help="Only this label. May be repeated."
)
_top = click.option(
    "--top", type=click.IntRange(1), default=20, show_default=True, help="Rows in each table."
)
_area = click.option(
    "--area",
    "areas",
    multiple=True,
    metavar="NAME=PATTERN",
    help="Count these tests as an area. By default an area is a part of PyTorch's tree, such as FSDP, or "
    "else the first folder or file in which the tests' paths differ.",
)
_ignore = click.option(
    "--ignore-variant", "ignored", multiple=True, metavar="KEY", help="Join tests that differ in this key."
)
_gaps = click.option("--gaps", type=_FILE, help="Notes on gaps.  [default: configs/gaps.yaml]")
_since = click.option("--since", metavar="DAY", help=f"Start the trend here: {_DAY}.")
_SHARED = (
    click.option("--branch", metavar="NAME", help="Leave out the runs of other branches."),
    click.option("--until", metavar="DAY", help=f"Leave out later runs: {_DAY}."),
    click.option("-o", "--output", type=_FILE, help="Write here, not to stdout."),
    _db,
    directory_option,
)


@click.group()
def command() -> None:
    """Keep runs, and show parity over time, what broke when, and what is flaky.

    Each `disttest run` enters the project's history by itself.

    \b
    Examples:
      disttest history add rocm=rocm.xml cuda=cuda.xml --commit 4f2a91c --branch main
      disttest history tests
      disttest history parity rocm cuda
    """


def _question(**given: Any) -> "Question":
    from disttest.cli.checkout import open_checkout
    from disttest.track.history.command import Question

    return Question(current_project(), open_checkout, **given)


def _options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


@command.command()
@click.argument("paths", nargs=-1, required=True, metavar="[LABEL=]PATH...")
@click.option("--date", "day", metavar="DATE", help="When they ran: a date, or a time in ISO 8601.")
@click.option("--commit", help="The commit of the tests.")
@click.option("--torch-commit", help="The commit of torch.")
@click.option("--branch", help="The branch of the tests.")
@click.option("--job-url", metavar="URL", help="The address of the CI job.")
@retries_option
@_options(_db, directory_option)
def add(**given: Any) -> int:
    """Record runs or any JUnit. Adding one again changes nothing.

    A PATH is a disttest run, a JUnit file, a folder tree, a zip or a .gz, and may hold many nights.
    Flags overrule what a report says.

    The label says where they ran. Without LABEL= it is the run's platform or --machine, else a platform
    in the name of the file or its folder, else `default`. Without --date, the date is the report's
    timestamp, else a date in its path.

    \b
    Examples:
      disttest history add runs/
      disttest history add mi300=junit.xml --date 2027-01-05 --commit 4f2a91c --branch main
    """
    from disttest.track.history.record import add_runs

    code = ExitCode.NOTHING_SELECTED
    with gc_paused():
        for change, run in add_runs(current_project(), **given):
            about, code = run.about, ExitCode.OK
            commit = f" at {about.origin.commit[:10]}" if about.origin.commit else ""
            line = f"{about.full_label} of {about.started.date()}{commit}, {counted(run.tests, 'test')}"
            click.echo(one_line(f"{change}: {line}"))
    return code


@command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(("broken", "flaky", "skipped", "passing", "gone", "slower")),
    help="Only these tests. May be repeated.",
)
@_options(_label, _area, _gaps, format_option(*_FORMATS), _top, *_SHARED)
def tests(ids: tuple[str, ...], states: tuple[str, ...], **given: Any) -> int:
    """Show which tests are broken and since when, flaky, slower, skipped or gone.

    \b
    Examples:
      disttest history tests --label rocm
      disttest history tests test_ring.py::Ring --format json
    """
    from disttest.track.history import command as answers

    return answers.show_tests(_question(**given), ids, states)


@command.command()
@click.argument("labels", nargs=-1, required=True, metavar="CANDIDATE... REFERENCE")
@_options(_since, _ignore, _area, _gaps, format_option(*_FORMATS, "html"), _top, *_SHARED)
def parity(since: str | None, ignored: tuple[str, ...], **given: Any) -> int:
    """Show parity between labels over time, by area and by owner.

    \b
    Example:
      disttest history parity rocm xpu cuda --since 12w --format markdown
    """
    from disttest.track.history import command as answers

    return answers.show_parity(_question(**given), since, ignored)


@command.command()
@click.option(
    "--since", metavar="DAY", help=f"The first day that counts: {_DAY}.  [default: the last week of runs]"
)
@_options(_label, _area, _gaps, format_option(*_FORMATS), _top, *_SHARED)
def changes(since: str | None, **given: Any) -> int:
    """Show what regressed, was fixed, skipped, added or removed since a day.

    \b
    Example:
      disttest history changes --since 2027-01-05 --label rocm
    """
    from disttest.track.history import command as answers

    return answers.show_changes(_question(**given), since)


@command.command()
@click.argument("labels", nargs=-1, metavar="[CANDIDATE... REFERENCE]")
@_options(_since, _ignore, _area, _gaps, *_SHARED)
def page(since: str | None, ignored: tuple[str, ...], **given: Any) -> int:
    """Write all of it as one HTML page, which works offline.

    Without labels it shows every label, and cuda is the reference.

    \b
    Example:
      disttest history page rocm xpu cuda -o history.html
    """
    from disttest.track.history import command as answers

    return answers.show_page(_question(**given), since, ignored)


@command.command()
@_options(_label, format_option(*_FORMATS, "skiplist"), _top, *_SHARED)
def flaky(**given: Any) -> int:
    """Propose skiplist entries for the flaky tests that have none, with the evidence.

    \b
    Example:
      disttest history flaky --format skiplist -o proposed.yaml
    """
    from disttest.track.history import command as answers

    return answers.show_flaky(_question(**given))


@command.command()
@_options(_label, *_SHARED)
def timings(**given: Any) -> int:
    """Write a timings file from the last weeks, for balancing shards.

    \b
    Example:
      disttest history timings --label rocm -o timings.json
    """
    from disttest.track.history import command as answers

    return answers.show_timings(_question(**given))


@command.command()
@_options(_label, format_option(*_FORMATS), _top, *_SHARED)
def runs(**given: Any) -> int:
    """List the runs in the history.

    \b
    Example:
      disttest history runs --label rocm
    """
    from disttest.track.history import command as answers

    return answers.show_runs(_question(**given))


@command.command("prune")
@click.option("--before", metavar="DAY", help=f"Remove the runs before this day: {_DAY}.")
@click.option(
    "--keep", type=click.IntRange(1), metavar="N", help="Keep each label's last N days that have runs."
)
@click.option(
    "--run", "numbers", type=int, multiple=True, metavar="NUMBER", help="Remove this run. May be repeated."
)
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@_options(_label, _db, directory_option)
def prune_command(**given: Any) -> int:
    """Remove old runs from the history, and their folders from .disttest/runs.

    A folder that --out named is never removed.

    \b
    Example:
      disttest history prune --before 26w
    """
    from disttest.report import outline, output
    from disttest.track.history.outline import runs_outline
    from disttest.track.history.prune import prune

    output.show(outline.terminal(runs_outline(*prune(current_project().root, **given))))
    return ExitCode.OK
