"""Edit a skiplist in place.

An edit cuts or inserts text at positions that the YAML parser gives, so every other byte stays.
Loading and dumping, even with a library that keeps comments, would change indentation and quotes.
Each edit is parsed again and compared with the intended data before anyone gets to save it.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from disttest.core.config.nodes import Node
from disttest.core.config.yamlfile import parse_yaml
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.skiplists import entry_lines, format_skiplist, inline
from disttest.skips.lists.layout import Change, Layout, YamlPart


def remove_tests(text: str, path: Path, tests: Collection[tuple[int, str]]) -> str:
    """Without these tests, each given as (index of its entry, pattern), and the entries that they empty."""
    layout, data = Layout(text), _meaning(text)
    found = layout.root and layout.root.get("entries")
    entries = found[1] if found else YamlPart("alias", 0, 0)
    changes: list[Change] = []
    emptied = set()
    for index in sorted({index for index, _ in tests}):
        patterns = data["entries"][index]["tests"]
        gone = {place for place, pattern in enumerate(patterns) if (index, pattern) in tests}
        data["entries"][index]["tests"] = [each for place, each in enumerate(patterns) if place not in gone]
        listed = (entries.items[index] if entries.kind == "list" else entries).get("tests")
        if len(gone) == len(patterns):
            emptied.add(index)
        # Tests that come through an alias go where its anchor stands, or the check below fails.
        elif listed and listed[1].kind == "list":
            changes += layout.cut(listed[1], gone)
    if entries.kind == "list":
        changes += layout.cut(entries, emptied)
        if emptied and len(emptied) == len(entries.items) and not entries.flow:
            changes.append((at := layout.before_block(entries), at, " []"))
    elif found and len(emptied) == len(data["entries"]):
        changes.append((entries.start, entries.end, "[]"))
        if kept := layout.commented_out(entries.start, entries.end):
            changes.append(layout.insert_lines(layout.next_line(entries.end), kept.splitlines()))
    data["entries"] = [entry for index, entry in enumerate(data["entries"]) if index not in emptied]
    return _checked(layout, [*changes, *_moved_anchors(layout, changes)], data, path)


def append_entries(text: str, path: Path, added: Sequence[Mapping[str, Any]]) -> str:
    """With these entries at the end, indented like the last one."""
    layout, data = Layout(text), _meaning(text)
    old, new = data["entries"], _meaning(format_skiplist(added))["entries"]
    root = layout.root
    if root is None or root.kind != "mapping":
        start, end = (root.start, root.end) if root else (len(text), len(text))
        changes = [(start, end, layout.insert_lines(start, format_skiplist(added).split("\n")[:-1])[2])]
    elif found := root.get("entries"):
        changes = _appended(layout, *found, added, old, new)
    elif root.flow:
        changes = [_flow_item(root, f'"entries": [{_flow([*old, *new])}]')]
    else:
        margin = " " * layout.column(root.items[0].start)
        lines = [f"entries: [{_flow([*old, *new])}]"] if old else format_skiplist(added).split("\n")[:-1]
        changes = [layout.insert_lines(layout.document_end, [margin + line for line in lines])]
    return _checked(layout, changes, {**data, "entries": [*old, *new]}, path)


def _appended(
    layout: Layout,
    key: YamlPart,
    entries: YamlPart,
    added: Sequence[Mapping[str, Any]],
    old: Sequence[Any],
    new: Sequence[Any],
) -> list[Change]:
    """The changes for a file that has the key `entries`. `old` is their data, and `new` that of `added`."""
    assert layout.root
    start, end = entries.start, entries.end
    if entries.kind == "list" and entries.flow and (old or layout.root.flow):
        return [_flow_item(entries, _flow(new))]
    if entries.kind == "mapping" and entries.flow:
        return [(start, start, "["), (end, end, f", {_flow(new)}]")]
    if entries.kind == "alias" or layout.root.flow:
        return [(start, end, ("" if start < end else " ") + f"[{_flow([*old, *new])}]")]

    changes: list[Change] = []
    dash, step = " " * layout.column(key.start) + "  - ", "  "
    at = layout.next_line(end)
    if entries.kind == "mapping":
        # One entry without a dash becomes the first of a list.
        start = entries.items[0].start
        dash = " " * layout.column(start) + "- "
        changes.append((start, start, "- "))
        while (start := layout.next_line(start)) < end:
            changes.append((start, start, "  " if layout.text[start] not in "\r\n" else ""))
    elif old:
        dash, step = _indentation(layout, entries.items[-1])
        at = layout.after_comments(end, deeper_than=dash.index("-"))
    else:
        changes.append((len(layout.text[:start].rstrip(" \t")), end, ""))
    lines = [line for entry in added for line in entry_lines(entry, dash, step)]
    return [*changes, layout.insert_lines(at, lines)]


def _indentation(layout: Layout, entry: YamlPart) -> tuple[str, str]:
    """What stands before this entry's first key, and how much deeper its tests' dashes are."""
    column = layout.column(layout.dash(entry))
    is_block = entry.kind == "mapping" and not entry.flow
    keys = max(layout.column((entry.items[0] if is_block else entry).start), column + 2)
    listed = entry.get("tests")
    has_dashes = listed and listed[1].kind == "list" and not listed[1].flow
    step = layout.column(layout.dash(listed[1].items[0])) - keys if listed and has_dashes else 2
    return (" " * column + "-").ljust(keys), " " * step


def _flow(values: Sequence[Any]) -> str:
    """JSON is YAML too, and keeps a file that is JSON valid."""
    text = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _flow_item(collection: YamlPart, text: str) -> Change:
    if not collection.items:
        return collection.end - 1, collection.end - 1, text
    return collection.items[-1].end, collection.items[-1].end, f", {text}"


def _moved_anchors(layout: Layout, cuts: Sequence[Change]) -> Iterator[Change]:
    """Where an anchor goes with its entry, the first alias that stays takes its place."""

    def is_cut(part: YamlPart) -> bool:
        return any(start <= part.start and part.end <= end for start, end, _ in cuts)

    moved = set()
    for alias in layout.aliases:
        target = alias.target
        if target and target not in moved and is_cut(target) and not is_cut(alias):
            moved.add(target)
            yield alias.start, alias.end, f"&{target.anchor} {inline([_written(target)])[1:-1]}"


def _written(part: YamlPart) -> Any:
    """Its data, with aliases resolved and every scalar as text."""
    part = part.target or part
    values = [_written(item) for item in part.items]
    if part.kind == "mapping":
        return dict(zip(map(str, values[::2]), values[1::2], strict=True))
    return values if part.kind == "list" else part.text


def _meaning(text: str) -> dict[str, Any]:
    """The data as the loader sees it, where a single value is a list of one, and no value is no key."""

    def plain(node: Node) -> Any:
        if isinstance(node.value, dict):
            return {key: plain(each) for key, each in node.value.items() if each.value is not None}
        if isinstance(node.value, list):
            return [plain(each) for each in node.value]
        return node.value and node.value.strip()

    def as_list(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [] if value is None else [value]

    data = plain(parse_yaml(text.replace("\r\n", "\n").replace("\r", "\n"), "")) or {}
    entries = [{**entry, "tests": as_list(entry["tests"])} for entry in as_list(data.get("entries"))]
    return {**data, "entries": entries}


def _checked(layout: Layout, changes: Sequence[Change], intended: Mapping[str, Any], path: Path) -> str:
    edited = layout.changed(changes)
    with suppress(InputError, LookupError, TypeError, AttributeError):  # What was built may be no skiplist.
        if _meaning(edited) == intended:
            return edited
    raise InputError(
        f"{shown(path)}: cannot edit this file without changing other entries, most likely because they "
        "share tests through YAML anchors; nothing was written, so make the change by hand"
    )
