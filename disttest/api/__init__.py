"""The Python API, which `disttest` itself exports. Its docstrings become docs/reference/python.md."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from disttest.api.process import Request, run_in_child
from disttest.cli.conclude import exit_code_of
from disttest.cli.parity import compare_reports
from disttest.core.errors import CannotRun, DisttestError, ExitCode, InputError, NothingSelected
from disttest.core.project import find_project
from disttest.core.result import Result, RunInfo
from disttest.runner.spec import Invocation, RunSpec
from disttest.track.compare import STATUSES
from disttest.track.read.load import read_report

__all__ = [
    "CannotRun",
    "Comparison",
    "DisttestError",
    "ExitCode",
    "Gap",
    "InputError",
    "Result",
    "Run",
    "compare",
    "load",
    "run",
]

StrPath = str | os.PathLike[str]
Several = StrPath | Iterable[StrPath]


@dataclass(frozen=True)
class Run:
    exit_code: ExitCode
    """What the command would have exited with."""
    results: tuple[Result, ...] = field(repr=False)
    path: Path | None
    """The run's folder, or the report that was loaded. None where no test was selected."""
    info: RunInfo = field(repr=False)
    duration: float = 0.0
    finished: bool = True
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gap:
    """A test that passes on the reference, and not on the candidate."""

    id: str
    status: str
    """`failed`, `skipped` or `missing`."""
    cause: str
    reason: str
    issue: str | None


@dataclass(frozen=True)
class Comparison:
    parity: float | None
    """From 0 to 100: the share of the reference's passes that the candidate has. None if it has none."""
    gaps: tuple[Gap, ...] = field(repr=False)
    counts: Mapping[str, int]
    """The number of tests with each status."""
    complete: bool
    """False where a report is truncated, or lacks shards."""
    warnings: tuple[str, ...]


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
    """Run tests as `disttest run` does, and wait for them. The keywords are its flags.

    The run has an interpreter of its own, which starts in `cwd`, so the caller's process stays as it is.
    Raises InputError where the command exits with 2, and CannotRun where it exits with 3.
    """
    spec = RunSpec(
        ids=_texts(paths),
        project=os.fspath(project) if project else None,
        suites=_texts(suites),
        skiplists=_texts(skiplists),
        machine=os.fspath(machine) if machine else None,
        virtual_gpus=virtual_gpus,
        nodes=nodes,
        keyword=keyword,
        marks=marks,
        pytest_args=_words(pytest_args),
        world_size=world_size,
        only_listed=bool(only_listed),
        lift=_texts(lift),
        expect=_texts(expect),
        jobs=jobs,
        timeout=timeout,
        retries=retries,
        repeat=repeat,
        isolation=isolation,
        preload=_texts(preload),
        cold=bool(cold),
        verify_cold=verify_cold,
        no_confirm=not confirm,
        fail_fast=bool(fail_fast),
        timings=_path(timings),
        shard=shard,
        junit=_path(junit),
        html=_path(html),
        baseline=_path(baseline),
        executor=executor,
    )
    start = Path(cwd or ".")
    for keyword_name, folder in (("cwd", start), ("project", start / (project or "."))):
        if not folder.is_dir():
            raise InputError(f"{keyword_name}: {folder} is not a folder")
    request = Request(spec, Invocation(_path(out), _path(resume), last_failed))
    try:
        ended, folder, exit_code = run_in_child(request, start, quiet=quiet)
    except NothingSelected as error:
        return Run(error.exit_code, (), None, RunInfo("", ""), warnings=(str(error),))
    return Run(
        exit_code, ended.results, folder, ended.info, ended.duration, ended.finished, ended.info.warnings
    )


def load(path: StrPath, *, as_retries: bool = False) -> Run:
    """Read a run's folder, or any JUnit file, folder tree, zip or `.gz`, as `disttest report` does."""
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
    """Find what passes on the reference and not on the candidate, as `disttest parity` does."""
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
        ours.parity,
        tuple(Gap(gap.id, gap.status, gap.why.cause, gap.why.reason, gap.why.issue) for gap in ours.gaps),
        {status: ours.counts[status] for status in STATUSES},
        not compared.holes,
        (*compared.holes, *compared.warnings),
    )


def _texts(given: Several) -> tuple[str, ...]:
    return (
        (os.fspath(given),)
        if isinstance(given, str | os.PathLike)
        else tuple(os.fspath(each) for each in given)
    )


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
