"""Where the parts of a YAML file stand in its text, and which text goes when a list loses an item."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from disttest.core.config.yamlfile import yaml_loader

_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
# A run of whole lines of comment.
_COMMENT = re.compile(r"(?<=[\r\n])(?:[ \t]*#[^\r\n]*(?:\r\n?|\n)?)+")
# A line of comment that starts like an entry or a test.
_COMMENTED_OUT = re.compile(r"(?<![^\r\n])[ \t]*#[# \t]*(?:-\s|\{|[^\s:]*(?:\.py|::))")

Change = tuple[int, int, str]
"""Replace the text from here to there with this."""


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
        self._compose()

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

    def insert_lines(self, at: int, lines: Sequence[str]) -> Change:
        gap = self.newline if at and self.text[at - 1] not in "\r\n" else ""
        return at, at, gap + "".join(line + self.newline for line in lines)

    def cut(self, sequence: YamlPart, gone: Collection[int]) -> Iterator[Change]:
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

    def changed(self, changes: Sequence[Change]) -> str:
        pieces, at = [], 0
        for start, end, new in sorted(changes):
            pieces += [self.text[at:start], new]
            at = max(at, end)
        return "".join(pieces) + self.text[at:]

    def _compose(self) -> None:
        events = yaml.parse(self.text, yaml_loader())
        for event in events:
            # Empty documents may stand before and after the real one.
            if isinstance(event, yaml.DocumentStartEvent) and not (self.root and self.root.kind == "mapping"):
                self.root = self._part(next(events), events)
                self.document_end = self._offset(next(events).start_mark)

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
