"""The history page's table: each test on each platform, and what is needed to debug it."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache
from itertools import compress, islice

import numpy as np

from disttest.core.environment import ROOM_ON_A_PAGE, Difference, in_brief
from disttest.core.ids import with_variant
from disttest.core.result import Result, RunInfo
from disttest.core.text import counted, one_line
from disttest.report.page.details import (
    DetailBlock,
    FactList,
    Fold,
    Locate,
    Printout,
    ShellCommand,
    rerun_block,
)
from disttest.report.page.table import PageTable, RowGroup, TableCell, TableSide
from disttest.track.compare import GAP_STATUSES
from disttest.track.explain import Explanation, details_of, filter_columns, tags_of
from disttest.track.history import encoding as stored
from disttest.track.history.changes import KINDS, changes_since
from disttest.track.history.context import LETTERS, Detail, HistoryContext, Rows
from disttest.track.history.encoding import rounded
from disttest.track.history.nights import Array, Night, short
from disttest.track.history.outline import WEEK
from disttest.track.history.reading import History
from disttest.track.history.states import BROKEN, FLAKY, GONE, PASSING, STATES, UNKNOWN, Breakage, States
from disttest.track.history.trend import OpenGap, Trend
from disttest.track.table import id_of

STRIP = 40
"""Nights."""
BREAKAGE_LIMIT = 300
"""For each label. The table of tests has the rest."""
TRACEBACKS_LIMIT = 8_000_000
"""Characters that are read for each label, from the newest run back."""

_MEANINGS = ("not in the run", "passed", "failed", "flaky", "skipped", "xfailed", "xpassed", "not run")
"""Of `LETTERS`."""
_ABSENT = TableCell("absent")
_PLAIN_REVISION = re.compile(r"\w[\w./-]*", re.ASCII)


def week_list(kind: str) -> str:
    return f"last week: {KINDS[kind].lower()}"


class Platform:
    """One label on the page. Its tests are the history's columns, and may stand in another's row."""

    def __init__(
        self, history: History, states: States, trend: Trend | None, context: HistoryContext
    ) -> None:
        self.states, self.label, self._trend = states, states.label, trend
        self.runs = [one_line(str(night)) for night in states.nights]
        self._known = np.flatnonzero(states.state != UNKNOWN)
        self._gaps = {gap.test: gap for gap in trend.gaps} if trend else {}
        explained = {
            test: (gap.message, gap.why)
            for test, gap in self._gaps.items()
            if trend and gap.status != "missing" and states.telling_row(test) == trend.points[-1].row
        }
        self._rows = Rows(states, self._known, context, STRIP, explained)
        self._between = cache(lambda *nights: tuple(_between(states.nights, *nights)))
        self.changes = changes_since(states, states.nights[-1].date - timedelta(WEEK - 1)).tests
        self.breakages = list(islice(states.breakages(), BREAKAGE_LIMIT))
        failing = np.flatnonzero(states.state <= FLAKY).tolist()
        wanted = [(states.latest_row(each), each.tests[0]) for each in self.breakages]
        wanted += ((states.telling_row(test), test) for test in failing)
        self._failures = dict(
            zip(wanted, _failures(history, states, wanted, context.checkout.from_project), strict=True)
        )
        self._last_failure = dict(zip(failing, wanted[len(self.breakages) :], strict=True))

    def lists(self) -> dict[str, Sequence[int]]:
        """The tests that the counts above the table lead to, by name."""
        lists: dict[str, list[int]] = {week_list(kind): tests for kind, tests in self.changes.items()}
        gaps = self._trend.gaps if self._trend else []
        lists["gaps"] = [gap.test for gap in gaps]
        lists |= {f"gaps: {each}": [gap.test for gap in gaps if gap.status == each] for each in GAP_STATUSES}
        return {**lists, **{self.name_of(each): each.members() for each in self.breakages}}

    def name_of(self, breakage: Breakage) -> str:
        return f"broke {self.runs[breakage.first_bad]}: {one_line(self.states.error(breakage))}".rstrip()

    def owners_of(self, breakage: Breakage) -> list[str]:
        places = np.searchsorted(self._known, breakage.members()).tolist()
        return sorted({self._rows.kinds[self._rows.kind_of[at]][1].owner for at in places} - {""})

    def details_of(self, breakage: Breakage) -> tuple[DetailBlock, ...]:
        failure = self._failures[self.states.latest_row(breakage), breakage.tests[0]]
        return *self._between(breakage.last_good, breakage.first_bad, self.states.changed(breakage)), *failure

    def tests_by_row(self) -> Array:
        """For each test of the history, this label's in its row, or -1. A row has the reference's name."""
        own = np.arange(len(self.states.tests))
        if trend := self._trend:
            moved = np.flatnonzero((trend.partners >= 0) & (trend.partners != own))
            moved = moved[~np.isin(moved, list(trend.reference.renamed_to))]
            own[trend.partners[moved]] = -1
            own[moved] = trend.partners[moved]
        return own

    def cells(self, table: PageTable) -> tuple[Array, Array]:
        """For each test, and last for no test: the number of its cell, and how long it last took."""

        @cache
        def number(kind: int, recent: str, gap: OpenGap | None, failure: tuple[int, int] | None) -> int:
            cell = cell_of(kind, gap)
            details = (*cell.details, *self._failures[failure]) if failure else cell.details
            return table.cells[cell._replace(recent=recent, details=details)]

        rows, known = self._rows, self._known.tolist()
        cell_of = cache(lambda kind, gap: self._cell(*rows.kinds[kind], gap))
        numbers = np.full(len(self.states.tests) + 1, table.cells[_ABSENT])
        seconds = np.zeros(len(numbers))
        for test, why in ((gap.test, gap.why) for gap in self._gaps.values()):
            if self.states.state.item(test) == UNKNOWN:
                cell = TableCell("missing", reason=why.reason, tags=tags_of(why), fields=_fields(why))
                numbers[test] = table.cells[cell]
        gaps = {test: OpenGap(-1, *gap[1:]) for test, gap in self._gaps.items()}
        extras = map(gaps.get, known), map(self._last_failure.get, known)
        numbers[self._known] = list(map(number, rows.kind_of, rows.recent, *extras))
        seconds[self._known] = np.take(rows.seconds, rows.seconds_of)
        return numbers, seconds

    def _cell(self, test: int, detail: Detail, gap: OpenGap | None) -> TableCell:
        states, slower, spell = self.states, detail.slower, detail.flaky
        state, since = states.state.item(test), states.since.item(test)
        points = self._trend.points if self._trend else []
        facts = FactList.of(
            ("last run", self.runs[states.last.item(test)]),
            ("failed", spell and f"{spell.flakes:,} of {counted(spell.executions, 'run')}"),
            ("a gap since", gap and self.runs[points[gap.since].row]),
            ("renamed", detail.renamed >= 0 and self.runs[detail.renamed]),
        )
        details: list[DetailBlock] = [facts]
        if (first_bad := states.first_bad.item(test)) >= 0:
            details += self._between(states.last_good.item(test), first_bad, detail.changed)
        if slower:
            ends = slower.last_good, slower.first_bad
            details += self._between(
                *ends, states.timeline.changed(test, *ends), ("last quick", "first slow")
            )
        names = FactList.of(("was", detail.renamed_from), ("is now", detail.renamed_to))
        why = gap.why if gap else detail.why
        gap_tags = ("missing",) * (gap.status == "missing") + tags_of(gap.why) if gap else ()
        return TableCell(
            STATES[state],
            is_problem=state <= FLAKY or slower is not None,
            message="" if state == GONE else detail.message,
            reason=why.reason if why else "",
            tags=("slower",) * bool(slower) + gap_tags,
            fields=FactList(_fields(why, detail.owner).pairs + names.pairs),
            details=tuple(details),
            remark=self._remark(test, state, since, detail),
            since=int(states.nights[since].started.timestamp()) if state != PASSING and since >= 0 else 0,
        )

    def _remark(self, test: int, state: int, since: int, detail: Detail) -> str:
        if state == FLAKY and detail.flaky:
            return f"in {detail.flaky.rate:.0%} of runs"
        if state == PASSING:
            slower = detail.slower
            return f"in {rounded(slower.after):g} s, was {rounded(slower.before):g} s" if slower else ""
        if since < 0:
            return "not run"
        day = self.states.nights[since].date
        if state == BROKEN and self.states.last_good[test] < 0:
            return f"since its first run, {day}"
        if detail.renamed_to:
            return f"renamed on {day}"
        return f"xfailed since {day}" if self.states.outcome[test] == stored.XFAILED else f"since {day}"


def _between(
    nights: Sequence[Night],
    good: int,
    bad: int,
    changed: Sequence[Difference],
    names: tuple[str, str] = ("last good", "first bad"),
) -> Iterator[DetailBlock]:
    """The two nights between which something changed, and how to list the commits between them."""
    for name, row in zip(names, (good, bad), strict=True):
        if row >= 0:
            night, origin = str(nights[row]), nights[row].origin
            yield FactList.of((name, night), ("torch", short(origin.torch_commit)), ("job", origin.job_url))
    if changed:
        yield FactList.of(("changed", in_brief(changed, ROOM_ON_A_PAGE)))
    for where, key in (("in the tests", "commit"), ("in torch", "torch_commit")) if good >= 0 else ():
        old, new = (short(getattr(nights[row].origin, key)) for row in (good, bad))
        if old != new and _PLAIN_REVISION.fullmatch(old) and _PLAIN_REVISION.fullmatch(new):
            yield ShellCommand(where, f"git log {old}..{new}")


def table_of(platforms: Sequence[Platform], context: HistoryContext) -> PageTable:
    letters = dict(zip(LETTERS, _MEANINGS, strict=True))
    filters = [column.title for column in filter_columns()]
    table = PageTable("problems", [*filters, "area"], letters=letters)
    sides = [(each, each.tests_by_row(), *each.cells(table)) for each in platforms]
    has_row = np.zeros(len(context.tests), bool)
    for each, own, cells, _ in sides:
        has_row |= (cells[own] != table.cells[_ABSENT]) | np.isin(own, each.changes["fixed"])
    for (scope, tests), area in zip(context.tests, context.areas, strict=True):
        span = slice(tests.start, tests.stop)
        names = list(compress(context.tests.names[span], has_row[span].tolist()))
        start, end = scope.node, with_variant("", scope.variant)
        table.groups.append(RowGroup(start, names, end, {"area": area}))
    for each, own, cells, seconds in sides:
        own = own[has_row]
        row_of = np.full(len(cells), -1)
        row_of[own] = np.arange(len(own))
        rows = {name: row_of[tests].tolist() for name, tests in each.lists().items() if tests}
        runs, times = each.runs[-STRIP:], seconds[own].tolist()
        table.sides.append(TableSide(each.label, cells[own].tolist(), lists=rows, runs=runs, seconds=times))
    offered = ("gaps", *map(week_list, KINDS))
    table.offered_lists = [name for name in offered if any(name in side.lists for side in table.sides)]
    return table


def _fields(why: Explanation | None, owner: str = "") -> FactList:
    return FactList.of(*details_of(why)) if why else FactList.of(("owner", owner))


def _failures(
    history: History, states: States, wanted: Sequence[tuple[int, int]], locate: Locate
) -> Iterator[tuple[DetailBlock, ...]]:
    """For each night and test: the rerun command, the job and the traceback.

    The history keeps few tracebacks for each error, so a test may show that of another.
    """
    timeline = states.timeline
    sources = [timeline.source(row, test) for row, test in wanted]
    kept = history.tracebacks({run.number for run, _ in sources}, TRACEBACKS_LIMIT)
    examples: dict[tuple[int, int], str] = {}
    for row in {row for row, _ in wanted}:
        for run in (run for run in states.nights[row].runs if run.number in kept):
            failed, errors = run.errors()
            texts = kept[run.number]
            for number, error in zip(failed.tolist(), errors.tolist(), strict=True):
                if number in texts:
                    examples.setdefault((run.number, error), texts[number])

    @cache
    def fold(row: int, job_url: str | None, text: str, is_own: bool) -> Fold:
        title = f"{'The failure' if is_own else 'Another test with this error'}, on {states.nights[row]}"
        return Fold(title, "failed", True, (FactList.of(("job", job_url)), Printout(text)))

    infos = {
        run: RunInfo("", "", run.about.machine, reruns=run.about.reruns, environment=run.environment)
        for run in dict(sources)
    }
    for (row, test), (run, number) in zip(wanted, sources, strict=True):
        note = run.remark(number)
        own = kept.get(run.number, {}).get(number)
        other = None if own else examples.get((run.number, timeline.errors.item(row, test)))
        text = own or other or note.message or "The report has no message."
        rerun = rerun_block(infos[run], Result(id_of(states.tests.test(test)), "failed", note.suite), locate)
        yield rerun, fold(row, note.job_url or run.about.origin.job_url, text, not other)
