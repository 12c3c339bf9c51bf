"""The page of the history, and what it shows above its table. Each count leads to its tests there."""

from collections import Counter
from collections.abc import Iterator, Sequence

from disttest.core.text import counted, one_line, percentage
from disttest.report.describe import NO_MESSAGE, Fact
from disttest.report.page import Chart, Grid, GridCell, Opener, Page, Panel, Point, Sparkline, ViewLink
from disttest.track.compare import Share
from disttest.track.history.changes import KINDS
from disttest.track.history.context import HistoryContext
from disttest.track.history.nights import Night
from disttest.track.history.outline import NOBODY, WEEK, caveats, difference, period
from disttest.track.history.page.tests import BREAKAGE_LIMIT, Platform, table_of, week_list
from disttest.track.history.reading import History
from disttest.track.history.states import Breakage, States
from disttest.track.history.trend import Trend, TrendPoint, passing_shares

MONTH = 30


def history_page(
    history: History,
    shown: Sequence[States],
    trends: Sequence[Trend],
    context: HistoryContext,
    warnings: Sequence[str],
) -> Iterator[str]:
    """Without trends, the page shows how many tests pass in place of parity."""
    by_label = {trend.candidate.label: trend for trend in trends}
    platforms = [Platform(history, states, by_label.get(states.label), context) for states in shown]
    grids = [week_grid(platforms), platforms_grid(platforms)]
    broken, earlier = breakage_grids(platforms)
    if trends:
        title = f"History of {', '.join(by_label)} against {trends[0].reference.label}"
        panels, chart = list(map(parity_panel, trends)), parity_chart(trends)
        grids += (owners_grid(trends), broken, areas_grid(trends), earlier)
    else:
        title = f"History of {', '.join(states.label for states in shown)}"
        panels, chart = list(map(passing_panel, shown)), passing_chart(shown)
        grids += (broken, earlier)
    days = [night.date for states in shown for night in states.nights]
    facts = [Fact("from", str(min(days))), Fact("to", str(max(days))), Fact("runs", f"{len(days):,}")]
    return Page(title, facts, warnings, panels, table_of(platforms, context), chart, grids).html()


def parity_panel(trend: Trend) -> Panel:
    last = trend.points[-1]
    spans = filter(None, map(trend.span, (WEEK, MONTH)))
    changes = [f"{_difference(a.share, b.share)} {period(trend, a, b)}" for a, b in spans]
    facts = {"tests on skiplists": last.listed, "entries": last.entries}
    return Panel(
        label=trend.candidate.label,
        figure=percentage(last.share.parity),
        caption=f"of the {counted(last.share.denominator, 'test')} that pass on {trend.reference.label}",
        counts={"match": last.share.numerator, **last.gaps},
        tags={"Gaps": Counter(gap.why.cause for gap in trend.gaps)},
        lists={"match": "", **{status: f"gaps: {status}" for status in last.gaps}},
        notes=[*dict.fromkeys(changes), *caveats(last)],
        facts=[*_facts(last.night), *(Fact(name, f"{n:,}") for name, n in facts.items() if n is not None)],
    )


def passing_panel(states: States) -> Panel:
    counts = states.counts()
    executed = counts["passing"] + counts["broken"] + counts["flaky"]
    return Panel(
        label=states.label,
        figure=percentage(Share(counts["passing"], executed).parity),
        caption=f"of the {counted(executed, 'executed test')} pass steadily",
        counts={state: counts[state] for state in ("passing", "broken", "flaky", "skipped")},
        facts=_facts(states.nights[-1]),
    )


def _facts(night: Night) -> list[Fact]:
    machine = night.runs[0].about.machine
    return [Fact("run", str(night)), *([Fact("machine", machine.describe())] if machine else [])]


def _difference(before: Share | None, now: Share | None) -> str:
    change = difference(before, now)
    return "no change" if change == "0" else change and f"{'▲' if change[0] == '+' else '▼'} {change}"


def parity_chart(trends: Sequence[Trend]) -> Chart:
    knows_skiplists = any(point.listed is not None for trend in trends for point in trend.points)

    def point(each: TrendPoint, is_ordinary: bool) -> Point:
        count = each.listed if knows_skiplists else each.gaps["skipped"]
        return _point(each.night, each.share, is_ordinary, count)._replace(
            dashed=each.applicable.parity if each.applicable != each.share else None,
            areas={one_line(area): round(share.parity or 0, 2) for area, share in each.areas.items()},
        )

    lines = [(trend.candidate.label, list(map(point, trend.points, trend.ordinary))) for trend in trends]
    count_title = "Tests on skiplists" if knows_skiplists else "Gaps that are skips"
    return Chart(f"Parity with {trends[0].reference.label}", count_title, lines)


def passing_chart(shown: Sequence[States]) -> Chart:
    lines = []
    for states in shown:
        nights = zip(states.nights, passing_shares(states), strict=True)
        points = [_point(night, share, is_ordinary, share.gaps) for night, (share, is_ordinary) in nights]
        lines.append((states.label, points))
    return Chart("Share of the executed tests that pass", "Failing tests", lines)


def _point(night: Night, share: Share, is_ordinary: bool, count: int | None) -> Point:
    return Point(int(night.started.timestamp()), one_line(str(night)), is_ordinary, share, count)


def _count(count: int, show: str, label: str, **fields: str) -> ViewLink:
    return ViewLink(count, {"show": show, "side": label, **fields})


def platforms_grid(platforms: Sequence[Platform]) -> Grid:
    counts = {p.label: {**p.states.counts(), "slower": len(p.states.slowdowns)} for p in platforms}
    rows: list[Sequence[GridCell]] = [
        (state, *(_count(own[state], state, label) for label, own in counts.items()))
        for state in ("broken", "flaky", "slower", "skipped", "gone", "passing")
    ]
    return Grid("platforms", "Now", ("tests", *counts), rows)


def week_grid(platforms: Sequence[Platform]) -> Grid:
    rows: list[Sequence[GridCell]] = [
        (title.lower(), *(_count(len(p.changes[kind]), week_list(kind), p.label) for p in platforms))
        for kind, title in KINDS.items()
        if any(p.changes[kind] for p in platforms)
    ]
    headings = ("tests", *(p.label for p in platforms))
    return Grid("week", "The last week", headings, rows, "" if rows else "Nothing changed.")


def owners_grid(trends: Sequence[Trend]) -> Grid:
    counts = {trend.candidate.label: Counter(gap.why.owner or "" for gap in trend.gaps) for trend in trends}
    owners = sum(counts.values(), Counter[str]())
    rows: list[Sequence[GridCell]] = [
        (owner or NOBODY, *(_count(own[owner], "gaps", label, owner=owner) for label, own in counts.items()))
        for owner, _ in owners.most_common()
    ]
    hint = "Owners come from skiplist entries, the files' headers and CODEOWNERS."
    return Grid("owners", "Gaps by owner", ("owner", *counts), rows, hint if list(owners) == [""] else "")


def areas_grid(trends: Sequence[Trend]) -> Grid:
    """The area with the most gaps comes first."""
    gaps: Counter[str] = Counter()
    headings = ["area"]
    for trend in trends:
        gaps.update({area: share.gaps for area, share in trend.points[-1].areas.items()})
        span = trend.span(MONTH)
        headings += (trend.candidate.label, "parity", period(trend, *span) if span else "change", "gaps")

    def cells(trend: Trend, area: str) -> Sequence[GridCell]:
        label, share = trend.candidate.label, trend.points[-1].areas.get(area)
        figure = f"{percentage(share.parity)} of {share.denominator:,}" if share else ""
        span = trend.span(MONTH)
        change = _difference(*(point.areas.get(area) for point in span)) if span else ""
        link = _count(share.gaps if share else 0, "gaps", label, area=area)
        return Sparkline(label, area), figure, change, link

    rows = [[area, *(cell for t in trends for cell in cells(t, area))] for area, _ in gaps.most_common()]
    return Grid("areas", "Areas", headings, rows, is_wide=True)


def breakage_grids(platforms: Sequence[Platform]) -> tuple[Grid, Grid]:
    """Those that keep a test broken, and the earlier ones. In each the newest comes first."""
    found = [(platform, breakage) for platform in platforms for breakage in platform.breakages]
    found.sort(key=lambda pair: pair[0].states.nights[pair[1].first_bad].started, reverse=True)
    lasting = [_breakage_row(platform, each) for platform, each in found if each.broken]
    over = [_breakage_row(platform, each) for platform, each in found if not each.broken]
    headings, note = ("error", "tests", "when", "owners"), "" if lasting else "Nothing is broken."
    if any(len(platform.breakages) == BREAKAGE_LIMIT for platform in platforms):
        note += " Only the newest breakages are listed here. The table below has every broken test."
    return (
        Grid("breakages", "Broken now", headings, lasting, note, is_wide=True),
        Grid("earlier", "Broken earlier", headings, over, is_wide=True, first_rows=3),
    )


def _breakage_row(platform: Platform, breakage: Breakage) -> Sequence[GridCell]:
    nights, label, name = platform.states.nights, platform.label, platform.name_of(breakage)
    story = f"{'new and failing' if breakage.last_good < 0 else 'broke'} {nights[breakage.first_bad].date}"
    if not breakage.broken:
        end = f"fixed {nights[breakage.mended].date}" if breakage.mended >= 0 else "then skipped or removed"
        story += f", {end}"
    error = platform.states.error(breakage) or NO_MESSAGE
    return (
        Opener(error, f"{label} {name}", platform.details_of(breakage)),
        ViewLink(f"{counted(len(breakage.members()), 'test')} on {label}", {"show": name, "side": label}),
        story,
        ", ".join(platform.owners_of(breakage)),
    )
