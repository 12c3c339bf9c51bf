"""The one front end of the offline pages: a run, parity and the history.

A page is an overview above a table of every test. The template draws the overview. The table, the details
and the chart travel as JSON, and scripts put them on the page as text nodes only. The page's policy lets
nothing load, and no other script run.
"""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
import msgspec

from disttest.core.text import one_line
from disttest.report.describe import Fact
from disttest.report.page.details import DetailBlock
from disttest.report.page.table import PageTable

_SCRIPTS = ("elements.js", "details.js", "filter.js", "table.js", "chart.js", "view.js")


class Panel(NamedTuple):
    """The summary of one side of the table. Each count is a link to the tests that have its word."""

    label: str
    figure: str
    caption: str
    counts: Mapping[str, int]
    """By status. These make up the bar."""
    tags: Mapping[str, Mapping[str, int]] = {}
    """More counts, under their headings."""
    notes: Sequence[str] = ()
    facts: Sequence[Fact] = ()
    lists: Mapping[str, str] = {}
    """For a word that the cells do not have, the side's list that holds its tests, or "" for no link."""


class ViewLink(NamedTuple):
    """A text or a count that leads to tests in the table."""

    text: str | int
    view: Mapping[str, str]
    """The filters that it sets: `show`, `side`, or a field."""


class Opener(NamedTuple):
    """A text that opens details below its row."""

    text: str
    key: str
    """Stands for it in the page's address."""
    details: tuple[DetailBlock, ...]


class Sparkline(NamedTuple):
    """One line of the chart, drawn small, for one area."""

    line: str
    area: str


GridCell = str | ViewLink | Opener | Sparkline


class Grid(NamedTuple):
    """A small table with a title. It is left out where it has neither rows nor a note."""

    key: str
    """Its id in the page."""
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[GridCell]]
    note: str = ""
    is_wide: bool = False
    first_rows: int = 8
    """The others are folded away."""


class Point(NamedTuple):
    time: int
    """In seconds since 1970."""
    run: str
    is_ordinary: bool
    """Any other point is a dot beside the line, so that a lost shard does not flatten the trend."""
    share: tuple[int, int]
    """A part and its whole, which give the percentage."""
    tests: int | None
    """Its value in the lower plot."""
    dashed: float | None = None
    """The percentage without the tests that will never apply."""
    areas: Mapping[str, float | None] = {}
    """The percentage of each area."""


class Chart(NamedTuple):
    """Percentages over time, and below them a count."""

    title: str
    count_title: str
    lines: Sequence[tuple[str, Sequence[Point]]]
    """Each with its label."""


class Page(NamedTuple):
    title: str
    facts: Sequence[Fact]
    warnings: Sequence[str]
    panels: Sequence[Panel]
    table: PageTable
    chart: Chart | None = None
    grids: Sequence[Grid] = ()

    def html(self) -> Iterator[str]:
        jinja = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, optimized=False)
        jinja.filters.update(line=one_line, number="{:,}".format, address=_address)
        script = "\n".join(map(_read, _SCRIPTS))
        cells = (cell for grid in self.grids for row in grid.rows for cell in row)
        openers = {cell.key: cell.details for cell in cells if isinstance(cell, Opener)}
        data = msgspec.json.encode({**self.table.to_json(openers), "chart": self.chart}).decode()
        return jinja.from_string(_read("page.html")).generate(
            self._asdict(),
            # Without a `<`, nothing in the data can end its script element.
            data=data.replace("<", "\\u003c"),
            style=_read("style.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def _address(view: dict[str, str]) -> str:
    return "#" + urlencode({name: one_line(value) for name, value in view.items()})


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
