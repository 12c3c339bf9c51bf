"""The end of `disttest run`: the report files, the summary and the exit code."""

import os
import shlex
import tempfile
from pathlib import Path

import click

from disttest.app.run_request import RunRequest
from disttest.cli.output import refuse_overwriting, show
from disttest.config.suites import suite_from_paths
from disttest.model.errors import CannotRun, ExitCode, InputError
from disttest.model.result import Result, Run
from disttest.render.github import publish
from disttest.render.summary import summary_lines
from disttest.results.junit.writer import write_junit
from disttest.support.textfile import shown

JUNIT_NAME = "junit.xml"


def check_outputs(request: RunRequest) -> None:
    """Now, and not after hours of tests."""
    if request.baseline and not request.baseline.exists():
        raise InputError(f"--baseline: {request.baseline} does not exist")
    refuse_overwriting([request.junit, request.html], filter(None, [request.baseline, request.timings]))
    for path in filter(None, (request.junit, request.html)):
        try:
            if path.exists() and not path.is_file() and not path.is_fifo():
                with path.open("wb", buffering=0) as device:
                    device.write(b"")
            elif not path.is_fifo():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=path.parent, buffering=0) as file:
                    file.write(bytes(4096))
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None


def remove_stale_reports(request: RunRequest) -> None:
    """If this run is killed, an earlier one's green report must not pass for its own."""
    for path in filter(None, (request.junit, request.html)):
        if path.is_file() and not path.is_symlink():
            path.unlink()


def write_reports(run: Run, request: RunRequest, folder: Path) -> None:
    if request.junit:
        write_junit(run, request.junit)
    write_junit(run, folder / JUNIT_NAME)
    if request.html:
        from disttest.render.html import write_run_html

        write_run_html(run, request.html)


def conclude(run: Run, request: RunRequest, folder: Path) -> ExitCode:
    root = None if request.suite_names or not request.ids else suite_from_paths(request.ids, False)[0].root

    def rerun(result: Result) -> str:
        names = request.suite_names or (() if root else (result.suite,))
        suites = tuple(name for name in names if result.suite in (name, Path(name).stem)) or names
        kept = ("project", "skiplist_names", "machine_name", "world_size", "only_listed", "timeout", "cold")
        words = RunRequest(suite_names=suites, **{name: getattr(request, name) for name in kept}).arguments()
        test_id = result.id if root in (None, Path.cwd()) else os.path.join(str(root), result.id)
        return shlex.join(["disttest", "run", *words, *(["--"] if test_id.startswith("-") else []), test_id])

    click.echo(f"Report: {shown(folder / JUNIT_NAME)}", err=True)
    if not run.finished:
        click.echo(f"To go on: disttest run --resume {shlex.quote(shown(folder))}", err=True)
    show(f"{line}\n" for line in summary_lines(run, rerun, repeated=bool(request.repeat)))
    if request.baseline and run.finished:
        from disttest.cli.report import judge_against_baseline

        return judge_against_baseline(run, request.baseline)
    publish(run)
    if not run.finished:
        return ExitCode.INTERRUPTED
    return ExitCode.FAILED if any(result.fails_run for result in run.results) else ExitCode.OK
