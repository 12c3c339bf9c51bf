"""What a page shows above its table of tests: panels, a chart and small tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from disttest.report.describe import Fact
from disttest.report.page.details import DetailBlock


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
