"""The page of a comparison: what `report.page` needs to draw it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby

from disttest.core.ids import with_variant
from disttest.core.text import percentage
from disttest.report.describe import Fact
from disttest.report.page import Page, Panel
from disttest.report.page.details import DetailBlock, FactList, result_details, run_facts
from disttest.report.page.table import PageTable, RowGroup, TableCell, TableSide
from disttest.track.compare import GAP_STATUSES, status_of
from disttest.track.explain import details_of, filter_columns, tags_of
from disttest.track.parity.gaps import Candidate, Gap, Parity, ParityRow
from disttest.track.parity.outline import applicable_line, fraction
from disttest.track.parity.previous import GapChanges
from disttest.track.table import Case, Record, as_case, file_of, outcome_of, passes, result_of

_CHANGES = ("regressed", "changed", "new", "newly counted", "opened", "closed", "dropped")


def parity_html(parity: Parity, changes: Mapping[str, GapChanges]) -> Iterator[str]:
    """The candidates must have been read with their details."""
    reference, candidates = parity.reference, parity.candidates
    filters = [column.title for column in filter_columns()]
    table = PageTable("gaps", [*filters, "file"], _CHANGES[:2], ["hardware", "explained", "never applies"])
    views = [_CandidateView(parity, each, changes.get(each.side.label)) for each in candidates]
    expected = []
    for scope, scope_rows in groupby(parity.rows(), key=lambda row: row.scope):
        rows = list(scope_rows)
        start, end = scope._replace(variant=()).id(""), with_variant("", scope.variant)
        table.groups.append(RowGroup(start, [row.name for row in rows], end, {"file": file_of(scope)}))
        expected += [table.cells[_reference_cell(row.reference)] for row in rows]
        for at, view in enumerate(views):
            view.cells += [table.cells[view.cell(row, row.candidates[at])] for row in rows]
    table.sides += (TableSide(view.candidate.side.label, view.cells) for view in views)
    table.sides.append(TableSide(reference.label, expected, is_reference=True))

    facts = [Fact("reference", reference.label), *run_facts(reference.report.info(), reference.machine)]
    warnings = [*parity.holes, *parity.warnings]
    panels = [view.panel(reference.label) for view in views]
    return Page(f"Parity with {reference.label}", facts, warnings, panels, table).html()


class _CandidateView:
    """What the page says about one candidate."""

    def __init__(self, parity: Parity, candidate: Candidate, changes: GapChanges | None) -> None:
        self.candidate, self._changes = candidate, changes
        self.cells: list[int] = []
        self._info = candidate.side.report.info()
        self._gaps = {gap.test: gap for gap in candidate.gaps}
        self._words = changes.words() if changes else {}
        self._was = {change.id: f"was {change.was}" for change in changes.changed} if changes else {}
        self._slower = {test.id: test for test in candidate.slower}
        self._tagged = {"flaky": set(candidate.flaky), "ran nowhere": {t for t, _ in parity.nowhere}}

    def cell(self, row: ParityRow, record: Record | None) -> TableCell:
        test, test_id = (row.scope, row.name), row.scope.id(row.name)
        message = _message(record)
        tags = tuple(words[test_id] for words in (self._words, self._was) if test_id in words)
        if gap := self._gaps.get(test):
            failure = self.candidate.file_case(gap.scope) if record is None else record
            return _gap_cell(gap, message, tags, self._details(row, failure))
        tags += tuple(tag for tag, tests in self._tagged.items() if test in tests)
        if slower := self._slower.get(test_id):
            message = message or f"{slower.seconds:,.1f} s against {slower.reference_seconds:,.1f} s"
            tags += ("slower",)
        status = status_of(outcome_of(record), outcome_of(row.reference))
        return TableCell(status, message=message, tags=tags, details=self._details(row, record))

    def _details(self, row: ParityRow, record: Record | None) -> tuple[DetailBlock, ...]:
        if not isinstance(record, Case) or record.outcome in ("passed", "skipped"):
            return ()
        scope, name = self.candidate.diff.own_test((row.scope, row.name))
        return result_details(result_of(scope.id(name), record), self._info)

    def panel(self, reference: str) -> Panel:
        candidate, words = self.candidate, Counter(self._words.values())
        uncounted = {"ahead": candidate.counts["ahead"], "neither": candidate.counts["neither"]}
        tagged = {tag: len(tests) for tag, tests in self._tagged.items()}
        return Panel(
            label=candidate.side.label,
            figure=percentage(candidate.parity),
            caption=f"{fraction(candidate.share)} tests that pass on {reference}",
            counts={status: candidate.counts[status] for status in ("match", *GAP_STATUSES)},
            tags={
                "Gaps": Counter(gap.why.cause for gap in candidate.gaps),
                "Among them": Counter(tag for gap in candidate.gaps for tag in tags_of(gap.why)[1:]),
                "Changes": {word: words[word] for word in _CHANGES},
                "Also": {**uncounted, **tagged, "slower": len(self._slower)},
            },
            notes=[_since_previous(candidate.parity, self._changes), applicable_line(candidate)],
            facts=run_facts(self._info, candidate.side.machine),
        )


def _since_previous(now: float | None, changes: GapChanges | None) -> str:
    if changes is None:
        return ""
    before = changes.previous_parity
    if now is None or before is None:
        return f"The previous report had {percentage(before)}"
    direction = "Up from" if now > before else "Down from" if now < before else "Unchanged from"
    return f"{direction} {percentage(before)} in the previous report"


def _gap_cell(
    gap: Gap, message: str, changes: tuple[str, ...], details: tuple[DetailBlock, ...]
) -> TableCell:
    why = gap.why
    return TableCell(
        gap.status,
        is_problem=True,
        message=why.reason if why.cause == "explained" and not why.never_applies else message or why.reason,
        reason=why.reason,
        tags=(*changes, *tags_of(why)),
        fields=FactList.of(*details_of(why)),
        details=details,
    )


def _reference_cell(record: Record | None) -> TableCell:
    outcome = "absent" if record is None else as_case(record).outcome.replace("_", " ")
    return TableCell(outcome, message="" if passes(record) else _message(record))


def _message(record: Record | None) -> str:
    return record.message if isinstance(record, Case) else ""
