"""The history as one offline page. The scripts draw it from the data that is put together here."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from disttest.core.ids import with_variant
from disttest.core.result import Result, RunInfo
from disttest.core.text import one_line, printable
from disttest.report.page import render_page
from disttest.report.rerun import rerun_command
from disttest.track.history import columns as stored
from disttest.track.history.changes import KINDS, changes_since
from disttest.track.history.nights import Array, Night
from disttest.track.history.outline import WEEK
from disttest.track.history.ownership import Ownership
from disttest.track.history.reading import History
from disttest.track.history.rows import Detail, Rows, rounded
from disttest.track.history.states import FLAKY, STATES, UNKNOWN, States
from disttest.track.history.trend import Share, Trend, dips

STRIP = 40
"""Nights."""
BREAKAGE_LIMIT = 300
"""For each label. The table of tests has the rest."""
TRACEBACKS_LIMIT = 8_000_000
"""Characters that are read for each label, from the newest run back."""

_EXECUTED = (stored.FAILED, stored.PASSED, stored.FLAKY, stored.XPASSED)
_HERE = Path(__file__).parent
_Item = TypeVar("_Item", bound=Hashable)


class _Shared(dict[_Item, int], Generic[_Item]):
    """Numbers each distinct item, so that the page holds it once."""

    def __missing__(self, item: _Item) -> int:
        self[item] = number = len(self)
        return number


def history_page(
    history: History,
    shown: Sequence[States],
    trends: Sequence[Trend],
    ownership: Ownership,
    warnings: Sequence[str],
) -> Iterator[str]:
    tests = history.tests
    by_label = {trend.candidate.label: trend for trend in trends}
    areas = map(one_line, ownership.areas)
    data = {
        "states": STATES,
        "outcomes": stored.OUTCOMES,
        "kinds": KINDS,
        "week": WEEK,
        "reference": trends[0].reference.label if trends else None,
        "scopes": [
            [
                one_line(scope._replace(variant=()).id("x")[:-1]),
                one_line(with_variant("", scope.variant)),
                area,
                _lines(tests.names[columns.start : columns.stop]),
            ]
            for (scope, columns), area in zip(tests, areas, strict=True)
        ],
        "labels": [_label(history, states, by_label.get(states.label), ownership) for states in shown],
    }
    nights = [night for states in shown for night in states.nights]
    candidates = ", ".join(by_label)
    return render_page(
        _HERE / "history.html",
        title=f"History of {candidates} against {data['reference']}"
        if trends
        else f"History of {', '.join(states.label for states in shown)}",
        scripts=[_HERE / name for name in ("model.js", "chart.js", "tests.js", "overview.js")],
        styles=[_HERE / "history.css"],
        data=data,
        facts=[
            {"label": label, "text": str(text), "whole": ""}
            for label, text in (
                ("from", min(night.date for night in nights)),
                ("to", max(night.date for night in nights)),
                ("runs", f"{len(nights):,}"),
            )
        ],
        warnings=warnings,
    )


def _lines(names: list[str]) -> list[str]:
    return names if "".join(names).isprintable() else list(map(one_line, names))


def _night(night: Night) -> dict[str, Any]:
    origin = night.origin
    texts = {
        "commit": origin.commit,
        "torch": origin.torch_commit,
        "branch": origin.branch,
        "job": origin.job_url,
    }
    return {
        "date": str(night.date),
        "time": int(night.started.timestamp()),
        "dirty": bool(origin.dirty),
        **{name: one_line(text) for name, text in texts.items() if text},
    }


def _label(history: History, states: States, trend: Trend | None, ownership: Ownership) -> dict[str, Any]:
    known = np.flatnonzero(states.state != UNKNOWN)
    rows, strips = Rows(states, known, ownership, STRIP), _Shared[str]()
    changes = changes_since(states, states.nights[-1].date - timedelta(WEEK - 1))
    breakages = list(islice(states.breakages(mended_too=True), BREAKAGE_LIMIT))
    failing = np.flatnonzero(states.state <= FLAKY).tolist()
    wanted = [(states.latest_row(each), each.tests[0]) for each in breakages]
    wanted += ((states.telling_row(test), test) for test in failing)
    evidence, texts = _evidence(history, states, wanted)
    machine = states.nights[-1].parts[0].about.machine
    return {
        "name": one_line(states.label),
        "machine": one_line(machine.describe()) if machine else "",
        "nights": list(map(_night, states.nights)),
        "tests": _ranges(known),
        "cells": [
            rows.standing_of,
            rows.detail_of,
            list(map(strips.__getitem__, rows.recent)),
            rows.seconds_of,
        ],
        "standings": rows.standings,
        "details": list(map(_detail, rows.details)),
        "strips": list(strips),
        "seconds": rows.seconds,
        "changes": changes.tests,
        "breakages": [{**each._asdict(), **found} for each, found in zip(breakages, evidence, strict=False)],
        "more_breakages": len(breakages) == BREAKAGE_LIMIT,
        "evidence": dict(zip(failing, evidence[len(breakages) :], strict=True)),
        "tracebacks": texts,
        "passing": None if trend else _passing(states),
        "trend": trend and _trend(trend),
    }


def _passing(states: States) -> list[tuple[Share, bool]]:
    """For each night, the share of the executed tests that passed, and whether that is a dip."""
    shares = []
    for codes in states.timeline.codes:
        counts = [int(np.count_nonzero(codes & stored.OUTCOME_BITS == each)) for each in _EXECUTED]
        shares.append(Share(sum(counts[1:]), sum(counts)))
    return list(zip(shares, dips([share.parity or 0.0 for share in shares]), strict=True))


def _ranges(tests: Array) -> list[list[int]]:
    """Sorted numbers as `[first, last]` pairs."""
    breaks = np.flatnonzero(np.diff(tests) != 1)
    ends = (np.append(0, breaks + 1), np.append(breaks, len(tests) - 1))
    return list(np.column_stack([tests[end] for end in ends]).tolist()) if len(tests) else []


def _detail(detail: Detail) -> dict[str, Any]:
    step = detail.slower
    fields = {**detail._asdict(), **detail.account._asdict(), "account": None}
    fields["slower"] = step and [rounded(step.before), rounded(step.after), step.last_good, step.first_bad]
    fields["renamed"] = max(detail.renamed, 0)
    return {name: one_line(value) if type(value) is str else value for name, value in fields.items() if value}


def _evidence(
    history: History, states: States, wanted: Sequence[tuple[int, int]]
) -> tuple[list[dict[str, Any]], list[str]]:
    """For each night and test, what there is to debug it with; and the tracebacks that those name."""
    timeline = states.timeline
    sources = [timeline.source(row, test) for row, test in wanted]
    kept = history.tracebacks({part.run.number for part, _ in sources}, TRACEBACKS_LIMIT)
    examples: dict[tuple[int, int], int] = {}
    for row in {row for row, _ in wanted}:
        for part in (part for part in states.nights[row].parts if part.run.number in kept):
            failed, errors = part.errors()
            texts = kept.get(part.run.number, {})
            for number, error in zip(failed.tolist(), errors.tolist(), strict=True):
                if number in texts:
                    examples.setdefault((part.run.number, error), number)

    shared, found = _Shared[str](), []
    for (row, test), (part, number) in zip(wanted, sources, strict=True):
        about, note, texts = part.about, part.note(number), kept.get(part.run.number, {})
        other = (
            number if number in texts else examples.get((part.run.number, timeline.errors.item(row, test)))
        )
        info = RunInfo("", "", about.machine, reruns=about.reruns)
        item: dict[str, Any] = {
            "night": row,
            "error": one_line(note.message),
            "rerun": printable(rerun_command(info, Result(states.tests.ids[test], "failed", note.suite))),
            "job": one_line(note.job_url or about.origin.job_url or ""),
        }
        if other is not None:
            item |= {"traceback": shared[texts[other]], "borrowed": other != number}
        found.append(item)
    return found, list(map(printable, shared))


def _trend(trend: Trend) -> dict[str, Any]:
    rows = {id(night): row for row, night in enumerate(trend.candidate.nights)}
    moved = np.flatnonzero((trend.partners >= 0) & (trend.partners != np.arange(len(trend.partners))))
    moved = moved[~np.isin(moved, list(trend.reference.renamed_to))]
    accounts = _Shared[Any]()
    return {
        "points": [
            {
                "night": rows[id(point.night)],
                "share": point.share,
                "applicable": point.applicable,
                "complete": point.complete,
                "dip": dip,
                "listed": point.listed,
                "entries": point.entries,
                "areas": {one_line(area): share for area, share in point.areas.items()},
                **point.gaps,
            }
            for point, dip in zip(trend.points, trend.dips(), strict=True)
        ],
        "gaps": [[gap.test, gap.status, gap.since, accounts[gap.account]] for gap in trend.gaps],
        "accounts": [_detail(Detail(account=account)) for account in accounts],
        # The reference's tests that the candidate spells otherwise.
        "spellings": np.column_stack([moved, trend.partners[moved]]).tolist(),
    }
