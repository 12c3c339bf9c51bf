"""One offline page for a comparison."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from disttest.core.result import Result
from disttest.core.text import percentage
from disttest.report.describe import Fact
from disttest.report.page.table import Cell, Panel, Table, run_facts, table_page
from disttest.track.compare import STATUSES, status_of
from disttest.track.parity.gaps import Candidate, Gap, Parity, ParityRow
from disttest.track.parity.outline import applicable_line, fraction
from disttest.track.parity.previous import GapChanges
from disttest.track.table import Case, Record, as_case, file_of, outcome_of, passes, result_of

_CHANGES = ("regressed", "changed", "new", "newly counted", "opened", "closed", "dropped")
_COUNTED = ("match", "failed", "skipped", "missing")


def parity_html(comparison: Parity, changes: Mapping[str, GapChanges]) -> Iterator[str]:
    """The candidates must have been read with their details."""
    reference = comparison.reference
    columns = [_Column(each, changes.get(each.side.label)) for each in comparison.candidates]
    labels = [*(each.side.label for each in comparison.candidates), f"{reference.label} (reference)"]
    table = Table(labels, "gaps", (result for column in columns for result in column.failures()))
    nowhere = {test for test, _ in comparison.nowhere}
    for row in comparison.rows():
        test_id = row.scope.id(row.name)
        sides = list(zip(columns, row.candidates, strict=True))
        cells = [column.cell(row, test_id, record) for column, record in sides]
        outcome = "absent" if row.reference is None else as_case(row.reference).outcome.replace("_", " ")
        message = "" if passes(row.reference) else _message(row.reference)
        cells.append(Cell(outcome, message=message, tags=("ran nowhere",) if row[:2] in nowhere else ()))
        details = [column.details(table, row, record) for column, record in sides]
        table.add(file_of(row.scope), test_id, cells, details)

    facts = [Fact("reference", reference.label), *run_facts(reference.report.info(), reference.machine)]
    panels = [column.panel(comparison) for column in columns]
    warnings = [*comparison.holes, *comparison.warnings]
    return table_page(f"Parity with {reference.label}", facts, warnings, panels, table)


class _Column:
    """What the page says about one candidate, indexed by test."""

    def __init__(self, candidate: Candidate, changes: GapChanges | None) -> None:
        self._candidate = candidate
        self._changes = changes
        self._info = candidate.side.report.info()
        self._gaps = {(gap.scope, gap.name): gap for gap in candidate.gaps}
        self._words = changes.words() if changes else {}
        self._was = {change.id: change.was for change in changes.changed} if changes else {}
        self._flaky = set(candidate.flaky)
        self._slower = {test.id: test for test in candidate.slower}

    def failures(self) -> Iterator[Result]:
        for table in (self._candidate.joined.table, self._candidate.extra):
            for tests in table.values():
                for record in tests.values():
                    if isinstance(record, Case) and record.outcome in ("failed", "flaky", "xfailed"):
                        yield result_of("", record)

    def cell(self, row: ParityRow, test_id: str, record: Record | None) -> Cell:
        change: tuple[str, ...] = (self._words[test_id],) if test_id in self._words else ()
        if gap := self._gaps.get((row.scope, row.name)):
            was = (f"was {self._was[test_id]}",) if test_id in self._was else ()
            return _gap_cell(gap, _message(record), (*change, *was))
        message, tags = _message(record), change
        if (row.scope, row.name) in self._flaky:
            tags += ("flaky",)
        if slower := self._slower.get(test_id):
            message = message or f"{slower.seconds:,.1f} s against {slower.reference_seconds:,.1f} s"
            tags += ("slower",)
        return Cell(status_of(outcome_of(record), outcome_of(row.reference)), message=message, tags=tags)

    def details(self, table: Table, row: ParityRow, record: Record | None) -> object:
        if record is None and (gap := self._gaps.get((row.scope, row.name))):
            record = self._candidate.file_case(gap.scope)
        if not isinstance(record, Case) or record.outcome in ("passed", "skipped"):
            return None
        scope, name = self._candidate.joined.origin(row.scope, row.name)
        node = (scope if scope.file else row.scope)._replace(variant=()).id(name)
        is_path = node.partition("::")[0].endswith(".py") and not node.startswith("-")
        rerun = shlex.join(["disttest", "run", node]) if is_path else ""
        return table.details_of(result_of(node, record), self._info, rerun)

    def panel(self, comparison: Parity) -> Panel:
        candidate, changes = self._candidate, self._changes
        tags = {"Gaps": {str(cause): count for cause, count in candidate.causes().items()}}
        notes = [applicable_line(candidate)]
        if changes:
            words = Counter(self._words.values())
            tags["Changes"] = {word: words[word] for word in _CHANGES}
            notes.insert(0, _trend(candidate.parity, changes.previous_parity))
        tags["Also"] = {
            "flaky": len(candidate.flaky),
            "slower": len(candidate.slower),
            "ran nowhere": len(comparison.nowhere),
        }
        return Panel(
            label=candidate.side.label,
            figure=percentage(candidate.parity),
            caption=f"{fraction(candidate.share)} tests that pass on {comparison.reference.label}",
            counts={status: candidate.counts[status] for status in STATUSES if status in _COUNTED},
            other_counts={status: candidate.counts[status] for status in STATUSES if status not in _COUNTED},
            notes=list(filter(None, notes)),
            tags=tags,
            facts=run_facts(self._info, candidate.side.machine),
        )


def _trend(now: float | None, before: float | None) -> str:
    if now is None or before is None:
        return f"The previous report had {percentage(before)}"
    direction = "Up from" if now > before else "Down from" if now < before else "Unchanged from"
    return f"{direction} {percentage(before)} in the previous report"


def _gap_cell(gap: Gap, message: str, tags: tuple[str, ...]) -> Cell:
    why = gap.why
    return Cell(
        gap.status,
        is_problem=True,
        message=why.reason if why.cause == "explained" and not why.never_applies else message or why.reason,
        reason=why.reason,
        tags=(*tags, why.cause),
        issue=why.issue or "",
        entry=why.entry or "",
        place=why.place or "",
        owner=why.owner or "",
        assignee=why.assignee or "",
        category=why.category or "",
        note=why.note or "",
    )


def _message(record: Record | None) -> str:
    return record.message if isinstance(record, Case) else ""
