"""The Python API, which `disttest` itself exports. Its docstrings become docs/reference/python.md."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from disttest.api.process import run_in_child
from disttest.cli.parity import compare_reports
from disttest.cli.report import exit_code_of
from disttest.core.errors import ExitCode, InputError, NothingSelected
from disttest.core.project import find_project
from disttest.core.result import Result, RunInfo
from disttest.runner.spec import Invocation, RunSpec
from disttest.track.compare import STATUSES
from disttest.track.read.load import read_report

StrPath = str | os.PathLike[str]
Several = StrPath | Iterable[StrPath]


@dataclass(frozen=True)
class Run:
    """A run that has ended, or a report that was loaded."""

    exit_code: ExitCode
    """What the command would have exited with. It is 5 where there are no tests."""
    results: tuple[Result, ...] = field(repr=False)
    """One for each test."""
    path: Path | None
    """The run's folder, or the report that was loaded. None where no test was selected."""
    info: RunInfo = field(repr=False)
    """It has `id`, `started`, `machine`, `suites`, `shard` and `origin`."""
    duration: float = 0.0
    """In seconds."""
    finished: bool = True
    """False where the run was interrupted."""
    warnings: tuple[str, ...] = ()
    """Sentences about the whole run or report."""


@dataclass(frozen=True)
class Gap:
    """A test that passes on the reference, and not on the candidate."""

    id: str
    status: str
    """`failed`, `skipped` or `missing`."""
    cause: str
    """`explained`, `hardware` or `unexplained`."""
    reason: str
    issue: str | None


@dataclass(frozen=True)
class Comparison:
    """A candidate against the reference."""

    parity: float | None
    """From 0 to 100: the share of the reference's passes that the candidate has. None if it has none."""
    gaps: tuple[Gap, ...] = field(repr=False)
    counts: Mapping[str, int]
    """The number of tests with each status."""
    complete: bool
    """False where a report is truncated, or lacks shards."""
    warnings: tuple[str, ...]
    """Sentences about the reports, and about how their tests were joined."""


def run(
    paths: Several = (),
    *,
    out: StrPath | None = None,
    suites: Several = (),
    skiplists: Several = (),
    machine: StrPath | None = None,
    virtual_gpus: int | None = None,
    nodes: int | None = None,
    project: StrPath | None = None,
    keyword: str | None = None,
    marks: str | None = None,
    pytest_args: str | Iterable[StrPath] = (),
    last_failed: bool = False,
    only_listed: bool = False,
    lift: str | Iterable[str] = (),
    world_size: int | None = None,
    expect: str | Iterable[str] = (),
    jobs: int | Literal["auto"] | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    repeat: int | None = None,
    until_fail: bool = False,
    delay: str | Iterable[str] = (),
    isolation: str | None = None,
    preload: str | Iterable[str] = (),
    cold: bool = False,
    verify_cold: float | None = None,
    confirm: bool = True,
    fail_fast: bool = False,
    shard: str | None = None,
    timings: StrPath | None = None,
    resume: StrPath | None = None,
    junit: StrPath | None = None,
    html: StrPath | None = None,
    baseline: StrPath | None = None,
    executor: str | None = None,
    cwd: StrPath | None = None,
    quiet: bool = False,
) -> Run:
    """Run tests as `disttest run` does, and wait for them. A failed test is a result, and raises nothing.

    `paths` are files, folders or ids. Without them and without suites, it runs what `pytest` would.
    Where several values may be given, one string counts as a list of one.
    A keyword is the flag of its name, but for these:

    - `suites`, `skiplists`, `keyword`, `marks`, `project` are `--suite`, `--skiplist`, `-k`, `-m` and `-C`.
    - `pytest_args` are the words after `--`. One string is split as a shell would split it.
    - `confirm=False` is `--no-confirm`.
    - `cwd` is the folder in which the run starts, and from which the other paths are taken.
    - `quiet=True` shows no progress and no summary.

    Slurm takes its options from `configs/disttest.yaml`.

    The run has an interpreter of its own. So the caller's signal handlers, folder, limits and children stay
    as they are, and several threads may call this at once. Tests see the caller's environment variables, but
    not its changes to `sys.path`. If the caller gets an exception or is killed, the run ends its tests and
    writes its report, and `resume` can go on from there.

    Raises InputError where the command exits with 2, and CannotRun where it exits with 3.
    """
    spec = _spec({**locals(), "ids": paths, "no_confirm": not confirm, "pytest_args": _words(pytest_args)})
    start = Path(cwd or ".")
    for keyword_name, folder in (("cwd", start), ("project", start / (project or "."))):
        if not folder.is_dir():
            raise InputError(f"{keyword_name}: {folder} is not a folder")
    call = Invocation(_path(out), _path(resume), last_failed)
    try:
        ended, folder, exit_code = run_in_child(spec, call, start, quiet=quiet)
    except NothingSelected as error:
        return Run(error.exit_code, (), None, RunInfo("", ""), warnings=(str(error),))
    return Run(
        exit_code, ended.results, folder, ended.info, ended.duration, ended.finished, ended.info.warnings
    )


def load(path: StrPath, *, as_retries: bool = False) -> Run:
    """Read a run's folder, or any JUnit file, folder tree, zip or `.gz`, as `disttest report` does.

    It writes nothing. `as_retries` is `--as-retries`.
    """
    report = read_report([Path(path)], as_retries=as_retries)
    read = report.whole_run()
    return Run(
        exit_code_of(read) if read.results else ExitCode.NOTHING_SELECTED,
        read.results,
        Path(path).absolute(),
        read.info,
        read.duration,
        read.finished,
        (*read.info.warnings, *report.holes(), *report.warnings),
    )


def compare(
    candidate: StrPath | Run,
    reference: StrPath | Run,
    *,
    skiplists: Several = (),
    machine: StrPath | None = None,
    variants: str | Iterable[str] = (),
    ignore_variants: str | Iterable[str] = (),
    gaps: StrPath | None = None,
    as_retries: bool = False,
    project: StrPath | None = None,
) -> Comparison:
    """Find what passes on the reference and not on the candidate, as `disttest parity` does.

    Each side is a path, or a `Run`, whose path is read again. The keywords are `--skiplist`, `--machine`,
    `--variant`, `--ignore-variant`, `--gaps`, `--as-retries` and `-C`.
    """
    compared = compare_reports(
        find_project(_path(project)),
        [("", _place(candidate)), ("", _place(reference))],
        skiplist_names=_texts(skiplists),
        machines=_texts(machine or ()),
        variant=_texts(variants),
        ignore_variant=_texts(ignore_variants),
        gaps=_path(gaps),
        as_retries=as_retries,
    )
    (ours,) = compared.candidates
    return Comparison(
        ours.share.parity,
        tuple(Gap(gap.id, gap.status, gap.why.cause, gap.why.reason, gap.why.issue) for gap in ours.gaps),
        {status: ours.counts[status] for status in STATUSES},
        not compared.holes,
        tuple(compared.warnings),
    )


def _spec(keywords: Mapping[str, Any]) -> RunSpec:
    """Made from those keywords that are its fields."""
    values: dict[str, Any] = {}
    for each in fields(RunSpec):
        value = keywords.get(each.name, each.default)
        if each.default == ():
            value = _texts(value)
        elif each.default is False:
            value = bool(value)
        elif isinstance(value, float):
            value = float(value)  # msgspec refuses subclasses, such as numpy's.
        values[each.name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return RunSpec.from_json(values)


def _texts(given: Several) -> tuple[str, ...]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(os.fspath(each) for each in several)


def _words(given: str | Iterable[StrPath]) -> tuple[str, ...]:
    try:
        return _texts(shlex.split(given) if isinstance(given, str) else given)
    except ValueError as error:
        raise InputError(f"pytest_args: {error}") from None


def _path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)


def _place(side: StrPath | Run) -> str:
    if not isinstance(side, Run):
        return os.fspath(side)
    if side.path is None:
        raise InputError("a run in which no test was selected cannot be compared")
    return str(side.path)
