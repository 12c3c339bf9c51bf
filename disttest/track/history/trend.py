"""A candidate's parity with a reference, night by night. It counts as `disttest parity` does."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median
from typing import NamedTuple

import numpy as np

from disttest.track.history import columns as stored
from disttest.track.history.nights import SPAN, Array, Night
from disttest.track.history.ownership import Account, Ownership, facts_of
from disttest.track.history.records import RECENT
from disttest.track.history.states import States
from disttest.track.join import join
from disttest.track.table import Table

DIP = 20
"""Percentage points."""
STATUSES = ("failed", "skipped", "missing")
# By outcome. A status is its place in STATUSES, and a pass has none.
_STATUS = np.array([2, -1, 0, -1, 1, 0, -1, 2], np.int8)


class Share(NamedTuple):
    """Of the tests that passed on the reference, how many pass on the candidate."""

    numerator: int
    denominator: int

    @property
    def parity(self) -> float | None:
        return 100 * self.numerator / self.denominator if self.denominator else None

    @property
    def gaps(self) -> int:
        return self.denominator - self.numerator


class Point(NamedTuple):
    night: Night
    reference: Night
    share: Share
    applicable: Share
    """Without the tests that are marked as never to apply."""
    gaps: dict[str, int]
    """By status."""
    listed: int | None
    """The candidate's tests under a skiplist entry. None where its report does not say."""
    entries: int | None
    areas: dict[str, Share]
    complete: bool


class Gap(NamedTuple):
    test: int
    """The candidate's column, or the reference's where the candidate never had the test."""
    status: str
    since: int
    """The first of the points, in a row up to the last, at which it was a gap."""
    message: str
    account: Account


@dataclass
class Trend:
    candidate: States
    reference: States
    partners: Array
    """For each test of the reference the candidate's, or -1."""
    points: list[Point]
    gaps: list[Gap]
    """At the last point."""
    last_row: int
    """The candidate's night at the last point."""
    warnings: list[str]

    def by_owner(self) -> list[tuple[str, Counter[str]]]:
        """The gaps by status, for the owner with the most first."""
        owners: dict[str, Counter[str]] = {}
        for gap in self.gaps:
            owners.setdefault(gap.account.owner, Counter())[
                "never_apply" if gap.account.never_applies else gap.status
            ] += 1
        return sorted(owners.items(), key=lambda item: (-item[1].total(), item[0]))

    def earlier(self, days: int) -> Point:
        """The last ordinary point that is at least so much older than the last, else the first."""
        last = self.points[-1].night.date
        ordinary = [p for p, dip in zip(self.points, self.dips(), strict=True) if p.complete and not dip]
        older = (point for point in reversed(ordinary) if (last - point.night.date).days >= days)
        return next(older, self.points[0])

    def dips(self) -> list[bool]:
        return dips([point.share.parity or 0.0 for point in self.points])


def dips(values: Sequence[float]) -> list[bool]:
    """For each percentage, whether it is far below those on both sides of it, as when a machine was down."""
    around = ((values[max(0, at - 2) : at], values[at + 1 : at + 3]) for at in range(len(values)))
    return [
        value + DIP < min(max(before, default=0.0), max(after, default=0.0))
        for value, (before, after) in zip(values, around, strict=True)
    ]


def trend_of(
    candidate: States,
    reference: States,
    ownership: Ownership,
    since: date | None = None,
    ignored: Collection[str] = (),
) -> Trend:
    partners, warnings = _partners(candidate, reference, ignored)
    trend = Trend(candidate, reference, partners, [], [], -1, warnings)
    tests, facts = reference.tests, facts_of(candidate)
    counted = np.ones(len(tests), bool)
    counted[list(reference.renamed_to)] = False
    own_test = np.where(partners >= 0, partners, np.arange(len(tests)))
    areas, area_of = np.unique(np.array(ownership.areas, object), return_inverse=True)
    joined, never = partners >= 0, np.flatnonzero(ownership.never_apply(facts)[own_test])
    opened = np.full(len(tests), -1, np.int32)
    whole = _whole(candidate), _whole(reference)

    for row, other in _pairs(candidate, reference, whole[1]):
        night, codes = candidate.nights[row], candidate.timeline.codes[row]
        if since and night.date < since:
            continue
        expected = _passes(reference.timeline.codes[other]) & counted
        own = codes.take(partners) * joined
        is_gap = expected & ~_passes(own)
        gaps = np.flatnonzero(is_gap)
        statuses = _STATUS[own[gaps] & stored.OUTCOME_BITS]
        before = opened[gaps]
        opened.fill(-1)
        opened[gaps] = np.where(before < 0, len(trend.points), before)

        totals = np.bincount(area_of, np.add.reduceat(expected, tests.starts[:-1], dtype=np.int32)).astype(
            int
        )
        matches = totals - np.bincount(area_of[tests.scope_of[gaps]], minlength=len(totals))
        share = Share(int(matches.sum()), int(totals.sum()))
        marked, listed = int(expected[never].sum()), int(np.count_nonzero(codes & stored.LISTED))
        ours = any(part.about.run_id for part in night.parts)
        shares = zip(areas.tolist(), map(Share, matches.tolist(), totals.tolist()), strict=True)
        trend.last_row = row
        trend.points.append(
            Point(
                night,
                reference.nights[other],
                share,
                Share(share.numerator - marked + int(is_gap[never].sum()), share.denominator - marked),
                dict(zip(STATUSES, np.bincount(statuses, minlength=3).tolist(), strict=True)),
                listed if ours or listed else None,
                len({entry for part in night.parts for entry in part.entries()}) if ours else None,
                {area: each for area, each in shares if each.denominator},
                whole[0][row] and whole[1][other],
            )
        )
    if trend.points:
        for test, status, first in zip(
            own_test[gaps].tolist(), statuses.tolist(), opened[gaps].tolist(), strict=True
        ):
            note = candidate.timeline.note(trend.last_row, test)
            trend.gaps.append(
                Gap(test, STATUSES[status], first, note.message, ownership.account(test, facts, note))
            )
    return trend


def _passes(codes: Array) -> Array:
    outcomes = codes & stored.OUTCOME_BITS
    return np.asarray((outcomes == stored.PASSED) | (outcomes == stored.FLAKY) | (outcomes == stored.XPASSED))


def _whole(states: States) -> list[bool]:
    """Another producer's report does not say that it is only a part, but then it is small."""
    sizes = states.timeline.sizes()
    return [
        night.finished
        and (
            night.parts[0].about.selection is not None or 2 * size >= median(sizes[max(0, row - 4) : row + 1])
        )
        for row, (night, size) in enumerate(zip(states.nights, sizes, strict=True))
    ]


def _pairs(candidate: States, reference: States, whole: list[bool]) -> Iterator[tuple[int, int]]:
    """Each night with the reference's at its commit, else with the latest that is not from a later day."""

    def narrowed(night: Night) -> bool:
        return all(selection for _, selection in night.requests)

    by_requests: dict[object, list[int]] = {}
    for at, other in enumerate(reference.nights):
        by_requests.setdefault(other.requests, []).append(at)
    general = [at for at, other in enumerate(reference.nights) if not narrowed(other)]
    sizes = list(zip(candidate.nights, candidate.timeline.sizes(), strict=True))
    for row, (night, size) in enumerate(sizes):
        near = (count for other, count in sizes if abs(other.started - night.started) <= RECENT)
        if narrowed(night) and night.finished and 2 * size <= max(near):
            continue
        choices = by_requests.get(night.requests) or ([] if narrowed(night) else general)
        choices = [at for at in choices if whole[at]] or choices
        commit, others = night.origin.commit, reference.nights
        same = [at for at in choices if commit and others[at].origin.commit == commit]
        past = [at for at in choices if others[at].started - night.started < SPAN]
        if nearby := same or past or choices[:1]:
            yield row, min(reversed(nearby), key=lambda at: abs(others[at].started - night.started))


def _partners(candidate: States, reference: States, ignored: Collection[str]) -> tuple[Array, list[str]]:
    tests = reference.tests
    ours, theirs = candidate.last >= 0, reference.last >= 0
    partners = np.where(ours & theirs, np.arange(len(tests)), -1)
    warnings = []
    if (ours & ~theirs).any() and (theirs & ~ours).any():

        def table(has: list[bool]) -> Table:
            """A test's column stands in for its duration."""
            found: Table = {
                scope: {tests.names[c]: float(c) for c in each if has[c]} for scope, each in tests
            }
            return {scope: names for scope, names in found.items() if names}

        expected = table(theirs.tolist())
        joined = join(table(ours.tolist()), expected, (tests.guessed, tests.guessed), ignored)
        for scope, found in joined.table.items():
            pairs = np.array([[expected[scope][name] for name in found], list(found.values())], int)
            partners[pairs[0]] = pairs[1]
        if joined.ambiguities:
            warnings.append(
                f"{candidate.label}: {len(joined.unsure):,} of the reference's tests count as missing, since "
                f"several tests could be each, such as {joined.ambiguities[0].references[0]}"
            )
    # The two sides need not meet a new name on the same night.
    latest = np.append(np.arange(len(tests)), -1)
    for rename in reversed(candidate.renames):
        latest[rename.old] = latest[rename.new]
    for rename in reference.renames:
        if partners[rename.new] < 0:
            partners[rename.new] = partners[rename.old]
    if 2 * np.count_nonzero(partners >= 0) < min(ours.sum(), theirs.sum()):
        one, other = (tests.ids[int((has & (partners < 0)).argmax())] for has in (ours, theirs))
        warnings.append(
            f"{candidate.label} and {reference.label} barely overlap: one has {one}, and the other {other}. "
            "To compare across variants, use --ignore-variant"
        )
    return latest[partners], warnings
