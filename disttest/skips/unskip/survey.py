"""What each listed test stands for today: the tests that it covers, and what could not be looked at."""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from disttest.core.accelerators import device_type
from disttest.core.ids import split_id, with_variant
from disttest.core.machine import Machine
from disttest.core.pattern_index import PatternIndex
from disttest.core.patterns import Pattern, holders
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.skiplists.entries import Entry, ListedTest, Skiplist
from disttest.core.skiplists.match import holds_on
from disttest.core.spelling import nearest
from disttest.core.suite import Source

_DEVICES = "cuda|xpu|mps|hpu|npu|xla|mtia|privateuse1"
_DEVICE_IN_NAME = re.compile(rf"(?<=[_\[*-])({_DEVICES})(?![a-z])|({_DEVICES.upper()})(?=$|::|\*)")


@dataclass(frozen=True)
class Inventory:
    """All that is known about the project's tests on this machine."""

    files: Sequence[CollectedFile]
    selected: Sequence[PlannedTest]
    unselected: Sequence[PlannedTest] = ()
    """Tests of the collected files that only a suite which was not selected runs."""
    unopened: Sequence[Source] = ()
    """The other files of those suites."""
    exists: Callable[[str], bool] = lambda path: False
    """Whether any suite's root holds this file or folder."""
    uncollected: Callable[[Source], Collection[str]] = lambda source: ()
    """The tests that a file's text defines, and of which no suite collected anything."""
    broken_suite: str = ""
    """Why the files of some suite are unknown."""
    has_own_suites: bool = True

    @cached_property
    def sources(self) -> list[Source]:
        return [*(file.source for file in self.files), *self.unopened]

    @cached_property
    def by_class(self) -> dict[str, set[str]]:
        """The names of the collected tests, for each class name in order."""
        names = defaultdict(set)
        for part in (split_id(test.node) for file in self.files for test in file.tests):
            if part.classes:
                names[part.classes[-1]].add(part.name)
        return dict(sorted(names.items()))

    @cached_property
    def _classes(self) -> list[str]:
        return list(self.by_class)

    def classes_from(self, prefix: str) -> list[str]:
        classes = self._classes
        return classes[bisect_left(classes, prefix) : bisect_left(classes, prefix + chr(sys.maxunicode))]


@dataclass(eq=False)
class Listing:
    """One line of an entry's `tests`."""

    skiplist: Skiplist
    entry: Entry
    listed: ListedTest
    pattern: Pattern
    files: Sequence[CollectedFile] = ()
    tests: list[PlannedTest] = field(default_factory=list)
    unselected: list[PlannedTest] = field(default_factory=list)
    found: bool = False
    """Some collected test fits, whether or not a suite runs it."""
    gaps: list[tuple[Source | None, str]] = field(default_factory=list)
    """Where more of its tests may be, and why they could not be seen."""


def listed_files(skiplists: Sequence[Skiplist], files: Iterable[str]) -> set[str]:
    """Those that may hold a listed test, and so have to be collected."""
    patterns = {_reach(each.pattern): each.pattern for each in _listings(skiplists)}.values()
    return {file for file in set(files) if any(pattern.may_cover_file(file) for pattern in patterns)}


def survey(skiplists: Sequence[Skiplist], inventory: Inventory) -> list[Listing]:
    listings = _listings(skiplists)
    index = PatternIndex(listing.listed.pattern for listing in listings)

    def covering(test_id: str, source: Source) -> list[Listing]:
        return [listings[at] for at in index.find(test_id) if _reaches(listings[at], source)]

    for test in inventory.selected:
        for listing in covering(test.id, test.source):
            listing.tests.append(test)
    for test in inventory.unselected:
        for listing in covering(test.id, test.source):
            listing.unselected.append(test)
    for file in inventory.files:
        for collected in file.tests:
            for listing in covering(with_variant(collected.node, file.source.variant), file.source):
                listing.found = True

    deselected: dict[Listing, list[tuple[Source | None, str]]] = defaultdict(list)
    for file in inventory.files:
        for test_id in (with_variant(node, file.source.variant) for node in file.deselected):
            for listing in covering(test_id, file.source):
                if _concerns(listing, file.source):
                    deselected[listing].append((file.source, f"an option or a hook deselects {test_id}"))

    blind = blind_spots(inventory.files)
    blind += [(source, f"suite {source.suite.name} was not selected") for source in inventory.unopened]
    by_reach = defaultdict(list)
    for listing in listings:
        by_reach[_reach(listing.pattern)].append(listing)
    for alike in by_reach.values():
        pattern = alike[0].pattern
        files = [file for file in inventory.files if pattern.may_cover_file(file.source.file)]
        gaps = [(source, why) for source, why in blind if pattern.may_cover_file(source.file)]
        for listing in alike:
            listing.files = files
            listing.gaps = [(source, why) for source, why in gaps if _concerns(listing, source)]
            listing.gaps += deselected[listing]
            if inventory.broken_suite and not (files and _is_one_file(pattern)):
                listing.gaps.append((None, inventory.broken_suite))
    return listings


def why_unseen(listing: Listing, inventory: Inventory, machine: Machine) -> str:
    """For a listing that fits no test: why it may exist all the same. Empty where it is gone."""
    pattern = listing.pattern
    if listing.gaps:
        return listing.gaps[0][1]
    is_foreign = not (inventory.has_own_suites or listing.skiplist.shipped)
    if is_foreign and not (listing.files and _is_one_file(pattern)):
        return "no shipped suite has it, and this project has no suites of its own"
    if not listing.files:
        return "" if file_is_gone(listing, inventory) else "no selected suite runs its file"
    function = Pattern.parse(pattern.node.partition("[")[0]) if not pattern.pytorch_name else pattern
    for file in listing.files:
        if written := next(filter(function.covers, inventory.uncollected(file.source)), None):
            return f"{written} stands in its file, but pytest does not collect it here"
    own_device = device_type(machine.platform) or "cpu"
    for found in _DEVICE_IN_NAME.finditer(pattern.node.removeprefix(pattern.file or "")):
        if (device := found[0].lower()) != own_device:
            return f"not found here, but it may be generated only where there is a {device} device"
    if pattern.pytorch_name and not inventory.classes_from(pattern.pytorch_name.class_prefix):
        return "no suite has its class here, which may exist on other hardware or in other files"
    return ""


def file_is_gone(listing: Listing, inventory: Inventory) -> bool:
    return not listing.files and not inventory.exists(_reach(listing.pattern))


def likely_name(listing: Listing, inventory: Inventory) -> str | None:
    """What a test that is gone may be called now."""
    pattern = listing.pattern
    path, colons, rest = pattern.node.partition("::")
    if name := pattern.pytorch_name:
        names = (
            test for each in inventory.classes_from(name.class_prefix) for test in inventory.by_class[each]
        )
        close = nearest(name.test, names, cutoff=0.75)
        return close and f"{close} (__main__.{name.class_prefix})"
    if pattern.is_wildcard:
        return None
    if not listing.files:
        close = nearest(path, {source.file for source in inventory.sources}, cutoff=0.8)
        return close and with_variant(close + colons + rest, pattern.variant)
    scope, last = _scope_and_last(pattern.node)
    nodes = {test.node for file in listing.files for test in file.tests}
    scopes_by_last = defaultdict(list)
    for holder in sorted({holder for node in nodes for holder in holders(node) if "::" in holder}):
        outer, inner = _scope_and_last(holder)
        scopes_by_last[inner].append(outer)
    siblings = {inner for inner, outers in scopes_by_last.items() if scope in outers}
    if last in siblings:
        return None  # Only its variant is gone.
    if close := nearest(last, siblings, cutoff=0.75):
        return with_variant(f"{scope}::{close}", pattern.variant)
    if moved := nearest(scope, scopes_by_last.get(last, ()), cutoff=0):
        return with_variant(f"{moved}::{last}", pattern.variant)
    return None


def _scope_and_last(node: str) -> tuple[str, str]:
    scoped, bracket, parameters = node.partition("[")
    scope, _, last = scoped.rpartition("::")
    return scope, last + bracket + parameters


def _listings(skiplists: Sequence[Skiplist]) -> list[Listing]:
    return [
        Listing(skiplist, entry, listed, Pattern.parse(listed.pattern))
        for skiplist in skiplists
        for entry in skiplist.entries
        for listed in entry.tests
    ]


def _reach(pattern: Pattern) -> str:
    """Equal for patterns that may cover the same files."""
    return pattern.file or pattern.node.partition("*")[0] + "*"


def _is_one_file(pattern: Pattern) -> bool:
    return "*" not in _reach(pattern) and _reach(pattern).endswith(".py")


def _reaches(listing: Listing, source: Source) -> bool:
    return source.suite.shipped or not listing.skiplist.shipped_suites_only


def _concerns(listing: Listing, source: Source) -> bool:
    variant = dict(source.variant)
    return (
        _reaches(listing, source)
        and listing.pattern.covers_variant(source.variant)
        and holds_on(listing.entry, variant, variant)
    )


def blind_spots(files: Sequence[CollectedFile]) -> list[tuple[Source, str]]:
    """The files whose tests are not all known, each with the cause."""
    has_tests = {file.source.path for file in files if file.tests}
    spots = []
    for file in files:
        name = with_variant(file.source.file, file.source.variant)
        if file.ignored:
            spots.append((file.source, f"pytest's configuration leaves {name} out"))
        elif file.problem:
            what = "skips itself" if file.problem.outcome == "skipped" else "failed to import"
            spots.append((file.source, f"{name} {what}: {file.problem.message}"))
        elif not (file.tests or file.deselected) and file.source.path in has_tests:
            spots.append((file.source, f"{name} defines no tests here"))
    return spots
