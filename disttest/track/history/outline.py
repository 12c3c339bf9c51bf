"""The answers for a reader, in a terminal or in Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from disttest.core.environment import in_brief
from disttest.core.text import counted, percentage
from disttest.report.describe import NO_MESSAGE
from disttest.report.outline import Block, Cell, Heading, Link, Name, Section
from disttest.track.compare import GAP_STATUSES, Share
from disttest.track.explain import filter_columns
from disttest.track.history.changes import KINDS, LabelChanges
from disttest.track.history.context import LEGEND, Chosen, HistoryContext, Rows
from disttest.track.history.encoding import rounded
from disttest.track.history.nights import short
from disttest.track.history.runs import StoredRun
from disttest.track.history.states import STATES, States
from disttest.track.history.trend import OpenGap, Trend, TrendPoint
from disttest.track.table import grouped

NAME_LIMIT = 5
NOBODY = "(no owner)"
WEEK = 7

_ToRow = Callable[[int], Sequence[Cell]]


def _span(states: States) -> str:
    first, last = states.nights[0].date, states.nights[-1].date
    days = f"on {last}" if first == last else f"from {first} to {last}"
    left_out = states.timeline.left_out
    apart = f", apart from {left_out:,} of older commits or of a few tests" if left_out else ""
    return f"{counted(len(states.nights), 'run')} {days}{apart}."


def _joined(separator: str, parts: Iterable[object]) -> str:
    return separator.join(map(str, filter(None, parts)))


class _Tables:
    """The ways to show some tests of one label. No table has more than `top` tests, or groups of them."""

    def __init__(self, states: States, context: HistoryContext, top: int) -> None:
        self._states, self._context, self._top = states, context, top
        self._when, self._detail = states.when, partial(context.detail, states)

    def _id(self, test: int) -> Name:
        return Name(self._states.tests.ids[test])

    def _section(
        self, title: str, columns: tuple[str, ...], tests: list[int], row: _ToRow, colour: str | None = None
    ) -> Section:
        return Section.of(f"{title}: {counted(len(tests), 'test')}", columns, tests, row, self._top, colour)

    def _between(self, test: int, good: int, bad: int) -> Sequence[Cell]:
        changed = in_brief(self._states.timeline.changed(test, good, bad))
        return self._when(good), self._when(bad), self._id(test), changed

    def recent(self, title: str, tests: list[int]) -> Section:
        def row(test: int) -> Sequence[Cell]:
            detail, state = self._detail(test), STATES[states.state[test]]
            remarks = (
                detail.flaky and f"failed {detail.flaky.flakes:,} of {detail.flaky.executions:,}",
                detail.renamed_to and f"now {detail.renamed_to}",
                detail.renamed_from and f"was {detail.renamed_from}",
                "" if detail.renamed_to else detail.message,
                detail.why and detail.why.note,
            )
            since = self._when(states.since[test])
            return self._id(test), state, Name(strips[test]), since, _joined("; ", remarks)

        states = self._states
        strips = dict(zip(tests, Rows(states, tests[: self._top], self._context).recent, strict=False))
        return self._section(title, ("test", "state", "recent", "since", ""), tests, row)

    def broken(self, title: str, tests: list[int]) -> Section:
        states, left = self._states, len(tests)
        rows: list[Sequence[Cell]] = []
        for each in islice(states.breakages(tests), self._top):
            good, bad, error = each.last_good, each.first_bad, states.error(each) or NO_MESSAGE
            rows.append((each.broken, self._when(good) or "never", self._when(bad), "", error))
            before, after = (states.nights[row].origin.torch_commit for row in (good, bad))
            ends = ("", "")
            if good >= 0 and before and after and before != after:
                ends = f"torch {short(before)}", f"torch {short(after)}"
            changed = in_brief([one for one in states.changed(each) if one.name != "torch_commit"])
            if changed or any(ends):
                rows.append(("", *ends, "", changed and f"changed: {changed}"))
            for test in each.members()[:NAME_LIMIT]:
                rows.append(("", "", "", self._detail(test).owner, Name(f"  {self._id(test)}")))
            if each.broken > NAME_LIMIT:
                rows.append(("", "", "", "", f"  and {each.broken - NAME_LIMIT:,} more"))
            left -= each.broken
        columns = ("tests", "last good", "first bad", "owner", "error")
        return Section(f"{title}: {counted(len(tests), 'test')}", columns, rows, left, "red")

    def flaky(self, title: str, tests: list[int]) -> Section:
        def row(test: int) -> Sequence[Cell]:
            spell, detail = spells[test], self._detail(test)
            fails = f"{spell.rate:.0%} ({spell.flakes:,} of {spell.executions:,})"
            return fails, self._when(spell.first), self._id(test), detail.owner, detail.message

        spells = self._states.failures.flaky
        worst = sorted(tests, key=lambda test: -spells[test].rate)
        return self._section(title, ("fails", "since", "test", "owner", "last error"), worst, row, "magenta")

    def slower(self, title: str, tests: list[int]) -> Section:
        def row(test: int) -> Sequence[Cell]:
            takes = f"{rounded(steps[test].before):g} s to {rounded(steps[test].after):g} s"
            return takes, *self._between(test, steps[test].last_good, steps[test].first_bad)

        steps = self._states.slowdowns
        worst = sorted(tests, key=lambda test: steps[test].before - steps[test].after)
        return self._section(title, ("takes", "last quick", "first slow", "test", "changed"), worst, row)

    def skipped(self, title: str, tests: list[int]) -> Section:
        def reason(test: int) -> tuple[str, Link]:
            remark = self._states.remark(test)
            return remark.message or "no reason given", Link(remark.issue or "")

        groups, since = grouped(tests, reason)[: self._top], self._states.since
        rows = [(len(g), self._when(since[g].min()), self._id(g[0]), *reason(g[0])) for g in groups]
        columns, left = ("tests", "since", "such as", "reason", "issue"), len(tests) - sum(map(len, groups))
        return Section(f"{title}: {counted(len(tests), 'test')}", columns, rows, left, "yellow")

    def gone(self, title: str, tests: list[int]) -> Section:
        def row(test: int) -> Sequence[Cell]:
            return self._when(gone[test]), self._id(test), Name(self._detail(test).renamed_to)

        gone = self._states.gone
        return self._section(title, ("since", "test", "is now"), sorted(tests, key=lambda t: -gone[t]), row)

    def mended(self, title: str, tests: list[int]) -> Section:
        def row(test: int) -> Sequence[Cell]:
            last = breakages[(breakages["test"] == test) & (breakages["mended"] >= 0)][-1]
            return self._when(last["mended"]), *self._between(test, last["last_good"], last["first_bad"])

        breakages = self._states.failures.breakages
        columns = ("passes since", "last good", "first bad", "test", "changed")
        return self._section(title, columns, tests, row, "green")

    def passing(self, title: str, tests: list[int]) -> Section:
        def row(test: int) -> Sequence[Cell]:
            return self._when(self._states.since[test]), self._id(test)

        return self._section(title, ("passes since", "test"), tests, row, "green")


_TABLE_OF_CHANGE = {
    **dict.fromkeys(("regressed", "skip_now_fails", "new_failing"), _Tables.broken),
    **dict.fromkeys(("skipped", "new_skipped"), _Tables.skipped),
    **dict.fromkeys(("gone", "renamed"), _Tables.gone),
    "broke_and_fixed": _Tables.mended,
    "flaky": _Tables.flaky,
    "slower": _Tables.slower,
}


def tests_outline(chosen: Chosen, context: HistoryContext, top: int, *, each: bool) -> Iterator[Block]:
    """With `each` every test has a line; otherwise only what needs attention is shown."""
    for states, tests in chosen:
        tables, columns = _Tables(states, context, top), np.array(tests, int)
        found = {name: columns[states.state[columns] == state].tolist() for state, name in enumerate(STATES)}
        counts = ", ".join(f"{len(own):,} {name}" for name, own in found.items() if own)
        yield from (Heading(f"{states.label}: {counts or 'no tests'}"), _span(states))
        if each:
            yield from (tables.recent("Oldest result first", tests), LEGEND)
        yield tables.broken("Broken", found["broken"])
        if not each:
            yield tables.flaky("Flaky", found["flaky"])
        yield tables.slower("Slower", sorted(states.slowdowns.keys() & tests))
        if not each:
            yield tables.skipped("Skipped", found["skipped"])
            yield tables.gone("Gone or renamed", found["gone"])


def proposals_outline(chosen: Chosen, context: HistoryContext, top: int) -> Iterator[Block]:
    for states, tests in chosen:
        yield Heading(f"{states.label}: {counted(len(tests), 'flaky test')} without an entry")
        yield _span(states)
        yield _Tables(states, context, top).flaky("Proposed", tests)
    if any(tests for _, tests in chosen):
        yield Heading("To get the entries, add --format skiplist")


def changes_outline(found: Sequence[LabelChanges], context: HistoryContext, top: int) -> Iterator[Block]:
    for states, start, _, by_kind in found:
        runs, tables = counted(len(states.nights) - start, "run"), _Tables(states, context, top)
        yield Heading(f"{states.label}: {runs} since {states.when(start - 1)}")
        counts = (f"{KINDS[kind]}: {len(tests):,}." for kind, tests in by_kind.items() if tests)
        yield " ".join(counts) or "Nothing changed."
        for kind, tests in by_kind.items():
            yield _TABLE_OF_CHANGE.get(kind, _Tables.passing)(tables, KINDS[kind], tests)


def difference(before: Share | None, now: Share | None) -> str:
    """In percentage points, and empty where either has no percentage."""
    if before is None or now is None or now.parity is None or before.parity is None:
        return ""
    change = now.parity - before.parity
    return f"{change:+.{1 if abs(change) >= 0.1 else 2}f}" if abs(change) >= 0.005 else "0"


def period(trend: Trend, earlier: TrendPoint, later: TrendPoint) -> str:
    """The words for a span of the trend, which name its end unless that is the last run."""
    start = earlier.night.date
    return f"since {start}" if later is trend.points[-1] else f"from {start} to {later.night.date}"


def caveats(point: TrendPoint) -> Iterator[str]:
    if not point.complete:
        yield "This run, or the reference's, is incomplete."
    if never := point.share.denominator - point.applicable.denominator:
        applicable = percentage(point.applicable.parity)
        yield f"Without the {counted(never, 'test')} that will never apply: {applicable}."


def parity_outline(
    trends: Sequence[Trend], context: HistoryContext, top: int, *, whole: bool
) -> Iterator[Block]:
    """Changes are over the `whole` trend, or else over its last week."""
    for trend in trends:
        last, span = trend.points[-1], trend.span(None if whole else WEEK)
        sides = f"{trend.candidate.label} against {trend.reference.label}"
        yield Heading(f"{sides}: {percentage(last.share.parity)} ({last.share}) on {last.night.date}")
        if span and (change := difference(span[0].share, span[1].share)):
            yield f"{'No change' if change == '0' else f'{change} points'} {period(trend, *span)}."
        yield from caveats(last)
        yield _points(trend.points, top)
        yield _areas(trend, span, top)
        yield _owners(trend, top)
        yield _newest_gaps(trend, context, top)


def _areas(trend: Trend, span: tuple[TrendPoint, TrendPoint] | None, top: int) -> Section:
    areas = sorted(trend.points[-1].areas.items(), key=lambda item: (-item[1].gaps, item[0]))
    rows = []
    for area, share in areas[:top]:
        change = difference(*(point.areas.get(area) for point in span)) if span else ""
        rows.append((area, percentage(share.parity), change, share.gaps, share.denominator))
    columns = ("area", "parity", period(trend, *span) if span else "", "gaps", "of")
    return Section("By area", columns, rows, len(areas) - len(rows))


def _points(points: Sequence[TrendPoint], top: int) -> Section:
    """A long trend is thinned evenly, so that the table still shows all of its course."""
    count = min(top, len(points))
    shown = [points[round(at)] for at in np.linspace(len(points) - 1, 0, count)[::-1]]
    marked = any(point.applicable != point.share for point in shown)
    rows = [
        (
            str(point.night),
            percentage(point.share.parity),
            percentage(point.applicable.parity) if marked else "",
            *point.gaps.values(),
            "" if point.listed is None else point.listed,
            "" if point.entries is None else point.entries,
            "" if point.complete else "incomplete",
        )
        for point in shown
    ]
    title = "Over time" + (f": {count} of {len(points):,} runs" if count < len(points) else "")
    return Section(title, ("run", "parity", "applicable", *GAP_STATUSES, "skiplisted", "entries", ""), rows)


def _owners(trend: Trend, top: int) -> Section:
    owners = trend.by_owner()
    rows = [
        (owner or NOBODY, counts.total(), *(counts[key] or "" for key in (*GAP_STATUSES, "never_apply")))
        for owner, counts in (owners if any(owner for owner, _ in owners) else ())
    ]
    return Section.of("By owner", ("owner", "gaps", *GAP_STATUSES, "never apply"), rows, tuple, top)


def _newest_gaps(trend: Trend, context: HistoryContext, top: int) -> Section:
    def row(gap: OpenGap) -> Sequence[Cell]:
        since, fields = trend.points[gap.since].night, (getattr(gap.why, each.key) or "" for each in shown)
        return str(since), gap.status, Name(context.tests.ids[gap.test]), *fields, gap.why.note or gap.message

    shown = filter_columns()
    gaps = sorted((gap for gap in trend.gaps if not gap.why.never_applies), key=lambda gap: -gap.since)
    columns = ("since", "status", "test", *(column.title for column in shown), "why")
    return Section.of("The newest gaps", columns, gaps, row, top)


def runs_outline(runs: Sequence[StoredRun], title: str) -> Iterator[Block]:
    def row(run: StoredRun) -> Sequence[Cell]:
        about, origin = run.about, run.about.origin
        remarks = (
            about.shard and f"shard {about.shard.index}/{about.shard.count}",
            origin.dirty and "with edits",
            origin.pull_request and "pull request",
            "skips lifted" if about.lifted else about.selection and "some tests",
            not about.finished and "unfinished",
        )
        which = str(run.number), f"{about.started:%Y-%m-%d %H:%M}", about.full_label
        code = short(origin.commit), origin.branch or "", short(origin.torch_commit)
        return *which, *code, run.tests, ", ".join(about.suites), _joined(", ", remarks)

    columns = ("run", "started (UTC)", "label", "commit", "branch", "torch", "tests", "suites", "")
    yield Section(title, columns, list(map(row, runs))) if runs else title
