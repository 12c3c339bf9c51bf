"""`disttest report`: merge runs or any JUnit, show them, and write them in other forms."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from disttest.cli.options import current_project, directory_option, format_option
from disttest.cli.output import emit, refuse_overwriting, show, warn
from disttest.model.errors import CannotRun, ExitCode, InputError
from disttest.model.result import Outcome, Result, Run
from disttest.parity.baseline import Triage, triage
from disttest.parity.baseline_outline import baseline_json, baseline_outline
from disttest.render import github, outline
from disttest.render.json_lines import stream_json
from disttest.render.summary import summary_lines
from disttest.results.journal import is_run_folder
from disttest.results.junit.writer import write_junit
from disttest.results.load import read_report

JSON_VERSION = 1
JUNIT_NAME = "junit.xml"

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@click.option("--junit", type=_FILE, help="Write one JUnit file.")
@click.option("--html", type=_FILE, help="Write one HTML page, which works offline.")
@click.option("--timings", type=_FILE, help="Write each test's duration, for balancing shards.")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    help="An earlier run or JUnit report; only failures that it lacks give exit 1.",
)
@format_option("terminal", "json", "markdown")
@directory_option
def command(
    paths: tuple[Path, ...],
    junit: Path | None,
    html: Path | None,
    timings: Path | None,
    baseline: Path | None,
    output_format: str,
) -> int:
    """Merge and show runs or any JUnit, and exit as the run would.

    A PATH is a disttest run, a JUnit file, a folder tree, a zip or a .gz; the default is the latest run.
    For a run that was killed, the JUnit file in its folder is built from its journal.

    \b
    Examples:
      disttest report shard-*/ --junit merged.xml --html report.html
      disttest report --baseline main.xml
    """
    paths = paths or (_latest_run(),)
    report = read_report(paths)
    earlier = read_report([baseline], details=False) if baseline else None
    refuse_overwriting(
        [junit, html, timings], [*report.files, *(earlier.files if earlier is not None else ())]
    )
    run = report.whole_run()
    found = triage(run, earlier, report.guessed) if earlier is not None else None
    warnings = [*report.holes(), *report.warnings, *(found.warnings if found else ())]
    warn(warnings)

    if junit:
        write_junit(run, junit)
    elif len(paths) == 1 and is_run_folder(paths[0]):
        _rebuild_junit(paths[0], report.run())
    if html:
        from disttest.render.html import write_run_html

        write_run_html(run, html, found)
    if timings:
        from disttest.results.timings import renew_timings

        renew_timings(timings, run)

    if output_format == "json":
        emit(stream_json(_as_json(run, found, warnings)))
    else:
        _show(run, found, output_format)
    if not run.results:
        warn(["the reports hold no tests"])
        return ExitCode.NOTHING_SELECTED
    failed = found.new if found else any(result.fails_run for result in run.results)
    return ExitCode.FAILED if failed else ExitCode.OK


def judge_against_baseline(run: Run, baseline: Path) -> ExitCode:
    """Print how the run's failures compare with the baseline's. Only new ones fail."""
    found = triage(run, read_report([baseline], details=False))
    warn(found.warnings)
    show(["\n", *outline.terminal(baseline_outline(found))])
    github.publish(found.forgive(run))
    return ExitCode.FAILED if found.new else ExitCode.OK


def _latest_run() -> Path:
    from disttest.results.runs import latest_run

    root = current_project().root
    folder = latest_run(root)
    if folder is None:
        raise InputError(f"there is no run in {root} yet; give a run's folder or a JUnit file")
    return folder


def _rebuild_junit(folder: Path, run: Run) -> None:
    target = folder / JUNIT_NAME
    if run.finished and target.exists():
        return
    try:
        write_junit(run, target)
    except CannotRun as error:
        warn([f"{error}; name another place with --junit"])
    else:
        click.echo(f"built {target} from the journal", err=True)


def _show(run: Run, found: Triage | None, output_format: str) -> None:
    judged = found.forgive(run) if found else run
    if output_format == "markdown":
        emit([*(outline.markdown(baseline_outline(found)) if found else ()), github.summary(judged)])
        return
    show(f"{line}\n" for line in summary_lines(run, partial(_rerun_command, run)))
    if found:
        show(["\n", *outline.terminal(baseline_outline(found))])
    github.publish(judged)


def _rerun_command(run: Run, result: Result) -> str:
    """Nothing for a test that another runner ran."""
    if not result.suite:
        return ""
    # Paths given on the command line form a suite of this name, which has no manifest.
    words = [] if result.suite == "paths" else ["--suite", result.suite]
    if run.info.machine and run.info.machine.name:
        words += ["--machine", run.info.machine.name]
    return shlex.join(["disttest", "run", *words, *(["--"] if result.id.startswith("-") else []), result.id])


def _as_json(run: Run, found: Triage | None, warnings: list[str]) -> dict[str, Any]:
    counts = Counter(result.outcome for result in run.results)
    return {
        "version": JSON_VERSION,
        "machine": run.info.machine and run.info.machine.to_json(),
        "finished": run.finished,
        "duration": run.duration,
        "counts": {outcome: counts[outcome] for outcome in get_args(Outcome)},
        "tests": _tests(run.results),
        "baseline": baseline_json(found) if found else None,
        "warnings": warnings,
    }


def _tests(results: tuple[Result, ...]) -> Iterator[dict[str, Any]]:
    for result in results:
        failure = result.failure
        yield {
            **asdict(result),
            "kind": failure and failure.kind,
            "message": failure.message if failure else "",
            "duration": result.duration,
            "fails_run": result.fails_run,
        }
