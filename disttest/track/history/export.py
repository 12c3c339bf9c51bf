"""The answers for programs: JSON, CSV and the skiplist entries that `history flaky` proposes."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from json.encoder import encode_basestring_ascii
from types import SimpleNamespace
from typing import Any

import numpy as np

from disttest.core.environment import changed_json
from disttest.core.patterns import literal
from disttest.core.text import csv_cell, csv_line, one_line
from disttest.report.json_output import EncodedItems, json_document
from disttest.report.output import warn
from disttest.track.compare import GAP_STATUSES
from disttest.track.explain import csv_header
from disttest.track.history.changes import LabelChanges
from disttest.track.history.context import Chosen, Detail, HistoryContext, Rows, latest_facts, pick
from disttest.track.history.encoding import OUTCOMES, rounded
from disttest.track.history.nights import Night
from disttest.track.history.runs import VIRTUAL, StoredRun
from disttest.track.history.states import STATES, UNKNOWN, States
from disttest.track.history.trend import Trend, TrendPoint

_Fields = dict[str, Any]
_Group = tuple[Rows, _Fields]
"""Some tests, and the fields that they all have."""

_BATCH = 1000
_write_cells = csv.writer(SimpleNamespace(write=str), lineterminator="").writerow
_ENDS = ("last_good", "first_bad")
_MOMENT = ("date", "commit", "torch_commit")
_KIND_COLUMNS = csv_header([
    "state", "outcome", "since", "last_run", *(f"{end}_{part}" for end in _ENDS for part in _MOMENT),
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


def tests_json(chosen: Chosen, context: HistoryContext, warnings: Sequence[str]) -> Iterator[str]:
    labels, rows = [_label(states) for states, _ in chosen], _json_rows(_test_groups(chosen, context))
    yield from json_document(labels=labels, breakages=_breakages(chosen), warnings=warnings, tests=rows)


def tests_csv(chosen: Chosen, context: HistoryContext) -> Iterator[str]:
    return _csv_rows(("label",), _test_groups(chosen, context))


def changes_json(
    found: Sequence[LabelChanges], context: HistoryContext, warnings: Sequence[str]
) -> Iterator[str]:
    labels = [
        {
            **_label(states),
            "compared_with": _moment(states.nights[start - 1]),
            "changes": {kind: len(tests) for kind, tests in by_kind.items()},
        }
        for states, start, _, by_kind in found
    ]
    broken = _breakages([(each.states, list(chain(*each.tests.values()))) for each in found])
    rows = _json_rows(_change_groups(found, context))
    yield from json_document(labels=labels, breakages=broken, warnings=warnings, changes=rows)


def changes_csv(found: Sequence[LabelChanges], context: HistoryContext) -> Iterator[str]:
    return _csv_rows(("label", "change", "was"), _change_groups(found, context))


def parity_json(trends: Sequence[Trend], context: HistoryContext, warnings: Sequence[str]) -> Iterator[str]:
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
    yield from json_document(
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
        gaps=gaps,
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
    yield from json_document(runs=map(_run, runs))


def runs_csv(runs: Sequence[StoredRun]) -> Iterator[str]:
    yield from map(csv_line, (_RUN_COLUMNS, *(_run(run).values() for run in runs)))


def _moment(night: Night) -> _Fields:
    origin = night.origin
    found = {"date": night.date.isoformat(), "commit": origin.commit, "torch_commit": origin.torch_commit}
    return {**found, "dirty": True} if origin.dirty else found


def _moment_at(states: States, row: int) -> _Fields | None:
    return _moment(states.nights[row]) if row >= 0 else None


def _label(states: States) -> _Fields:
    return {
        "label": states.label,
        "virtual_gpus": states.label.endswith(VIRTUAL),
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
                "changed": changed_json(states.changed(each)),
                "job_url": states.timeline.source(each.first_bad, each.tests[0])[0].about.origin.job_url,
                "tests": list(pick(states.tests.ids, each.members())),
            }


def _test_groups(chosen: Chosen, context: HistoryContext) -> Iterator[_Group]:
    return ((Rows(states, tests, context), {"label": states.label}) for states, tests in chosen)


def _change_groups(found: Sequence[LabelChanges], context: HistoryContext) -> Iterator[_Group]:
    for states, _, was, by_kind in found:
        for kind, tests in by_kind.items():
            for state in np.unique(was[tests]).tolist():
                rows = Rows(states, np.compress(was[tests] == state, tests), context)
                name = None if state == UNKNOWN else STATES[state]
                yield rows, {"label": states.label, "change": kind, "was": name}


def _kind(states: States, test: int, detail: Detail) -> _Fields:
    """The fields that a test shares with all of its kind."""
    state, step, spell = states.state.item(test), detail.slower, detail.flaky
    where_known = {
        **(detail.why._asdict() if detail.why else {}),
        "flakes": spell and spell.flakes,
        "executions": spell and spell.executions,
        "renamed_from": detail.renamed_from,
        "renamed_to": detail.renamed_to,
        "renamed": _moment_at(states, detail.renamed),
    }
    slower = step and {
        "before": rounded(step.before),
        "after": rounded(step.after),
        "last_good": _moment_at(states, step.last_good),
        "first_bad": _moment_at(states, step.first_bad),
        "changed": changed_json(states.timeline.changed(test, step.last_good, step.first_bad)),
    }
    return {
        # Only a change names a whole file that has been mended.
        "state": "passing" if state == UNKNOWN else STATES[state],
        "outcome": OUTCOMES[states.outcome.item(test)],
        **{name: _moment_at(states, getattr(states, name).item(test)) for name in ("since", *_ENDS)},
        "changed": changed_json(detail.changed),
        "last_run": states.nights[states.last.item(test)].date.isoformat(),
        "owner": detail.owner or None,
        "message": detail.message or None,
        "flake_rate": spell and round(spell.rate, 4),
        "slower": slower,
        **{name: value for name, value in where_known.items() if value},
    }


def _json_rows(groups: Iterable[_Group]) -> Iterator[EncodedItems]:
    """Thousands of rows share most of their fields, so a row is joined from parts that are written once."""
    for rows, shared in groups:
        kinds = [json.dumps({**shared, **_kind(rows.states, *kind)}).removeprefix("{") for kind in rows.kinds]
        lines = (
            f'{{"id": {test}, "area": {area}, "seconds": {seconds}, "recent": "{recent}", {rest}'
            for test, area, seconds, recent, rest in _parts(rows, encode_basestring_ascii, kinds)
        )
        while batch := EncodedItems(islice(lines, _BATCH)):
            yield batch


def _csv_rows(first: Sequence[str], groups: Iterable[_Group]) -> Iterator[str]:
    yield csv_line((*first, "id", "area", "seconds", "recent", *_KIND_COLUMNS))
    for rows, shared in groups:
        start = csv_line(shared.values()).removesuffix("\n")
        kinds = [_csv_kind(_kind(rows.states, *kind)) for kind in rows.kinds]
        lines = (f"{start},{','.join(parts)}" for parts in _parts(rows, _csv_text, kinds))
        while batch := "".join(islice(lines, _BATCH)):
            yield batch


def _parts(rows: Rows, encode: Callable[[str], str], kinds: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """For each test the texts of its id, area, seconds, recent results and kind."""
    areas, seconds = rows.areas(encode), pick(list(map(str, rows.seconds)), rows.seconds_of)
    return zip(map(encode, rows.ids()), areas, seconds, rows.recent, pick(kinds, rows.kind_of), strict=True)


def _csv_text(text: str) -> str:
    return str(_write_cells([csv_cell(text)]))


def _csv_kind(fields: _Fields) -> str:
    """The parts of a nested field have columns of their own."""
    fields |= {f"{end}_{part}": value for end in _ENDS for part, value in (fields[end] or {}).items()}
    fields["since"] = fields["since"] and fields["since"]["date"]
    if step := fields["slower"]:
        fields |= {"seconds_before": step["before"], "seconds_after": step["after"]}
        fields |= {"slower_since": step["first_bad"]["date"], "slower_commit": step["first_bad"]["commit"]}
    return csv_line("yes" if cell is True else cell for cell in map(fields.get, _KIND_COLUMNS))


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
        **asdict(replace(about, environment={})),
        **asdict(about.origin),
        "number": run.number,
        "tests": run.tests,
        "label": about.full_label,
        "date": about.started.date().isoformat(),
        "started": about.started.isoformat(timespec="seconds"),
        "shard": about.shard and f"{about.shard.index}/{about.shard.count}",
    }
    return {name: fields[name] for name in _RUN_COLUMNS}


def flaky_entries(states: States, tests: Sequence[int], context: HistoryContext) -> Iterator[dict[str, Any]]:
    """An entry for each error and owner, with each test's evidence beside it."""
    spells, facts, label = states.failures.flaky, latest_facts(states), states.label
    groups: dict[tuple[int, str], list[int]] = {}
    for test in (test for test in tests if states.tests.scope(test).file):
        error = states.timeline.errors.item(spells[test].last, test)
        groups.setdefault((error, context.detail(states, test).owner), []).append(test)
    if left := len(tests) - sum(map(len, groups.values())):
        warn([f"{label}: left out {left:,} of the tests, which name no file"])
    if groups and not facts.get("platform"):
        warn([f"the platform of {label} is unknown, so its entries apply everywhere"])
    for (_, owner), members in groups.items():
        evidence = {
            # An address in a name was stored as `0x...`.
            literal(context.explainer(states).id_to_list(states.tests.test(test))).replace(
                "0x...", "*"
            ): one_line(
                f"failed {spells[test].flakes} of {spells[test].executions} on {label}; "
                f"first {states.when(spells[test].first)}, last {states.when(spells[test].last)}"
            )
            for test in members
        }
        yield {
            "reason": one_line(f"Flaky: {states.remark(members[0]).message or 'fails with no message'}", 300),
            "owner": owner,
            "action": "flaky",
            "when": {key: facts[key] for key in ("platform", "virtual_gpus") if facts.get(key)},
            "tests": list(evidence),
            "comments": evidence,
        }
