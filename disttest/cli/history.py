"""`disttest history`. Imports wait for their use: `add` needs no numpy, and the answers no JUnit reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from disttest.cli.options import current_project, directory_option, format_option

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
    "--area", "areas", multiple=True, metavar="NAME=PATTERN", help="Count these tests as an area."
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
@click.option(
    "--as-retries", is_flag=True, help="Take a test's later results for retries of its earlier ones."
)
@_options(_db, directory_option)
def add(**given: Any) -> int:
    """Record runs or any JUnit. Adding one again changes nothing.

    A PATH is a disttest run, a JUnit file, a folder tree, a zip or a .gz, and may hold many nights.
    The label says where they ran; the default is the platform. Flags overrule what a report says.

    \b
    Examples:
      disttest history add runs/
      disttest history add mi300=junit.xml --date 2027-01-05 --commit 4f2a91c --branch main
    """
    from disttest.track.history.record import add_runs

    return add_runs(current_project(), **given)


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

    return answers.show_tests(answers.Question(current_project(), **given), ids, states)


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

    return answers.show_parity(answers.Question(current_project(), **given), since, ignored)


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

    return answers.show_changes(answers.Question(current_project(), **given), since)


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

    return answers.show_page(answers.Question(current_project(), **given), since, ignored)


@command.command()
@_options(_label, format_option(*_FORMATS, "skiplist"), _top, *_SHARED)
def flaky(**given: Any) -> int:
    """Propose skiplist entries for the flaky tests that have none, with the evidence.

    \b
    Example:
      disttest history flaky --format skiplist -o proposed.yaml
    """
    from disttest.track.history import command as answers

    return answers.show_flaky(answers.Question(current_project(), **given))


@command.command()
@_options(_label, *_SHARED)
def timings(**given: Any) -> int:
    """Write a timings file from the last weeks, for balancing shards.

    \b
    Example:
      disttest history timings --label rocm -o timings.json
    """
    from disttest.track.history import command as answers

    return answers.show_timings(answers.Question(current_project(), **given))


@command.command()
@_options(_label, format_option(*_FORMATS), _top, *_SHARED)
def runs(**given: Any) -> int:
    """List the runs in the history.

    \b
    Example:
      disttest history runs --label rocm
    """
    from disttest.track.history import command as answers

    return answers.show_runs(answers.Question(current_project(), **given))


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

    \b
    Example:
      disttest history prune --before 26w
    """
    from disttest.track.history.record import prune

    return prune(current_project(), **given)
