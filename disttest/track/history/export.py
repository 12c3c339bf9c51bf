"""The answers as JSON and CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, repeat, starmap
from types import SimpleNamespace
from typing import Any

import msgspec

from disttest.core.text import csv_cell, csv_line
from disttest.report.json_output import json_document
from disttest.track.compare import GAP_STATUSES
from disttest.track.explain import csv_header
from disttest.track.history.changes import Changes
from disttest.track.history.context import Context
from disttest.track.history.encoding import OUTCOMES, rounded
from disttest.track.history.nights import Night
from disttest.track.history.rows import Chosen, Detail, Rows, Standing
from disttest.track.history.states import STATES, UNKNOWN, States
from disttest.track.history.store import StoredRun
from disttest.track.history.trend import Trend, TrendPoint

_Fields = dict[str, Any]
_Group = tuple[Rows, _Fields]
"""Some tests, and the fields that they all have."""

_BATCH = 1000
_write_cells = csv.writer(SimpleNamespace(write=str), lineterminator="").writerow
_MOMENT = ("date", "commit", "torch_commit")
_STANDING_COLUMNS = (
    *("state", "outcome", "since", "last_run"),
    *(f"{which}_{part}" for which in ("last_good", "first_bad") for part in _MOMENT),
)
_DETAIL_COLUMNS = csv_header([
    "message", "owner", "issue", "note", "category", "assignee", "never_applies", "flake_rate", "flakes",
    "executions", "seconds_before", "seconds_after", "slower_since", "slower_commit", "renamed_from",
    "renamed_to",
])  # fmt: skip
_POINT_COLUMNS = (
    *("label", *_MOMENT, "area", "parity", "numerator", "denominator", "applicable_parity", "never_apply"),
    *(*GAP_STATUSES, "skiplisted_tests", "skiplist_entries", "complete"),
)
_RUN_COLUMNS = (
    *("number", "label", "date", "started", "commit", "branch", "dirty", "torch_commit", "host", "job_url"),
    *("virtual_gpus", "run_id", "shard", "finished", "lifted", "tests", "pull_request"),
)


def tests_json(chosen: Chosen, context: Context, warnings: Sequence[str]) -> Iterator[str]:
    rows = chain.from_iterable(starmap(_json_rows, _test_groups(chosen, context)))
    return json_document(
        labels=[_label(states) for states, _ in chosen],
        breakages=_breakages(chosen),
        warnings=warnings,
        tests=rows,
    )


def tests_csv(chosen: Chosen, context: Context) -> Iterator[str]:
    return _csv_rows(("label",), _test_groups(chosen, context))


def changes_json(found: Sequence[Changes], context: Context, warnings: Sequence[str]) -> Iterator[str]:
    labels = [
        {
            **_label(each.states),
            "compared_with": _moment(each.states.nights[each.start - 1]),
            "changes": {kind: len(tests) for kind, tests in each.tests.items()},
        }
        for each in found
    ]
    changed = [(each.states, [test for tests in each.tests.values() for test in tests]) for each in found]
    rows = chain.from_iterable(starmap(_json_rows, _change_groups(found, context)))
    return json_document(labels=labels, breakages=_breakages(changed), warnings=warnings, changes=rows)


def changes_csv(found: Sequence[Changes], context: Context) -> Iterator[str]:
    return _csv_rows(("label", "change", "was"), _change_groups(found, context))


def parity_json(trends: Sequence[Trend], context: Context, warnings: Sequence[str]) -> Iterator[str]:
    points = [(trend, point) for trend in trends for point in trend.points]
    points.sort(key=lambda pair: pair[1].night.started)
    gaps = (
        {
            "label": trend.candidate.label,
            "id": context.tests.ids[gap.test],
            "status": gap.status,
            "since": _moment(trend.points[gap.since].night),
            "area": context.areas[context.tests.scope_of[gap.test]],
            "message": gap.message or None,
            **gap.why._asdict(),
        }
        for trend in trends
        for gap in trend.gaps
    )
    return json_document(
        reference=trends[0].reference.label,
        candidates=[trend.candidate.label for trend in trends],
        points=(
            {**_point(trend, point), "areas": {name: each.to_json() for name, each in point.areas.items()}}
            for trend, point in points
        ),
        owners=(
            {"label": trend.candidate.label, "owner": owner or None, "gaps": counts.total(), **counts}
            for trend in trends
            for owner, counts in trend.by_owner()
        ),
        gaps=_json_lines(gaps),
        warnings=warnings,
    )


def parity_csv(trends: Sequence[Trend]) -> Iterator[str]:
    """A row for each point with an empty `area`, and one for each of its areas."""
    yield csv_line(_POINT_COLUMNS)
    for trend in trends:
        for point in trend.points:
            whole = _point(trend, point) | {"complete": "yes" if point.complete else "no"}
            night = {"label": trend.candidate.label, **_moment(point.night)}
            areas = ({**night, "area": area, **share.to_json()} for area, share in point.areas.items())
            yield from (csv_line(map(row.get, _POINT_COLUMNS)) for row in (whole, *areas))


def runs_json(runs: Sequence[StoredRun]) -> Iterator[str]:
    return json_document(runs=map(_run, runs))


def runs_csv(runs: Sequence[StoredRun]) -> Iterator[str]:
    return map(csv_line, (_RUN_COLUMNS, *(_run(run).values() for run in runs)))


def _moment(night: Night) -> _Fields:
    origin = night.origin
    found = {"date": night.date.isoformat(), "commit": origin.commit, "torch_commit": origin.torch_commit}
    return {**found, "dirty": True} if origin.dirty else found


def _moment_at(states: States, row: int) -> _Fields | None:
    return _moment(states.nights[row]) if row >= 0 else None


def _label(states: States) -> _Fields:
    return {
        "label": states.label,
        "virtual_gpus": states.virtual_gpus,
        "runs": len(states.nights),
        "first": _moment(states.nights[0]),
        "last": _moment(states.nights[-1]),
        "counts": states.counts(),
    }


def _breakages(chosen: Chosen) -> Iterator[_Fields]:
    for states, tests in chosen:
        for each in states.breakages(tests):
            yield {
                "label": states.label,
                "error": states.error(each),
                "last_good": _moment_at(states, each.last_good),
                "first_bad": _moment_at(states, each.first_bad),
                "job_url": states.timeline.source(each.first_bad, each.tests[0])[0].about.origin.job_url,
                "tests": [states.tests.ids[test] for test in each.tests[: each.broken]],
            }


def _test_groups(chosen: Chosen, context: Context) -> Iterator[_Group]:
    return ((Rows(states, tests, context), {"label": states.label}) for states, tests in chosen)


def _change_groups(found: Sequence[Changes], context: Context) -> Iterator[_Group]:
    for changes in found:
        states, was = changes.states, changes.was.tolist()
        for kind, tests in changes.tests.items():
            for state in sorted({was[test] for test in tests}):
                rows = Rows(states, [test for test in tests if was[test] == state], context)
                name = None if state == UNKNOWN else STATES[state]
                yield rows, {"label": states.label, "change": kind, "was": name}


def _standing(states: States, found: Standing) -> _Fields:
    return {
        # Only a change names a whole file that has been mended.
        "state": "passing" if found.state == UNKNOWN else STATES[found.state],
        "outcome": OUTCOMES[found.outcome],
        **{name: _moment_at(states, getattr(found, name)) for name in ("since", "last_good", "first_bad")},
        "last_run": states.nights[found.last_run].date.isoformat(),
    }


def _detail(states: States, found: Detail) -> _Fields:
    step, spell = found.slower, found.flaky
    where_known = {
        **(found.why._asdict() if found.why else {}),
        "flakes": spell and spell.flakes,
        "executions": spell and spell.executions,
        "renamed_from": found.renamed_from,
        "renamed_to": found.renamed_to,
        "renamed": _moment_at(states, found.renamed),
    }
    slower = step and {
        "before": rounded(step.before),
        "after": rounded(step.after),
        "last_good": _moment_at(states, step.last_good),
        "first_bad": _moment_at(states, step.first_bad),
    }
    return {
        "owner": found.owner or None,
        "message": found.message or None,
        "flake_rate": spell and round(spell.rate, 4),
        "slower": slower,
        **{name: value for name, value in where_known.items() if value},
    }


def _json_rows(rows: Rows, shared: _Fields) -> Iterator[object]:
    @cache
    def common(standing: int, detail: int) -> _Fields:
        parts = _standing(rows.states, rows.standings[standing]), _detail(rows.states, rows.details[detail])
        return {"id": "", **shared, **parts[0], "area": "", **parts[1], "seconds": 0, "recent": ""}

    shared_parts = map(common, rows.standing_of, rows.detail_of)
    own = (rows.ids(), rows.areas(), map(rows.seconds.__getitem__, rows.seconds_of), rows.recent)
    return _json_lines(
        dict(fields, id=test, area=area, seconds=seconds, recent=recent)
        for fields, test, area, seconds, recent in zip(shared_parts, *own, strict=True)
    )


def _json_lines(items: Iterator[_Fields]) -> Iterator[object]:
    """Many items for `json_document`, which by itself would take five times as long."""
    while batch := list(islice(items, _BATCH)):
        try:
            yield msgspec.json.Encoder().encode_lines(batch)
        except UnicodeEncodeError:  # msgspec refuses the lone surrogates that a test's output may have.
            yield from batch


def _csv_rows(first: Sequence[str], groups: Iterable[_Group]) -> Iterator[str]:
    """Thousands of rows share most of their cells, so a row is joined from parts that are written once."""
    yield csv_line((*first, "id", "area", "seconds", "recent", *_STANDING_COLUMNS, *_DETAIL_COLUMNS))

    def standing(states: States, found: Standing) -> str:
        fields = _standing(states, found)
        ends = ((fields[name] or {}).get(part) for name in ("last_good", "first_bad") for part in _MOMENT)
        since = (fields["since"] or {}).get("date")
        return _cells((fields["state"], fields["outcome"], since, fields["last_run"], *ends))

    def detail(states: States, found: Detail) -> str:
        fields = _detail(states, found)
        if step := fields["slower"]:
            fields |= {"seconds_before": step["before"], "seconds_after": step["after"]}
            fields |= {
                "slower_since": step["first_bad"]["date"],
                "slower_commit": step["first_bad"]["commit"],
            }
        return csv_line("yes" if cell is True else cell for cell in map(fields.get, _DETAIL_COLUMNS))

    for rows, shared in groups:
        standings = [standing(rows.states, each) for each in rows.standings]
        details = [detail(rows.states, each) for each in rows.details]
        parts = zip(
            repeat(_cells(shared.values())),
            map(_write_cells, zip(map(csv_cell, rows.ids()))),
            rows.areas(lambda area: _cells([area])),
            map(list(map(str, rows.seconds)).__getitem__, rows.seconds_of),
            rows.recent,
            map(standings.__getitem__, rows.standing_of),
            map(details.__getitem__, rows.detail_of),
        )
        while batch := "".join(map(",".join, islice(parts, _BATCH))):
            yield batch


def _cells(cells: Iterable[object]) -> str:
    return csv_line(cells).removesuffix("\n")


def _point(trend: Trend, point: TrendPoint) -> _Fields:
    return {
        "label": trend.candidate.label,
        **_moment(point.night),
        **point.share.to_json(),
        "applicable_parity": point.applicable.parity,
        "never_apply": point.share.denominator - point.applicable.denominator,
        **point.gaps,
        "skiplisted_tests": point.listed,
        "skiplist_entries": point.entries,
        "complete": point.complete,
        "started": point.night.started.isoformat(timespec="seconds"),
        "reference": _moment(point.reference),
    }


def _run(run: StoredRun) -> _Fields:
    about = run.about
    fields = {
        **vars(run),
        **vars(about),
        **vars(about.origin),
        "label": about.full_label,
        "date": about.started.date().isoformat(),
        "started": about.started.isoformat(timespec="seconds"),
        "shard": about.shard and f"{about.shard.index}/{about.shard.count}",
    }
    return {name: fields[name] for name in _RUN_COLUMNS}
