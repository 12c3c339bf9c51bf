"""Which skiplist entry decides about a test."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from disttest.core.pattern_index import PatternIndex
from disttest.core.skiplists.entries import Entry, ListedTest, Skiplist
from disttest.core.wildcards import has_wildcard

SkipMatch = tuple[Entry, ListedTest]
"""A pattern that covers a test, with its entry."""

# The more cautious action wins: a test that hangs must not run, and one that is flaky cannot be held to fail.
ACTION_ORDER = {"skip": 0, "flaky": 1, "xfail": 2}


def applies(entry: Entry, facts: Mapping[str, Any]) -> bool:
    return all(condition.holds(facts) for condition in entry.when)


def holds_on(entry: Entry, facts: Mapping[str, Any], keys: Collection[str]) -> bool:
    """Whether it applies as far as these keys tell. Clauses about other keys count as true."""
    return all(condition.holds_on(facts, keys) for condition in entry.when)


class SkipIndex:
    def __init__(self, skiplists: Iterable[Skiplist]) -> None:
        matches = (
            (entry, listed) for skiplist in skiplists for entry in skiplist.entries for listed in entry.tests
        )
        self._matches = sorted(matches, key=_precedence)
        self._index = PatternIndex(listed.pattern for _, listed in self._matches)

    def all(self, test_id: str) -> list[SkipMatch]:
        """Every pattern that covers the test, whatever its entry's `when`, the strongest first."""
        return [self._matches[position] for position in self._index.find(test_id)]

    def find(self, test_id: str, facts: Mapping[str, Any]) -> SkipMatch | None:
        return next((match for match in self.all(test_id) if applies(match[0], facts)), None)

    def may_list_file(self, file: str, facts: Mapping[str, Any]) -> bool:
        """False only where no entry can apply to a test of the file."""
        return any(
            pattern.may_cover_file(file) and applies(entry, facts)
            for pattern, (entry, _) in zip(self._index.patterns, self._matches, strict=True)
        )


def _precedence(match: SkipMatch) -> tuple[int, bool, int]:
    """Among equal actions the most specific pattern has the best reason. Ties keep the files' order."""
    entry, listed = match
    return ACTION_ORDER[entry.action], has_wildcard(listed.pattern), -len(listed.pattern)
