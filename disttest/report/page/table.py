"""The table of tests: a row for each test, and a cell for each run or platform."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple

from disttest.core.text import one_line, printable
from disttest.report.describe import signature
from disttest.report.junit import MESSAGE_LIMIT, clip
from disttest.report.page.details import DetailBlock, FactList

OUTPUT_LIMIT = 50_000_000
"""Characters of tracebacks and output in one page. Past it, each is cut short."""

_WORST_FIRST = ("failed", "broken", "xpassed", "not run", "missing", "flaky", "skipped", "xfailed", "gone")
_Item = TypeVar("_Item", bound=Hashable)


class Numbering(dict[_Item, int]):
    """Gives each distinct item the next number, so that the page holds it once."""

    def __missing__(self, item: _Item) -> int:
        self[item] = number = len(self)
        return number


class TableCell(NamedTuple):
    """One test on one side."""

    status: str
    is_problem: bool = False
    """The table shows the rows with a problem at first."""
    message: str = ""
    reason: str = ""
    """One line, by which tests are grouped."""
    tags: tuple[str, ...] = ()
    fields: FactList | None = None
    """They are searched, and listed when the row is opened."""
    details: tuple[DetailBlock, ...] = ()
    remark: str = ""
    """A few words after the status."""
    recent: str = ""
    """A letter of `PageTable.letters` for each of the side's last runs, the oldest first."""
    since: int = 0
    """When the status began. Among equals, the newest comes first."""


class RowGroup(NamedTuple):
    """Rows whose ids differ only in the name. An id is `start::name` and then `end`."""

    start: str
    names: Sequence[str]
    end: str
    fields: Mapping[str, str]


class TableSide(NamedTuple):
    """A column of the table."""

    label: str
    cells: Sequence[int]
    """For each row, a number from `PageTable.cells`."""
    is_reference: bool = False
    """It is shown for comparison only, and no filter looks at it."""
    lists: Mapping[str, Sequence[int]] = {}
    """Rows that the `show` filter finds under a name, as it finds others by a status or a tag."""
    runs: Sequence[str] = ()
    """Names the runs of `TableCell.recent`."""
    seconds: Sequence[float] = ()


@dataclass
class PageTable:
    problems: str
    """What this page calls its problems, such as `gaps`."""
    filters: Sequence[str]
    """The fields, of cells or of groups, by which rows can be chosen."""
    urgent_tags: Collection[str] = ()
    """They stand out, and come first within their status."""
    known_tags: Collection[str] = ()
    """They come last within their status."""
    offered_lists: Sequence[str] = ()
    """The lists of the sides that the `show` menu offers. Only a link leads to the others."""
    letters: Mapping[str, str] = field(default_factory=dict)
    """The status that each letter of `TableCell.recent` stands for."""
    groups: list[RowGroup] = field(default_factory=list)
    sides: list[TableSide] = field(default_factory=list)
    cells: Numbering[TableCell] = field(default_factory=Numbering)

    def to_json(self, openers: Mapping[str, tuple[DetailBlock, ...]]) -> dict[str, Any]:
        """`openers` are the details that the overview opens, which share their blocks with the rows."""
        numbers: Numbering[tuple[Any, ...]] = Numbering()

        @cache
        def number(block: DetailBlock) -> int:
            return numbers[(type(block).__name__, *map(plain, astuple(block)))]

        def plain(value: object) -> object:
            if isinstance(value, str):
                return value if value.isprintable() else printable(value)
            if isinstance(value, DetailBlock):
                return number(value)
            return tuple(map(plain, value)) if isinstance(value, tuple) else value

        keys = list(map(self._sort_key, self.cells))
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        reasons: dict[tuple[str, str], str] = {}
        cells = []
        for cell, key in zip(self.cells, keys, strict=True):
            # Numbers tell skips apart, but not failures.
            alike = cell.reason if cell.status == "skipped" else signature(cell.reason)
            reason = reasons.setdefault((cell.status, alike), one_line(cell.reason, 300))
            message = "" if cell.message == reason else clip(cell.message, MESSAGE_LIMIT)
            parts = cell._replace(message=message, reason=reason, since=0)._asdict()
            cells.append({name: plain(part) for name, part in parts.items() if part})
            cells[-1]["rank"] = ranks[key]
        return {
            "problems": self.problems,
            "filters": ["reason", *self.filters],
            "urgentTags": list(self.urgent_tags),
            "offeredLists": self.offered_lists,
            "letters": self.letters,
            "groups": list(map(_group_json, self.groups)),
            "sides": [side._replace(label=one_line(side.label))._asdict() for side in self.sides],
            "cells": cells,
            "openers": {one_line(key): plain(details) for key, details in openers.items()},
            "blocks": _within_limit(numbers),
        }

    def _sort_key(self, cell: TableCell) -> tuple[object, ...]:
        return (
            not cell.is_problem,
            _WORST_FIRST.index(cell.status) if cell.status in _WORST_FIRST else len(_WORST_FIRST),
            not any(tag in self.urgent_tags for tag in cell.tags),
            any(tag in self.known_tags for tag in cell.tags),
            -cell.since,
        )


def _within_limit(blocks: Collection[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    limit = max(200, OUTPUT_LIMIT // max(1, sum(block[0] == "Printout" for block in blocks)))
    return [("Printout", clip(block[1], limit)) if block[0] == "Printout" else block for block in blocks]


def _group_json(group: RowGroup) -> RowGroup:
    names = group.names if "".join(group.names).isprintable() else list(map(one_line, group.names))
    fields = {name: one_line(value) for name, value in group.fields.items()}
    return RowGroup(one_line(group.start), names, one_line(group.end), fields)
