"""The skips that a project's test files hold or import, and the tests that each covers."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from disttest.core.files import shown
from disttest.core.gc_pause import gc_paused
from disttest.core.ids import split_id
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.project import Project
from disttest.core.suite import Suite
from disttest.skips.source.decorators import CallReader, Decorator, read_declared
from disttest.skips.source.modules import Function, Module, Modules, statements_in
from disttest.skips.source.scan import scan
from disttest.skips.source.skip import SourceSkip

_DEVICE = re.compile("|[A-Z]{3,4}|PRIVATEUSE1|Meta|Lazy")
"""What PyTorch appends to the name of a class when it generates it for a device, if anything."""
_MAX_ANCESTORS = 100
"""Through how many generations a class's bases are read, since that recurses."""
_HARNESSES = ("unittest.", "torch.testing._internal.common_")


class WrittenTest(NamedTuple):
    classes: tuple[str, ...]
    name: str
    origins: tuple[str, ...]
    """Where it and its classes are written, as in `CollectedTest`."""

    def node(self, file: str) -> str:
        return "::".join((file, *self.classes, self.name))


@dataclass(frozen=True)
class _Class:
    lineage: tuple[str, ...] = ()
    """The origins of the class and its bases."""
    methods: tuple[tuple[str, str], ...] = ()
    """The name and origin of each of its tests."""
    is_test_case: bool = False


def origin(module: Module, qualified_name: str) -> str:
    return f"{module.path}::{qualified_name}"


class WrittenTests:
    """Finds the tests that a file defines or inherits, by its syntax tree and pytest's default names."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._classes: dict[str, _Class] = {}
        self._by_name = cache(lambda module: {test[:2]: test for test in self._in(module, module.tree.body)})

    def of(self, path: Path) -> Collection[WrittenTest]:
        return self._by_name(module).values() if (module := self._modules.get(path)) else ()

    def find(self, path: Path, classes: Sequence[str], name: str) -> WrittenTest | None:
        """PyTorch generates `TestXCUDA.test_a_cuda_int8` from `TestX.test_a`: the longest start counts."""
        tests = self._by_name(module) if (module := self._modules.get(path)) else {}
        words = name.partition("[")[0].split("_")
        last = classes[-1] if classes else ""
        generic = (last[:end] for end in range(len(last), 0, -1) if _DEVICE.fullmatch(last[end:]))
        for scope in [(*classes[:-1], each) for each in generic] or [()]:
            for length in range(len(words), 0, -1):
                if test := tests.get((scope, "_".join(words[:length]))):
                    return test
        return None

    def _in(
        self,
        module: Module,
        body: Sequence[ast.stmt],
        outer: tuple[str, ...] = (),
        lineage: tuple[str, ...] = (),
    ) -> Iterator[WrittenTest]:
        for node in statements_in(body):
            if isinstance(node, Function) and not outer and node.name.startswith("test"):
                yield WrittenTest((), node.name, (origin(module, node.name),))
            elif isinstance(node, ast.ClassDef):
                names = (*outer, node.name)
                cls = self._class(module, ".".join(names), node)
                if cls.is_test_case or node.name.startswith("Test"):
                    around = (*cls.lineage, *lineage)
                    yield from (WrittenTest(names, name, (home, *around)) for name, home in cls.methods)
                    yield from self._in(module, node.body, names, around)

    def _class(self, module: Module, name: str, node: ast.ClassDef, depth: int = 0) -> _Class:
        if (key := origin(module, name)) not in self._classes:
            self._classes[key] = _Class()  # A class may be named after its own base.
            bases = [self._base(module, name, each, depth) for each in node.bases]
            functions = (each.name for each in statements_in(node.body) if isinstance(each, Function))
            methods = {each: f"{key}.{each}" for each in functions if each.startswith("test")}
            for base in bases:
                methods = {**dict(base.methods), **methods}
            # A base that several classes share comes after all of them, as when Python looks for a method.
            backwards = dict.fromkeys(each for base in reversed(bases) for each in reversed(base.lineage))
            is_test_case = any(base.is_test_case for base in bases)
            self._classes[key] = _Class((key, *reversed(backwards)), (*methods.items(),), is_test_case)
        return self._classes[key]

    def _base(self, module: Module, child: str, base: ast.expr, depth: int) -> _Class:
        """From its definition, where that is found and is worth reading. Else from what its name tells."""
        spelled = module.dotted(base) or ""
        if spelled.endswith("TestCase") and spelled.startswith(_HARNESSES):
            return _Class(is_test_case=True)
        sibling = f"{child.rpartition('.')[0]}.{spelled}"
        for home, name in filter(None, ((module, sibling), self._modules.definition(module, base))):
            if depth < _MAX_ANCESTORS and (node := _class_named(home, name)):
                return self._class(home, name, node, depth + 1)
        return _Class(is_test_case="Test" in spelled)


def _class_named(module: Module, name: str) -> ast.ClassDef | None:
    first, *rest = name.split(".")
    node = module.definitions.get(first)
    for part in rest:
        inside = statements_in(node.body) if isinstance(node, ast.ClassDef) else ()
        node = next((each for each in inside if isinstance(each, ast.ClassDef) and each.name == part), None)
    return node if isinstance(node, ast.ClassDef) else None


_HOLDS_TESTS = re.compile(r"\bdef test")


def names_in_ids(files: Iterable[tuple[Suite, Iterable[Path]]]) -> list[tuple[Path, str]]:
    """Each suite's files, with the names that they have in its ids."""
    return [(path, path.relative_to(suite.root).as_posix()) for suite, paths in files for path in paths]


class SourceSkips:
    """Owns the parsed files and their skips. A file is read when it is first asked about, and only then."""

    def __init__(self, roots: Iterable[Path], declared: Iterable[Decorator] = ()) -> None:
        self.modules = Modules(roots)
        self.written = WrittenTests(self.modules)
        self.reader = CallReader(self.modules, declared)
        self._skips: dict[Module, list[SourceSkip]] = {}
        self._by_origin: dict[str, list[SourceSkip]] = defaultdict(list)
        self._scan_once = cache(lambda file: self.in_file(Path(file)))

    @classmethod
    def of(cls, project: Project, roots: Iterable[Path]) -> "SourceSkips":
        """`roots` are those of the suites, from which their files may import helpers."""
        folders = [*roots, project.root, Path.cwd(), project.root / "src"]
        return cls(folders, read_declared(project.defaults.skip_decorators))

    def in_file(self, path: Path) -> list[SourceSkip]:
        module = self.modules.get(path)
        if module and module not in self._skips:
            self._skips[module] = scan(module, self.reader)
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
                if not may_hold_tests(imported, module.path):
                    continue
                other = self.modules.get(imported)
                if other and other not in seen and not _is_pytorchs_harness(other):
                    seen.add(other)
                    queue.append(other)
                    skips = self.in_file(imported) if _HOLDS_TESTS.search(other.text) else ()
                    found += (skip for skip in skips if any(skip.targets))
        return found

    def matching(
        self,
        files: Sequence[tuple[Suite, Sequence[Path]]],
        patterns: Sequence[str],
        *,
        own_only: bool = False,
    ) -> dict[SourceSkip, tuple[Suite, list[str]]]:
        """The skips within reach of these files that fit a pattern, or all, each with its suite and tests."""
        suites: dict[SourceSkip, Suite] = {}
        for suite, paths in files:
            for skip in self.in_files(*paths) if own_only else self.within_reach(*paths):
                suites.setdefault(skip, suite)
        covered = self.tests_under(names_in_ids(files))
        tests = {skip: covered.get(skip) or _as_written(skip, suite) for skip, suite in suites.items()}
        return {
            skip: (suite, tests[skip])
            for skip, suite in suites.items()
            if not patterns or any(skip.matches(each, tests[skip]) for each in patterns)
        }

    def covering(self, path: Path, node: str, origins: Sequence[str] = ()) -> list[SourceSkip]:
        """The skips on a test of the file at `path`. Without `origins`, they are inferred from its name."""
        _, classes, name, _ = split_id(node)
        if not origins and (written := self.written.find(path, classes, name)):
            origins = written.origins
        return [skip for skip in self._on(path, origins) if _concerns(skip, classes, name)]

    def on_tests(
        self, tests: Iterable[PlannedTest], files: Iterable[CollectedFile]
    ) -> list[tuple[PlannedTest, list[SourceSkip]]]:
        """Each test with the skips on it. `files` are those that the tests were planned from."""
        origins = {(file.source.path, test.node): test.origins for file in files for test in file.tests}
        places = ((test, (test.source.path, test.node)) for test in tests)
        with gc_paused():
            return [(test, self.covering(*place, origins.get(place, ()))) for test, place in places]

    def tests_under(self, files: Iterable[tuple[Path, str]]) -> dict[SourceSkip, list[str]]:
        """The tests that each skip covers in these files, each given with its name in ids."""
        covered: dict[SourceSkip, list[str]] = defaultdict(list)
        for path, file in files:
            for test in self.written.of(path):
                node = test.node(file)
                for skip in self._on(path, test.origins):
                    covered[skip].append(f"{node}[*{skip.parameter}*]" if skip.parameter else node)
        return {skip: list(dict.fromkeys(tests)) for skip, tests in covered.items()}

    def _on(self, path: Path, origins: Sequence[str]) -> list[SourceSkip]:
        """The skips on the whole file, and those on these functions and classes, in any file."""
        found = [skip for skip in self.in_file(path) if "" in skip.targets]
        for each in origins:
            self._scan_once(each.rpartition("::")[0])
            found += self._by_origin.get(each, ())
        return list(dict.fromkeys(found))


def _as_written(skip: SourceSkip, suite: Suite) -> list[str]:
    """The tests of a skip whose tests are made at import, or in files that were not read."""
    root = Path(os.path.realpath(suite.root))
    file = skip.path.relative_to(root).as_posix() if skip.path.is_relative_to(root) else shown(skip.path)
    return [skip.pattern] if skip.pattern else skip.written_as(file) if skip.targets else []


def _concerns(skip: SourceSkip, classes: Sequence[str], name: str) -> bool:
    if not skip.is_for_device_of(classes):
        return False
    return skip.parameter is None or f"-{skip.parameter}-" in f"-{name.partition('[')[2][:-1]}-"


def may_hold_tests(imported: Path, importer: Path) -> bool:
    """Tests are inherited from helpers, so the library that is being tested need not be read."""
    folder = importer.parent
    return imported.is_relative_to(folder) or "test" in os.path.relpath(imported, folder).lower()


def _is_pytorchs_harness(module: Module) -> bool:
    return module.path.match("torch/testing/_internal/common_*.py") and not _HOLDS_TESTS.search(module.text)
