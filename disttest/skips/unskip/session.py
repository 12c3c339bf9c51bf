"""The part of `unskip` that starts processes: collect the files in question, and rerun tests in rounds."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import click

from disttest.core.errors import InputError
from disttest.core.ids import split_id
from disttest.core.machine import Machine
from disttest.core.pattern_index import PatternIndex
from disttest.core.patterns import Pattern
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.project import Project
from disttest.core.proof import Execution
from disttest.core.result import Result
from disttest.core.suite import Source, Suite
from disttest.core.text import counted
from disttest.runner.inputs import Inputs, with_flags
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.make import collect
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.runner.suites.discovery import find_test_files, suite_files
from disttest.runner.suites.manifest import find_suite
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.unskip.evidence import executions_of
from disttest.skips.unskip.rounds import TestKey, Trial, key_of, next_round
from disttest.skips.unskip.survey import Inventory


def with_other_suites(selected: Inputs) -> tuple[Inputs, str]:
    """With the project's suites that were not selected, and with no ids; and why one could not be read."""
    project, manifests = selected.project, {suite.manifest for suite in selected.suites}
    suites, broken = list(selected.suites), ""
    for manifest in project.own_files("suite"):
        if manifest not in manifests:
            try:
                suite = with_flags(find_suite(project, manifest), selected.spec)
                suite_files(suite)
                suites.append(suite)
            except InputError as error:
                broken = f"suite {manifest.stem} was not selected, and may have it ({error})"
    return replace(selected, suites=suites, ids=()), broken


def take_inventory(
    selected: Inputs, session: Runner, keep: Callable[[Source], bool], skips: SourceSkips
) -> tuple[Machine, Inventory]:
    """Collect the files that `keep` takes, as every suite of the project imports them."""
    everything, broken = with_other_suites(selected)
    project = selected.project
    machine, files, unopened = collect(everything, session, keep)

    chosen = PatternIndex(selected.ids or ["*"])
    tests: dict[tuple[str, Path], tuple[PlannedTest, bool]] = {}
    for suite in everything.suites:
        # Suite by suite, since suites that are never run together may disagree about an id.
        own = [file for file in files if file.source.suite is suite]
        for test in decide(own, machine, []).tests:
            if test.node != test.source.file:
                is_selected = suite in selected.suites and chosen.covers(test.id)
                tests.setdefault((test.id, test.source.path), (test, is_selected))
    roots = {
        project.root,
        Path.cwd(),
        *(suite.root for suite in (*everything.suites, *_shipped_suites(project))),
    }
    return machine, Inventory(
        files,
        selected=[test for test, is_selected in tests.values() if is_selected],
        unselected=[test for test, is_selected in tests.values() if not is_selected],
        unopened=unopened,
        exists=cache(lambda path: any(_holds(root, path) for root in roots)),
        uncollected=cache(lambda source: _uncollected(source, files, skips)),
        broken_suite=broken,
        has_own_suites=not all(suite.shipped for suite in selected.suites)
        or bool(project.own_files("suite")),
    )


def run_once(
    session: Runner,
    tests: Sequence[tuple[PlannedTest, bool]],
    machine: Machine,
    on_result: Callable[[PlannedTest, Result], None],
) -> None:
    """Each test comes with whether it should start cold."""

    def run(batch: dict[str, PlannedTest], policy: Policy) -> None:
        session.run(list(batch.values()), machine, policy, lambda each: on_result(batch[each.id], each))

    for cold, batch in _batches(tests):
        run(batch, Policy(retries=0, cold=cold, confirm=False))


def rerun(
    session: Runner,
    trials: Sequence[Trial],
    machine: Machine,
    executions: dict[TestKey, list[Execution]],
    keep: Callable[[PlannedTest, Sequence[Execution]], None],
) -> None:
    """Adds to `executions` as it goes, so that they outlast an interruption, and tells `keep` of each."""

    def note(test: PlannedTest, result: Result) -> None:
        keep(test, seen := executions_of(result, machine))
        # Recording something for every test is what ends the rounds.
        executions[key_of(test)] += seen or [Execution("skipped", message=result.reason or result.outcome)]

    number = 0
    while due := next_round(trials, executions):
        number += 1
        cold_count = sum(cold for _, cold in due)
        click.echo(f"round {number}: {counted(len(due), 'test')}, {cold_count} cold", err=True)
        run_once(session, due, machine, note)


def _batches(due: Sequence[tuple[PlannedTest, bool]]) -> list[tuple[bool, dict[str, PlannedTest]]]:
    """One call to the runner has one way to start, and each id once."""
    batches: list[tuple[bool, dict[str, PlannedTest]]] = []
    for test, cold in due:
        batch = next((tests for kind, tests in batches if kind == cold and test.id not in tests), None)
        if batch is None:
            batches.append((cold, batch := {}))
        batch[test.id] = test
    return batches


def _uncollected(source: Source, files: Sequence[CollectedFile], skips: SourceSkips) -> list[str]:
    """A hook may keep a test from being collected at all, and pytest then says nothing of it."""
    module = skips.modules.get(source.path)
    if module is None:
        return []
    parts = (split_id(test.node) for file in files if file.source.path == source.path for test in file.tests)
    functions = {(part.classes, part.name.partition("[")[0]) for part in parts}
    collected = {skips.written.find(module, *function) for function in functions}
    return [test.node(source.file) for test in skips.written.of(module) if test not in collected]


def _shipped_suites(project: Project) -> Iterator[Suite]:
    """A project's skiplists apply to these too."""
    for name in project.names("suite"):
        with suppress(InputError):
            if (suite := find_suite(project, name)).shipped:
                yield suite


def _holds(root: Path, path: str) -> bool:
    if "*" not in path:
        return os.path.exists(root / path)
    pattern = Pattern.parse(path)
    folder = root / os.path.dirname(path.partition("*")[0])
    return any(pattern.may_cover_file(file.relative_to(root).as_posix()) for file in find_test_files(folder))
