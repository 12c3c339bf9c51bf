"""The tests of the whole project. A skip may cover any of them, whichever were selected."""

import glob
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from disttest.core.errors import CannotRun, InputError
from disttest.core.ids import with_variant
from disttest.core.machine import Machine
from disttest.core.patterns import PatternIndex
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Attempt
from disttest.core.suite import Source, Suite
from disttest.runner.inputs import Inputs, with_flags
from disttest.runner.plan.decisions import decide, ids_in, sources_of
from disttest.runner.plan.make import collect
from disttest.runner.resume import defining_files
from disttest.runner.runner import Runner
from disttest.runner.suites.discovery import pytest_rules, suite_files
from disttest.runner.suites.manifest import find_suite
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.unskip.project_files import ProjectFiles, project_folders


class BlindSpot(NamedTuple):
    """A file in which a skip may have tests that cannot be tried. No file is known for a broken suite."""

    source: Source | None
    why: str


def why_blind(files: Sequence[CollectedFile]) -> dict[Source, str]:
    """The files whose tests are not all known, each with the cause."""
    has_tests = {file.source.path for file in files if file.tests}
    causes = {}
    for file in files:
        name = with_variant(file.source.file, file.source.variant)
        if file.ignored:
            causes[file.source] = f"pytest's configuration leaves {name} out"
        elif file.problem:
            what = "skips itself" if file.problem.outcome == "skipped" else "failed to import"
            causes[file.source] = f"{name} {what}: {file.problem.message}"
        elif not (file.tests or file.deselected) and file.source.path in has_tests:
            causes[file.source] = f"{name} defines no tests here"
    return causes


def place_of(source: Source, node: str) -> tuple[Path, str]:
    """What identifies a test under any root."""
    return source.path, node.partition("::")[2]


@dataclass(frozen=True)
class Inventory:
    """What this machine has collected."""

    machine: Machine
    files: Sequence[CollectedFile]
    """As each suite imports them."""
    selected: Sequence[PlannedTest]
    unselected: Sequence[PlannedTest] = ()
    """The tests of `files` that the given suites or ids leave out."""
    unopened: Sequence[Source] = ()
    """The files that were not collected."""
    plain: Sequence[CollectedFile] = ()
    """The files as pytest imports them without a suite. Only `--source` collects these."""
    broken_suite: str = ""
    """Why the files of some suite are unknown."""
    has_own_suites: bool = True
    """False where only shipped suites were collected, which say nothing about the project's own tests."""

    @cached_property
    def by_path(self) -> dict[Path, list[tuple[str, Source]]]:
        """The collected tests of each file. The id of one that is in no suite starts at the project's top."""
        tests: dict[Path, list[tuple[str, Source]]] = defaultdict(list)
        for file in self.files:
            tests[file.source.path] += ((test_id, file.source) for test_id in ids_in([file]))
        in_suites = {place_of(file.source, test.node) for file in self.files for test in file.tests}
        for source, node in ((file.source, test.node) for file in self.plain for test in file.tests):
            if place_of(source, node) not in in_suites:
                tests[source.path].append((node, source))
        return tests

    @cached_property
    def ids(self) -> set[str]:
        return {test_id for tests in self.by_path.values() for test_id, _ in tests}


class WholeProject:
    """The selected suites together with the project's others, and the skips in their source."""

    def __init__(self, selected: Inputs) -> None:
        self.selected = selected
        self._broken_suite = ""
        project, suites = selected.project, list(selected.suites)
        for manifest in project.own_files("suite"):
            if all(suite.manifest != manifest for suite in selected.suites):
                try:
                    suite = with_flags(find_suite(project, manifest), selected.spec)
                    suite_files(suite)
                    suites.append(suite)
                except InputError as error:
                    self._broken_suite = f"suite {manifest.stem} was not selected, and may have it ({error})"
        self.inputs = replace(selected, suites=suites, ids=())
        self.skips = SourceSkips.of(project, (suite.root for suite in suites))

    def read_files(self) -> ProjectFiles:
        project = self.inputs.project
        roots = [suite.root for suite in self.inputs.suites if not suite.shipped]
        roots += [project.root] if project.own_files("suite") else []
        tests = ((suite, path) for suite, paths in self.inputs.files for path in paths)
        defining = (each for suite, path in tests for each in defining_files(suite, path))
        return ProjectFiles(project_folders(roots), {*defining, *self.skips.modules.paths()})

    def take_inventory(
        self, runner: Runner, keep: Callable[[Source], bool], plain: Sequence[CollectedFile] = ()
    ) -> Inventory:
        """Collect the files that `keep` takes."""
        machine, files, unopened = collect(self.inputs, runner, keep)
        chosen = PatternIndex(self.selected.ids or ["*"])
        selected: list[PlannedTest] = []
        unselected: list[PlannedTest] = []
        seen = set()
        # Each suite is planned by itself, since suites that never run together may disagree about an id.
        for suite in self.inputs.suites:
            own = [file for file in files if file.source.suite is suite]
            for test in decide(own, machine, []).tests:
                if test.node != test.source.file and (test.id, test.source.path) not in seen:
                    seen.add((test.id, test.source.path))
                    is_selected = suite in self.selected.suites and chosen.covers(test.id)
                    (selected if is_selected else unselected).append(test)
        has_own = not all(suite.shipped for suite in self.inputs.suites) or bool(self._broken_suite)
        return Inventory(machine, files, selected, unselected, unopened, plain, self._broken_suite, has_own)

    def collect_plainly(self, runner: Runner, project: ProjectFiles) -> list[CollectedFile]:
        """As `pytest` would at the top of the project. A test file that it leaves out is `ignored`."""
        files: list[CollectedFile] = []
        for folder in project.folders:
            suite = Suite("(project)", folder, _testpaths(folder) or (".",))
            if any(replace(each, name=suite.name) == suite for each in self.inputs.suites):
                continue
            problem, found = None, []
            try:
                found = collect(replace(self.inputs, suites=[suite]), runner).files
            except CannotRun as error:  # A conftest.py may call pytest.exit for want of a suite's variable.
                problem = Attempt("failed", message=str(error))
            known = {file.source.path for file in found}
            rest = [path for path in project.test_files if folder in path.parents and path not in known]
            sources = sources_of(replace(suite, tests=(".",)), rest, runner.detect())
            files += found + [CollectedFile(each, problem=problem, ignored=not problem) for each in sources]
        return files


def _testpaths(folder: Path) -> tuple[str, ...]:
    patterns = pytest_rules(folder).testpaths
    paths = (
        folder / name
        for each in patterns
        for name in sorted(glob.glob(each, root_dir=folder, recursive=True))
    )
    return tuple(path.relative_to(folder).as_posix() for path in paths if path.is_relative_to(folder))
