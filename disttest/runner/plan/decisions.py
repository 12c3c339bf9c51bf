"""The planner: tests, a machine and skiplists give a decision for each test."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.ids import Variant, make_variant, with_variant
from disttest.core.keywords import Keyword
from disttest.core.patterns import EVERYTHING, Pattern, PatternIndex, holders, literal, starred_names
from disttest.core.plan import CollectedFile, CollectedTest, PlannedTest
from disttest.core.skiplists import SkipIndex, Skiplist, SkipMatch
from disttest.core.suite import Isolation, Settings, Source, Suite
from disttest.core.text import nearest, some_of
from disttest.hardware.machine import Machine
from disttest.runner.plan.needs import ResolvedSettings, facts_for, resolve
from disttest.runner.protocol.names import SHARING_MARKS
from disttest.runner.suites.settings import apply_changes, read_mark


class Selection:
    """Ids as patterns. It remembers which of them have selected a test."""

    def __init__(self, ids: Sequence[str], real: Collection[str] = ()) -> None:
        """An id in `real` is a real test's, so a star in it is part of the name, as in `test_op[*]`."""
        self.ids = list(dict.fromkeys(ids))
        self._index = PatternIndex(literal(text) if text in real else text for text in self.ids)
        self._used: set[int] = set()
        self._by_path: dict[str, list[int]] = {}
        for position, pattern in enumerate(self._index.patterns):
            path = pattern.file
            self._by_path.setdefault(path if path and "*" not in path else "*", []).append(position)

    def selects(self, test_id: str) -> bool:
        found = self._index.find(test_id)
        self._used.update(found)
        return bool(found)

    def may_select(self, file: str, variant: Variant) -> bool:
        return any(True for _ in self._about(file, variant))

    def excuse(self, file: str, variant: Variant) -> None:
        """Count the ids that point into this file as used, since not all of its tests are known."""
        self._used.update(self._about(file, variant))

    def unused(self) -> list[str]:
        return [text for position, text in enumerate(self.ids) if position not in self._used]

    def _about(self, file: str, variant: Variant) -> Iterator[int]:
        for path in (*holders(file), "*"):
            for position in self._by_path.get(path, ()):
                pattern = self._index.patterns[position]
                if pattern.may_cover_file(file) and pattern.covers_variant(variant):
                    yield position


def ids_in(files: Iterable[CollectedFile]) -> Iterator[str]:
    return (with_variant(test.node, file.source.variant) for file in files for test in file.tests)


def deselected_in(files: Iterable[CollectedFile]) -> Iterator[str]:
    return (with_variant(node, file.source.variant) for file in files for node in file.deselected)


def files_near(pattern: Pattern, files: Iterable[CollectedFile]) -> list[CollectedFile]:
    """Those in which the pattern may cover a test."""
    return [file for file in files if pattern.may_cover_file(file.source.file)]


def no_such_test(text: str, files: Sequence[CollectedFile]) -> str:
    """Say that `text` matches no test, and name the nearest that it could have meant."""
    pattern = Pattern.parse(text)
    near = files_near(pattern, files)
    # The path is right if any file is near, and would make every name look alike.
    path = near[0].source.file if near and pattern.file == near[0].source.file else ""
    names = {
        name[len(path) :] for file in near or files for test in file.tests for name in holders(test.node)
    }
    close = nearest(pattern.node[len(path) :], names)
    if close is None or path + close == pattern.node:
        return f"{text!r} matches no test" + (" in that variant" if pattern.variant else "")
    return f"{text!r} matches no test; did you mean {with_variant(path + close, pattern.variant)!r}?"


def facts_of(test: PlannedTest, machine: Machine) -> dict[str, Any]:
    """The facts against which a planned test's conditions were judged."""
    return facts_for(
        machine, test.source.variant, test.settings.backend, test.world_size, test.settings.nodes
    )


def sources_of(
    suite: Suite, files: Sequence[Path], machine: Machine, ids: Sequence[str] = ()
) -> list[Source]:
    """What to import: each file in each variant, unless `ids`, `tests` or `exclude` rule it out."""
    # --timeout is for tests. Collecting a file may well take longer than the limit that suits them.
    flags = {name: value for name, value in suite.flags.items() if name != "timeout"}
    rules = _SuiteRules(replace(suite, flags=flags), machine)
    wanted = Selection(ids)
    variants = [
        make_variant(dict(zip(suite.matrix, row, strict=True))) for row in product(*suite.matrix.values())
    ]
    sources = []
    for path in files:
        file = path.relative_to(suite.root).as_posix()
        for variant in variants if suite.with_matrix is None or file in suite.with_matrix else [()]:
            is_wanted = (not ids or wanted.may_select(file, variant)) and rules.tests.may_select(
                file, variant
            )
            if is_wanted and not rules.exclude.covers(with_variant(file, variant)):
                resolved = rules.resolve_file(file, variant)
                sources.append(Source(suite, path, file, variant, resolved.settings, resolved.world_size))
    return sources


class Decisions(NamedTuple):
    tests: list[PlannedTest]
    warnings: list[str]
    """They name the suites and paths that were asked for, and have no tests."""


def decide(
    files: Sequence[CollectedFile],
    machine: Machine,
    skiplists: Sequence[Skiplist],
    *,
    suites: Sequence[Suite] = (),
    ids: Sequence[str] = (),
    keyword: str | None = None,
    only_listed: bool = False,
    check: bool = True,
) -> Decisions:
    """The selected tests, in the order of collection. `only_listed` keeps listed tests, entries lifted.

    `suites` are those that were collected whole, some of which may have no file. Without `check`, an id
    or a manifest may name tests that `files` lack.
    """
    planner = _Planner(files, machine, skiplists, ids, keyword, only_listed)
    planned: dict[str, PlannedTest] = {}
    for file in files:
        for test in planner.plan_file(file):
            first = planned.setdefault(test.id, test)
            if first is not test:
                _check_same(first, test)
    if check:
        planner.check_selection()
    warnings = [*(text for suite in suites for text in suite.warnings), *planner.empty_choices(suites)]
    return Decisions(list(planned.values()), warnings)


class _SuiteRules:
    """Which tests a suite selects, and their settings. These are cached, since most tests have the same."""

    def __init__(self, suite: Suite, machine: Machine) -> None:
        if suite.for_machine:
            suite = replace(suite, overrides=(*suite.overrides, *suite.for_machine(machine)))
        self.suite = suite
        self.tests = Selection(suite.tests)
        self.exclude = PatternIndex(suite.exclude)
        self._machine = machine
        self._overrides = PatternIndex(text for override in suite.overrides for text in override.tests)
        self._owners = [number for number, override in enumerate(suite.overrides) for _ in override.tests]
        self._resolved: dict[tuple[Any, ...], ResolvedSettings] = {}
        self.has_tests = False

    def selects(self, test_id: str) -> bool:
        included = self.suite.tests == (EVERYTHING,) or self.tests.selects(test_id)
        is_selected = included and not self.exclude.covers(test_id)
        self.has_tests |= is_selected
        return is_selected

    def resolve_file(self, file: str, variant: Variant) -> ResolvedSettings:
        return self.resolve(with_variant(file, variant), variant, CollectedTest(file))

    def resolve(self, test_id: str, variant: Variant, test: CollectedTest) -> ResolvedSettings:
        overrides = tuple(dict.fromkeys(self._owners[position] for position in self._overrides.find(test_id)))
        is_independent = SHARING_MARKS.isdisjoint(test.marks)
        key = (variant, overrides, repr(test.settings), test.takes_device, test.shares_ranks, is_independent)
        if key not in self._resolved:
            settings = self._settings(test, overrides, is_independent)
            self._resolved[key] = resolve(
                settings, variant, self._machine, self.suite.root, test.takes_device
            )
        return self._resolved[key]

    def _settings(self, test: CollectedTest, overrides: Sequence[int], is_independent: bool) -> Settings:
        changes = [*(self.suite.overrides[number].changes for number in overrides), self.suite.flags]
        if test.settings is not None:
            file, _, name = test.node.partition("::")
            place = shown(self.suite.root / file) + (f":{test.line}" if test.line else "")
            changes.insert(0, read_mark(test.settings, f"{place}: mark of {name}", self.suite.matrix))
        settings = reduce(apply_changes, changes, self.suite.settings)
        is_marked = test.settings is not None and settings.launch == "ranks" and is_independent
        usual: Isolation = "class" if test.shares_ranks else "test" if is_marked else "session"
        return replace(settings, isolation=settings.isolation or usual)


class _Planner:
    """Decides file by file, and notes on the way which ids and patterns have matched a test."""

    def __init__(
        self,
        files: Sequence[CollectedFile],
        machine: Machine,
        skiplists: Sequence[Skiplist],
        ids: Sequence[str],
        keyword: str | None,
        only_listed: bool,
    ) -> None:
        self._files = files
        self._wanted = Selection(ids, starred_names(ids_in(files))) if ids else None
        self._deselected = Selection(ids)
        self._keyword = Keyword(keyword) if keyword else None
        self._only_listed = only_listed
        suites = {_suite_key(file.source.suite): file.source.suite for file in files}
        self._rules = {key: _SuiteRules(suite, machine) for key, suite in suites.items()}
        self._skips = {
            shipped: SkipIndex(each for each in skiplists if shipped or not each.shipped_suites_only)
            for shipped in {suite.shipped for suite in suites.values()}
        }

    def plan_file(self, file: CollectedFile) -> Iterator[PlannedTest]:
        source = file.source
        rules, skips = self._rules[_suite_key(source.suite)], self._skips[source.suite.shipped]
        whole = rules.resolve_file(source.file, source.variant)
        if file.problem or whole.unmet:
            rules.tests.excuse(source.file, source.variant)
        if file.problem:
            rules.has_tests = True
            if self._wanted:
                self._wanted.excuse(source.file, source.variant)
            if not self._only_listed or skips.may_list_file(source.file, whole.facts, source.path):
                yield self._stand_in(file, whole, skips)
        for test_id in filter(rules.selects, deselected_in([file])):
            self._deselected.selects(test_id)
        for test in file.tests:
            test_id = with_variant(test.node, source.variant)
            if not rules.selects(test_id):
                continue
            if self._wanted and not self._wanted.selects(test_id):
                continue
            if self._keyword and not self._keyword.holds(test_id, test.marks):
                continue
            resolved = rules.resolve(test_id, source.variant, test)
            if resolved.settings.pytest_args != source.settings.pytest_args:
                raise InputError(
                    f"{test_id} has its own `pytest_args`, but pytest takes them before any import; "
                    "give them to the whole file, in the manifest"
                )
            listing = skips.find(test_id, resolved.facts, source.path)
            if listing or not self._only_listed:
                yield self._decide(test_id, test.node, source, resolved, listing)

    def _decide(
        self, test_id: str, node: str, source: Source, resolved: ResolvedSettings, listing: SkipMatch | None
    ) -> PlannedTest:
        entry, listed = listing or (None, None)
        known = (test_id, node, source, resolved.settings, resolved.world_size)
        in_force = None if self._only_listed else entry
        if in_force and in_force.action == "skip":
            return PlannedTest(*known, "skip", in_force.reason, "skiplist", entry, listed)
        if resolved.unmet:
            return PlannedTest(*known, "skip", resolved.unmet, "requirement", entry, listed)
        if in_force:
            return PlannedTest(*known, in_force.action, in_force.reason, None, entry, listed)
        return PlannedTest(*known, entry=entry, listed=listed)

    def _stand_in(self, file: CollectedFile, whole: ResolvedSettings, skips: SkipIndex) -> PlannedTest:
        """The one test that stands for a file that failed to import or skipped itself."""
        source, problem = file.source, file.problem
        file_id = with_variant(source.file, source.variant)
        listing = skips.find(file_id, whole.facts, source.path)
        test = self._decide(file_id, source.file, source, whole, listing)
        if test.decision == "skip":
            return test
        if problem and problem.outcome == "skipped":
            return replace(test, decision="skip", reason=problem.message, skip_source="test", problem=problem)
        return replace(test, problem=problem)

    def _unused(self, wanted: Selection, *, deselected: bool) -> list[str]:
        """The ids without a test: those whose tests pytest has deselected, or the others."""
        unknown = set(self._deselected.unused())
        return [text for text in wanted.unused() if (text not in unknown) == deselected]

    def check_selection(self) -> None:
        """Refuse an id that matches nothing: a typo or a renamed test must not give a green run."""
        if self._wanted:
            for text in self._unused(self._wanted, deselected=False):
                pattern = Pattern.parse(text)
                near = files_near(pattern, self._files)
                if any(map(pattern.covers, ids_in(near))):
                    raise InputError(f"{text!r} is left out by the suite's `tests` or `exclude`")
                if "::" in pattern.node or pattern.is_wildcard or not near:
                    raise InputError(no_such_test(text, self._files))
            return  # The ids have narrowed what was collected, so the manifests cannot be judged.
        for key, rules in self._rules.items():
            files = [file for file in self._files if _suite_key(file.source.suite) == key]
            for text in rules.tests.unused():
                pattern = Pattern.parse(text)
                near = files_near(pattern, files)
                # What pytest leaves out exists all the same, and gets the warning of `empty_choices`.
                if any(file.ignored for file in near) or any(map(pattern.covers, deselected_in(near))):
                    continue
                if near and ("::" in pattern.node or pattern.file is None) and pattern.node != "*":
                    raise InputError(rules.suite.place("tests", text) + no_such_test(text, files))

    def empty_choices(self, suites: Sequence[Suite]) -> Iterator[str]:
        """Warnings for paths and suites without tests. They are no errors, since pytest accepts them."""
        if self._wanted:
            if unused := self._unused(self._wanted, deselected=False):
                yield f"found no test in {some_of(unused, 10)}"
            if named := [text for text in self._unused(self._wanted, deselected=True) if "::" in text]:
                yield f"pytest's options or hooks deselect {some_of(named, 10)}"
            return
        for suite in suites:
            rules = self._rules.get(_suite_key(suite))
            if rules is None or not rules.has_tests:
                yield f"found no test in the suite {suite.name}, whose root is {shown(suite.root)}"
            elif suite.tests != (EVERYTHING,) and not suite.is_pytorchs and (unused := rules.tests.unused()):
                yield f"{suite.place('tests', unused[0])}found no test in {some_of(unused, 10)}"


def _suite_key(suite: Suite) -> tuple[str, Path | None]:
    return suite.name, suite.manifest


def _check_same(first: PlannedTest, second: PlannedTest) -> None:
    """An id gets one result, so two suites that both have it must mean the same test."""
    keys = [key for key, value in vars(first.settings).items() if getattr(second.settings, key) != value]
    if first.source.path != second.source.path:
        difference = f"is {shown(first.source.path)} in one and {shown(second.source.path)} in the other"
    elif keys:
        difference = f"has another {' and '.join(keys)} in each"
    else:
        return
    raise InputError(
        f"{first.id} is in the suites {first.source.suite.name} and {second.source.suite.name}, and "
        f"{difference}; run them apart, or exclude it from one"
    )
