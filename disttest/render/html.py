"""One offline page for a run or a comparison.

The table's rows travel as JSON, and the script draws only those on screen, as text nodes.
"""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2

from disttest.model.result import Result, Run
from disttest.parity.baseline import Triage, by_error, error_of
from disttest.parity.changes import Changes
from disttest.parity.compare import STATUSES, Candidate, Comparison, by_reason, file_of, passes, status_of
from disttest.parity.outline import GROUPS, fraction, group_of, percentage, where
from disttest.results.cases import Record, as_case, locate, record_of
from disttest.results.junit.size import TEXT_LIMIT, clip
from disttest.results.junit.writer import describe_attempt, reported_results
from disttest.support.files import write_atomically
from disttest.support.text import counted, one_line, printable

FILE_LIMIT = 15
REASON_LIMIT = 10
OUTPUT_LIMIT = 50_000_000
"""Characters of tracebacks and output in one page; past it, each is cut short."""

_ASSETS = Path(__file__).parent / "page"
_OUTCOMES = ("passed", "flaky", "failed", "xpassed", "not_run", "xfailed", "skipped")
_MARKS = {
    "unexplained": "unexplained",
    "source": "in source",
    "hardware": "hardware",
    "explained": "explained",
}


class _Reason(NamedTuple):
    tests: int
    mark: str
    text: str
    issue: str
    where: str


@dataclass
class _Panel:
    """The summary of one run or candidate."""

    label: str
    figure: str
    caption: str
    counts: Mapping[str, int]
    notes: list[str]
    subject: str
    """What the chart counts."""
    files: dict[str, Counter[str]]
    reasons: list[_Reason]


@dataclass
class _Table:
    """Rows are `[file, id, cells, details]`, and cells `[status, mark, message, issue, tag]`, stored once."""

    columns: list[str]
    problem: str
    """What the table shows at first: the rows with a mark, or with one of `problems`."""
    problems: Sequence[str]
    files: dict[str, int] = field(default_factory=dict)
    cells: dict[tuple[str, ...], int] = field(default_factory=dict)
    rows: list[object] = field(default_factory=list)

    def add(
        self,
        file: str,
        test_id: str,
        cells: Sequence[tuple[str, ...]],
        details: Sequence[tuple[str, str]] = (),
    ) -> None:
        indices = [self.cells.setdefault(cell, len(self.cells)) for cell in cells]
        row = (self.files.setdefault(one_line(file), len(self.files)), one_line(test_id), indices)
        self.rows.append((*row, details) if details else row)

    def to_json(self) -> str:
        cells = [[printable(text) for text in cell] for cell in self.cells]
        data = {**vars(self), "files": list(self.files), "cells": cells}
        # Without a `<`, nothing in it can end the script element.
        return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def write_run_html(run: Run, path: Path, triage: Triage | None = None) -> None:
    results = reported_results(run)
    sorts = (
        {"new": triage.new, "already broken": triage.broken, "known flaky": triage.flaky} if triage else {}
    )
    marks = {result.id: mark for mark, members in sorts.items() for result in members}
    troubled = [result for result in results if result.fails_run or result.outcome in ("failed", "flaky")]
    blocks = sum(len(attempt.ranks) + 1 for result in troubled for attempt in result.attempts)
    limit = max(200, min(TEXT_LIMIT, OUTPUT_LIMIT // max(blocks, 1)))

    table = _Table(["outcome"], "failures", ("failed", "flaky", "xpassed", "not run"))
    files: dict[str, Counter[str]] = {}
    for result in results:
        file, outcome = file_of(locate(result.id)[0]), _words(result.outcome)
        files.setdefault(file, Counter())[outcome] += 1
        message = as_case(record_of(result)).message
        cell = (outcome, marks.get(result.id, ""), clip(message, 2000), result.issue or "")
        table.add(file, result.id, [cell], list(_details(result, limit)))

    counts = Counter(result.outcome for result in results)
    failing = sum(result.fails_run for result in results)
    executed = len(results) - counts["skipped"] - counts["not_run"]
    notes = [run.info.machine.describe()] if run.info.machine else []
    notes += (
        [f"Started {run.info.started}, took {run.duration:,.0f} s"]
        if run.info.started and run.duration
        else []
    )
    if triage:
        notes.append("Against the baseline: " + ", ".join(f"{len(v):,} {mark}" for mark, v in sorts.items()))
        notes += (
            [f"{counted(len(triage.lost), 'test')} ran on the baseline but not here"] if triage.lost else []
        )
    reasons = [
        _Reason(
            len(group),
            _words(group[0].outcome),
            error_of(group[0]),
            "",
            group[0].id if len(group) == 1 else "",
        )
        for group in by_error(troubled)
    ]
    skips = Counter((result.reason, result.issue or "") for result in results if result.outcome == "skipped")
    reasons += (
        _Reason(count, "skipped", reason, issue, "") for (reason, issue), count in skips.most_common()
    )
    panel = _Panel(
        label=", ".join(run.info.suites) or "Tests",
        figure=f"{failing:,} failing" if failing else "Passed" if executed else "Nothing was executed",
        caption=f"of {counted(len(results), 'test')}" if failing else counted(len(results), "test"),
        counts={_words(outcome): counts[outcome] for outcome in _OUTCOMES if counts[outcome]},  # type: ignore[index]
        notes=notes,
        subject="Tests",
        files=dict(
            sorted(files.items(), key=lambda f: (-sum(f[1][s] for s in table.problems), -f[1].total()))
        ),
        reasons=reasons,
    )
    warnings = [] if run.finished else ["The run did not finish."]
    write_atomically(path, _page("Test report", warnings, [panel], table))


def _details(result: Result, limit: int) -> Iterator[tuple[str, str]]:
    if result.entry:
        yield "skiplist entry", printable(result.entry)
    for warning in result.warnings:
        yield "warning", printable(warning)
    if result.failure is None:
        return
    for number, attempt in enumerate(result.attempts, 1):
        yield one_line(describe_attempt(number, attempt)), printable(clip(attempt.details, limit))
        for rank in attempt.ranks if attempt.outcome == "failed" else ():
            yield (
                one_line(f"{rank.name}: {rank.status}".removesuffix(": ")),
                printable(clip(rank.output, limit)),
            )


def parity_html(comparison: Comparison, changes: Mapping[str, Changes]) -> Iterator[str]:
    candidates, reference = comparison.candidates, comparison.reference
    columns = [*(candidate.side.label for candidate in candidates), f"{reference.label} (reference)"]
    table = _Table([one_line(column) for column in columns], "gaps", ())
    gaps = [{(gap.scope, gap.name): gap for gap in candidate.gaps} for candidate in candidates]
    notes = [_test_notes(candidate, changes.get(candidate.side.label)) for candidate in candidates]
    nowhere = {test for test, _ in comparison.nowhere}
    for scope, name, expected, records in comparison.rows():
        test_id = scope.id(name)
        cells: list[tuple[str, ...]] = []
        for known, noted, record in zip(gaps, notes, records, strict=True):
            status, tag = status_of(record, expected), noted.get(test_id, ("", ""))
            if gap := known.get((scope, name)):
                message = (
                    gap.why.reason if gap.why.cause == "explained" else _message(record) or gap.why.reason
                )
                cells.append((status, _MARKS[group_of(gap)], message, gap.why.issue or "", tag[0]))
            else:
                cells.append((status, "", tag[1] or _message(record), "", tag[0]))
        outcome = "absent" if expected is None else _words(as_case(expected).outcome)
        tag_text = "ran nowhere" if (scope, name) in nowhere else ""
        cells.append((outcome, "", "" if passes(expected) else _message(expected), "", tag_text))
        table.add(file_of(scope), test_id, cells)

    panels = [_parity_panel(each, comparison, changes.get(each.side.label)) for each in candidates]
    return _page(f"Parity with {reference.label}", [*comparison.holes, *comparison.warnings], panels, table)


def _test_notes(candidate: Candidate, changes: Changes | None) -> dict[str, tuple[str, str]]:
    """A tag that the table can filter by, and a message."""
    notes = {scope.id(name): ("flaky", "") for scope, name in candidate.flaky}
    for test in candidate.slower:
        notes[test.id] = ("slower", f"{test.seconds:,.1f} s against {test.reference_seconds:,.1f} s")
    if changes:
        notes.update(dict.fromkeys(changes.opened, ("opened", "")))
        notes.update(dict.fromkeys(changes.closed, ("closed", "")))
    return notes


def _parity_panel(candidate: Candidate, comparison: Comparison, changes: Changes | None) -> _Panel:
    files: dict[str, Counter[str]] = {}
    for gap in candidate.gaps:
        files.setdefault(file_of(gap.scope), Counter())[_MARKS[group_of(gap)]] += 1
    sides = (candidate.side, comparison.reference)
    notes = [f"{side.label}: {side.machine.describe()}" for side in sides if side.machine]
    if candidate.gaps:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in candidate.causes().items())
        notes.append(f"{counted(len(candidate.gaps), 'gap')}: {causes}")
    if changes:
        notes.append(
            f"Since the previous report ({percentage(changes.previous_parity)}): "
            f"{len(changes.opened):,} opened, {len(changes.closed):,} closed"
        )
    others: dict[str, Sized] = {
        "flaky": candidate.flaky,
        "much slower": candidate.slower,
        "ran on no side": comparison.nowhere,
    }
    if any(others.values()):
        notes.append(", ".join(f"{len(tests):,} {what}" for what, tests in others.items() if tests))
    order = list(GROUPS)
    return _Panel(
        label=candidate.side.label,
        figure=percentage(candidate.parity),
        caption=f"{fraction(candidate)} tests that pass on {comparison.reference.label}",
        counts={status: candidate.counts[status] for status in STATUSES},
        notes=notes,
        subject="Gaps",
        files=dict(sorted(files.items(), key=lambda item: -item[1].total())),
        reasons=[
            _Reason(len(g), _MARKS[group_of(g[0])], g[0].why.reason, g[0].why.issue or "", where(g))
            for g in sorted(by_reason(candidate.gaps), key=lambda g: (-len(g), order.index(group_of(g[0]))))
        ],
    )


def _message(record: Record | None) -> str:
    return "" if record is None else as_case(record).message


def _words(outcome: str) -> str:
    return outcome.replace("_", " ")


def _page(title: str, warnings: Sequence[str], panels: Sequence[_Panel], table: _Table) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(line=one_line, number="{:,}".format)
    script = (_ASSETS / "table.js").read_text(encoding="utf-8")
    return environment.get_template("page.html").generate(
        title=title,
        warnings=warnings,
        panels=panels,
        file_limit=FILE_LIMIT,
        reason_limit=REASON_LIMIT,
        data=table.to_json(),
        style=(_ASSETS / "style.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
