"""The skips in the source, as `skip list` shows them."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

from disttest.core.files import shown
from disttest.core.machine import Machine
from disttest.core.text import counted, csv_cell, one_line
from disttest.skips.source.skip import SourceSkip

_APPLIES = {True: "applies", False: "not here", None: "unknown"}
_TOP_DECORATORS = 12


class Row(NamedTuple):
    skip: SourceSkip
    tests: Sequence[str]
    owner: str
    since: date | None
    applies: bool | None
    """None also where no machine was given."""


def as_json(rows: Sequence[Row], machine: Machine | None, warnings: Sequence[str]) -> dict[str, Any]:
    return {
        "version": 1,
        "machine": machine and machine.to_json(),
        "counts": dict(Counter(row.skip.decorator for row in rows).most_common()),
        "skips": [_fields(row) for row in rows],
        "warnings": list(warnings),
    }


def as_csv(rows: Sequence[Row], machine: Machine | None) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in rows:
        fields = {**_fields(row), "applies": _APPLIES[row.applies] if machine else ""}
        cells = (" ".join(value) if isinstance(value, list) else value for value in map(fields.get, _COLUMNS))
        writer.writerow(csv_cell("yes" if cell is True else str(cell or "")) for cell in cells)
    yield buffer.getvalue()


_COLUMNS = (
    *("file", "line", "decorator", "action", "level", "condition", "platforms", "applies", "need"),
    *("unliftable", "reason", "comment", "issue", "owner", "since", "tests"),
)


def _fields(row: Row) -> dict[str, Any]:
    skip = row.skip
    return {
        "file": shown(skip.path),
        "line": skip.line,
        "decorator": skip.decorator,
        "action": skip.action,
        "level": skip.level,
        "condition": skip.condition or None,
        "platforms": skip.platforms,
        "device": skip.device,
        "applies": row.applies,
        "need": skip.is_need,
        "liftable": not skip.unliftable,
        "unliftable": skip.unliftable or None,
        "reason": skip.reason,
        "comment": skip.comment or None,
        "issue": skip.issue,
        "tests": list(row.tests),
        "owner": row.owner or None,
        "since": row.since and row.since.isoformat(),
    }


def as_lines(rows: Sequence[Row], machine: Machine | None, files: int, today: date) -> Iterator[str]:
    """One line a skip, so that grep works on it."""
    if machine:
        yield one_line(f"Machine: {machine.describe()}")
    for row in rows:
        skip = row.skip
        age = f"{counted(max((today - row.since).days, 0), 'day')} old" if row.since else ""
        mark = "a need" if skip.is_need else skip.unliftable and f"cannot be lifted: {skip.unliftable}"
        notes = "; ".join(filter(None, (row.owner, age, mark)))
        issue = skip.issue if skip.issue and skip.issue not in skip.reason + skip.comment else ""
        parts = (
            f"{_APPLIES[row.applies]:<8}" if machine else "",
            skip.place,
            skip.label + (f" if {one_line(skip.condition, 100)}" if skip.condition else ""),
            _tests(row.tests),
            one_line(skip.reason, 200),
            skip.comment and f"# {one_line(skip.comment, 200)}",
            issue,
            notes and f"[{notes}]",
        )
        yield one_line("  ".join(filter(None, parts)))
    yield _summary(rows, machine, files)
    if common := Counter(row.skip.decorator for row in rows if not row.skip.is_need).most_common(
        _TOP_DECORATORS
    ):
        yield one_line("Most used, needs aside: " + ", ".join(f"{name} {count:,}" for name, count in common))


def _tests(tests: Sequence[str]) -> str:
    names = [test.partition("::")[2] or test for test in tests[:1]]
    return "".join(names) + (f" and {len(tests) - 1:,} more" if len(tests) > 1 else "")


def _summary(rows: Sequence[Row], machine: Machine | None, files: int) -> str:
    needs = sum(row.skip.is_need for row in rows)
    liftable = sum(not row.skip.unliftable for row in rows)
    text = (
        f"{counted(len(rows), 'skip')} for {counted(files, 'file')}: {liftable:,} can be lifted, "
        f"{len(rows) - liftable - needs:,} cannot, and {needs:,} state a need."
    )
    if machine:
        counts = Counter(row.applies for row in rows)
        text += f" On {machine.name}, {counts[True]:,} apply, {counts[False]:,} do not, "
        text += f"and {counts[None]:,} are unknown."
    return text
