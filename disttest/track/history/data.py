"""The answers as JSON and CSV."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

import numpy as np

from disttest.core.text import csv_cell, csv_line
from disttest.report.json_output import stream_json
from disttest.track.history.changes import Changes
from disttest.track.history.columns import OUTCOMES
from disttest.track.history.nights import Night
from disttest.track.history.ownership import Ownership
from disttest.track.history.records import StoredRun
from disttest.track.history.rows import Detail, Rows, Standing, rounded
from disttest.track.history.states import STATES, UNKNOWN, Breakage, States
from disttest.track.history.trend import Point, Share, Trend

JSON_VERSION = 1

Chosen = Sequence[tuple[States, Sequence[int]]]
"""Each label with some of its tests."""
_Group = tuple[States, Rows, Mapping[str, str | None]]
"""Rows, and the fields that they all have."""

_MOMENT = ("date", "commit", "torch_commit")
_TEST_COLUMNS = (
    *("id", "area", "seconds", "recent", "state", "outcome", "since", "last_run"),
    *(f"{which}_{part}" for which in ("last_good", "first_bad") for part in _MOMENT),
    *("message", "owner", "issue", "note", "category", "assignee", "never_applies", "flake_rate", "flakes"),
    *("executions", "seconds_before", "seconds_after", "slower_since", "slower_commit"),
    *("renamed_from", "renamed_to"),
)


def moment(night: Night) -> dict[str, Any]:
    origin = night.origin
    found = {"date": night.date.isoformat(), "commit": origin.commit, "torch_commit": origin.torch_commit}
    return {**found, "dirty": True} if origin.dirty else found


def _moments(states: States) -> list[dict[str, Any] | None]:
    """By row, so that -1 gives None."""
    return [*map(moment, states.nights), None]


def _label(states: States) -> dict[str, Any]:
    nights = states.nights
    found = {
        "label": states.label,
        "virtual_gpus": nights[0].parts[0].about.virtual_gpus,
        "runs": len(nights),
    }
    return {**found, "first": moment(nights[0]), "last": moment(nights[-1]), "counts": states.counts()}


def breakages_among(states: States, tests: Sequence[int]) -> Iterator[Breakage]:
    chosen = np.zeros(len(states.tests), bool)
    chosen[list(tests)] = True
    return states.breakages(chosen)


def _breakage(states: States, breakage: Breakage) -> dict[str, Any]:
    part, _ = states.timeline.source(breakage.first_bad, breakage.tests[0])
    return {
        "label": states.label,
        "error": states.error(breakage),
        "last_good": moment(states.nights[breakage.last_good]) if breakage.last_good >= 0 else None,
        "first_bad": moment(states.nights[breakage.first_bad]),
        "job_url": part.about.origin.job_url,
        "tests": [states.tests.ids[test] for test in breakage.tests[: breakage.broken]],
    }


def tests_json(chosen: Chosen, ownership: Ownership, warnings: Sequence[str]) -> Iterator[str]:
    head = {
        "labels": [_label(states) for states, _ in chosen],
        "breakages": (_breakage(s, each) for s, tests in chosen for each in breakages_among(s, tests)),
        "warnings": warnings,
    }
    return _with_rows(head, "tests", _test_groups(chosen, ownership))


def tests_csv(chosen: Chosen, ownership: Ownership) -> Iterator[str]:
    return _rows_csv((), _test_groups(chosen, ownership))


def _test_groups(chosen: Chosen, ownership: Ownership) -> Iterator[_Group]:
    return ((states, Rows(states, tests, ownership), {}) for states, tests in chosen)


def changes_json(found: Sequence[Changes], ownership: Ownership, warnings: Sequence[str]) -> Iterator[str]:
    def label(changes: Changes) -> dict[str, Any]:
        counts = {kind: len(tests) for kind, tests in changes.tests.items()}
        compared = moment(changes.states.nights[changes.start - 1])
        return {**_label(changes.states), "compared_with": compared, "changes": counts}

    breakages = (
        _breakage(changes.states, each)
        for changes in found
        for each in breakages_among(
            changes.states, [test for tests in changes.tests.values() for test in tests]
        )
    )
    head = {"labels": list(map(label, found)), "breakages": breakages, "warnings": warnings}
    return _with_rows(head, "changes", _change_groups(found, ownership))


def changes_csv(found: Sequence[Changes], ownership: Ownership) -> Iterator[str]:
    return _rows_csv(("change", "was"), _change_groups(found, ownership))


def _change_groups(found: Sequence[Changes], ownership: Ownership) -> Iterator[_Group]:
    for changes in found:
        states, was = changes.states, changes.was.tolist()
        for kind, tests in changes.tests.items():
            for state in sorted({was[test] for test in tests}):
                rows = Rows(states, [test for test in tests if was[test] == state], ownership)
                yield states, rows, {"change": kind, "was": None if state == UNKNOWN else STATES[state]}


def _state(standing: Standing) -> str:
    """Only a change names a whole file that has been mended."""
    return "passing" if standing.state == UNKNOWN else STATES[standing.state]


def _with_rows(head: dict[str, Any], name: str, groups: Iterable[_Group]) -> Iterator[str]:
    yield "".join(stream_json({"version": JSON_VERSION, **head})).removesuffix("\n}\n") + f',\n  "{name}": ['
    separator = "\n    "
    for group in groups:
        lines = _json_rows(*group)
        while batch := list(islice(lines, 1000)):
            yield separator + ",\n    ".join(batch)
            separator = ",\n    "
    yield "\n  ]\n}\n"


def _json_rows(states: States, rows: Rows, shared: Mapping[str, str | None]) -> Iterator[str]:
    moments = _moments(states)
    encoded = list(map(json.dumps, moments))
    start = json.dumps({"label": states.label, **shared})[1:-1]

    def standing(found: Standing) -> str:
        return (
            f'"state": "{_state(found)}", "outcome": "{OUTCOMES[found.outcome]}", '
            f'"since": {encoded[found.since]}, "last_good": {encoded[found.last_good]}, '
            f'"first_bad": {encoded[found.first_bad]}, "last_run": "{states.nights[found.last_run].date}"'
        )

    def detail(found: Detail) -> str:
        step, rate = found.slower, found.flake_rate
        fields = {
            "owner": found.account.owner or None,
            "message": found.message or None,
            "flake_rate": rate and round(rate, 4),
            "slower": step
            and {
                "before": rounded(step.before),
                "after": rounded(step.after),
                "last_good": moments[step.last_good],
                "first_bad": moments[step.first_bad],
            },
        }
        rare = {name: getattr(found, name) for name in ("flakes", "executions", "renamed_from", "renamed_to")}
        rare |= {"renamed": moments[found.renamed], **found.account._asdict()}
        return json.dumps(fields | {name: value for name, value in rare.items() if value})[1:-1]

    parts = (map(_quoted, rows.ids()), rows.areas(_quoted), rows.recent, *rows.parts(standing, detail, str))
    return (
        f'{{"id": {test}, {start}, {state}, "area": {area}, {more}, '
        f'"seconds": {seconds}, "recent": "{recent}"}}'
        for test, area, recent, state, more, seconds in zip(*parts, strict=True)
    )


def _rows_csv(extra: Sequence[str], groups: Iterable[_Group]) -> Iterator[str]:
    yield csv_line(("label", *extra, *_TEST_COLUMNS))
    for group in groups:
        lines = _csv_rows(*group)
        while batch := "".join(islice(lines, 1000)):
            yield batch


def _csv_rows(states: States, rows: Rows, shared: Mapping[str, str | None]) -> Iterator[str]:
    moments = [[each and each[part] for part in _MOMENT] for each in _moments(states)]
    start = csv_line((states.label, *shared.values()))[:-1]

    def standing(found: Standing) -> str:
        dates = (moments[found.since][0], moments[found.last_run][0])
        ends = (*moments[found.last_good], *moments[found.first_bad])
        return csv_line((_state(found), OUTCOMES[found.outcome], *dates, *ends))[:-1]

    def detail(found: Detail) -> str:
        step, rate = found.slower, found.flake_rate
        flakes = (round(rate, 4), found.flakes, found.executions) if rate else (None,) * 3
        slower = (
            (rounded(step.before), rounded(step.after), *moments[step.first_bad][:2]) if step else (None,) * 4
        )
        account = (*found.account[:-1], "yes" if found.account.never_applies else "")
        return csv_line((found.message, *account, *flakes, *slower, found.renamed_from, found.renamed_to))

    parts = (map(_cell, rows.ids()), rows.areas(_cell), rows.recent, *rows.parts(standing, detail, str))
    return (
        f"{start},{test},{area},{seconds},{recent},{state},{more}"
        for test, area, recent, state, more, seconds in zip(*parts, strict=True)
    )


def _cell(text: str) -> str:
    text = csv_cell(text)
    return '"' + text.replace('"', '""') + '"' if '"' in text or "," in text else text


def _share(share: Share) -> dict[str, Any]:
    return {"parity": share.parity, "numerator": share.numerator, "denominator": share.denominator}


def _point(trend: Trend, point: Point) -> dict[str, Any]:
    return {
        "label": trend.candidate.label,
        **moment(point.night),
        **_share(point.share),
        "applicable_parity": point.applicable.parity,
        "never_apply": point.share.denominator - point.applicable.denominator,
        **point.gaps,
        "skiplisted_tests": point.listed,
        "skiplist_entries": point.entries,
        "complete": point.complete,
        "started": point.night.started.isoformat(timespec="seconds"),
        "reference": moment(point.reference),
    }


def parity_json(trends: Sequence[Trend], ownership: Ownership, warnings: Sequence[str]) -> Iterator[str]:
    def gaps(trend: Trend) -> Iterator[dict[str, Any]]:
        moments = [moment(point.night) for point in trend.points]
        for gap in trend.gaps:
            yield {
                "label": trend.candidate.label,
                "id": ownership.tests.ids[gap.test],
                "status": gap.status,
                "since": moments[gap.since],
                "area": ownership.areas[ownership.scope_of[gap.test]],
                "message": gap.message or None,
                **{name: None if value == "" else value for name, value in gap.account._asdict().items()},
            }

    points = [(trend, point) for trend in trends for point in trend.points]
    points.sort(key=lambda pair: pair[1].night.started)
    return stream_json(
        {
            "version": JSON_VERSION,
            "reference": trends[0].reference.label,
            "candidates": [trend.candidate.label for trend in trends],
            "points": (
                {**_point(trend, point), "areas": {name: _share(each) for name, each in point.areas.items()}}
                for trend, point in points
            ),
            "owners": (
                {"label": trend.candidate.label, "owner": owner or None, "gaps": counts.total(), **counts}
                for trend in trends
                for owner, counts in trend.by_owner()
            ),
            "gaps": (gap for trend in trends for gap in gaps(trend)),
            "warnings": warnings,
        }
    )


def parity_csv(trends: Sequence[Trend]) -> Iterator[str]:
    """A row for each point with an empty `area`, and one for each of its areas."""
    first = ("label", *_MOMENT)
    rest = (
        "applicable_parity",
        "never_apply",
        "failed",
        "skipped",
        "missing",
        "skiplisted_tests",
        "skiplist_entries",
        "complete",
    )
    yield csv_line((*first, "area", "parity", "numerator", "denominator", *rest))
    for trend in trends:
        for point in trend.points:
            fields = _point(trend, point) | {"complete": "yes" if point.complete else "no"}
            start = [fields[name] for name in first]
            yield csv_line((*start, "", *_share(point.share).values(), *(fields[name] for name in rest)))
            for area, share in point.areas.items():
                yield csv_line((*start, area, *_share(share).values(), *(None for _ in rest)))


_RUN_COLUMNS = (
    "number",
    "label",
    "date",
    "started",
    "commit",
    "branch",
    "dirty",
    "torch_commit",
    "host",
    "job_url",
    "virtual_gpus",
    "run_id",
    "shard",
    "finished",
    "lifted",
    "tests",
    "pull_request",
)


def _run(run: StoredRun) -> dict[str, Any]:
    about = run.about
    fields = {**vars(run), **vars(about), **vars(about.origin), "label": about.full_label}
    fields |= {
        "date": about.started.date().isoformat(),
        "started": about.started.isoformat(timespec="seconds"),
    }
    fields["shard"] = about.shard and f"{about.shard.index}/{about.shard.count}"
    return {name: fields[name] for name in _RUN_COLUMNS}


def runs_json(runs: Sequence[StoredRun]) -> Iterator[str]:
    return stream_json({"version": JSON_VERSION, "runs": map(_run, runs)})


def runs_csv(runs: Sequence[StoredRun]) -> Iterator[str]:
    return map(csv_line, (_RUN_COLUMNS, *(_run(run).values() for run in runs)))
