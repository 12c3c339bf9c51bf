"""Faults of skiplist entries that show without an import: redundant, expired, or from a wrong root."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from disttest.core.config.conditions import Condition
from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.patterns import Pattern
from disttest.core.skiplists import ACTION_ORDER, Entry, SkipIndex, Skiplist, SkipMatch
from disttest.core.suite import Suite


class Redundancy(NamedTuple):
    """A listed test that never decides anything, and the one that makes it so."""

    listing: SkipMatch
    by: SkipMatch


def wrong_root(text: str, folder: Path, suites: Sequence[Suite]) -> str:
    """A warning if the pattern starts at `folder`, as a shell completes it, and not at its suite's root."""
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
    """Whether `other` applies wherever `entry` does, with an action at least as strong."""
    if ACTION_ORDER[other.action] > ACTION_ORDER[entry.action]:
        return False
    ours = _joined(entry.when)
    return all(ours.implies(theirs) for theirs in other.when)


def _joined(conditions: Iterable[Condition]) -> Condition:
    joined = Condition(((),))
    for condition in conditions:
        joined = Condition(tuple(a + b for a in joined.alternatives for b in condition.alternatives))
    return joined


def expiry_warnings(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.expires and entry.expires < date.today():
            yield f"{shown(entry.path)}:{entry.line}: expired on {entry.expires}, and still applies"
