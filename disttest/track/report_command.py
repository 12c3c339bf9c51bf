"""`disttest report`: merge runs or any JUnit, show them, and write them in other forms."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from disttest.core.errors import CannotRun, ExitCode, InputError
from disttest.core.git import is_hash
from disttest.core.project import Project
from disttest.core.result import Origin, Run
from disttest.report import github, outline
from disttest.report.journal import is_run_folder
from disttest.report.json_output import run_json, stream_json
from disttest.report.junit.writer import write_junit
from disttest.report.output import emit, show, warn
from disttest.report.output_files import check_output_files
from disttest.report.runs import JUNIT_NAME, is_foreign_junit, latest_run
from disttest.report.summary import summary_lines
from disttest.track.baseline import Baseline
from disttest.track.read.load import read_report
from disttest.track.triage import Triage
from disttest.track.trunk import overruled


def report_on(
    project: Project,
    paths: Sequence[Path],
    *,
    junit: Path | None,
    html: Path | None,
    timings: Path | None,
    baseline: Path | None,
    output_format: str,
    as_retries: bool,
    commit: str,
    torch_commit: str,
) -> ExitCode:
    if (commit := commit.strip()) and not is_hash(commit := project.commit(commit)):
        raise InputError(f"--commit {commit}: git knows no such commit here; give its hash")
    paths = paths or (_latest_run(project),)
    report = read_report(paths, as_retries=as_retries)
    earlier = Baseline.read(baseline, project) if baseline else None
    check_output_files(
        {"junit": junit, "html": html, "timings": timings},
        [*report.files, *(earlier.files if earlier is not None else ())],
    )
    if timings and report.machine is None and report.has_virtual_gpus:
        raise InputError(
            "--timings: some of these runs had virtual GPUs; give the runs of one machine at a time"
        )
    run = report.whole_run()
    origin = overruled(run.info.origin, Origin(commit or None, torch_commit=torch_commit.strip() or None))
    run = replace(run, info=replace(run.info, origin=origin))
    found = Triage(run, earlier.for_run(run.info), report.guessed) if earlier is not None else None
    warnings = [*report.holes(), *report.warnings, *(found.warnings if found else ())]
    warn(warnings)

    if junit:
        write_junit(run, junit)
    elif len(paths) == 1 and is_run_folder(paths[0]):
        _rebuild_junit(paths[0], report.run())
    if html:
        from disttest.report.run_page import write_run_html

        write_run_html(run, html, found.marks() if found else None, warnings)
    if timings:
        from disttest.report.timings import renew_timings

        renew_timings(timings, run)

    if output_format == "json":
        emit(stream_json(run_json(run, found.to_json() if found else None, warnings)))
    elif output_format == "markdown":
        judged = found.forgiven_run() if found else run
        emit([*(outline.markdown(found.outline()) if found else ()), github.summary(judged)])
    else:
        show_run(run, found)
    if not run.results:
        warn(["the reports hold no tests"])
        return ExitCode.NOTHING_SELECTED
    return exit_code_of(run, found)


def show_run(run: Run, found: Triage | None, *, repeated: bool = False) -> None:
    """On the terminal, and in a GitHub job. `found` is how it compares with a baseline."""
    show(f"{line}\n" for line in summary_lines(run, repeated))
    if found:
        show(["\n", *outline.terminal(found.outline())])
    github.publish(found.forgiven_run() if found else run)


def exit_code_of(run: Run, found: Triage | None = None) -> ExitCode:
    """Against a baseline, only new failures count."""
    failed = found.new if found else any(result.fails_run for result in run.results)
    return ExitCode.FAILED if failed else ExitCode.OK


def _latest_run(project: Project) -> Path:
    folder = latest_run(project.root)
    if folder is None:
        raise InputError(f"there is no run in {project.root} yet; give a run's folder or a JUnit file")
    return folder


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
        click.echo(f"built {target} from the journal", err=True)
