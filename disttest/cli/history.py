"""`disttest history`. Imports wait for their use: `add` needs no numpy, and the answers no JUnit reader."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from disttest.cli import options
from disttest.cli.checkout import open_checkout
from disttest.core.errors import ExitCode, InputError
from disttest.core.gc_pause import gc_paused
from disttest.core.text import counted, one_line
from disttest.report.outline import terminal
from disttest.report.output import show
from disttest.report.runs import history_file, remove_run, runs_named
from disttest.track.history.runs import StoredRun, parse_day, with_labels
from disttest.track.history.store import open_store, stored_runs

if TYPE_CHECKING:
    from disttest.track.history.command import Question

_DAY = "a date, or 7d or 2w for that long ago"

_db = click.option("--db", type=options.FILE, help="The history.  [default: .disttest/history.db]")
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
_since = click.option("--since", metavar="DAY", help=f"Start the trend here: {_DAY}.")
_formats = partial(options.format_option, "terminal", "json", "csv", "markdown")
_TREND = (_since, options.ignore_variant_option, _area, options.gaps_option)
_SHARED = (
    click.option("--branch", metavar="NAME", help="Leave out the runs of other branches."),
    click.option("--until", metavar="DAY", help=f"Leave out later runs: {_DAY}."),
    options.output_option,
    _db,
    options.directory_option,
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
    click.get_current_context().with_resource(gc_paused())


def _question(**given: Any) -> "Question":
    from disttest.track.history.command import Question

    return Question(options.current_project(), open_checkout, **given)


def _options(*several: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(function: Any) -> Any:
        for option in reversed(several):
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
@options.retries_option
@_options(_db, options.directory_option)
def add(**given: Any) -> int:
    """Record runs or any JUnit. Adding one again changes nothing.

    A PATH is a disttest run, a JUnit file, a folder tree, a zip or a .gz, and may hold many nights.
    Flags overrule what a report says.

    The label says where they ran. Without LABEL= it is what a disttest run recorded, else a platform in
    the name of the file or its folder, else `default`. For another runner's report, make the platform a
    word of the label. Without --date, the date is the report's timestamp, else a date in its path.

    \b
    Examples:
      disttest history add runs/
      disttest history add rocm-mi300=junit.xml --date 2027-01-05 --commit 4f2a91c --branch main
    """
    from disttest.cli.checkout import open_source
    from disttest.track.history.record import add_runs

    code = ExitCode.NOTHING_SELECTED
    for change, run in add_runs(options.current_project(), open_source, **given):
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
@_options(_label, _area, options.gaps_option, _formats(), _top, *_SHARED)
def tests(ids: tuple[str, ...], states: tuple[str, ...], **given: Any) -> int:
    """Show which tests are broken and since when, flaky, slower, skipped or gone.

    \b
    Examples:
      disttest history tests --label rocm
      disttest history tests test_ring.py::Ring --format json
    """
    return _question(**given).tests(ids, states)


@command.command()
@click.argument("labels", nargs=-1, required=True, metavar="CANDIDATE... REFERENCE")
@_options(*_TREND, _formats("html"), _top, *_SHARED)
def parity(**given: Any) -> int:
    """Show parity between labels over time, by area and by owner.

    \b
    Example:
      disttest history parity rocm xpu cuda --since 12w --format markdown
    """
    return _question(**given).parity()


@command.command()
@click.option(
    "--since", metavar="DAY", help=f"The first day that counts: {_DAY}.  [default: the last week of runs]"
)
@_options(_label, _area, options.gaps_option, _formats(), _top, *_SHARED)
def changes(**given: Any) -> int:
    """Show what regressed, was fixed, skipped, added or removed since a day.

    \b
    Example:
      disttest history changes --since 2027-01-05 --label rocm
    """
    return _question(**given).changes()


@command.command()
@click.argument("labels", nargs=-1, metavar="[CANDIDATE... REFERENCE]")
@_options(*_TREND, *_SHARED)
def page(**given: Any) -> int:
    """Write all of it as one HTML page, which works offline.

    Without labels it shows every label, and cuda is the reference.

    \b
    Example:
      disttest history page rocm xpu cuda -o history.html
    """
    return _question(output_format="html", **given).page()


@command.command()
@_options(_label, _formats("skiplist"), _top, *_SHARED)
def flaky(**given: Any) -> int:
    """Propose skiplist entries for the flaky tests that have none, with the evidence.

    \b
    Example:
      disttest history flaky --format skiplist -o proposed.yaml
    """
    return _question(**given).flaky()


@command.command()
@_options(_label, *_SHARED)
def timings(**given: Any) -> int:
    """Write a timings file from the last weeks, for balancing shards.

    \b
    Example:
      disttest history timings --label rocm -o timings.json
    """
    return _question(output_format="timings", **given).timings()


@command.command()
@_options(_label, _formats(), _top, *_SHARED)
def runs(**given: Any) -> int:
    """List the runs in the history.

    \b
    Example:
      disttest history runs --label rocm
    """
    return _question(**given).runs()


@command.command()
@click.option("--before", metavar="DAY", help=f"Remove the runs before this day: {_DAY}.")
@click.option(
    "--keep", type=click.IntRange(1), metavar="N", help="Keep each label's last N days that have runs."
)
@click.option(
    "--run", "numbers", type=int, multiple=True, metavar="NUMBER", help="Remove this run. May be repeated."
)
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@_options(_label, _db, options.directory_option)
def prune(
    before: str | None,
    keep: int | None,
    numbers: Sequence[int],
    labels: Sequence[str],
    dry_run: bool,
    db: Path | None,
) -> int:
    """Remove old runs from the history, and their folders from .disttest/runs.

    A folder that --out named is never removed.

    \b
    Example:
      disttest history prune --before 26w
    """
    from disttest.track.history.outline import runs_outline

    if (before is None and keep is None) == (not numbers):
        raise InputError("say what to remove: give --before or --keep, or else --run")
    day = date.max if before is None else parse_day(before, "--before")
    root = options.current_project().root
    everything = stored_runs(path := db or history_file(root))
    runs = with_labels(everything, *labels)
    if unknown := set(numbers) - {run.number for run in runs}:
        raise InputError(f"--run {min(unknown)}: there is no such run; `disttest history runs` lists them")
    old = [run for run in runs if run.number in numbers] if numbers else _old(runs, day, keep or 0)
    if old and not dry_run:
        with open_store(path, "write") as store:
            store.remove([run.number for run in old])
            ids = {run.about.run_id for run in old} - {run.about.run_id for run in store.runs()}
            # Another history may hold this project's runs too, but only its own answers for their folders.
            for folder in runs_named(root, ids) if path.resolve() == history_file(root).resolve() else ():
                # A link leads to a folder of the user's choice, which stays.
                folder.unlink() if folder.is_symlink() else remove_run(folder)
            store.shrink()
    title = f"{'Would remove' if dry_run else 'Removed'} {len(old):,} of {counted(len(everything), 'run')}"
    show(terminal(runs_outline(old, title)))
    return ExitCode.OK


def _old(runs: Sequence[StoredRun], before: date, keep: int) -> list[StoredRun]:
    """The runs that both limits let go. `keep` counts days, so shards stay together."""
    days: dict[str, dict[date, None]] = {}
    for run in reversed(runs):  # The last run is the newest, even where the clock has gone back.
        days.setdefault(run.about.full_label, {})[run.about.started.date()] = None
    kept = {(label, day) for label, found in days.items() for day in list(found)[:keep]}
    dated = ((run, run.about.started.date()) for run in runs)
    return [run for run, day in dated if day < before and (run.about.full_label, day) not in kept]
