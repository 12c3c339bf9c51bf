"""Skiplists: their entries, reading and writing them, and finding the entry that decides about a test."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, Literal

from disttest.core.config.conditions import Condition, parse_condition
from disttest.core.config.nodes import Node, read_pattern
from disttest.core.config.yamlfile import matrix_keys_in, parse_yaml
from disttest.core.dates import parse_date
from disttest.core.files import read_text, shown
from disttest.core.ids import split_path
from disttest.core.patterns import Pattern, PatternIndex, has_wildcard, pieces_of
from disttest.core.roots import Roots

Action = Literal["skip", "xfail", "flaky"]
SKIPLIST_KEYS = ("description", "when", "entries")
ENTRY_KEYS = ("reason", "tests", "action", "when", "issue", "owner", "expires")
ACTIONS: tuple[Action, ...] = ("skip", "xfail", "flaky")
_KEY_ORDER = ("reason", "issue", "owner", "action", "expires", "when")
_PLAIN_ID = re.compile(r"[A-Za-z][\w/.-]*\.py(?:::\w+)*", re.ASCII)
# The more cautious action wins: a test that hangs must not run, and one that is flaky cannot be held to fail.
ACTION_ORDER = {"skip": 0, "flaky": 1, "xfail": 2}


@dataclass(frozen=True)
class ListedTest:
    pattern: str
    line: int


@dataclass(frozen=True, eq=False)
class Entry:
    reason: str
    tests: tuple[ListedTest, ...]
    path: Path
    line: int
    action: Action = "skip"
    when: tuple[Condition, ...] = ()
    """The file's condition and the entry's own; all must hold."""
    issue: str | None = None
    owner: str | None = None
    expires: date | None = None


@dataclass(frozen=True)
class Skiplist:
    path: Path
    entries: tuple[Entry, ...]
    shipped: bool = False
    shipped_suites_only: bool = False
    """It applies only to the shipped suites, since it was loaded with them and not by name."""
    roots: tuple[Path, ...] = ()
    """Those of the project for which it was loaded."""


def load_skiplist(path: Path, extra_keys: Collection[str] = ()) -> Skiplist:
    return parse_skiplist(read_text(path), path, extra_keys)


def parse_skiplist(text: str, path: Path, extra_keys: Collection[str] = ()) -> Skiplist:
    """Conditions may name `extra_keys`, and the matrix keys of the suites beside the file's folder."""
    document = parse_yaml(text, shown(path))
    document.document(SKIPLIST_KEYS)
    keys = sorted({*extra_keys, *matrix_keys_in(path.absolute().parent.parent / "suites")})
    when = read_when(document, keys)
    return Skiplist(path, tuple(_entry(node, path, when, keys) for node in document.child("entries").items()))


def _entry(node: Node, path: Path, when: tuple[Condition, ...], keys: Collection[str]) -> Entry:
    if isinstance(node.value, str):
        raise node.expected("an entry with `reason` and `tests`")
    given = node.fields(ENTRY_KEYS, required=("reason", "tests"))
    tests = tuple(ListedTest(read_pattern(item), item.line) for item in given["tests"].items())
    if not tests:
        raise given["tests"].error("the list is empty; remove the entry")
    return Entry(
        reason=given["reason"].text(),
        tests=tests,
        path=path,
        line=node.line,
        action=given["action"].choice(ACTIONS) if "action" in given else "skip",
        when=when + read_when(node, keys),
        issue=given["issue"].text() if "issue" in given else None,
        owner=given["owner"].text() if "owner" in given else None,
        expires=_date(given["expires"]) if "expires" in given else None,
    )


def read_when(parent: Node, keys: Collection[str]) -> tuple[Condition, ...]:
    node = parent.mapping().get("when")
    if node and node.value is None:
        raise node.error("has no value; give a condition, or remove it to apply everywhere")
    return (parse_condition(node, extra_keys=keys),) if node else ()


def _date(node: Node) -> date:
    try:
        return parse_date(node.text())
    except ValueError as error:
        raise node.error(str(error)) from None


def format_skiplist(entries: Sequence[Mapping[str, Any]], when: Mapping[str, Any] | None = None) -> str:
    """A new skiplist. Each entry has the keys that it has in the file; empty ones are left out.

    An entry may also have `comments`, a mapping from a test to the text to put beside it.
    """
    lines = [f"when: {inline(when)}"] if when else []
    lines.append("entries:" if entries else "entries: []")
    for entry in entries:
        lines += entry_lines(entry, "  - ", "  ")
    return "\n".join(lines) + "\n"


def inline(value: Any) -> str:
    """YAML for a value, on one line."""
    if isinstance(value, str) and _PLAIN_ID.fullmatch(value):
        return value
    import yaml  # Slow to import, and few commands write a list.

    text: str = yaml.safe_dump(
        value,
        default_flow_style=True,
        default_style='"' if isinstance(value, str) and not value.isprintable() else None,
        width=2**30,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.removesuffix("\n...\n").rstrip("\n")


def entry_lines(entry: Mapping[str, Any], dash: str, step: str) -> list[str]:
    fields = [f"{key}: {inline(entry[key])}" for key in _KEY_ORDER if entry.get(key)]
    fields.append("tests:")
    for test in entry["tests"]:
        comment = "".join(c if c.isprintable() else " " for c in entry.get("comments", {}).get(test, ""))
        fields.append(f"{step}- {inline(test)}" + (f"  # {comment}" if comment else ""))
    return [dash + fields[0], *(" " * len(dash) + field for field in fields[1:])]


SkipMatch = tuple[Entry, ListedTest]
"""A pattern that covers a test, with its entry."""


def applies(entry: Entry, facts: Mapping[str, Any]) -> bool:
    return all(condition.holds(facts) for condition in entry.when)


def holds_on(entry: Entry, facts: Mapping[str, Any], keys: Collection[str]) -> bool:
    """Whether it applies as far as these keys tell. Clauses about other keys count as true."""
    return all(condition.holds_on(facts, keys) for condition in entry.when)


def listings_in(skiplists: Iterable[Skiplist]) -> list[SkipMatch]:
    return [(entry, listed) for each in skiplists for entry in each.entries for listed in entry.tests]


class SkipIndex:
    """The one rule for which entries cover a test.

    A pattern's path may start at any of the project's roots. It may also start where the test's id does,
    unless it names something from one of those roots. `path` is always the test's file, if that is known.
    """

    def __init__(self, skiplists: Iterable[Skiplist]) -> None:
        skiplists = list(skiplists)
        self.roots = Roots(root for each in skiplists for root in each.roots)
        self._matches = listings_in(skiplists)
        self._index = PatternIndex(listed.pattern for _, listed in self._matches)
        starts = {pieces_of(pattern.node)[0].partition("::")[0] for pattern in self._index.patterns}
        self._starts, self._has_leading_star = tuple(starts - {""}), "" in starts
        self._names = cache(self._names_to_try)

    def all(self, test_id: str, path: Path | None = None) -> list[SkipMatch]:
        """Every pattern that covers the test, whatever its entry's `when`, the strongest first."""
        file, rest = split_path(test_id)
        left_out: dict[int, int] = {}
        for name, length in self._names(file, path):
            for position in self._index.find(name + rest):
                if self._counts(self._index.patterns[position], name, path):
                    left_out.setdefault(position, length)
        if len(left_out) < 2:
            return [self._matches[position] for position in left_out]

        def precedence(position: int) -> tuple[int, bool, int, int]:
            """Among equal actions the narrowest pattern has the best reason. Ties keep the files' order."""
            entry, listed = self._matches[position]
            whole_length = left_out[position] + len(listed.pattern)
            return ACTION_ORDER[entry.action], has_wildcard(listed.pattern), -whole_length, position

        return [self._matches[position] for position in sorted(left_out, key=precedence)]

    def find(self, test_id: str, facts: Mapping[str, Any], path: Path | None = None) -> SkipMatch | None:
        return next((match for match in self.all(test_id, path) if applies(match[0], facts)), None)

    def name_for(self, pattern: Pattern, file: str, path: Path) -> str | None:
        """The file's name under which a listed pattern may cover its tests. `file` is its name in ids."""
        for name, _ in self._names(file, path):
            if pattern.may_cover_file(name) and self._counts(pattern, name, path):
                return name
        return None

    def may_list_file(self, file: str, facts: Mapping[str, Any], path: Path) -> bool:
        """False only where no entry can apply to a test of the file."""
        return any(
            self.name_for(pattern, file, path) and applies(entry, facts)
            for pattern, (entry, _) in zip(self._index.patterns, self._matches, strict=True)
        )

    def _names_to_try(self, file: str, path: Path | None) -> list[tuple[str, int]]:
        """Those that some pattern may fit, each with the length of the folders that it leaves out."""
        names = list(dict.fromkeys((*(self.roots.names_of(path) if path else ()), file)))
        # Whatever a leading star fits under a shorter name, it fits under the first.
        fitting = (
            n for n in names if n.startswith(self._starts) or (self._has_leading_star and n == names[0])
        )
        return [(name, len(names[0]) - len(name)) for name in fitting]

    def _counts(self, pattern: Pattern, name: str, path: Path | None) -> bool:
        """Seen from `nn/`, its `test_nn.py` has the name of the project's `test_nn.py`, but is not meant."""
        known = self.roots.names_of(path) if path else ()
        return name in known or not (known and self.roots.lead_somewhere(pattern))
