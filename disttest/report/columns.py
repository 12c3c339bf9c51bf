"""How a package describes a column of its results to the formats that show them."""

from typing import Literal, NamedTuple


class Column(NamedTuple):
    key: str
    """Its name in JSON and CSV."""
    title: str
    """Its name for a reader."""
    page: Literal["", "detail", "filter"] = "detail"
    """A page lists a `detail` when a test is opened. It also shows a `filter` in the row, and filters by it.

    Empty where the page draws the column in a way of its own.
    """
