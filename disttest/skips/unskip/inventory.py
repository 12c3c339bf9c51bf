"""The files and tests of the whole project. A skip may cover any of them, whichever were selected."""

import glob
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from disttest.core.errors import CannotRun, InputError
from disttest.core.ids import split_path, with_variant
from disttest.core.patterns import Pattern, PatternIndex
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Attempt
from disttest.core.suite import Settings, Source, Suite
from disttest.hardware.machine import Machine
from disttest.runner.inputs import Inputs, with_flags
from disttest.runner.plan.decisions import decide, ids_in, sources_of
from disttest.runner.plan.make import CollectedFiles, collect
from disttest.runner.resume import defining_files
from disttest.runner.runner import Runner
from disttest.runner.suites.discovery import (
    CONFIGURATION_FILES,
    find_test_files,
    pytest_rules,
    python_files,
    suite_files,
)
from disttest.runner.suites.manifest import find_suite
from disttest.skips.source.inventory import SourceSkips, names_in_ids
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.computed_imports import computed_imports

# An import, from its keyword to the end of its statement. Text is searched, since a file may not parse.
_IMPORT = re.compile(rb"(?:import(?:\b|_|orskip)|pytest_plugins)(?:\([^)]*\)|\[[^]]*\]|\\\r?\n|.)*")
_BY_COMPUTED_NAME = re.compile(
    rb"(?:import_module|__import__)\((?!\s*['\"][\w.]+['\"]\s*[,)])|spec_from_file_location|runpy"
)
_HOOK_THAT_READS_MARKS = re.compile(rb"(?s)(?=.*def pytest_).*(?:_marker|\.keywords|pytestmark|__unittest_)")
_TOP = (*CONFIGURATION_FILES, "setup.py", ".git")


TestInFile = tuple[Path | None, str]
"""A test's file and its id, since suites with different roots may give one id to different tests."""


def project_folders(roots: Collection[Path]) -> list[Path]:
    """For each root the top of its project, which is the root itself where nothing marks another."""
    tops = {
        next((up for up in (root, *root.parents) if any(os.path.exists(up / name) for name in _TOP)), root)
        for root in roots
    }
    return sorted(top for top in tops if tops.isdisjoint(top.parents))


class ProjectFiles:
    """Reads each file once, when it is made. `others` are files that may lie outside the folders."""

    def __init__(self, folders: Collection[Path], others: Iterable[Path]) -> None:
        self.folders = folders
        self.test_files = [path for folder in folders for path in find_test_files(folder)]
        self.digests: dict[Path, str] = {}
        self._naming: dict[bytes, set[Path]] = defaultdict(set)
        """By word, the files in whose imports it stands."""
        self._below: dict[Path, set[Path]] = defaultdict(set)
        self._computing: dict[Path, set[str]] = {}
        """The files that import by a computed name, each with how those names start."""
        self._hooks: set[Path] = set()
        self._with_tests = {path.parent for path in self.test_files}
        self.importers = cache(self._importers)
        self._real_path = cache(lambda path: Path(os.path.realpath(path)))
        sources = (path for folder in folders for path in python_files(folder))
        settings = (folder / name for folder in folders for name in CONFIGURATION_FILES)
        for path in filter(os.path.isfile, {*sources, *settings, *self.test_files, *others}):
            with suppress(OSError):
                self._note(path, path.read_bytes())

    def _note(self, path: Path, data: bytes) -> None:
        self.digests[path] = hashlib.blake2s(data, digest_size=8).hexdigest()
        for folder in path.parents:
            self._below[folder].add(path)
        for found in _IMPORT.finditer(data):
            statement = data[data.rfind(b"\n", 0, found.start()) + 1 : found.end()]
            for word in re.findall(rb"[\w\x80-\xff]+", statement):
                self._naming[word].add(path)
        if path.name == "conftest.py" and _HOOK_THAT_READS_MARKS.match(data):
            self._hooks.add(path)
        if (path.parent in self._with_tests or path.name == "conftest.py") and _BY_COMPUTED_NAME.search(data):
            self._computing[path] = computed_imports(data, is_helper=path not in self.test_files)

    def _importers(self, module: Path) -> set[Path]:
        """It, and the files that import a module of its name, directly or through others.

        Only the name counts, since what it stands for depends on `sys.path`. A `conftest.py` or
        an `__init__.py` counts as imported by all the files below it.
        """
        found, queue = {module}, [module]
        for path in queue:
            name = path.parent.name if path.stem == "__init__" else path.stem
            new = self._naming.get(os.fsencode(name), set()) - found
            if path.stem in ("conftest", "__init__"):
                new |= self._below[path.parent] - found
            found |= new
            queue += new
        return found

    def imports(self, file: Path, module: Path) -> bool:
        """`module` is a real path."""
        return not self.importers(module).isdisjoint((file, self._real_path(file)))

    def why_it_may_import(self, file: Path, module: Path) -> str:
        """Empty where its text shows whether it does."""
        if file not in self.digests:
            return "its imports cannot be read"
        parts = module.with_suffix("").parts
        names = (".".join(parts[at:]) for at in range(len(parts)))
        starts = tuple(self._computing.get(file, ()))
        return "it imports by a computed name" if starts and any(n.startswith(starts) for n in names) else ""

    def reach_of(self, skips: Iterable[SourceSkip]) -> Callable[[Source], bool]:
        """Which files may have tests under these skips, or tests that a hook treats by these skips' marks."""
        found: set[Path] = set()
        for module in {skip.path for skip in skips}:
            found |= self.importers(module)
            found.update(*(self.importers(x) for x in self._computing if self.why_it_may_import(x, module)))
        found.update(*[self.importers(hook) for hook in self._hooks if self.importers(hook) & found])

        def is_reached(source: Source) -> bool:
            is_unknown = bool(found) and source.path not in self.digests
            return is_unknown or not found.isdisjoint((source.path, self._real_path(source.path)))

        return is_reached

    def stamp(self, skip: SourceSkip) -> str:
        """Equal in two checkouts if its file, and the project's files that import it, have the same text."""
        reach = ((top, path) for top in self.folders for path in self.importers(skip.path))
        texts = {(str(x.relative_to(top)), self.digests.get(x)) for top, x in reach if top in x.parents}
        place = (str(skip.path.relative_to(top)) for top in self.folders if top in skip.path.parents)
        about = next(place, ""), skip.span, sorted(texts)
        return hashlib.blake2s(skip.module.data + repr(about).encode(), digest_size=8).hexdigest()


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
    def by_path(self) -> dict[Path, dict[str, Source]]:
        """The ids of each file's collected tests. That of one in no suite starts at the project's top."""
        tests: dict[Path, dict[str, Source]] = defaultdict(dict)
        for file in self.files:
            tests[file.source.path] |= dict.fromkeys(ids_in([file]), file.source)
        in_suites = {place_of(file.source, test.node) for file in self.files for test in file.tests}
        for source, node in ((file.source, test.node) for file in self.plain for test in file.tests):
            if place_of(source, node) not in in_suites:
                tests[source.path][node] = source
        return tests

    @cached_property
    def by_name(self) -> dict[str, set[tuple[str, Path]]]:
        """For each name that a file has in ids, the suites that use it, each with the file that it means."""
        files = defaultdict(set)
        for source in (*(file.source for file in (*self.plain, *self.files)), *self.unopened):
            files[source.file].add((source.suite.name, source.path))
        return files


class WholeProject:
    """The selected suites together with the project's others, and the skips in their source."""

    def __init__(self, selected: Inputs, *, in_suites: bool = True) -> None:
        """With `in_suites`, a path stands for its tests as the suites run them, where any does."""
        self.selected = selected
        self._paths = [suite for suite in selected.suites if in_suites and not suite.manifest]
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

    @cached_property
    def named(self) -> list[tuple[Suite, list[Path]]]:
        """The files of the selected suites in which the given ids may cover a test."""
        patterns, named = [Pattern.parse(each) for each in self.selected.ids or ["*"]], []
        for suite, paths in self.selected.files:
            own = names_in_ids([(suite, paths)])
            named.append(
                (suite, [path for path, name in own if any(x.may_cover_file(name) for x in patterns)])
            )
        return named

    def is_named(self, test: PlannedTest) -> bool:
        """Whether the given paths and ids select it, under whichever name its suite has for its file."""
        names, chosen = self._chosen
        return (name := names.get(test.source.path)) is not None and chosen.covers(
            name + split_path(test.id)[1]
        )

    @cached_property
    def _chosen(self) -> tuple[dict[Path, str], PatternIndex]:
        return dict(names_in_ids(self.selected.files)), PatternIndex(self.selected.ids or ["*"])

    def files_without_a_suite(self, machine: Machine) -> list[Source]:
        """Where no manifest says which tests the project has, all the test files that were not selected."""
        project, suites = self.inputs.project, self.inputs.suites
        if project.own_files("suite") or any(suite.manifest and not suite.shipped for suite in suites):
            return []
        known = {path for _, paths in self.inputs.files for path in paths}
        roots = {project.root, *(suite.root for suite in self._paths)}
        sources = []
        for root in sorted(each for each in roots if roots.isdisjoint(each.parents)):
            others = [path for path in find_test_files(root) if path not in known]
            sources += sources_of(Suite("(project)", root, (".",)), others, machine)
        return sources

    def read_files(self) -> ProjectFiles:
        project = self.inputs.project
        roots = [suite.root for suite in self.inputs.suites if not suite.shipped]
        roots += [project.root] if project.own_files("suite") else []
        tests = ((suite, path) for suite, paths in self.inputs.files for path in paths)
        defining = (each for suite, path in tests for each in defining_files(suite, path))
        return ProjectFiles(project_folders(roots), {*defining, *self.skips.modules.parsed})

    def collect_around(self, runner: Runner, files: ProjectFiles, skips: Iterable[SourceSkip]) -> Inventory:
        """Collect the files within reach of these skips, both plainly and in their suites."""
        keep = files.reach_of(skips)
        plain = self.collect_plainly(runner, files, keep)
        return replace(self.take_inventory(runner, keep), plain=plain)

    def collect(self, runner: Runner, keep: Callable[[Source], bool]) -> CollectedFiles:
        """The files that `keep` takes. One that has tests only in a suite does not count by its path."""
        machine, files, unopened = collect(self.inputs, runner, keep)
        in_suites = {each.source.path for each in files if each.tests and each.source.suite.manifest}
        needless = {
            x.source
            for x in files
            if x.source.suite in self._paths and not x.tests and x.source.path in in_suites
        }
        return CollectedFiles(machine, [each for each in files if each.source not in needless], unopened)

    def take_inventory(self, runner: Runner, keep: Callable[[Source], bool]) -> Inventory:
        machine, files, unopened = self.collect(runner, keep)
        selected: list[PlannedTest] = []
        unselected: list[PlannedTest] = []
        seen, places = set(), set()
        # Each suite is planned by itself, since suites that never run together may disagree about an id.
        for suite in sorted(self.inputs.suites, key=self._paths.__contains__):
            own = [file for file in files if file.source.suite is suite]
            is_given, is_path = suite in self.selected.suites, suite in self._paths
            for test in decide(own, machine, []).tests:
                key, place = (test.id, test.source.path), place_of(test.source, test.node)
                if test.node == test.source.file or key in seen or (is_path and place in places):
                    continue
                seen.add(key)
                places.add(place)
                is_selected = (
                    self.is_named(test) if self._paths else is_given and self._chosen[1].covers(test.id)
                )
                (selected if is_selected else unselected).append(test)
        has_own = not all(suite.shipped for suite in self.inputs.suites) or bool(self._broken_suite)
        return Inventory(machine, files, selected, unselected, unopened, (), self._broken_suite, has_own)

    def collect_plainly(
        self, runner: Runner, project: ProjectFiles, keep: Callable[[Source], bool]
    ) -> list[CollectedFile]:
        """As `pytest` would at the top of the project. A test file that it leaves out is `ignored`."""
        files: list[CollectedFile] = []
        for folder in project.folders:
            suite = Suite("(project)", folder, _testpaths(folder) or (".",))
            if any(replace(each, name=suite.name) == suite for each in self.inputs.suites):
                continue
            own = [path for path in project.test_files if folder in path.parents]
            if not (
                wanted := list(filter(keep, sources_of(replace(suite, tests=(".",)), own, runner.detect())))
            ):
                continue
            # A conftest.py acts on the whole session, so those of other folders stay out.
            others = {path.parent for path in project.digests if path.name == "conftest.py"}
            others = others.difference(*(source.path.parents for source in wanted))
            suite = replace(
                suite, settings=Settings(pytest_args=tuple(f"--ignore={x}" for x in sorted(others)))
            )
            problem, found = None, []
            try:
                found = collect(replace(self.inputs, suites=[suite]), runner, keep).files
            except CannotRun as error:  # A conftest.py may call pytest.exit for want of a suite's variable.
                problem = Attempt("failed", message=str(error))
            known = {file.source.path for file in found}
            sources = (source for source in wanted if source.path not in known)
            files += found + [CollectedFile(each, problem=problem, ignored=not problem) for each in sources]
        return files


def _testpaths(folder: Path) -> tuple[str, ...]:
    found = (
        sorted(glob.glob(each, root_dir=folder, recursive=True)) for each in pytest_rules(folder).testpaths
    )
    paths = (folder / name for names in found for name in names)
    return tuple(path.relative_to(folder).as_posix() for path in paths if path.is_relative_to(folder))
