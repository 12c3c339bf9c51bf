"""The reports of `unskip --from`, as evidence."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.accelerators import platforms
from disttest.core.errors import InputError
from disttest.core.files import shown, split_label
from disttest.core.machine import Machine
from disttest.core.project import Project
from disttest.core.result import Run, RunInfo
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.report.history_file import is_history
from disttest.report.journal import JOURNAL_NAME, is_run_folder
from disttest.report.output import warn
from disttest.skips.unskip.audit import Witness
from disttest.skips.unskip.evidence import Evidence
from disttest.track.history.runs import recent, with_labels
from disttest.track.history.store import stored_runs
from disttest.track.join import join
from disttest.track.read.load import load_run, read_report, used_virtual_gpus
from disttest.track.table import Table, locate
from disttest.track.trunk import Trunk


def read_evidence(
    project: Project, arguments: Sequence[str], files: Collection[str] | None, suites: Sequence[Suite] = ()
) -> tuple[list[Witness], list[Evidence]]:
    """Every report's origin, and the reports that count. An argument is `PATH` or `MACHINE=PATH`.

    Of a history, which may be huge, only tests in files with the names of `files` are taken, if given.
    """
    witnesses: list[Witness] = []
    evidence: list[Evidence] = []
    seen: set[object] = set()
    histories = []
    for name, text in map(split_label, arguments):
        given = Path(text)
        if not given.exists():
            raise InputError(f"--from: {given} does not exist")
        if is_history(given):
            histories.append((given, name))
            continue
        named = _machine(project, name) if name else None
        # A folder of runs may hold several machines', which must not be merged.
        inside = sorted(given.rglob(JOURNAL_NAME)) if given.is_dir() and not is_run_folder(given) else []
        for path in [journal.parent for journal in inside] or [given]:
            report = None if is_run_folder(path) else read_report([path])
            run = load_run(path) if report is None else report.run()
            origin = witness(path, run, named)
            identity = (run.info.id, run.info.shard) if run.info.id else (run.results, origin.machine)
            made = [each.info.origin for each in ([run] if report is None else report.runs)]
            if objection := next(
                filter(None, map(Trunk(project, made, suites=suites).objection, made)),
                "",
            ):
                origin = replace(origin, refused=objection)
            if identity in seen:
                origin = replace(origin, refused="it repeats another report")
            seen.add(identity)
            witnesses.append(origin)
            if not origin.refused:
                guessed = frozenset(() if report is None else report.guessed)
                evidence.append(Evidence(run.results, origin.machine, not run.info.id, guessed))
    for path, label in histories:
        for origin, runs in _from_history(project, suites, path, label, files, seen).items():
            witnesses.append(replace(origin, source=f"{origin.source}, {counted(len(runs), 'run')}"))
            evidence += () if origin.refused else runs
    return witnesses, evidence


def _from_history(
    project: Project,
    suites: Sequence[Suite],
    path: Path,
    label: str,
    files: Collection[str] | None,
    seen: set[object],
) -> dict[Witness, list[Evidence]]:
    """Another runner's reports are of the machine or platform that their label names, if it does."""
    from disttest.track.history.evidence import results_of
    from disttest.track.history.reading import History

    stored = stored_runs(path)
    trunk = Trunk(project, {run.about.origin for run in stored}, suites=suites)
    stored = with_labels(stored, label)
    chosen = [run for run in stored if not trunk.doubt(run.about.origin)]
    if stored and not chosen:
        warn([f"no run of {shown(path)} counts. As for the last, {trunk.doubt(stored[-1].about.origin)}"])
    # Runs of the listed tests alone are the very evidence that is wanted.
    history = History(path, recent(chosen), few_tests=True)
    names = {"", *map(os.path.basename, files or ())}
    found: dict[Witness, list[Evidence]] = {}
    for name in history.labels:
        parts = [part for part in history.runs if part.about.full_label == name]
        results = results_of(
            parts, history.tests, lambda scope: files is None or os.path.basename(scope.file) in names
        )
        for about, own in zip((part.about for part in parts), results, strict=True):
            identity = (
                (about.run_id, about.shard)
                if about.run_id
                else (name, about.started, about.origin, tuple(own))
            )
            if identity in seen:
                continue
            seen.add(identity)
            is_known = about.label.lower() in platforms() or about.label in project.names("machine")
            named = _machine(project, about.label) if is_known and not about.run_id else None
            origin = witness(path, Run(RunInfo(about.run_id or "", "", about.machine), ()), named)
            if about.virtual_gpus and not about.run_id:
                origin = replace(origin, refused="it ran on virtual GPUs, under another runner")
            runs = found.setdefault(replace(origin, source=f"{name} in {origin.source}"), [])
            runs.append(Evidence(own, origin.machine, not about.run_id, frozenset(history.tests.guessed)))
    return found


def witness(path: Path, run: Run, named: Machine | None = None) -> Witness:
    source, recorded = shown(path.absolute()), run.info.machine
    is_detected = recorded is not None and not recorded.assumed
    if (
        named
        and recorded
        and is_detected
        and named.platform == recorded.platform
        and named.arch in (None, recorded.arch)
    ):
        return Witness(source, recorded)
    if used_virtual_gpus(run.info) and (named or recorded is None):
        return Witness(source, recorded, "it has results from virtual GPUs, which count for no other machine")
    if named and recorded and is_detected:
        warn([f"{source} was made on {recorded.describe()}, and counts for {named.name} as you say"])
    if named:
        return Witness(source, named)
    if recorded and not is_detected:
        return Witness(source, recorded, "its machine was assumed")
    if recorded is None and run.info.id:
        return Witness(source, None, "it is not from one known machine")
    # As in `parity`, `rocm.xml` says that much about the machine.
    stem = Path(os.path.abspath(path)).name.partition(".")[0].lower()
    return Witness(source, recorded or (Machine.of_platform(stem) if stem in platforms() else None))


def under_our_ids(evidence: Evidence, ids: Collection[str]) -> Evidence:
    """Other runners start ids at another folder, or name a module where we name a file."""
    if not evidence.is_foreign:
        return evidence
    ours, theirs = _table(ids), _table([result.id for result in evidence.results])
    joined = join(theirs, ours, (set(evidence.guessed_files), ()), ())
    names = {}
    for scope, tests in joined.table.items():
        for name in tests:
            own_scope, own_name = joined.origin(scope, name)
            names[own_scope.id(own_name)] = scope.id(name)
    return evidence._replace(
        results=[replace(each, id=names.get(each.id, each.id)) for each in evidence.results]
    )


def _table(ids: Collection[str]) -> Table:
    table: Table = {}
    for scope, name in map(locate, ids):
        table.setdefault(scope, {})[name] = 0.0
    return table


def _machine(project: Project, name: str) -> Machine:
    is_platform = name.lower() in platforms() and name not in project.names("machine")
    return Machine.of_platform(name.lower()) if is_platform else project.machine(name)
