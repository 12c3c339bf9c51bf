"""`configs/gaps.yaml`: what a team has noted about gaps. Unlike a skiplist, it never changes what runs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.config.conditions import Condition
from disttest.core.config.nodes import Node, read_pattern
from disttest.core.config.yamlfile import load_yaml, matrix_keys_in, yaml_files
from disttest.core.patterns import Pattern
from disttest.core.project import Project
from disttest.core.skiplists import Entry, ListedTest, SkipIndex, Skiplist, read_when

GAPS_KEYS = ("description", "when", "gaps")
GAP_KEYS = ("tests", "when", "note", "category", "assignee", "issue", "never_applies")
_TEXTS = ("note", "category", "assignee", "issue")


class NotedTest(NamedTuple):
    """One pattern of an item in the file."""

    pattern: str
    when: tuple[Condition, ...]
    fields: Mapping[str, Any]
    """Those of an `Explanation` that its item gives."""


class GapNotes:
    """The notes of one file, indexed by their patterns."""

    def __init__(self, tests: Sequence[NotedTest] = (), roots: Sequence[Path] = ()) -> None:
        self.tests = tests
        # Patterns cover tests by the rule of skiplists. Of two that are as narrow, the later one wins here.
        listed = tuple(ListedTest(test.pattern, at) for at, test in enumerate(tests))[::-1]
        self._index = SkipIndex([Skiplist(Path(), (Entry("", listed, Path(), 0),), roots=tuple(roots))])
        marks = [Pattern.parse(test.pattern) for test in tests if test.fields.get("never_applies")]
        self._marked_files = {pattern.file for pattern in marks}
        self._wide_marks = [pattern for pattern in marks if "::" not in pattern.node or pattern.is_wildcard]

    def may_mark(self, file: str) -> bool:
        """False where no test of the file is marked as never applying, which saves looking each one up."""
        if file in self._marked_files or (self._marked_files and not file):
            return True
        return any(pattern.may_cover_file(file) for pattern in self._wide_marks)

    def find(self, test_id: str, facts: Mapping[str, Any], path: Path | None = None) -> dict[str, Any]:
        """`facts` are the machine's and the test's variant. Each field comes from the narrowest pattern."""
        fields: dict[str, Any] = {}
        for test in (self.tests[listed.line] for _, listed in reversed(self._index.all(test_id, path))):
            if all(condition.holds(facts) for condition in test.when):
                fields.update(test.fields)
        return fields


def gap_notes_file(project: Path) -> Path | None:
    return next((path for path in yaml_files(project / "configs") if path.stem == "gaps"), None)


def _item(node: Node, when: tuple[Condition, ...], keys: Collection[str]) -> list[NotedTest]:
    if isinstance(node.value, str):
        raise node.expected("an item with `tests` and a `note`")
    given = node.fields(GAP_KEYS, required=("tests",))
    fields: dict[str, Any] = {key: given[key].text() for key in _TEXTS if key in given}
    if "never_applies" in given:
        fields["never_applies"] = given["never_applies"].boolean()
    if not fields:
        raise node.error("this item says nothing; give a note, category, assignee, issue or never_applies")
    if fields.get("never_applies") and "note" not in fields:
        raise given["never_applies"].error("give a `note` that says why, since this changes a percentage")
    if not given["tests"].items():
        raise given["tests"].error("the list is empty; remove the item")
    when += read_when(node, keys)
    return [NotedTest(read_pattern(item), when, fields) for item in given["tests"].items()]


def gap_notes_of(project: Project, file: Path | None = None) -> GapNotes:
    """Those in `file`, else the project's own. Conditions may name the keys of its suites' matrices."""
    if not (file := file or gap_notes_file(project.root)):
        return GapNotes()
    document, keys = load_yaml(file), matrix_keys_in(project.root / "suites")
    given = document.document(GAPS_KEYS)
    when = read_when(document, keys)
    items = given["gaps"].items() if "gaps" in given else []
    return GapNotes([test for item in items for test in _item(item, when, keys)], project.roots())
