"""`disttest check`: first each file of a project, then the files together, and last the collected tests."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple, TypeVar

from disttest.core.config.conditions import Condition
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.ids import split_path, with_variant
from disttest.core.patterns import EVERYTHING, Pattern, PatternIndex, has_wildcard
from disttest.core.plan import CollectedFile
from disttest.core.project import FOLDERS, name_of_file
from disttest.core.roots import Roots
from disttest.core.skiplists import ACTION_ORDER, Entry, SkipIndex, Skiplist, SkipMatch, listings_in
from disttest.core.suite import Suite
from disttest.hardware.machine import Machine
from disttest.runner.inputs import Inputs, project_of, with_flags
from disttest.runner.plan.decisions import decide, deselected_in, files_near, ids_in, no_such_test, sources_of
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import CONFIGURATION_FILES, find_test_files, suite_files
from disttest.runner.suites.lost_paths import LostPaths
from disttest.runner.suites.manifest import find_suite

_Value = TypeVar("_Value")


class Redundancy(NamedTuple):
    """A listed test that never decides anything, and the one that makes it so."""

    listing: SkipMatch
    by: SkipMatch


def find_redundant(skiplists: Sequence[Skiplist]) -> tuple[list[Redundancy], list[Redundancy]]:
    """Duplicates, and listed tests that a wider or stronger entry shadows wherever they apply."""
    index = SkipIndex(skiplists)
    listings = listings_in(skiplists)
    order = {id(listed): position for position, (_, listed) in enumerate(listings)}
    paths, patterns = {}, {}
    for _, listed in listings:
        pattern = Pattern.parse(listed.pattern)
        # Where its path names one thing, it is compared under that thing's longest name.
        if pattern.file and len(named := index.roots.paths_named(pattern.file)) == 1:
            paths[listed.pattern], name = named[0], (*index.roots.names_of(named[0]), pattern.file)[0]
            pattern = pattern._replace(node=name + pattern.node.removeprefix(pattern.file))
        patterns[listed.pattern] = pattern
    spelled_alike: defaultdict[Pattern, list[SkipMatch]] = defaultdict(list)
    for listing in listings:
        spelled_alike[patterns[listing[1].pattern]].append(listing)

    duplicates, shadowed = [], []
    for entry, listed in listings:
        pattern = patterns[listed.pattern]
        # Read as an id, a pattern is covered by the patterns that cover all that it does.
        wider = index.all(with_variant(pattern.node, pattern.variant), paths.get(listed.pattern))
        for other_entry, other in chain(spelled_alike[pattern], wider):
            theirs = patterns[other.pattern]
            # These would take the pattern's wildcard for a star of the name.
            takes_stars = theirs.pytorch_name or r"\*" in other.pattern
            undecidable = theirs != pattern and takes_stars and pattern.is_wildcard
            if other is listed or undecidable or not _gives_way(entry, other_entry):
                continue
            found = Redundancy((entry, listed), (other_entry, other))
            if theirs != pattern or not _gives_way(other_entry, entry):
                shadowed.append(found)
                break
            if order[id(other)] < order[id(listed)]:
                duplicates.append(found)
                break
    return duplicates, shadowed


def _gives_way(entry: Entry, other: Entry) -> bool:
    """Whether `other` applies wherever `entry` does, with an action at least as strong."""
    if ACTION_ORDER[other.action] > ACTION_ORDER[entry.action]:
        return False
    # All of the entry's conditions as one.
    combinations = product(*(condition.alternatives for condition in entry.when))
    ours = Condition(tuple(tuple(chain(*clauses)) for clauses in combinations))
    return all(ours.implies(theirs) for theirs in other.when)


def expiry_warnings(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.expires and entry.expires < date.today():
            yield f"{shown(entry.path)}:{entry.line}: expired on {entry.expires}, and still applies"


class ProjectCheck:
    """Checks the project's own files, and those that the spec names, as it is made. It holds the findings."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self.project = project = project_of(spec)
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.orphans: list[Path] = []
        self.unselected: list[str] = []
        """Tests that no suite runs, in files that some suite does."""
        self.wildcards: dict[SkipMatch, int] | None = None
        """How many tests each listed wildcard covers. None if the tests were not collected."""

        def named(kind: str, names: Sequence[str | None]) -> list[Path]:
            return [project.locate(kind, name) for name in names if name]

        manifests = list(dict.fromkeys((*project.own_files("suite"), *named("suite", spec.suites))))
        lists = named("skiplist", spec.skiplists) or project.own_files("skiplist")
        machines = list(dict.fromkeys((*project.own_files("machine"), *named("machine", [spec.machine]))))
        self.checked = [*manifests, *lists, *machines]

        loaded = (self.attempt(find_suite, project, path) for path in manifests)
        self._suites = [suite for suite in loaded if suite and self.attempt(suite_files, suite) is not None]
        read = (
            each for path in lists for each in self.attempt(project.skiplists, [path], self._suites) or ()
        )
        own = (each for suite in self._suites for each in suite.skiplists)
        self._skiplists = list({each.path: each for each in (*read, *own)}.values())
        self.warnings += [text for suite in self._suites for text in suite.warnings]
        for path in machines:
            self.attempt(project.machine, path)
        for kind in FOLDERS:
            for path in project.own_files(kind):
                self.attempt(project.locate, kind, name_of_file(path))  # Refuses x.yaml beside x.yml.
        if project.defaults_file:
            self.checked.append(project.defaults_file)
            self.attempt(self._check_default_suites, project.defaults_file)
        if len(self._suites) == len(manifests):
            written = [each for each in self._suites if not (each.shipped or each.is_pytorchs)]
            self.orphans = self.attempt(find_orphans, written) or []
        else:
            self.warnings.append("orphans were not looked for, since a manifest has an error")

        self.duplicates, self.shadowed = find_redundant(self._skiplists)
        self.warnings += expiry_warnings(entry for each in self._skiplists for entry in each.entries)
        self.warnings += self.attempt(lambda: list(self._unclear_paths())) or ()

    def _unclear_paths(self) -> Iterator[str]:
        """Warnings for the listed paths that start in no root, or lead to something else from each."""
        roots = Roots(self.project.roots())
        lost = LostPaths(self.project, (suite.root for suite in self._suites))
        for entry, listed in listings_in(self._skiplists):
            place = f"{shown(entry.path)}:{listed.line}: {listed.pattern}"
            file = Pattern.parse(listed.pattern).file
            if advice := lost.advice(listed.pattern):
                yield f"{place} matches no test: {advice}"
            elif file and len(named := roots.paths_named(file)) > 1:
                yield f"{place} applies to each of {', '.join(map(shown, named))}"

    def attempt(self, step: Callable[..., _Value], *arguments: object) -> _Value | None:
        """Note the step's error and go on, so that one check reports on every file."""
        try:
            return step(*arguments)
        except InputError as error:
            self._add_error(str(error))
            return None

    def _add_error(self, message: str) -> None:
        if message not in self.errors:
            self.errors.append(message)

    def _check_default_suites(self, defaults_file: Path) -> None:
        for name in self.project.defaults.suites:
            try:
                self.project.locate("suite", name)
            except InputError as error:
                raise InputError(f"{shown(defaults_file)}: suites: {error}") from None

    def collect(self) -> None:
        """Import the tests of the sound suites, and check the patterns against them."""
        from disttest.runner.plan.make import collect, open_runner  # Slow to import, for --no-collect.

        project, spec = self.project, self._spec
        if not self._suites:
            return
        assumed = self.attempt(project.machine, spec.machine) if spec.machine else None
        # One job at a time stands in for the defaults where their file is the broken one.
        jobs = None if self.attempt(lambda: project.defaults) else 1
        suites = [with_flags(suite, spec) for suite in self._suites]
        inputs = Inputs(RunSpec(jobs=jobs), project, suites, self._skiplists, assumed=assumed)
        with open_runner(inputs) as runner:
            machine, files, _ = collect(inputs, runner)
            self.check_tests(files, machine)
            # A file that pytest itself leaves out is left out on purpose, and only pytest can tell.
            if doubtful := set(filter(may_be_ignored, self.orphans)):
                roots = {suite.root: suite for suite in suites if not suite.shipped}
                whole = [replace(suite, tests=(EVERYTHING,), exclude=()) for suite in roots.values()]
                files = collect(
                    replace(inputs, suites=whole), runner, lambda each: each.path in doubtful
                ).files
                ignored = {file.source.path for file in files if file.ignored}
                self.orphans = [path for path in self.orphans if path not in ignored]

    def check_tests(self, collected: Sequence[CollectedFile], machine: Machine) -> None:
        planned: dict[tuple[Path, str], str] = {}
        accounted: set[tuple[Path, str]] = set()
        # Suite by suite, since two that could not share a run are each still sound.
        for suite in self._suites:
            files = [file for file in collected if file.source.suite.manifest == suite.manifest]
            decided = self.attempt(decide, files, machine, self._skiplists)
            for test in decided.tests if decided else ():
                planned[test.source.path, split_path(test.id)[1]] = test.id
                if test.import_error:
                    self._add_error(f"{shown(test.source.path)}: {test.import_error}")
            mentioned = PatternIndex((*suite.tests, *suite.exclude))
            for file in files:
                for node in (each.node for each in file.tests):
                    if mentioned.covers(with_variant(node, file.source.variant)):
                        accounted.add((file.source.path, node))
            self.warnings += _idle_patterns(suite, files)

        everything = ((file.source.path, test.node) for file in collected for test in file.tests)
        self.unselected = list(dict.fromkeys(test[1] for test in everything if test not in accounted))
        index = SkipIndex(self._skiplists)
        covered = Counter(each for (path, _), test_id in planned.items() for each in index.all(test_id, path))
        listings = listings_in(self._skiplists)
        self.wildcards = {each: covered[each] for each in listings if has_wildcard(each[1].pattern)}


def _idle_patterns(suite: Suite, files: Sequence[CollectedFile]) -> Iterator[str]:
    """Warnings for the overrides and exclusions that match no test."""
    overridden = [text for override in suite.overrides for text in override.tests]
    texts = [*overridden, *suite.exclude]
    index = PatternIndex(texts)
    used = {
        position for test_id in (*ids_in(files), *deselected_in(files)) for position in index.find(test_id)
    }
    for position, text in enumerate(texts):
        pattern = Pattern.parse(text)
        near = files_near(pattern, files)
        is_override = position < len(overridden)
        # An exclusion without `::` may have kept whole files from being collected.
        known = is_override or ("::" in pattern.node and near)
        if known and position not in used and not any(file.problem or file.ignored for file in near):
            place = suite.place("overrides" if is_override else "exclude", text)
            yield place + no_such_test(text, files)


def find_orphans(suites: Sequence[Suite]) -> list[Path]:
    """Test files under a root that no suite runs. One that a suite excludes is left out on purpose."""
    known = set()
    for suite in suites:
        run = sources_of(replace(suite, exclude=()), suite_files(suite), Machine("cpu"))
        known |= {os.path.realpath(source.path) for source in run}
    found = {path for root in {suite.root for suite in suites} for path in find_test_files(root)}
    unknown = (path for path in found if os.path.realpath(path) not in known)
    return sorted(path for path in unknown if not any(_excludes(suite, path) for suite in suites))


def _excludes(suite: Suite, path: Path) -> bool:
    if not path.is_relative_to(suite.root):
        return False
    return any(Pattern.parse(text).covers(path.relative_to(suite.root).as_posix()) for text in suite.exclude)


def may_be_ignored(path: Path) -> bool:
    """Whether pytest's files above it speak of leaving files out. Only then is it worth an import to ask."""
    files = (folder / name for folder in path.parents for name in ("conftest.py", *CONFIGURATION_FILES))
    texts = (file.read_bytes() for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    return any(word in text for text in texts for word in (b"collect_ignore", b"ignore_collect", b"--ignore"))
