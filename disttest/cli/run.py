"""`disttest run`: the runner, and around it the baseline, the history and the summary."""

import os
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from disttest.cli.checkout import open_source
from disttest.cli.collecting import Collecting
from disttest.cli.options import PATH, directory_option
from disttest.cli.report import exit_code_of, show_run
from disttest.cli.spec_options import ids_argument, read_all_inputs, spec_options, take_spec
from disttest.core.config.defaults import JOBS, SlurmOptions
from disttest.core.config.flags import flags_of
from disttest.core.config.nodes import Node
from disttest.core.errors import ExitCode, InputError, NothingSelected
from disttest.core.files import decode, read_text, shown
from disttest.core.pytest_options import Wishes, report_path, value_of
from disttest.core.result import Run
from disttest.core.text import printable
from disttest.report.output import warn
from disttest.report.runs import JUNIT_NAME
from disttest.runner.executors import EXECUTORS, executor_for, with_defaults
from disttest.runner.inputs import Inputs, project_of
from disttest.runner.prepare import PreparedRun, RunEnd, prepare_run
from disttest.runner.resume import continued
from disttest.runner.spec import CompletedRun, Invocation, RunSpec
from disttest.track.baseline import Baseline, Triage
from disttest.track.history.record import record_run

_OWN = ("project", "executor")
"""The fields of RunSpec whose options are written out below."""


@click.command("run", cls=Collecting, checks_options=False, takes_lf=True)
@ids_argument
@spec_options(*(name for name, flag in flags_of(RunSpec).items() if flag.help and name not in _OWN))
@click.option("-n", "--numprocesses", "workers", metavar="N|auto", help="As -j. It needs no xdist.")
@click.option(
    "--junitxml",
    "--junit-xml",
    metavar="FILE",
    help="Have pytest write its own JUnit. With suites, Slurm, --resume or --last-failed, it is --junit.",
)
@click.option(
    "--co", "--collect-only", "lists", is_flag=True, help="Run nothing, and show what `list` shows."
)
@click.option("--ids-from", type=PATH, metavar="FILE", help="Read ids from FILE, one a line; - is stdin.")
@click.option(
    "--last-failed",
    is_flag=True,
    help="Only the tests that failed or did not run in the last run, or all if there are none. "
    "pytest's --lf selects by pytest's cache instead.",
)
@click.option("-s", "--stream", is_flag=True, help="Show output as it comes, each line with its rank.")
@click.option("--pdb", is_flag=True, help="Debug a rank where it fails; one test at a time.")
@click.option(
    "--hold",
    is_flag=True,
    help="Keep the ranks of a test that times out, for a debugger; one test at a time.",
)
@click.option(
    "--watch",
    is_flag=True,
    help="Run again at each save, keeping the libraries. Not with --resume, --shard, --lift or Slurm.",
)
@click.option(
    "--out", type=PATH, metavar="DIR", help="The run's folder. Default: a new one under .disttest/runs."
)
@click.option(
    "--resume",
    type=PATH,
    metavar="DIR",
    help="Run what an interrupted run left. Flags such as -j may change, but not those that select tests.",
)
@click.option("--split-file", type=PATH, hidden=True)
@click.option("--executor", type=click.Choice(list(EXECUTORS)), help=flags_of(RunSpec)["executor"].help)
@spec_options(*flags_of(SlurmOptions), of=SlurmOptions, prefix="Slurm: ")
@directory_option
def command(watch: bool, lists: bool, workers: str | None, junitxml: str | None, **given: Any) -> int:
    """Run the tests of suites, or test files, folders and ids without a manifest.

    With neither, it runs the project's default suites, or else what `pytest` would. Options that are not
    listed here go to pytest, and so does all from the first option after `--`.

    \b
    Examples:
      disttest run --suite p2p
      disttest run --suite c10d -k "gloo and all_reduce" --junit report.xml
      disttest run tests/test_ddp.py::TestDDP::test_sync -s
      disttest run tests/test_ddp.py --watch
      disttest run tests -m "not slow" -xv --runslow --cov src
      disttest run --resume .disttest/runs/20270104-091500-123-ab12
    """
    if given["ids_from"]:
        given["ids"] += _read_ids(given["ids_from"])
    slurm = {name: value for name in flags_of(SlurmOptions) if (value := given.pop(name))}
    spec = take_spec(given)
    call = Invocation(slurm=slurm, **given)
    spec = spec if workers is None else _with_workers(spec, workers)
    if lists:
        return _only_list(spec, call)
    is_local = not with_defaults(spec).executor
    spec = _with_junitxml(spec, junitxml, call, is_local) if junitxml else spec
    if is_local and value_of(spec.pytest_args, "--capture") in ("no", "tee-sys"):
        call = call._replace(stream=True)
    if watch:
        from disttest.runner.watch.loop import watch_tests

        return watch_tests(spec, call, _Terminal())
    return run_tests(spec, call).exit_code


def _with_workers(spec: RunSpec, workers: str) -> RunSpec:
    if spec.jobs:
        raise InputError("-n and -j mean the same; give one of them")
    if value_of(spec.pytest_args, "--dist") == "each":  # Here it counts the runs of each test.
        return replace(spec, pytest_args=(*spec.pytest_args, "-n", workers))
    return replace(spec, jobs=JOBS.read(Node.of({"0": "1", "logical": "auto"}.get(workers, workers), "-n")))


def _with_junitxml(spec: RunSpec, path: str, call: Invocation, is_local: bool) -> RunSpec:
    """Where a run may have several pytests, each would replace the file, and leave only its own tests."""
    has_suites = spec.suites or (not spec.ids and project_of(spec).defaults.suites)
    if is_local and not (has_suites or call.resume or call.last_failed):
        return replace(spec, pytest_args=(*spec.pytest_args, f"--junitxml={path}"))
    if spec.junit:
        raise InputError("here --junitxml means the same as --junit; give one of them")
    return replace(spec, junit=report_path(path))


def _only_list(spec: RunSpec, call: Invocation) -> ExitCode:
    """As under pytest, a file that cannot be imported is a failure."""
    from disttest.cli.listing import list_tests

    tests = list_tests(continued(spec, call)[0], None)
    return ExitCode.FAILED if any(test.import_error for test in tests) else ExitCode.OK


def _read_ids(path: Path) -> tuple[str, ...]:
    """One id a line; `-` is stdin."""
    text = decode(sys.stdin.buffer.read(), "stdin") if str(path) == "-" else read_text(path)
    lines = (line.strip() for line in text.split("\n"))
    if ids := tuple(line for line in lines if line and not line.startswith("#")):
        return ids
    raise NothingSelected(f"--ids-from {shlex.quote(str(path))} names no test")


def run_tests(spec: RunSpec, call: Invocation) -> CompletedRun:
    """Takes over this process's signals and limits; to continue a run, it moves to that run's directory."""
    spec, call, earlier = continued(spec, call)
    spec = with_defaults(spec)
    executor, terminal = executor_for(spec, call), _Terminal()
    prepared = prepare_run(terminal.read_inputs(spec), call, earlier)
    run, stopped, _ = end = executor.execute(prepared)
    if not call.split_file:
        terminal.record(prepared, run)
    exit_code = terminal.conclude(prepared, end)
    if stopped:
        raise stopped
    return CompletedRun(run, prepared.folder, exit_code)


class _Terminal:
    """The command's part in a run, and in each round of `--watch`, which knows it as a `Frontend`."""

    _baseline: Baseline | None = None

    def read_inputs(self, spec: RunSpec) -> Inputs:
        inputs = read_all_inputs(spec)
        if spec.baseline:
            self._baseline = Baseline(spec.baseline, inputs.project, inputs.suites, strict=False)
            inputs = replace(inputs, baseline_files=self._baseline.files)
        return inputs

    def record(self, prepared: PreparedRun, run: Run) -> None:
        if not prepared.inputs.spec.delay:  # A failure on demand is no breakage.
            record_run(prepared.inputs.project, open_source, run, prepared.inputs.suites)

    def conclude(self, prepared: PreparedRun, end: RunEnd) -> ExitCode:
        run, wishes = end.run, end.wishes or Wishes.on_terminal(prepared.inputs.spec.pytest_args)
        spec = prepared.inputs.spec
        folder, repeated, baseline = prepared.folder, bool(spec.repeat or spec.until_fail), self._baseline
        report = f"Report: {shown(folder / JUNIT_NAME)}"
        if not run.finished:
            with suppress(OSError):  # It may be the terminal's closing that interrupted it.
                self.say(f"{report}\nTo go on: disttest run --resume {shlex.quote(shown(folder))}")
                show_run(run, None, repeated=repeated, wishes=wishes)
            return ExitCode.INTERRUPTED
        self.say(report)
        found = None if baseline is None else Triage(run, baseline.for_run(run.info))
        warn(found.warnings if found else ())
        show_run(run, found, repeated=repeated, wishes=wishes)
        return exit_code_of(run, found)

    def say(self, text: str, *, bold: bool = False) -> None:
        click.secho(printable(text), err=True, bold=(bold and not os.environ.get("NO_COLOR")) or None)
