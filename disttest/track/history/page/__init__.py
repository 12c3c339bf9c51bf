"""The page of the history: what `report.page` needs to draw it."""

from collections.abc import Iterator, Sequence

from disttest.report.describe import Fact
from disttest.report.page import Page
from disttest.track.history.context import Context
from disttest.track.history.page import overview
from disttest.track.history.page.tests import Platform, table_of
from disttest.track.history.reading import History
from disttest.track.history.states import States
from disttest.track.history.trend import Trend


def history_page(
    history: History,
    shown: Sequence[States],
    trends: Sequence[Trend],
    context: Context,
    warnings: Sequence[str],
) -> Iterator[str]:
    """Without trends, the page shows how many tests pass in place of parity."""
    by_label = {trend.candidate.label: trend for trend in trends}
    platforms = [Platform(history, states, by_label.get(states.label), context) for states in shown]
    grids = [overview.week_grid(platforms), overview.platforms_grid(platforms)]
    broken, earlier = overview.breakage_grids(platforms)
    if trends:
        title = f"History of {', '.join(by_label)} against {trends[0].reference.label}"
        panels, chart = list(map(overview.parity_panel, trends)), overview.parity_chart(trends)
        grids += (overview.owners_grid(trends), broken, overview.areas_grid(trends), earlier)
    else:
        title = f"History of {', '.join(states.label for states in shown)}"
        panels, chart = list(map(overview.passing_panel, shown)), overview.passing_chart(shown)
        grids += (broken, earlier)
    days = [night.date for states in shown for night in states.nights]
    facts = [Fact("from", str(min(days))), Fact("to", str(max(days))), Fact("runs", f"{len(days):,}")]
    return Page(title, facts, warnings, panels, table_of(platforms, context), chart, grids).html()
