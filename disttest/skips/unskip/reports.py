"""The reports of `unskip --from`: which of them count, and for which machine."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from disttest.core.accelerators import platforms
from disttest.core.errors import InputError
from disttest.core.files import shown, split_label
from disttest.core.project import Project
from disttest.core.proof import Execution
from disttest.core.result import Rerun, Result, RunInfo
from disttest.core.shards import check_shards
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.report.journal import JOURNAL_NAME, is_run_folder
from disttest.report.output import warn
from disttest.report.runs import is_history
from disttest.runner.prepare import selection_digest
from disttest.runner.spec import RunSpec
from disttest.skips.unskip.surveys import Survey, read_survey
from disttest.skips.unskip.verdicts import executions_of
from disttest.track.history.runs import recent, with_labels
from disttest.track.history.store import stored_runs
from disttest.track.join import Join
from disttest.track.read.load import read_report, used_virtual_gpus
from disttest.track.table import table_of
from disttest.track.trunk import Trunk

_WHOLE = ("", selection_digest(RunSpec(only_listed=True)))


class ReportSource(NamedTuple):
    """Where a report comes from, as the output says it."""

    path: str
    machine: Machine | None
    refused: str = ""
    """Why it is no evidence for any skip."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The results of one run that counts."""

    results: Sequence[Result]
    machine: Machine | None
    is_foreign: bool = False
    """Another runner wrote it."""
    guessed_files: Collection[str] = ()
    is_serial: bool = False
    surveys: Sequence[Survey] = ()
    is_whole: bool = False
    """It ran all the listed tests of its suites, by itself or with the other shards that were given."""
    reruns: Sequence[Rerun] = ()
    """They tell where its ids start."""

    def executions_of(self, result: Result) -> list[Execution]:
        return executions_of(result, self.machine, foreign=self.is_foreign)

    def under_ids(self, ids: Iterable[str]) -> "Evidence":
        """Other runners start ids at another folder, or name a module where we name a file."""
        if not self.is_foreign:
            return self
        ours = table_of((Result(test_id, "passed") for test_id in ids), details=False)
        joined = Join(table_of(self.results, details=False), ours, (self.guessed_files, ()))
        names = {}
        for scope, tests in joined.table.items():
            for name in tests:
                own_scope, own_name = joined.origin(scope, name)
                names[own_scope.id(own_name)] = scope.id(name)
        return replace(self, results=[replace(each, id=names.get(each.id, each.id)) for each in self.results])


def read_evidence(
    project: Project, arguments: Sequence[str], files: Iterable[str], suites: Sequence[Suite] = ()
) -> tuple[list[ReportSource], list[Evidence]]:
    """The source of every report, and the runs that count. An argument is `PATH` or `MACHINE=PATH`.

    Of a history, which may be huge, only the tests in files with the names of `files` are taken.
    """
    reports, histories = [], []
    for label, text in map(split_label, arguments):
        if not (given := Path(text)).exists():
            raise InputError(f"--from: {given} does not exist")
        if is_history(given):
            histories.append((given, label))
            continue
        named = _machine(project, label) if label else None
        # A folder of runs may hold several machines', which must not be merged.
        inside = sorted(given.rglob(JOURNAL_NAME)) if given.is_dir() and not is_run_folder(given) else []
        reports += [
            (path, named, read_report([path])) for path in [each.parent for each in inside] or [given]
        ]

    sources, evidence = [], []
    seen: set[object] = set()
    origins = {run.info.origin for _, _, report in reports for run in report.runs}
    infos = [run.info for _, _, report in reports for run in report.runs]
    trunk = Trunk(project, origins, suites=suites) if origins else None
    for path, named, report in reports:
        run = report.run()
        source = source_of(path, run.info, named)
        identity = (run.info.id, run.info.shard) if run.info.id else (run.results, source.machine)
        objections = ["it repeats another report"] if identity in seen else []
        objections += (trunk.objection(each.info.origin) for each in report.runs if trunk)
        seen.add(identity)
        sources.append(source._replace(refused=next(filter(None, objections), source.refused)))
        if not sources[-1].refused:
            info = run.info
            about = (not info.id, report.guessed, info.serial, list(map(read_survey, info.surveys)))
            shards = [x for x in infos if x.shard and info.shard and x.shard.plan == info.shard.plan]
            holes = check_shards(shards) if info.shard else report.holes() or report.stand_ins()
            is_whole = bool(info.id) and run.finished and info.selection in _WHOLE and not holes
            evidence.append(Evidence(run.results, source.machine, *about, is_whole, info.reruns))

    names = {"", *map(os.path.basename, files)}
    for path, label in histories:
        runs = list(_runs_in_history(project, suites, path, label, names, seen))
        counts = Counter(source for source, _ in runs)
        sources += (each._replace(path=f"{each.path}, {counted(counts[each], 'run')}") for each in counts)
        evidence += (run for source, run in runs if not source.refused)
    return sources, evidence


def _runs_in_history(
    project: Project,
    suites: Sequence[Suite],
    path: Path,
    label: str,
    names: Collection[str],
    seen: set[object],
) -> Iterator[tuple[ReportSource, Evidence]]:
    """Another runner's reports are of the machine or platform that their label names, if it does."""
    from disttest.track.history.feeds import results_of
    from disttest.track.history.reading import History

    stored = stored_runs(path)
    trunk = Trunk(project, {run.about.origin for run in stored}, suites=suites)
    stored = with_labels(stored, label)
    chosen = [run for run in stored if not trunk.doubt(run.about.origin)]
    if stored and not chosen:
        warn([f"no run of {shown(path)} counts. As for the last, {trunk.doubt(stored[-1].about.origin)}"])
    # Runs of the listed tests alone are the very evidence that is wanted.
    history = History(path, recent(chosen), project.repository(suites), few_tests=True)
    for name in history.labels:
        parts = [part for part in history.runs if part.about.full_label == name]
        results = results_of(parts, history.tests, lambda scope: os.path.basename(scope.file) in names)
        for about, own in zip((part.about for part in parts), results, strict=True):
            is_foreign = not about.run_id
            identity = (
                (name, about.started, about.origin, *own) if is_foreign else (about.run_id, about.shard)
            )
            if identity in seen:
                continue
            seen.add(identity)
            is_known = about.label.lower() in platforms() or about.label in project.names("machine")
            named = _machine(project, about.label) if is_known and is_foreign else None
            source = source_of(path, RunInfo(about.run_id or "", "", about.machine), named)
            if about.virtual_gpus and is_foreign:
                source = source._replace(refused="it ran on virtual GPUs, under another runner")
            surveys = list(map(read_survey, about.surveys))
            is_whole = about.finished and about.selection in _WHOLE and not about.shard
            evidence = Evidence(
                own,
                source.machine,
                is_foreign,
                history.tests.guessed,
                about.serial,
                surveys,
                is_whole,
                about.reruns,
            )
            yield source._replace(path=f"{name} in {source.path}"), evidence


def source_of(path: Path, info: RunInfo, named: Machine | None = None) -> ReportSource:
    """`named` is the machine that the user gives for the report."""
    name, recorded = shown(path.absolute()), info.machine
    detected = None if recorded is None or recorded.assumed else recorded
    if named and detected and named.platform == detected.platform and named.arch in (None, detected.arch):
        return ReportSource(name, detected)
    if used_virtual_gpus(info) and (named or recorded is None):
        return ReportSource(
            name, recorded, "it has results from virtual GPUs, which count for no other machine"
        )
    if named and detected:
        warn([f"{name} was made on {detected.describe()}, and counts for {named.name} as you say"])
    if named or detected:
        return ReportSource(name, named or detected)
    if recorded or info.id:
        return ReportSource(
            name, recorded, "its machine was assumed" if recorded else "it is not from one known machine"
        )
    # Only a whole name such as `rocm.xml` counts. That is stricter than `parity`, since this removes skips.
    stem = Path(os.path.abspath(path)).name.partition(".")[0].lower()
    return ReportSource(name, Machine.of_platform(stem) if stem in platforms() else None)


def _machine(project: Project, name: str) -> Machine:
    is_platform = name.lower() in platforms() and name not in project.names("machine")
    return Machine.of_platform(name.lower()) if is_platform else project.machine(name)
