"""The page of a run or a comparison: a summary for each side, and a table of every test."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from disttest.core.machine import Machine
from disttest.core.result import Attempt, Result, RunInfo
from disttest.core.text import one_line, printable
from disttest.report.describe import Fact, describe_attempt, origin_facts
from disttest.report.junit.size import MESSAGE_LIMIT, TEXT_LIMIT, clip
from disttest.report.messages import signature
from disttest.report.page import ASSETS, render_page
from disttest.report.rerun import rerun_command

OUTPUT_LIMIT = 50_000_000
"""Characters of tracebacks and output in one page; past it, each is cut short."""


class Cell(NamedTuple):
    """One test on one side. Equal cells are stored once."""

    status: str
    is_problem: bool = False
    """The table shows these at first."""
    message: str = ""
    reason: str = ""
    """One line, by which tests are grouped."""
    tags: tuple[str, ...] = ()
    issue: str = ""
    entry: str = ""
    place: str = ""
    owner: str = ""
    assignee: str = ""
    category: str = ""
    note: str = ""


@dataclass
class Panel:
    """The summary of one run or candidate."""

    label: str
    figure: str
    caption: str
    counts: Mapping[str, int]
    """By status; these make up the bar."""
    other_counts: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    tags: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """Counts of the table's tags, under their headings."""
    facts: Sequence[Fact] = ()


class Table:
    """Collects the rows, each `[file, id, cells, details]` with files and cells as indices."""

    def __init__(self, columns: Sequence[str], problems: str, failures: Iterable[Result]) -> None:
        """`problems` names the rows that are shown at first. `failures` share the room for output."""
        self._head = {"columns": list(map(one_line, columns)), "problems": problems}
        blocks = sum(len(attempt.ranks) + 1 for result in failures for attempt in result.attempts)
        self._limit = max(200, min(TEXT_LIMIT, OUTPUT_LIMIT // max(blocks, 1)))
        self._files: dict[str, int] = {}
        self._cells: dict[Cell, int] = {}
        self._rows: list[object] = []

    def add(self, file: str, test_id: str, cells: Sequence[Cell], details: Sequence[object] = ()) -> None:
        """`details` has an item for each cell: None, or what `details_of` gave."""
        indices = [self._cells.setdefault(cell, len(self._cells)) for cell in cells]
        row = (self._files.setdefault(one_line(file), len(self._files)), one_line(test_id), indices)
        self._rows.append((*row, details) if any(details) else row)

    def details_of(self, result: Result, info: RunInfo, rerun: str = "") -> dict[str, Any] | None:
        """`rerun` is the command for a test that another runner ran."""
        if not (result.failure or result.warnings or result.fails_run or result.outcome == "xfailed"):
            return None
        return {
            "rerun": printable(rerun_command(info, result) or rerun),
            "job": one_line(result.job_url or info.origin.job_url or ""),
            "warnings": list(map(printable, result.warnings)),
            "attempts": [self._attempt(number, each) for number, each in enumerate(result.attempts, 1)],
        }

    def _attempt(self, number: int, attempt: Attempt) -> dict[str, Any]:
        ranks = [
            (one_line(rank.name), one_line(rank.status), one_line(rank.log or ""), self._text(rank.output))
            for rank in (attempt.ranks if attempt.outcome != "passed" else ())
        ]
        title = one_line(describe_attempt(number, attempt))
        return {
            "title": title,
            "status": attempt.outcome,
            "text": self._text(attempt.details),
            "ranks": ranks,
        }

    def _text(self, text: str) -> str:
        return printable(clip(text, self._limit)).strip("\n")

    def to_json(self) -> dict[str, Any]:
        reasons: dict[tuple[str, str], str] = {}
        cells = []
        for cell in self._cells:
            # Numbers tell skips apart, but not failures.
            same = cell.reason if cell.status == "skipped" else signature(cell.reason)
            reason = reasons.setdefault((cell.status, same), one_line(cell.reason, 300))
            fields = cell._replace(message=clip(cell.message, MESSAGE_LIMIT), reason=reason)._asdict()
            cells.append({k: printable(v) if isinstance(v, str) else v for k, v in fields.items() if v})
        return {**self._head, "files": list(self._files), "cells": cells, "rows": self._rows}


def run_facts(info: RunInfo, machine: Machine | None) -> list[Fact]:
    others = {"machine": machine and machine.describe(), "host": info.origin.host, "job": info.origin.job_url}
    return [*origin_facts(info), *(Fact(label, text) for label, text in others.items() if text)]


def table_page(
    title: str, facts: Sequence[Fact], warnings: Sequence[str], panels: Sequence[Panel], table: Table
) -> Iterator[str]:
    return render_page(
        ASSETS / "table.html",
        title=title,
        scripts=[ASSETS / "details.js", ASSETS / "table.js"],
        styles=[ASSETS / "table.css"],
        data=table.to_json(),
        facts=facts,
        warnings=warnings,
        panels=panels,
    )
