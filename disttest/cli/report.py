"""`disttest report`, and how it and `run` end: the summary of a run, and its exit code."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from disttest.cli.options import FILE, PATH, current_project, directory_option, format_option, retries_option
from disttest.core.environment import ROOM_ON_A_PAGE
from disttest.core.errors import CannotRun, ExitCode, InputError
from disttest.core.git import is_hash
from disttest.core.pytest_options import Wishes
from disttest.core.result import Origin, Run
from disttest.report import github, outline
from disttest.report.journal import is_run_folder
from disttest.report.json_output import run_json
from disttest.report.junit import write_junit
from disttest.report.output import check_output_files, emit, show, tell, warn
from disttest.report.runs import JUNIT_NAME, is_foreign_junit, latest_run
from disttest.report.summary import summary_lines
from disttest.report.timings import renew_timings
from disttest.track.baseline import Baseline, Triage
from disttest.track.read.load import read_report
from disttest.track.trunk import overruled


@click.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[PATH]...")
@click.option("--junit", type=FILE, help="Write one JUnit file.")
@click.option("--html", type=FILE, help="Write one HTML page, which works offline.")
@click.option("--timings", type=FILE, help="Write each test's duration, for balancing shards.")
@click.option(
    "--baseline",
    "baseline_path",
    type=PATH,
    help="An earlier run, JUnit report or history; only failures that it lacks give exit 1.",
)
@click.option("--commit", default="", help="The commit of the tests, in place of what the reports say.")
@click.option("--torch-commit", default="", help="The commit of torch, likewise.")
@retries_option
@format_option("terminal", "json", "markdown")
@directory_option
def command(
    paths: Sequence[Path],
    junit: Path | None,
    html: Path | None,
    timings: Path | None,
    baseline_path: Path | None,
    commit: str,
    torch_commit: str,
    as_retries: bool,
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
    project = current_project()
    if (commit := commit.strip()) and not is_hash(commit := project.commit(commit)):
        raise InputError(f"--commit {commit}: git knows no such commit here; give its hash")
    if not paths:
        if not (latest := latest_run(project.root)):
            raise InputError(f"there is no run in {project.root} yet; give a run's folder or a JUnit file")
        paths = [latest]
    report = read_report(paths, as_retries=as_retries)
    baseline = Baseline(baseline_path, project) if baseline_path else None
    read = [*report.files, *(baseline.files if baseline else ())]
    check_output_files({"junit": junit, "html": html, "timings": timings}, read)
    if timings and report.machine is None and report.has_virtual_gpus:
        raise InputError("--timings: some of these runs had virtual GPUs; give one machine's runs at a time")
    run = report.whole_run()
    origin = overruled(run.info.origin, Origin(commit or None, torch_commit=torch_commit.strip() or None))
    run = replace(run, info=replace(run.info, origin=origin))
    triage = Triage(run, baseline.for_run(run.info), report.guessed) if baseline else None
    warnings = [*report.holes(), *report.warnings, *(triage.warnings if triage else ())]
    warn(warnings)

    if junit:
        write_junit(run, junit)
    elif len(paths) == 1 and is_run_folder(paths[0]):
        _rebuild_junit(paths[0], report.run())
    if html:
        from disttest.cli.checkout import open_source
        from disttest.report.run_page import write_run_html
        from disttest.track.checkout import SourceFiles

        locate = SourceFiles(project, open_source).from_project
        note = triage.what_changed(ROOM_ON_A_PAGE) if triage else ""
        write_run_html(run, html, triage.marks() if triage else None, warnings, locate, note)
    if timings:
        renew_timings(timings, run)

    if output_format == "json":
        emit(run_json(run, triage.to_json() if triage else None, warnings))
    elif output_format == "markdown":
        judged = triage.forgiven_run() if triage else run
        emit([*(outline.markdown(triage.outline()) if triage else ()), github.summary(judged)])
    else:
        show_run(run, triage)
    if not run.results:
        warn(["the reports hold no tests"])
        return ExitCode.NOTHING_SELECTED
    return exit_code_of(run, triage)


def _rebuild_junit(folder: Path, run: Run) -> None:
    target = folder / JUNIT_NAME
    if run.finished and target.exists():
        return
    try:
        if is_foreign_junit(target):
            raise CannotRun(f"{target} was not written by disttest, so it stays")
        write_junit(run, target)
    except CannotRun as error:
        warn([f"{error}; name another place with --junit"])
    else:
        tell(f"built {target} from the journal")


def show_run(
    run: Run, triage: Triage | None, *, repeated: bool = False, wishes: Wishes | None = None
) -> None:
    """On the terminal, and in a GitHub job."""
    show(f"{line}\n" for line in summary_lines(run, repeated, wishes))
    if triage:
        show(["\n", *outline.terminal(triage.outline())])
    github.publish(triage.forgiven_run() if triage else run)


def exit_code_of(run: Run, triage: Triage | None = None) -> ExitCode:
    """Against a baseline, only new failures count."""
    failed = triage.failures["new"] if triage else any(result.fails_run for result in run.results)
    return ExitCode.FAILED if failed else ExitCode.OK
