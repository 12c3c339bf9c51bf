"""What `disttest check` finds without importing a test: broken files, redundant entries, orphans."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from disttest.core.config.conditions import Condition
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.machine import Machine
from disttest.core.patterns import Pattern
from disttest.core.skiplists.entries import Entry, Skiplist
from disttest.core.skiplists.match import ACTION_ORDER, SkipIndex, SkipMatch
from disttest.core.suite import Suite
from disttest.runner.plan.decisions import sources_of
from disttest.runner.suites.discovery import find_test_files, suite_files

_Value = TypeVar("_Value")
_ANY_MACHINE = Machine("cpu")


class Redundancy(NamedTuple):
    """A listed test that never decides anything, and the one that makes it so."""

    listing: SkipMatch
    by: SkipMatch


@dataclass
class Findings:
    checked: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    orphans: list[Path] = field(default_factory=list)
    duplicates: list[Redundancy] = field(default_factory=list)
    shadowed: list[Redundancy] = field(default_factory=list)
    wildcards: dict[SkipMatch, int] | None = None
    """How many tests each covers; None without collection."""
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


def check_across_files(
    findings: Findings,
    root: Path,
    suites: Sequence[Suite],
    skiplists: Sequence[Skiplist],
    *,
    has_all_suites: bool,
) -> None:
    """For the suites and skiplists that are each sound. `root` is the project's folder."""
    if has_all_suites:
        findings.orphans = (
            findings.attempt(find_orphans, [suite for suite in suites if not suite.shipped]) or []
        )
    else:
        findings.warnings.append("orphans were not looked for, since a manifest has an error")
    findings.duplicates, findings.shadowed = find_redundant(skiplists)
    findings.warnings += _expired(skiplists)
    findings.warnings += (
        f"{shown(entry.path)}:{listed.line}: {problem}"
        for skiplist in skiplists
        for entry in skiplist.entries
        for listed in entry.tests
        if (problem := wrong_root(listed.pattern, root, suites))
    )


def may_be_ignored(path: Path) -> bool:
    """Whether any of pytest's files above a test file speaks of leaving files out."""
    names = (
        "conftest.py",
        "pytest.ini",
        ".pytest.ini",
        "pytest.toml",
        "pyproject.toml",
        "tox.ini",
        "setup.cfg",
    )
    files = (folder / name for folder in path.parents for name in names)
    texts = (file.read_bytes() for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    return any(word in text for text in texts for word in (b"collect_ignore", b"ignore_collect", b"--ignore"))


def find_orphans(suites: Sequence[Suite]) -> list[Path]:
    """Test files under a root that no suite runs. One that a suite excludes is left out on purpose."""
    known = set()
    for suite in suites:
        run = sources_of(replace(suite, exclude=()), suite_files(suite), _ANY_MACHINE)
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


def wrong_root(text: str, folder: Path, suites: Sequence[Suite]) -> str:
    """Says so where a pattern starts at `folder`, as a shell completes it, and not at its suite's root."""
    file = Pattern.parse(text).file
    if not file or not os.path.exists(path := folder / file):
        return ""
    holder = next((suite for suite in suites if path.is_relative_to(suite.root)), None)
    if holder is None or any(os.path.exists(suite.root / file) for suite in suites):
        return ""
    right = path.relative_to(holder.root).as_posix() + text.partition(file)[2]
    return (
        f"{text} applies to no suite, since ids start at a suite's root; in suite {holder.name} it is {right}"
    )


def find_redundant(skiplists: Sequence[Skiplist]) -> tuple[list[Redundancy], list[Redundancy]]:
    """Duplicates, and listed tests that a wider or stronger entry shadows wherever they apply."""
    index = SkipIndex(skiplists)
    listings = [(entry, listed) for each in skiplists for entry in each.entries for listed in entry.tests]
    order = {id(listed): position for position, (_, listed) in enumerate(listings)}
    patterns = {listed.pattern: Pattern.parse(listed.pattern) for _, listed in listings}
    spelled_alike: defaultdict[Pattern, list[SkipMatch]] = defaultdict(list)
    for listing in listings:
        spelled_alike[patterns[listing[1].pattern]].append(listing)

    duplicates, shadowed = [], []
    for entry, listed in listings:
        pattern = patterns[listed.pattern]
        # Read as an id, a pattern is covered by the patterns that cover all that it does.
        wider = index.all(with_variant(pattern.node, pattern.variant))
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
    """`other` applies wherever `entry` does, with an action at least as strong."""
    if ACTION_ORDER[other.action] > ACTION_ORDER[entry.action]:
        return False
    ours = _joined(entry.when)
    return all(ours.implies(theirs) for theirs in other.when)


def _joined(conditions: Iterable[Condition]) -> Condition:
    joined = Condition(((),))
    for condition in conditions:
        joined = Condition(tuple(a + b for a in joined.alternatives for b in condition.alternatives))
    return joined


def _expired(skiplists: Sequence[Skiplist]) -> Iterator[str]:
    for entry in (entry for each in skiplists for entry in each.entries):
        if entry.expires and entry.expires < date.today():
            yield f"{shown(entry.path)}:{entry.line}: expired on {entry.expires}, and still applies"
