"""A check of a whole project: first each file, then the files together, and last the collected tests."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.machine import Machine
from disttest.core.patterns import EVERYTHING, Pattern, PatternIndex, has_wildcard
from disttest.core.plan import CollectedFile
from disttest.core.project import FOLDERS
from disttest.core.skiplists import SkipIndex, Skiplist, SkipMatch
from disttest.core.suite import Suite
from disttest.runner.check.entries import Redundancy, expiry_warnings, find_redundant, wrong_root
from disttest.runner.inputs import Inputs, project_of, with_flags
from disttest.runner.plan.decisions import decide, ids_in, no_such_test, sources_of
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import CONFIGURATION_FILES, find_test_files, suite_files
from disttest.runner.suites.manifest import find_suite

_Value = TypeVar("_Value")


@dataclass
class Findings:
    checked: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    orphans: list[Path] = field(default_factory=list)
    duplicates: list[Redundancy] = field(default_factory=list)
    shadowed: list[Redundancy] = field(default_factory=list)
    wildcards: dict[SkipMatch, int] | None = None
    """How many tests each listed wildcard covers. None if the tests were not collected."""
    unselected: list[str] = field(default_factory=list)
    """Tests that no suite runs, in files that some suite does."""

    def attempt(self, step: Callable[..., _Value], *arguments: object) -> _Value | None:
        """Note the step's error and go on, so that one check reports on every file."""
        try:
            return step(*arguments)
        except InputError as error:
            self.add_error(str(error))
            return None

    def add_error(self, message: str) -> None:
        if message not in self.errors:
            self.errors.append(message)


class ProjectCheck:
    """Checks the project's own files, and those that the spec names, as it is made."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self.project = project = project_of(spec)

        def named(kind: str, names: Sequence[str | None]) -> list[Path]:
            return [project.locate(kind, name) for name in names if name]

        manifests = list(dict.fromkeys((*project.own_files("suite"), *named("suite", spec.suites))))
        lists = named("skiplist", spec.skiplists) or project.own_files("skiplist")
        machines = list(dict.fromkeys((*project.own_files("machine"), *named("machine", [spec.machine]))))
        self.findings = findings = Findings(checked=[*manifests, *lists, *machines])

        loaded = (findings.attempt(find_suite, project, path) for path in manifests)
        self._suites = [
            suite for suite in loaded if suite and findings.attempt(suite_files, suite) is not None
        ]
        self._skiplists = [
            each for path in lists for each in findings.attempt(project.skiplists, [path], self._suites) or ()
        ]
        for path in machines:
            findings.attempt(project.machine, path)
        for kind in FOLDERS:
            for path in project.own_files(kind):
                findings.attempt(project.locate, kind, path.stem)  # Refuses x.yaml beside x.yml.
        if project.defaults_file:
            findings.checked.append(project.defaults_file)
            findings.attempt(self._check_default_suites, project.defaults_file)
        if len(self._suites) == len(manifests):
            own = [suite for suite in self._suites if not suite.shipped]
            findings.orphans = findings.attempt(find_orphans, own) or []
        else:
            findings.warnings.append("orphans were not looked for, since a manifest has an error")
        self._check_entries()

    def _check_entries(self) -> None:
        entries = [entry for skiplist in self._skiplists for entry in skiplist.entries]
        self.findings.duplicates, self.findings.shadowed = find_redundant(self._skiplists)
        self.findings.warnings += expiry_warnings(entries)
        self.findings.warnings += (
            f"{shown(entry.path)}:{listed.line}: {problem}"
            for entry in entries
            for listed in entry.tests
            if (problem := wrong_root(listed.pattern, self.project.root, self._suites))
        )

    def _check_default_suites(self, defaults_file: Path) -> None:
        for name in self.project.defaults.suites:
            try:
                self.project.locate("suite", name)
            except InputError as error:
                raise InputError(f"{shown(defaults_file)}: suites: {error}") from None

    def collect(self) -> None:
        """Import the tests of the sound suites, and check the patterns against them."""
        from disttest.runner.plan.make import collect, open_runner  # Slow to import, for --no-collect.

        findings, project, spec = self.findings, self.project, self._spec
        if not self._suites:
            return
        assumed = findings.attempt(project.machine, spec.machine) if spec.machine else None
        # One job at a time stands in for the defaults where their file is the broken one.
        jobs = None if findings.attempt(lambda: project.defaults) else 1
        suites = [with_flags(suite, spec) for suite in self._suites]
        inputs = Inputs(RunSpec(jobs=jobs), project, suites, self._skiplists, assumed=assumed)
        with open_runner(inputs) as runner:
            machine, files, _ = collect(inputs, runner)
            check_tests(findings, inputs.suites, files, machine, inputs.skiplists)
            # A file that pytest itself leaves out is left out on purpose, and only pytest can tell.
            if doubtful := set(filter(may_be_ignored, findings.orphans)):
                roots = {suite.root: suite for suite in inputs.suites if not suite.shipped}
                whole = [replace(suite, tests=(EVERYTHING,), exclude=()) for suite in roots.values()]
                files = collect(
                    replace(inputs, suites=whole), runner, lambda source: source.path in doubtful
                ).files
                ignored = {file.source.path for file in files if file.ignored}
                findings.orphans = [path for path in findings.orphans if path not in ignored]


def check_tests(
    findings: Findings,
    suites: Sequence[Suite],
    collected: Sequence[CollectedFile],
    machine: Machine,
    skiplists: Sequence[Skiplist],
) -> None:
    planned: set[str] = set()
    accounted: set[tuple[Path, str]] = set()
    # Suite by suite, since two that could not share a run are each still sound.
    for suite in suites:
        files = [file for file in collected if file.source.suite.manifest == suite.manifest]
        decided = findings.attempt(decide, files, machine, skiplists)
        for test in decided.tests if decided else ():
            planned.add(test.id)
            if test.import_error:
                findings.add_error(f"{shown(test.source.path)}: {test.import_error}")
        mentioned = PatternIndex((*suite.tests, *suite.exclude))
        for file in files:
            nodes = (test.node for test in file.tests)
            accounted |= {
                (file.source.path, n) for n in nodes if mentioned.covers(with_variant(n, file.source.variant))
            }
        findings.warnings += _idle_patterns(suite, files)

    everything = ((file.source.path, test.node) for file in collected for test in file.tests)
    findings.unselected = list(
        dict.fromkeys(node for path, node in everything if (path, node) not in accounted)
    )

    index = SkipIndex(skiplists)
    covered = Counter(listing for test_id in planned for listing in index.all(test_id))
    listings = ((entry, listed) for each in skiplists for entry in each.entries for listed in entry.tests)
    findings.wildcards = {
        listing: covered[listing] for listing in listings if has_wildcard(listing[1].pattern)
    }


def _idle_patterns(suite: Suite, files: Sequence[CollectedFile]) -> Iterator[str]:
    """Warnings for the overrides and exclusions that match no test."""
    overridden = [text for override in suite.overrides for text in override.tests]
    texts = [*overridden, *suite.exclude]
    index = PatternIndex(texts)
    deselected = (with_variant(node, file.source.variant) for file in files for node in file.deselected)
    used = {position for test_id in (*ids_in(files), *deselected) for position in index.find(test_id)}
    for position, text in enumerate(texts):
        pattern = Pattern.parse(text)
        near = [file for file in files if pattern.may_cover_file(file.source.file)]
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
    orphans = set()
    for root in {suite.root for suite in suites}:
        for path in find_test_files(root):
            if os.path.realpath(path) not in known and not any(_excludes(suite, path) for suite in suites):
                orphans.add(path)
    return sorted(orphans)


def _excludes(suite: Suite, path: Path) -> bool:
    if not path.is_relative_to(suite.root):
        return False
    return any(Pattern.parse(text).covers(path.relative_to(suite.root).as_posix()) for text in suite.exclude)


def may_be_ignored(path: Path) -> bool:
    """Whether pytest's files above it speak of leaving files out. Only then is it worth an import to ask."""
    files = (folder / name for folder in path.parents for name in ("conftest.py", *CONFIGURATION_FILES))
    texts = (file.read_bytes() for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    return any(word in text for text in texts for word in (b"collect_ignore", b"ignore_collect", b"--ignore"))
