"""`plan --from`: what earlier runs show of the planned tests."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from disttest.core.accelerators import backends
from disttest.core.files import split_label
from disttest.core.ids import is_session_end
from disttest.core.project import Project
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.runner.plan.fleet.plan import Observation
from disttest.track.join import Join
from disttest.track.read.load import Report, read_report
from disttest.track.table import Case, Scope, Table, as_case, id_of, locate, records_in


class EarlierRun(NamedTuple):
    name: str
    report: Report
    machine: Machine | None
    """Where the user said that it ran."""


class Observed(NamedTuple):
    observations: dict[str, list[Observation]]
    """By planned id."""
    warnings: list[str]


def read_earlier_run(project: Project, argument: str) -> EarlierRun:
    name, path = split_label(argument)
    machine = project.machine(name) if name else None
    return EarlierRun(path, read_report([Path(path)]), machine)


def nodes_in(runs: Sequence[EarlierRun], files: Collection[str]) -> dict[str, list[str]]:
    """The tests that the reports have of each file. Their paths may start in a folder further up."""
    by_steps = {Scope(file, ()).steps(): file for file in files}
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    for scope, tests in (each for run in runs for each in run.report.table.items()):
        steps = scope.steps()
        spans = ((start, end) for start in range(len(steps)) for end in range(len(steps), start, -1))
        if span := next((each for each in spans if steps[slice(*each)] in by_steps), None):
            own = Scope(by_steps[steps[slice(*span)]], steps[span[1] :])
            nodes[own.file] |= {own.id(name): None for name in tests if name and not is_session_end(name)}
    return {file: list(found) for file, found in nodes.items()}


def observed_in(runs: Sequence[EarlierRun], ids: Collection[str]) -> Observed:
    planned: Table = {}
    for scope, name in map(locate, ids):
        planned.setdefault(scope, {})[name] = 0.0
    own = {scope.file for scope in planned}
    observed = Observed(defaultdict(list), [])
    for label, report, machine in runs:
        observed.warnings.extend([*report.warnings, *report.holes()])
        if machine is None and report.machine and not report.machine.assumed:
            machine = report.machine
        # A report without variants is not about a backend that its machine lacks.
        possible = {scope: tests for scope, tests in planned.items() if _has_backend(machine, scope)}
        joined = Join(report.table, possible, (report.guessed, ()))
        for test, record in records_in(joined.table):
            if seen := _observation(as_case(record), machine):
                observed.observations[id_of(test)].append(seen)
        rest = (scope.id(name) for (scope, name), _ in records_in(joined.rest) if name and scope.file in own)
        unplanned = [test_id for test_id in rest if test_id not in ids]
        if joined.ambiguities:
            observed.warnings.append(f"{label}: {joined.doubt()}")
        elif not len(joined):
            observed.warnings.append(f"{label} has none of the planned tests")
        if unplanned:
            observed.warnings.append(
                f"{label} has {counted(len(unplanned), 'test')} of these files that the plan lacks, such as "
                f"{unplanned[0]}: removed, in another suite, or generated only on other hardware"
            )
    return observed


def _has_backend(machine: Machine | None, scope: Scope) -> bool:
    backend = dict(scope.variant).get("backend")
    return machine is None or backend not in backends() or backend in machine.backends


def _observation(case: Case, machine: Machine | None) -> Observation | None:
    if case.outcome == "not_run":
        return None
    if case.outcome != "skipped":
        return Observation(machine, case.duration)
    # A skip by the planner only repeats that day's manifests and skiplists.
    by_itself = case.result is None or case.result.skip_source in (None, "test")
    return Observation(machine, skip_reason=case.message) if by_itself else None
