"""Write skiplists, and edit them in place.

An edit cuts or inserts text at positions that the YAML parser gives, so every other byte stays.
Loading and dumping, even with a library that keeps comments, would change indentation and quotes.
Each edit is parsed again and compared with the intended data before anyone gets to save it.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from disttest.model.errors import InputError

_KEY_ORDER = ("reason", "issue", "owner", "action", "expires", "when")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_PLAIN_ID = re.compile(r"[A-Za-z][\w/.-]*\.py(?:::\w+)*", re.ASCII)

Change = tuple[int, int, str]
"""Replace the text from here to there with this."""


def format_skiplist(entries: Sequence[Mapping[str, Any]], when: Mapping[str, Any] | None = None) -> str:
    """A new skiplist. Each entry has the keys that it has in the file; empty ones are left out.

    An entry may also have `comments`, a mapping from a test to the text to put beside it.
    """
    lines = [f"when: {inline(when)}"] if when else []
    lines.append("entries:" if entries else "entries: []")
    for entry in entries:
        lines += _entry_lines(entry, "  - ", "  ")
    return "\n".join(lines) + "\n"


def inline(value: Any) -> str:
    """YAML for a value, on one line."""
    if isinstance(value, str) and _PLAIN_ID.fullmatch(value):
        return value
    text: str = yaml.safe_dump(
        value,
        default_flow_style=True,
        default_style='"' if isinstance(value, str) and not value.isprintable() else None,
        width=2**30,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.removesuffix("\n...\n").rstrip("\n")


def remove_tests(text: str, path: Path, tests: Collection[tuple[int, str]]) -> str:
    """Without these tests, each given as (index of its entry, pattern), and the entries that they empty.

    Comments go only with the line or the entry that they stand in.
    """
    document = _Document(text, path)
    key, entries = document.field(document.root, "entries")
    changes: list[Change] = []
    emptied = set()
    for index in sorted({index for index, _ in tests}):
        _, listed = document.field(entries.value[index], "tests")
        items = listed.value if isinstance(listed, yaml.SequenceNode) else [listed]
        gone = {place for place, item in enumerate(items) if (index, item.value.strip()) in tests}
        if len(gone) == len(items):
            emptied.add(index)
        elif gone:
            changes += document.cut(listed, gone)
            data = document.data["entries"][index]
            data["tests"] = [test for place, test in enumerate(data["tests"]) if place not in gone]
    changes += document.cut(entries, emptied)
    if len(emptied) == len(entries.value) and not entries.flow_style:
        colon = text.index(":", document.end(key)) + 1
        changes.append((colon, colon, " []"))
    document.data["entries"] = [data for at, data in enumerate(document.data["entries"]) if at not in emptied]
    return document.apply(changes)


def append_entries(text: str, path: Path, added: Sequence[Mapping[str, Any]]) -> str:
    """With these entries at the end, indented like the last one."""
    document = _Document(text, path)
    if "entries" not in (document.data or ()):
        gap = document.newline if text and not text.endswith(("\n", "\r")) else ""
        document.data = {**(document.data or {}), **yaml.load(format_skiplist(added), _LOADER)}
        new = gap + format_skiplist(added).replace("\n", document.newline)
        return document.apply([(len(text), len(text), new)])
    key, entries = document.field(document.root, "entries")
    new_data = yaml.load(format_skiplist(added), _LOADER)["entries"]
    document.data["entries"] = [*(document.data["entries"] or ()), *new_data]

    if document.root.flow_style or (entries.value and entries.flow_style):
        # JSON is YAML too, and keeps a file that is JSON valid.
        flow = ", ".join(json.dumps(entry, ensure_ascii=False) for entry in new_data)
        at = document.end(entries.value[-1]) if entries.value else document.end(entries) - 1
        return document.apply([(at, at, f", {flow}" if entries.value else flow)])

    changes = []
    if entries.value:
        dash, step = document.indentation(entries.value[-1])
        at = document.after_comments(document.end(entries), deeper_than=dash.index("-"))
    else:
        dash, step = " " * key.start_mark.column + "  - ", "  "
        changes.append((text.index(":", document.end(key)) + 1, document.end(entries), ""))
        at = document.next_line(document.end(entries))
    lines = [line for entry in added for line in _entry_lines(entry, dash, step)]
    if text[at - 1] not in "\r\n":
        lines.insert(0, "")
    return document.apply([*changes, (at, at, "".join(line + document.newline for line in lines))])


def _entry_lines(entry: Mapping[str, Any], dash: str, step: str) -> list[str]:
    fields = [f"{key}: {inline(entry[key])}" for key in _KEY_ORDER if entry.get(key)]
    fields.append("tests:")
    for test in entry["tests"]:
        comment = "".join(c if c.isprintable() else " " for c in entry.get("comments", {}).get(test, ""))
        fields.append(f"{step}- {inline(test)}" + (f"  # {comment}" if comment else ""))
    return [dash + fields[0], *(" " * len(dash) + field for field in fields[1:])]


class _Document:
    """A valid skiplist's text, with the positions of its parts. `data` is what an edit must come to."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = text, path
        self.root: Any = yaml.compose(text, _LOADER)
        # The trip through JSON separates what aliases share.
        self.data = json.loads(json.dumps(yaml.load(text, _LOADER)))
        breaks = list(_BREAK.finditer(text))
        self.newline = next((found[0] for found in breaks if found[0][0] in "\r\n"), "\n")
        self._lines = [0, *(found.end() for found in breaks), len(text)]
        self._dashes, self._commas = [], []
        for token in yaml.scan(text, _LOADER):
            if isinstance(token, yaml.BlockEntryToken):
                self._dashes.append(self._offset(token.start_mark))
            elif isinstance(token, yaml.FlowEntryToken):
                self._commas.append(self._offset(token.start_mark))

    def field(self, mapping: Any, name: str) -> tuple[Any, Any]:
        for key, value in mapping.value:
            if key.value == name:
                return key, value
        raise self._too_intricate()

    def start(self, node: Any) -> int:
        return self._offset(node.start_mark)

    def end(self, node: Any) -> int:
        """After the node's last character. A block's own end mark is the start of whatever follows it."""
        while not isinstance(node, yaml.ScalarNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        end = self._offset(node.end_mark)
        while self.text[end - 1].isspace():
            end -= 1
        return end

    def line_start(self, offset: int) -> int:
        return self._lines[bisect_left(self._lines, offset + 1) - 1]

    def next_line(self, offset: int) -> int:
        return self._lines[min(bisect_left(self._lines, offset + 1), len(self._lines) - 1)]

    def after_comments(self, offset: int, deeper_than: int) -> int:
        """The next line's start, past any comments indented so that they belong to what came before."""
        at = self.next_line(offset)
        while re.match(rf" {{{deeper_than + 1},}}#", self.text[at : self.next_line(at)]):
            at = self.next_line(at)
        return at

    def indentation(self, entry: Any) -> tuple[str, str]:
        """What stands before this entry's first key, and how much deeper its tests' dashes are."""
        dash = self._dash(entry)
        column = dash - self.line_start(dash)
        keys = max(entry.start_mark.column, column + 2)
        listed = next((value for key, value in entry.value if key.value == "tests"), None)
        is_block = isinstance(listed, yaml.SequenceNode) and not listed.flow_style
        step = listed.start_mark.column - keys if listed and is_block else 2
        return (" " * column + "-").ljust(keys), " " * step

    def cut(self, sequence: Any, gone: Collection[int]) -> Iterator[Change]:
        items = sequence.value
        last_kept = max((place for place in range(len(items)) if place not in gone), default=None)
        for place in gone:
            start, end = self.start(items[place]), self.end(items[place])
            if not sequence.flow_style:
                start = self.line_start(self._dash(items[place]))
                end = self.next_line(end)
                # The blank line that set the item apart goes with it, unless it is the only one left there.
                first_or_spaced = place == 0 or not self.text[self.line_start(start - 1) : start].strip()
                if (
                    first_or_spaced
                    and place + 1 < len(items)
                    and not self.text[end : self.next_line(end)].strip()
                ):
                    end = self.next_line(end)
                yield start, end, ""
                continue
            comma = self._comma(end, before=self.end(sequence))
            if comma is not None:
                end = comma + 1
            elif last_kept is not None:
                # The new last item takes over the lack of a trailing comma.
                previous = self._commas[bisect_left(self._commas, self.end(items[last_kept]))]
                yield previous, previous + 1, ""
            before, after = self.text[self.line_start(start) : start], self.text[end : self.next_line(end)]
            if not before.strip() and after.strip()[:1] in ("", "#"):
                yield self.line_start(start), self.next_line(end), ""
            elif place > (last_kept or 0) or after.strip()[:1] in ("", "#"):
                yield start - (len(before) - len(before.rstrip()) if before.strip() else 0), end, ""
            else:
                yield start, end + len(after) - len(after.lstrip()), ""

    def apply(self, changes: Sequence[Change]) -> str:
        pieces, at = [], 0
        for start, end, new in sorted(changes):
            pieces += [self.text[at:start], new]
            at = max(at, end)
        edited = "".join(pieces) + self.text[at:]
        try:
            if yaml.load(edited, _LOADER) == self.data:
                return edited
        except yaml.YAMLError:
            pass
        raise self._too_intricate()

    def _offset(self, mark: Any) -> int:
        # libyaml and PyYAML count `index` differently, but agree on lines and columns.
        return int(self._lines[mark.line] + mark.column)

    def _dash(self, item: Any) -> int:
        return self._dashes[bisect_left(self._dashes, self.start(item)) - 1]

    def _comma(self, offset: int, before: int) -> int | None:
        at = bisect_left(self._commas, offset)
        return self._commas[at] if at < len(self._commas) and self._commas[at] < before else None

    def _too_intricate(self) -> InputError:
        return InputError(
            f"{self.path}: cannot edit this file without changing other entries, most likely because they "
            "share parts through YAML anchors; nothing was written, so make the change by hand"
        )
