"""The page of a comparison: what `report.page` needs to draw it."""

from collections import Counter
from collections.abc import Iterator

from disttest.core.environment import ROOM_ON_A_PAGE, in_brief
from disttest.core.ids import with_variant
from disttest.core.text import percentage
from disttest.report.describe import Fact
from disttest.report.page import Page, Panel
from disttest.report.page.details import DetailBlock, FactList, result_details, run_facts
from disttest.report.page.table import PageTable, RowGroup, TableCell, TableSide
from disttest.track.compare import GAP_STATUSES, status_of
from disttest.track.explain import details_of, filter_columns, tags_of
from disttest.track.parity.gaps import CHANGES, Candidate, GapChanges, Parity
from disttest.track.parity.outline import applicable_line
from disttest.track.table import Case, Record, Test, id_of, message_of, outcome_of, passes, result_of


def parity_html(parity: Parity) -> Iterator[str]:
    """The candidates must have been read with their details."""
    reference, filters = parity.reference, [column.title for column in filter_columns()]
    urgent, known = ["regressed", "changed"], ["hardware", "explained", "never applies"]
    table = PageTable("gaps", [*filters, "file"], urgent, known)
    views = [_CandidateView(candidate, parity) for candidate in parity.candidates]
    numbers: list[int] = []
    for scope, names, expected, found in parity.scopes():
        end = with_variant("", scope.variant)
        table.groups.append(RowGroup(scope.node, list(names), end, {"file": scope.shown_file}))
        numbers += (table.cells[_reference_cell(expected.get(name))] for name in names)
        for view, tests in zip(views, found, strict=True):
            cells = (view.cell((scope, name), tests.get(name), expected.get(name)) for name in names)
            view.cells += (table.cells[cell] for cell in cells)
    table.sides += (TableSide(view.candidate.label, view.cells) for view in views)
    table.sides.append(TableSide(reference.label, numbers, is_reference=True))

    facts = [Fact("reference", reference.label), *run_facts(reference.report.info(), reference.machine)]
    panels = [view.panel(reference.label) for view in views]
    return Page(f"Parity with {reference.label}", facts, parity.warnings, panels, table).html()


def _reference_cell(record: Record | None) -> TableCell:
    outcome = (outcome_of(record) or "absent").replace("_", " ")
    return TableCell(outcome, message="" if passes(record) else message_of(record))


class _CandidateView:
    """What the page says about one candidate."""

    def __init__(self, candidate: Candidate, parity: Parity) -> None:
        self._locate = parity.checkout.from_project
        self.candidate, self._info, self._words = candidate, candidate.side.report.info(), candidate.words()
        self.cells: list[int] = []
        self._gaps = {gap.test: gap for gap in candidate.gaps}
        self._was = {t: f"was {was}" for t, was in candidate.changes.was.items()} if candidate.changes else {}
        self._slower = {test.id: test for test in candidate.slower}
        self._tagged = {"flaky": set(candidate.flaky), "ran nowhere": parity.nowhere}

    def cell(self, test: Test, record: Record | None, expected: Record | None) -> TableCell:
        test_id, message = id_of(test), message_of(record)
        tags = tuple(words[test_id] for words in (self._words, self._was) if test_id in words)
        if gap := self._gaps.get(test):
            why, is_listed = gap.why, gap.why.cause == "explained" and not gap.why.never_applies
            failure = self.candidate.file_case(gap.scope) if record is None else record
            return TableCell(
                gap.status,
                is_problem=True,
                message=why.reason if is_listed else message or why.reason,
                reason=why.reason,
                tags=(*tags, *tags_of(why)),
                fields=FactList.of(*details_of(why)),
                details=self._details(test, failure),
            )
        tags += tuple(tag for tag, tests in self._tagged.items() if test in tests)
        if slower := self._slower.get(test_id):
            message = message or f"{slower.seconds:,.1f} s against {slower.reference_seconds:,.1f} s"
            tags += ("slower",)
        status = status_of(outcome_of(record), outcome_of(expected))
        return TableCell(status, message=message, tags=tags, details=self._details(test, record))

    def _details(self, test: Test, record: Record | None) -> tuple[DetailBlock, ...]:
        if not isinstance(record, Case) or record.outcome in ("passed", "skipped"):
            return ()
        return result_details(
            result_of(id_of(self.candidate.joined.own_test(test)), record), self._info, self._locate
        )

    def panel(self, reference: str) -> Panel:
        candidate, words = self.candidate, Counter(self._words.values())
        uncounted = {"ahead": candidate.counts["ahead"], "neither": candidate.counts["neither"]}
        tagged = {tag: len(tests) for tag, tests in self._tagged.items()}
        changed = in_brief(candidate.changed, ROOM_ON_A_PAGE)
        return Panel(
            label=candidate.label,
            figure=percentage(candidate.share.parity),
            caption=f"{candidate.share} tests that pass on {reference}",
            counts={status: candidate.counts[status] for status in ("match", *GAP_STATUSES)},
            tags={
                "Gaps": Counter(gap.why.cause for gap in candidate.gaps),
                "Among them": Counter(tag for gap in candidate.gaps for tag in tags_of(gap.why)[1:]),
                "Changes": {word: words[word] for word in CHANGES},
                "Also": {**uncounted, **tagged, "slower": len(self._slower)},
            },
            notes=[
                _since_previous(candidate.share.parity, candidate.changes),
                applicable_line(candidate),
                changed and f"From {reference} to {candidate.label}: {changed}",
            ],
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
