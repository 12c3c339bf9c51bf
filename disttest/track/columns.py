"""The columns that describe a gap, in the JSON, CSV and HTML of `parity` and of the history.

To add one, give `Explanation` a field, fill it in `Explainer`, and list it here.
"""

from collections.abc import Sequence

from disttest.report.columns import Column
from disttest.track.explain import Explanation

COLUMNS = (
    Column("cause", "cause", page=""),
    Column("reason", "reason", page=""),
    Column("issue", "issue"),
    Column("entry", "skiplist entry"),
    Column("in_source", "skipped in the source", page=""),
    Column("place", "skipped at"),
    Column("owner", "owner", page="filter"),
    Column("owner_source", "source of the owner", page=""),
    Column("note", "note"),
    Column("category", "category", page="filter"),
    Column("assignee", "assignee", page="filter"),
    Column("never_applies", "never applies", page=""),
)


def tags_of(why: Explanation) -> tuple[str, ...]:
    """A gap's words on a page: its cause, and then what holds beside the cause."""
    return why.cause, *["in source"] * why.in_source, *["never applies"] * why.never_applies


def csv_header(released: Sequence[str]) -> list[str]:
    """New columns come last, since scripts may count on the places of the released ones."""
    return [*released, *(column.key for column in COLUMNS if column.key not in released)]
