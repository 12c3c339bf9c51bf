"""`disttest bisect`."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from disttest.cli.collecting import Collecting
from disttest.cli.options import FILE, directory_option, format_option
from disttest.cli.spec_options import ids_argument, spec_options, take_spec
from disttest.core.environment import in_brief
from disttest.core.errors import CannotRun, ExitCode, InputError
from disttest.core.files import shown
from disttest.core.git import GitFailed, Repository
from disttest.core.pytest_options import is_option
from disttest.core.text import counted
from disttest.report.json_output import json_document
from disttest.report.output import emit, show, tell, warn
from disttest.report.rerun import variables_of
from disttest.report.runs import history_file
from disttest.runner.bisect.answer import Answer, step_line
from disttest.runner.bisect.commits import Commits, commit_of
from disttest.runner.bisect.pythons import Pythons
from disttest.runner.bisect.record import Record
from disttest.runner.bisect.search import Candidates, Search
from disttest.runner.inputs import Inputs, read_inputs


class _Bisect(Collecting):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(_one_python_each(args)))


def _one_python_each(words: Sequence[str]) -> Iterator[str]:
    """`--python A B`, as a shell's wildcard gives it, becomes `--python A --python B`."""
    option = before = ""
    for word in words:
        if is_option(word) or word == "--":
            option = option if option == "--" else word
        elif option == "--python" and before != option:
            yield option
        yield (before := word)


@click.command("bisect", cls=_Bisect)
@ids_argument
@click.option("--good", metavar="REV", help="A commit at which the tests pass.  [default: the history's]")
@click.option("--bad", metavar="REV", help="One at which they fail.  [default: the history's, else HEAD]")
@click.option(
    "--setup", metavar="CMD", help="A shell command that builds each commit, in the worktree's top."
)
@click.option(
    "--python",
    "pythons",
    multiple=True,
    metavar="PATH...",
    help="Search these interpreters or environments instead of commits. The good one comes first.",
)
@click.option(
    "--repeat",
    "passes",
    type=click.IntRange(1),
    metavar="N",
    help="Call a step good after N passes.  [default: enough to be wrong less than once in 100]",
)
@click.option("--label", "labels", multiple=True, metavar="LABEL", help="Take the range of this label.")
@click.option("--db", type=FILE, help="The history.  [default: .disttest/history.db]")
@spec_options("suites", "skiplists", "machine", "virtual_gpus", "keyword", "marks", "world_size", "nodes")
@spec_options("jobs", "timeout", "delay", "isolation", "preload", "cold")
@format_option("terminal", "json")
@directory_option
def command(
    good: str | None,
    bad: str | None,
    setup: str | None,
    pythons: tuple[str, ...],
    passes: int | None,
    labels: tuple[str, ...],
    db: Path | None,
    output_format: str,
    **given: Any,
) -> int:
    """Find the first commit, or the first of several Pythons, under which tests fail.

    It has a worktree of its own, and repeats each step as often as the failure's rate calls for. After an
    interruption, the same command goes on. Exits with 1 if it cannot name one commit or Python.

    \b
    Examples:
      disttest bisect tests/test_ddp.py::test_sync
      disttest bisect tests/test_ops.py --good v1.4 --setup "python setup.py build_ext --inplace"
      disttest bisect tests/test_ddp.py::test_sync --python ~/nightlies/*/bin/python
    """
    if pythons and (good or bad or setup or labels or db):
        raise InputError("--python searches environments; leave out --good, --bad, --setup, --label and --db")
    inputs = read_inputs(take_spec(given))
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    candidates: Candidates
    try:
        if pythons:
            record = Record(inputs, [pythons, passes])
            candidates = Pythons(pythons, inputs.spec, record.folder)
        else:
            if not (repository := inputs.project.repository(inputs.suites)):
                raise InputError(
                    "these tests are in no git repository; to search environments, give --python"
                )
            ends = _ends(inputs, repository, good, bad, labels, db)
            record = Record(inputs, [*ends, setup, passes], installs=bool(setup))
            candidates = Commits(repository, *ends, setup, inputs, record.folder)
        answer = _search(candidates, record, passes)
    except GitFailed as error:
        raise CannotRun(f"git failed: {error}") from None
    warn(answer.progress.notes)
    if output_format == "json":
        emit(json_document(**answer.to_json()))
    else:
        show(f"{line}\n" for line in answer.terminal_lines())
    if not answer.finished:
        return ExitCode.INTERRUPTED
    return ExitCode.OK if answer.first_bad else ExitCode.FAILED


def _ends(
    inputs: Inputs,
    repository: Repository,
    good: str | None,
    bad: str | None,
    labels: Sequence[str],
    db: Path | None,
) -> tuple[str, str]:
    if not good:
        from disttest.track.history.ranges import failing_range

        patterns = inputs.ids if inputs.spec.ids else ()
        names = [suite.name for suite in inputs.suites if suite.manifest]
        good, first_bad, changed, environment = failing_range(
            db or history_file(inputs.project.root), patterns, names, labels, repository
        )
        tell(f"The history has the last pass at {good[:10]}, and the first failure at {first_bad[:10]}")
        if changed:
            warn([f"more than the code changed between those runs: {in_brief(changed)}"])
        if lacking := [f"{x}={y}" for x, y in variables_of(environment) if os.environ.get(x) != y]:
            warn([f"the run that failed had {' '.join(lacking)}, which you have not set"])
        bad = bad or first_bad
    return commit_of(repository, "--good", good), commit_of(repository, "--bad", bad or "HEAD")


def _search(candidates: Candidates, record: Record, passes: int | None) -> Answer:
    with record.open() as progress:
        if progress.steps:
            done = counted(len(progress.steps), "step")
            tell(f"Going on after {done}. To start anew, delete {shown(record.folder)}")
        try:
            with ExitStack() as stack:
                if isinstance(candidates, Commits):
                    stack.enter_context(candidates.worktree(progress))
                record.save(progress)
                for step in Search(candidates, progress, passes, tell).steps():
                    record.save(progress)
                    tell(f"  {step_line(step)}")
        except KeyboardInterrupt:
            if os.path.isdir(progress.worktree):
                tell(f"The build stays in {progress.worktree}; `git worktree remove --force` deletes it")
            return Answer(candidates, progress, finished=False)
        record.remove()
    return Answer(candidates, progress)
