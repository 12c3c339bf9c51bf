"""The skips that a project's test files hold or import, and the tests that each covers."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.gc_pause import gc_paused
from disttest.core.ids import split_id
from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.project import Project
from disttest.core.suite import Suite
from disttest.skips.source.calls import CallReader
from disttest.skips.source.classes import WrittenTests, origin
from disttest.skips.source.decorators import Decorator, read_declared
from disttest.skips.source.flags import flags_on
from disttest.skips.source.modules import Module, Modules
from disttest.skips.source.scan import scan
from disttest.skips.source.skip import SourceSkip

_HOLDS_TESTS = re.compile(r"\bdef test")


def names_in_ids(files: Iterable[tuple[Suite, Iterable[Path]]]) -> list[tuple[Path, str]]:
    """Each suite's files, with the names that they have in its ids."""
    return [(path, path.relative_to(suite.root).as_posix()) for suite, paths in files for path in paths]


class SourceSkips:
    """Owns the parsed files and their skips. A file is read when it is first asked about, and only then."""

    def __init__(self, roots: Iterable[Path], declared: Iterable[Decorator] = ()) -> None:
        self.modules = Modules(roots)
        self.written = WrittenTests(self.modules)
        self._reader = CallReader(self.modules, declared)
        self._skips: dict[Module, list[SourceSkip]] = {}
        self._by_origin: dict[str, list[SourceSkip]] = defaultdict(list)
        self._scanned_origins: set[str] = set()

    @classmethod
    def of(cls, project: Project, roots: Iterable[Path]) -> "SourceSkips":
        """`roots` are those of the suites, from which their files may import helpers."""
        folders = [*roots, project.root, Path.cwd(), project.root / "src"]
        return cls(folders, read_declared(project.defaults.skip_decorators))

    def in_file(self, path: Path) -> list[SourceSkip]:
        module = self.modules.get(path)
        if module and module not in self._skips:
            self._skips[module] = scan(module, self._reader)
            module.forget_bodies()
            for skip in self._skips[module]:
                for target in skip.targets:
                    self._by_origin[origin(module, target)].append(skip)
        return self._skips[module] if module else []

    def in_files(self, *paths: Path) -> list[SourceSkip]:
        with gc_paused():
            return [skip for path in paths for skip in self.in_file(path)]

    def within_reach(self, *paths: Path) -> list[SourceSkip]:
        """Those of some test files, and those on the tests of the modules that they may take tests from."""
        with gc_paused():
            return list(dict.fromkeys(skip for path in paths for skip in self._within_reach(path)))

    def _within_reach(self, path: Path) -> list[SourceSkip]:
        found = list(self.in_file(path))
        first = self.modules.get(path)
        queue, seen = [first] if first else [], {first}
        for module in queue:
            for imported in self.modules.imported_by(module):
                if not _may_hold_tests(imported, module.path):
                    continue
                other = self.modules.get(imported)
                if other and other not in seen and not _is_pytorchs_harness(other):
                    seen.add(other)
                    queue.append(other)
                    skips = self.in_file(imported) if _HOLDS_TESTS.search(other.text) else ()
                    found += (skip for skip in skips if any(skip.targets))
        return found

    def covering(self, path: Path, node: str, origins: Sequence[str] = ()) -> list[SourceSkip]:
        """The skips on a test of the file at `path`. Without `origins`, they are inferred from its name."""
        _, classes, name, _ = split_id(node)
        module = self.modules.get(path)
        if not origins and module and (written := self.written.find(module, classes, name)):
            origins = written.origins
        return [skip for skip in self._on(path, origins) if _concerns(skip, classes, name)]

    def on_tests(
        self, tests: Iterable[PlannedTest], files: Iterable[CollectedFile]
    ) -> list[tuple[PlannedTest, list[SourceSkip]]]:
        """Each test with the skips on it. `files` are those that the tests were planned from."""
        origins = {(file.source.path, test.node): test.origins for file in files for test in file.tests}
        with gc_paused():
            return [
                (
                    test,
                    self.covering(
                        test.source.path, test.node, origins.get((test.source.path, test.node), ())
                    ),
                )
                for test in tests
            ]

    def predicted(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        """The plan, in which a test that is certain to skip itself is a skip. It is only for showing."""

        def decided(test: PlannedTest, covering: Sequence[SourceSkip]) -> PlannedTest:
            for skip in covering if test.decision != "skip" else ():
                if (
                    skip.action == "skip"
                    and skip.is_exact
                    and skip.applies(flags_on(machine, test.settings.env))
                ):
                    reason = f"{skip.label}: {skip.reason}" if skip.reason else skip.label
                    return replace(test, decision="skip", reason=reason, skip_source="test", place=skip.place)
            return test

        return [decided(test, covering) for test, covering in self.on_tests(tests, files)]

    def tests_under(self, files: Iterable[tuple[Path, str]]) -> dict[SourceSkip, list[str]]:
        """The tests that each skip covers in these files, each given with its name in ids."""
        covered: dict[SourceSkip, list[str]] = defaultdict(list)
        for path, file in files:
            module = self.modules.get(path)
            for test in self.written.of(module) if module else []:
                node = test.node(file)
                for skip in self._on(path, test.origins):
                    covered[skip].append(f"{node}[*{skip.parameter}*]" if skip.parameter else node)
        return {skip: list(dict.fromkeys(tests)) for skip, tests in covered.items()}

    def _on(self, path: Path, origins: Sequence[str]) -> list[SourceSkip]:
        """The skips on the whole file, and those on these functions and classes, in any file."""
        found = [skip for skip in self.in_file(path) if "" in skip.targets]
        for each in origins:
            if (file := each.rpartition("::")[0]) not in self._scanned_origins:
                self._scanned_origins.add(file)
                self.in_file(Path(file))
            found += self._by_origin.get(each, ())
        return list(dict.fromkeys(found))


def _concerns(skip: SourceSkip, classes: Sequence[str], name: str) -> bool:
    if not skip.is_for_device_of(classes):
        return False
    return skip.parameter is None or f"-{skip.parameter}-" in f"-{name.partition('[')[2][:-1]}-"


def _may_hold_tests(imported: Path, importer: Path) -> bool:
    """Tests are inherited from helpers, so the library that is being tested need not be read."""
    return (
        imported.is_relative_to(importer.parent)
        or "test" in os.path.relpath(imported, importer.parent).lower()
    )


def _is_pytorchs_harness(module: Module) -> bool:
    return module.path.match("torch/testing/_internal/common_*.py") and not _HOLDS_TESTS.search(module.text)
