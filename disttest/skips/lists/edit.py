"""Edit a skiplist in place.

An edit cuts or inserts text at positions that the YAML parser gives, so every other byte stays.
Loading and dumping, even with a library that keeps comments, would change indentation and quotes.
Each edit is parsed again and compared with the intended data before anyone gets to save it.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from disttest.core.config.nodes import Node
from disttest.core.config.yamlfile import parse_yaml, yaml_loader
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.skiplists import entry_lines, format_skiplist, inline
from disttest.skips.editing import Edit, applied

_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
# A run of whole lines of comment.
_COMMENT = re.compile(r"(?<=[\r\n])(?:[ \t]*#[^\r\n]*(?:\r\n?|\n)?)+")
# A line of comment that starts like an entry or a test.
_COMMENTED_OUT = re.compile(r"(?<![^\r\n])[ \t]*#[# \t]*(?:-\s|\{|[^\s:]*(?:\.py|::))")


@dataclass(eq=False)
class YamlPart:
    """A YAML node. Unlike PyYAML's own, an alias has its own place, not that of its anchor."""

    kind: Literal["text", "alias", "list", "mapping"]
    start: int
    end: int
    """After its last character."""
    text: str = ""
    items: list["YamlPart"] = field(default_factory=list)
    """Of a mapping: keys and values in turn."""
    flow: bool = False
    """It is written in brackets or braces."""
    anchor: str | None = None
    target: "YamlPart | None" = None
    """Of an alias: the part that it stands for."""

    def get(self, name: str) -> tuple["YamlPart", "YamlPart"] | None:
        """A key that stands in this mapping itself, and its value."""
        pairs = zip(self.items[::2], self.items[1::2], strict=True) if self.kind == "mapping" else ()
        return next((pair for pair in pairs if (pair[0].target or pair[0]).text.strip() == name), None)


class Layout:
    """The parts of a text that is known to load. `root` is None where it has no document."""

    def __init__(self, text: str) -> None:
        self.text = text
        breaks = list(_BREAK.finditer(text))
        self.newline = next((found[0] for found in breaks if found[0][0] in "\r\n"), "\n")
        self._lines = [0, *(found.end() for found in breaks), len(text)]
        self._dashes, self._commas, self._openers = [], [], []
        for token in yaml.scan(text, yaml_loader()):
            if isinstance(token, yaml.BlockEntryToken):
                self._dashes.append(self._offset(token.start_mark))
            elif isinstance(token, yaml.FlowEntryToken):
                self._commas.append(self._offset(token.start_mark))
            elif isinstance(token, (yaml.ValueToken, yaml.AnchorToken, yaml.TagToken)):
                self._openers.append(self._offset(token.end_mark))
        self._anchors: dict[str | None, YamlPart] = {}
        self.aliases: list[YamlPart] = []
        self.root: YamlPart | None = None
        self.document_end = len(text)
        events = yaml.parse(text, yaml_loader())
        for event in events:
            # Empty documents may stand before and after the real one.
            if isinstance(event, yaml.DocumentStartEvent) and not (self.root and self.root.kind == "mapping"):
                self.root = self._part(next(events), events)
                self.document_end = self._offset(next(events).start_mark)

    def line_start(self, offset: int) -> int:
        return self._lines[min(bisect_left(self._lines, offset + 1), len(self._lines) - 1) - 1]

    def next_line(self, offset: int) -> int:
        return self._lines[min(bisect_left(self._lines, offset + 1), len(self._lines) - 1)]

    def column(self, offset: int) -> int:
        return offset - self.line_start(offset)

    def dash(self, item: YamlPart) -> int:
        return self._dashes[bisect_left(self._dashes, item.start) - 1]

    def before_block(self, block: YamlPart) -> int:
        """After the colon, anchor or tag that a block list follows."""
        return self._openers[bisect_left(self._openers, self.dash(block.items[0]) + 1) - 1]

    def after_comments(self, offset: int, deeper_than: int) -> int:
        """The next line's start, past any comments indented so that they belong to what came before."""
        at = self.next_line(offset)
        while re.match(rf" {{{deeper_than + 1},}}#", self.text[at : self.next_line(at)]):
            at = self.next_line(at)
        return at

    def before_comments(self, offset: int) -> int:
        """The start of its line, or of the comment right above that is indented as it is."""
        at = start = self.line_start(offset)
        mark = " " * self.column(offset) + "#"
        while at and self.text.startswith(mark, above := self.line_start(at - 1)):
            if _COMMENTED_OUT.match(self.text, above):
                return start  # An item that is commented out says nothing about the next.
            at = above
        return at

    def commented_out(self, start: int, end: int) -> str:
        """The comments in this range that have a line like an entry or a test, each of them whole."""
        return "".join(filter(_COMMENTED_OUT.search, _COMMENT.findall(self.text, start, end)))

    def insert_lines(self, at: int, lines: Sequence[str]) -> Edit:
        gap = self.newline if at and self.text[at - 1] not in "\r\n" else ""
        return at, at, gap + "".join(line + self.newline for line in lines)

    def cut(self, sequence: YamlPart, gone: Collection[int]) -> Iterator[Edit]:
        """Items go with their own comments: beside them, right above them, and indented under them."""
        staying = [item for place, item in enumerate(sequence.items) if place not in gone]
        blocks = (self._block_span(sequence, place) for place in gone)
        for start, end in self._flow_spans(sequence, gone) if sequence.flow else blocks:
            kept = self.commented_out(start, end)
            above = [item for item in staying if item.end <= start] if kept else []
            # An indented comment would become a line of a `|` or `>` text above it.
            yield start, end, kept.lstrip() if above and self._ends_in_block_text(above[-1]) else kept

    def _ends_in_block_text(self, part: YamlPart) -> bool:
        if part.items:
            return self._ends_in_block_text(part.items[-1])
        return self.text.startswith(("|", ">"), part.start)

    def _block_span(self, sequence: YamlPart, place: int) -> tuple[int, int]:
        """The whole lines of an item that has a dash."""
        item = sequence.items[place]
        dash = self.dash(item)
        start, end = self.before_comments(dash), self.after_comments(item.end, self.column(dash))
        # The blank line that set the item apart goes with it, unless it is the only one left there.
        above, below = self.text[self.line_start(start - 1) : start].strip(), self.next_line(end)
        is_first_or_spaced = not above or (place == 0 and not above.startswith("#"))
        has_gap = item is not sequence.items[-1] and not self.text[end:below].strip()
        return start, below if is_first_or_spaced and has_gap and not self.commented_out(start, end) else end

    def _flow_spans(self, sequence: YamlPart, gone: Collection[int]) -> Iterator[tuple[int, int]]:
        """Items between brackets, each with one comma and the space on one side."""
        items = sequence.items
        last_kept = max((place for place in range(len(items)) if place not in gone), default=None)
        for place in gone:
            start, end = items[place].start, items[place].end
            if (comma := self._comma_after(end)) < sequence.end:
                end = comma + 1
            elif last_kept is not None:
                # The new last item takes over the lack of a trailing comma.
                comma = self._comma_after(items[last_kept].end)
                yield comma, comma + 1
            before, after = self.text[self.line_start(start) : start], self.text[end : self.next_line(end)]
            ends_line = after.strip()[:1] in ("", "#")
            if ends_line and not before.strip():
                yield self.before_comments(start), self.next_line(end)
            elif ends_line or place > (last_kept or 0):
                yield start - (len(before) - len(before.rstrip()) if before.strip() else 0), end
            else:
                yield start, end + len(after) - len(after.lstrip())

    def _part(self, event: Any, events: Iterator[Any]) -> YamlPart:
        """The part that starts with this event. It takes the rest of its events."""
        part = YamlPart("text", self._offset(event.start_mark), self._offset(event.end_mark))
        if isinstance(event, yaml.AliasEvent):
            part.kind, part.target = "alias", self._anchors[event.anchor]
            self.aliases.append(part)
            return part
        part.anchor, self._anchors[event.anchor] = event.anchor, part
        if isinstance(event, yaml.ScalarEvent):
            part.text, part.end = event.value, part.start + len(self.text[part.start : part.end].rstrip())
            return part
        part.kind = "list" if isinstance(event, yaml.SequenceStartEvent) else "mapping"
        part.flow = bool(event.flow_style)
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            part.items.append(self._part(event, events))
        # A block's own end mark is the start of whatever follows it.
        part.end = self._offset(event.end_mark) if part.flow else part.items[-1].end
        return part

    def _offset(self, mark: Any) -> int:
        # libyaml and PyYAML count `index` differently, but agree on lines and columns.
        return int(self._lines[mark.line] + mark.column)

    def _comma_after(self, offset: int) -> int:
        """Or the text's end, where there is none."""
        at = bisect_left(self._commas, offset)
        return self._commas[at] if at < len(self._commas) else len(self.text)


def remove_tests(text: str, path: Path, tests: Collection[tuple[int, str]]) -> str:
    """Without these tests, each given as (index of its entry, pattern), and the entries that they empty."""
    layout, data = Layout(text), _meaning(text)
    found = layout.root and layout.root.get("entries")
    entries = found[1] if found else YamlPart("alias", 0, 0)
    changes: list[Edit] = []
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
    root, all_in_brackets = layout.root, f"[{_flow([*old, *new])}]"
    lines = format_skiplist(added).split("\n")[:-1]
    if root is None or root.kind != "mapping":
        start, end = (root.start, root.end) if root else (len(text), len(text))
        changes = [(start, end, layout.insert_lines(start, lines)[2])]
    elif not (found := root.get("entries")) and root.flow:
        changes = [_flow_item(root, f'"entries": {all_in_brackets}')]
    elif not found:
        margin = " " * layout.column(root.items[0].start)
        lines = [f"entries: {all_in_brackets}"] if old else lines
        changes = [layout.insert_lines(layout.document_end, [margin + line for line in lines])]
    elif (entries := found[1]).kind == "list" and entries.flow and (old or root.flow):
        changes = [_flow_item(entries, _flow(new))]
    elif entries.kind == "mapping" and entries.flow:
        changes = [(entries.start, entries.start, "["), (entries.end, entries.end, f", {_flow(new)}]")]
    elif entries.kind == "alias" or root.flow:
        changes = [(entries.start, entries.end, " " * (entries.start == entries.end) + all_in_brackets)]
    else:
        changes = _with_dashes(layout, *found, added)
    return _checked(layout, changes, {**data, "entries": [*old, *new]}, path)


def _with_dashes(
    layout: Layout, key: YamlPart, entries: YamlPart, added: Sequence[Mapping[str, Any]]
) -> list[Edit]:
    """The edits that add items to a block list, or make the value of `entries` one."""
    start, end = entries.start, entries.end
    changes: list[Edit] = []
    dash, step = " " * layout.column(key.start) + "  - ", "  "
    at = layout.next_line(end)
    if entries.kind == "mapping":
        # One entry without a dash becomes the first of a list.
        start = entries.items[0].start
        dash = " " * layout.column(start) + "- "
        changes.append((start, start, "- "))
        while (start := layout.next_line(start)) < end:
            changes.append((start, start, "  " if layout.text[start] not in "\r\n" else ""))
    elif entries.items:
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


def _flow_item(collection: YamlPart, text: str) -> Edit:
    if not collection.items:
        return collection.end - 1, collection.end - 1, text
    return collection.items[-1].end, collection.items[-1].end, f", {text}"


def _moved_anchors(layout: Layout, cuts: Sequence[Edit]) -> Iterator[Edit]:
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


def _checked(layout: Layout, changes: Sequence[Edit], intended: Mapping[str, Any], path: Path) -> str:
    edited = applied(layout.text, changes)
    with suppress(InputError, LookupError, TypeError, AttributeError):  # What was built may be no skiplist.
        if _meaning(edited) == intended:
            return edited
    raise InputError(
        f"{shown(path)}: cannot edit this file without changing other entries, most likely because they "
        "share tests through YAML anchors; nothing was written, so make the change by hand"
    )
