"""Skiplist files."""

from collections.abc import Collection
from datetime import date
from pathlib import Path

from disttest.core.config.conditions import Condition, parse_condition
from disttest.core.config.kinds import read_pattern
from disttest.core.config.nodes import Node
from disttest.core.config.yamlfile import matrix_keys_in, parse_yaml
from disttest.core.dates import parse_date
from disttest.core.files import read_text, shown
from disttest.core.skiplists.entries import Action, Entry, ListedTest, Skiplist

SKIPLIST_KEYS = ("description", "when", "entries")
ENTRY_KEYS = ("reason", "tests", "action", "when", "issue", "owner", "expires")
ACTIONS: tuple[Action, ...] = ("skip", "xfail", "flaky")


def load_skiplist(path: Path, extra_keys: Collection[str] = ()) -> Skiplist:
    return parse_skiplist(read_text(path), path, extra_keys)


def parse_skiplist(text: str, path: Path, extra_keys: Collection[str] = ()) -> Skiplist:
    """Conditions may name `extra_keys`, and the matrix keys of the suites beside the file's folder."""
    document = parse_yaml(text, shown(path))
    given = document.document(SKIPLIST_KEYS)
    keys = sorted({*extra_keys, *matrix_keys_in(path.absolute().parent.parent / "suites")})
    when = read_when(document, keys)
    entries = given["entries"].items() if "entries" in given else []
    return Skiplist(path, tuple(_entry(node, path, when, keys) for node in entries))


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
