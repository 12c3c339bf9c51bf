"""The answers for a reader, in a terminal or in Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from disttest.core.text import counted, percentage
from disttest.report.outline import Block, Cell, Heading, Link, Name, Section
from disttest.track.compare import Share
from disttest.track.explain import filter_columns
from disttest.track.history.changes import KINDS, Changes
from disttest.track.history.context import Context
from disttest.track.history.encoding import rounded
from disttest.track.history.nights import Night
from disttest.track.history.rows import LEGEND, Chosen, Detail, Rows, detail_of
from disttest.track.history.states import BROKEN, FLAKY, GONE, SKIPPED, STATES, UNKNOWN, States
from disttest.track.history.store import StoredRun
from disttest.track.history.trend import Trend, TrendPoint

NAME_LIMIT = 5
NOBODY = "(no owner)"
WEEK = 7


def short(commit: str | None) -> str:
    """A hash as git shortens it; a tag stays whole."""
    return commit[:10] if commit and len(commit) >= 40 and commit.isalnum() else commit or ""


def when(night: Night) -> str:
    origin = night.origin
    return f"{night.date} {short(origin.commit)}".rstrip() + (" with edits" if origin.dirty else "")


def _when(states: States, row: int) -> str:
    return when(states.nights[row]) if row >= 0 else ""


def _span(states: States) -> str:
    first, last = states.nights[0].date, states.nights[-1].date
    days = f"on {last}" if first == last else f"from {first} to {last}"
    left_out = states.timeline.left_out
    apart = f", apart from {left_out:,} of older commits or of a few tests" if left_out else ""
    return f"{counted(len(states.nights), 'run')} {days}{apart}"


def _section(
    title: str,
    columns: tuple[str, ...],
    rows: Iterable[Sequence[Cell]],
    total: int,
    colour: str | None = None,
) -> Section:
    shown = list(rows)
    return Section(f"{title}: {counted(total, 'test')}", columns, shown, total - len(shown), colour)


def tests_outline(chosen: Chosen, context: Context, top: int, *, each: bool) -> Iterator[Block]:
    """With `each` every test has a line; otherwise only what needs attention is shown."""
    for states, tests in chosen:
        columns = np.array(tests, int)
        by_state = [columns[states.state[columns] == state].tolist() for state in range(UNKNOWN)]
        counts = ", ".join(
            f"{len(found):,} {name}" for name, found in zip(STATES, by_state, strict=True) if found
        )
        yield Heading(f"{states.label}: {counts or 'no tests'}")
        yield f"{_span(states)}."
        if each:
            strips = Rows(states, tests[:top], context).recent
            lines = map(partial(_line, states), _details(states, tests[:top], context), strips)
            yield _section("Oldest result first", ("test", "state", "recent", "since", ""), lines, len(tests))
            yield LEGEND
        yield _breakages("Broken", states, by_state[BROKEN], context, top)
        if not each:
            yield _flaky("Flaky", states, by_state[FLAKY], context, top)
        yield _slower("Slower", states, sorted(states.slowdowns.keys() & tests), top)
        if not each:
            yield _skipped("Skipped", states, by_state[SKIPPED], top)
            yield _gone("Gone or renamed", states, by_state[GONE], top)


def _details(states: States, tests: Sequence[int], context: Context) -> list[tuple[int, Detail]]:
    explainer = context.explainer(states)
    return [(test, detail_of(states, test, context, explainer)) for test in tests]


def _line(states: States, described: tuple[int, Detail], recent: str) -> Sequence[Cell]:
    test, detail = described
    remarks = (
        detail.flaky and f"failed {detail.flaky.flakes:,} of {detail.flaky.executions:,}",
        detail.renamed_to and f"now {detail.renamed_to}",
        detail.renamed_from and f"was {detail.renamed_from}",
        "" if detail.renamed_to else detail.message,
        detail.why and detail.why.note,
    )
    state, since = STATES[states.state[test]], _when(states, states.since[test])
    return (Name(states.tests.ids[test]), state, Name(recent), since, _joined("; ", remarks))


def _joined(separator: str, parts: Iterable[object]) -> str:
    return separator.join(map(str, filter(None, parts)))


def _breakages(title: str, states: States, tests: Sequence[int], context: Context, top: int) -> Section:
    rows: list[Sequence[Cell]] = []
    left = len(tests)
    for breakage in islice(states.breakages(tests), top):
        members = _details(states, breakage.tests[: min(breakage.broken, NAME_LIMIT)], context)
        error = states.error(breakage) or "failed, with no message"
        bad = states.nights[breakage.first_bad]
        good = states.nights[breakage.last_good] if breakage.last_good >= 0 else None
        rows.append((breakage.broken, when(good) if good else "never", when(bad), "", error))
        before, after = good and good.origin.torch_commit, bad.origin.torch_commit
        if before and after and before != after:
            rows.append(("", f"torch {short(before)}", f"torch {short(after)}", "", ""))
        rows += (("", "", "", detail.owner, Name(f"  {states.tests.ids[test]}")) for test, detail in members)
        if breakage.broken > len(members):
            rows.append(("", "", "", "", f"  and {breakage.broken - len(members):,} more"))
        left -= breakage.broken
    columns = ("tests", "last good", "first bad", "owner", "error")
    return Section(f"{title}: {counted(len(tests), 'test')}", columns, rows, left, "red")


def _flaky(title: str, states: States, tests: Sequence[int], context: Context, top: int) -> Section:
    flaky = states.failures.flaky
    worst = sorted(tests, key=lambda test: -flaky[test].rate)[:top]
    rows = (
        (
            f"{flaky[test].rate:.0%} ({flaky[test].flakes:,} of {flaky[test].executions:,})",
            _when(states, flaky[test].first),
            Name(states.tests.ids[test]),
            detail.owner,
            detail.message,
        )
        for test, detail in _details(states, worst, context)
    )
    return _section(title, ("fails", "since", "test", "owner", "last error"), rows, len(tests), "magenta")


def _slower(title: str, states: States, tests: Sequence[int], top: int) -> Section:
    steps = sorted(
        ((states.slowdowns[test], test) for test in tests), key=lambda pair: pair[0].before - pair[0].after
    )
    rows = (
        (
            f"{rounded(step.before):g} s to {rounded(step.after):g} s",
            _when(states, step.last_good),
            _when(states, step.first_bad),
            Name(states.tests.ids[test]),
        )
        for step, test in steps[:top]
    )
    return _section(title, ("takes", "last quick", "first slow", "test"), rows, len(tests))


def _skipped(title: str, states: States, tests: Sequence[int], top: int) -> Section:
    reasons: dict[tuple[str, str | None], list[int]] = {}
    for test in tests:
        remark = states.remark(test)
        reasons.setdefault((remark.message or "no reason given", remark.issue), []).append(test)
    largest = sorted(reasons.items(), key=lambda item: -len(item[1]))[:top]
    rows = [
        (
            len(members),
            _when(states, int(states.since[members].min())),
            Name(states.tests.ids[members[0]]),
            reason,
            Link(issue or ""),
        )
        for (reason, issue), members in largest
    ]
    left = len(tests) - sum(len(members) for _, members in largest)
    columns = ("tests", "since", "such as", "reason", "issue")
    return Section(f"{title}: {counted(len(tests), 'test')}", columns, rows, left, "yellow")


def _gone(title: str, states: States, tests: Sequence[int], top: int) -> Section:
    ids, renamed = states.tests.ids, states.renamed_to
    rows = (
        (
            _when(states, states.gone[test]),
            Name(ids[test]),
            Name(ids[renamed[test].new] if test in renamed else ""),
        )
        for test in sorted(tests, key=lambda test: -states.gone[test])[:top]
    )
    return _section(title, ("since", "test", "is now"), rows, len(tests))


def proposals_outline(chosen: Chosen, context: Context, top: int) -> Iterator[Block]:
    for states, tests in chosen:
        yield Heading(f"{states.label}: {counted(len(tests), 'flaky test')} without an entry")
        yield f"{_span(states)}."
        yield _flaky("Proposed", states, tests, context, top)
    if any(tests for _, tests in chosen):
        yield Heading("To get the entries, add --format skiplist")


def changes_outline(found: Sequence[Changes], context: Context, top: int) -> Iterator[Block]:
    for changes in found:
        states = changes.states
        runs = len(states.nights) - changes.start
        yield Heading(f"{states.label}: {counted(runs, 'run')} since {_when(states, changes.start - 1)}")
        counts = (f"{KINDS[kind]}: {len(tests):,}." for kind, tests in changes.tests.items() if tests)
        yield " ".join(counts) or "Nothing changed."
        for kind, tests in changes.tests.items():
            title = KINDS[kind]
            if kind in ("regressed", "skip_now_fails", "new_failing"):
                yield _breakages(title, states, tests, context, top)
            elif kind == "flaky":
                yield _flaky(title, states, tests, context, top)
            elif kind == "slower":
                yield _slower(title, states, tests, top)
            elif kind in ("skipped", "new_skipped"):
                yield _skipped(title, states, tests, top)
            elif kind in ("gone", "renamed"):
                yield _gone(title, states, tests, top)
            else:
                rows = (
                    (_when(states, states.since[test]), Name(states.tests.ids[test])) for test in tests[:top]
                )
                yield _section(title, ("passes since", "test"), rows, len(tests), "green")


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


def parity_outline(trends: Sequence[Trend], context: Context, top: int, *, whole: bool) -> Iterator[Block]:
    """Changes are over the `whole` trend, or else over its last week."""
    for trend in trends:
        last, span = trend.points[-1], trend.span(None if whole else WEEK)
        share = last.share
        yield Heading(
            f"{trend.candidate.label} against {trend.reference.label}: {percentage(share.parity)} "
            f"({share.numerator:,} of {share.denominator:,}) on {last.night.date}"
        )
        if not last.complete:
            yield "This run, or the reference's, is incomplete."
        if span and (change := difference(span[0].share, span[1].share)):
            yield f"{'No change' if change == '0' else f'{change} points'} {period(trend, *span)}."
        if never := share.denominator - last.applicable.denominator:
            applicable = percentage(last.applicable.parity)
            yield f"Without the {counted(never, 'test')} that will never apply: {applicable}."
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
            when(point.night),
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
    return Section(
        title,
        ("run", "parity", "applicable", "failed", "skipped", "missing", "skiplisted", "entries", ""),
        rows,
    )


def _owners(trend: Trend, top: int) -> Section:
    owners = trend.by_owner()
    rows = [
        (
            owner or NOBODY,
            counts.total(),
            *(counts[status] or "" for status in ("failed", "skipped", "missing", "never_apply")),
        )
        for owner, counts in owners[:top]
    ]
    columns = ("owner", "gaps", "failed", "skipped", "missing", "never apply")
    return Section(
        "By owner", columns, rows if any(owner for owner, _ in owners) else [], max(0, len(owners) - top)
    )


def _newest_gaps(trend: Trend, context: Context, top: int) -> Section:
    shown = filter_columns()
    gaps = sorted((gap for gap in trend.gaps if not gap.why.never_applies), key=lambda gap: -gap.since)
    rows = [
        (
            when(trend.points[gap.since].night),
            gap.status,
            Name(context.tests.ids[gap.test]),
            *(getattr(gap.why, column.key) or "" for column in shown),
            gap.why.note or gap.message,
        )
        for gap in gaps[:top]
    ]
    columns = ("since", "status", "test", *(column.title for column in shown), "why")
    return Section("The newest gaps", columns, rows, len(gaps) - len(rows))


def runs_outline(runs: Sequence[StoredRun], title: str) -> Iterator[Block]:
    def remarks(run: StoredRun) -> str:
        about = run.about
        found = (
            about.shard and f"shard {about.shard.index}/{about.shard.count}",
            about.origin.dirty and "with edits",
            about.origin.pull_request and "pull request",
            "skips lifted" if about.lifted else about.selection and "some tests",
            not about.finished and "unfinished",
        )
        return _joined(", ", found)

    rows = [
        (
            str(run.number),
            f"{run.about.started:%Y-%m-%d %H:%M}",
            run.about.full_label,
            short(run.about.origin.commit),
            run.about.origin.branch or "",
            short(run.about.origin.torch_commit),
            run.tests,
            ", ".join(run.about.suites),
            remarks(run),
        )
        for run in runs
    ]
    columns = ("run", "started (UTC)", "label", "commit", "branch", "torch", "tests", "suites", "")
    yield Section(title, columns, rows) if rows else title
