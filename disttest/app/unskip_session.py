"""The part of `unskip` that starts processes: collect the listed files, and rerun their tests in rounds."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import click

from disttest.app.project import Project
from disttest.config.discovery import find_test_files, suite_files
from disttest.model.errors import InputError
from disttest.model.machine import Machine
from disttest.model.pattern_index import PatternIndex
from disttest.model.patterns import Pattern
from disttest.model.plan import PlannedTest
from disttest.model.proof import Execution
from disttest.model.result import Result
from disttest.model.skiplist import Skiplist
from disttest.model.suite import Suite
from disttest.planning.decisions import plan_tests, sources_of
from disttest.runner.policy import Policy
from disttest.runner.session import Session
from disttest.support.text import counted
from disttest.unskip.evidence import executions_of
from disttest.unskip.survey import Inventory, Listing, listed_files
from disttest.unskip.verdicts import TestKey, key_of, next_round


@contextmanager
def take_inventory(
    project: Project,
    suites: Sequence[Suite],
    ids: Sequence[str],
    skiplists: Sequence[Skiplist],
    jobs: int | None,
    timeout: float | None,
) -> Iterator[tuple[Session, Machine, Inventory]]:
    """Collect the selected suites' files that a skiplist may name, as every suite imports them."""
    others, broken = _other_suites(project, suites)
    roots = {project.root, Path.cwd(), *(suite.root for suite in (*suites, *_shipped_suites(project)))}
    roots.update(suite.root for suite, _ in others)
    own = [(suite, suite_files(suite)) for suite in suites]
    names = (path.relative_to(suite.root).as_posix() for suite, files in own for path, _ in files)
    wanted = listed_files(skiplists, names)
    needed = [
        suite
        for suite, files in (*own, *others)
        if any(path.relative_to(suite.root).as_posix() in wanted for path, _ in files)
    ]

    with Session(needed, jobs or project.defaults.jobs) as session:
        machine = session.detect()
        selected = [source for suite, files in own for source in sources_of(suite, files, machine)]
        rest = [source for suite, files in others for source in sources_of(suite, files, machine)]
        opened = {source.path for source in selected if source.file in wanted}
        collected = session.collect([source for source in (*selected, *rest) if source.path in opened])

        chosen = PatternIndex(ids or ["*"])
        tests: dict[tuple[str, Path], tuple[PlannedTest, bool]] = {}
        for suite in needed:
            # Suite by suite, since suites that are never run together may disagree about an id.
            files = [file for file in collected if file.source.suite is suite]
            for test in plan_tests(files, machine, [], timeout=timeout):
                if test.node != test.source.file:
                    is_selected = suite in suites and chosen.covers(test.id)
                    tests.setdefault((test.id, test.source.path), (test, is_selected))
        yield (
            session,
            machine,
            Inventory(
                collected,
                selected=[test for test, is_selected in tests.values() if is_selected],
                unselected=[test for test, is_selected in tests.values() if not is_selected],
                unopened=[source for source in (*rest, *selected) if source.path not in opened],
                exists=cache(lambda path: any(_holds(root, path) for root in roots)),
                broken_suite=broken,
                has_own_suites=not all(suite.shipped for suite in suites) or bool(project.own_files("suite")),
            ),
        )


def rerun(
    session: Session, listings: Sequence[Listing], machine: Machine, repeat: int | None
) -> dict[TestKey, list[Execution]]:
    executions: dict[TestKey, list[Execution]] = defaultdict(list)
    number = 0
    while due := next_round(listings, executions, machine, repeat):
        number += 1
        cold_count = sum(cold for _, cold in due)
        click.echo(f"round {number}: {counted(len(due), 'test')}, {cold_count} cold", err=True)
        for cold, tests in _batches(due):
            results: list[Result] = []
            session.run(
                list(tests.values()), machine, Policy(retries=0, cold=cold, confirm=False), results.append
            )
            for result in results:
                # Recording something for every test is what ends the rounds.
                nothing = Execution("skipped", message=result.reason or result.outcome)
                executions[key_of(tests[result.id])] += executions_of(result, machine) or [nothing]
    return executions


def _batches(due: Sequence[tuple[PlannedTest, bool]]) -> list[tuple[bool, dict[str, PlannedTest]]]:
    """One call to the runner has one way to start, and each id once."""
    batches: list[tuple[bool, dict[str, PlannedTest]]] = []
    for test, cold in due:
        batch = next((tests for kind, tests in batches if kind == cold and test.id not in tests), None)
        if batch is None:
            batches.append((cold, batch := {}))
        batch[test.id] = test
    return batches


def _other_suites(
    project: Project, selected: Sequence[Suite]
) -> tuple[list[tuple[Suite, list[tuple[Path, bool]]]], str]:
    """The project's suites that were not selected, with their files; and why one could not be read."""
    manifests = {suite.manifest for suite in selected}
    suites, broken = [], ""
    for manifest in project.own_files("suite"):
        if manifest not in manifests:
            try:
                suite = project.suite(manifest)
                suites.append((suite, suite_files(suite)))
            except InputError as error:
                broken = f"suite {manifest.stem} was not selected, and may have it ({error})"
    return suites, broken


def _shipped_suites(project: Project) -> Iterator[Suite]:
    """A project's skiplists apply to these too."""
    for name in project.suite_names():
        with suppress(InputError):
            if (suite := project.suite(name)).shipped:
                yield suite


def _holds(root: Path, path: str) -> bool:
    if "*" not in path:
        return os.path.exists(root / path)
    pattern = Pattern.parse(path)
    folder = root / os.path.dirname(path.partition("*")[0])
    return any(pattern.may_cover_file(file.relative_to(root).as_posix()) for file in find_test_files(folder))
