"""A candidate's parity with a reference, night by night: the rules of `disttest parity`, on arrays."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from disttest.core.text import counted
from disttest.track.checkout import EarlyReturn, counting_return
from disttest.track.compare import GAP_STATUSES, STATUSES, Share, Status, status_of
from disttest.track.explain import Explanation
from disttest.track.history import encoding as stored
from disttest.track.history.context import HistoryContext, latest_facts
from disttest.track.history.nights import NIGHT, Array, Night
from disttest.track.history.runs import RECENT
from disttest.track.history.states import States
from disttest.track.history.timeline import FROM_FILE, passes_in
from disttest.track.join import Join
from disttest.track.table import Case, Table

DIP = 20
"""A night this many points below those on both sides of it is an outage, such as a machine that was down."""

# For each stored code, the place in STATUSES of a test that passed on the reference. As in a report, the
# tests of a file that failed to import are absent.
_OUTCOMES = (None if code & FROM_FILE else stored.OUTCOMES[code & stored.OUTCOME_BITS] for code in range(256))
_STATUS = np.array([STATUSES.index(status_of(outcome, "passed")) for outcome in _OUTCOMES], np.uint8)


class TrendPoint(NamedTuple):
    row: int
    """The candidate's night, as a row of its timeline."""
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


class OpenGap(NamedTuple):
    """A gap at the last point."""

    test: int
    """The candidate's column, or the reference's where the candidate never had the test."""
    status: Status
    since: int
    """The first of the points, in a row up to the last, at which it was a gap."""
    message: str
    why: Explanation


class Trend:
    def __init__(
        self,
        candidate: States,
        reference: States,
        context: HistoryContext,
        since: date | None,
        ignored: Collection[str],
    ) -> None:
        self.candidate, self.reference, self._tests = candidate, reference, reference.tests
        self.warnings: list[str] = []
        self.partners = self._join(ignored)
        """For each test of the reference the candidate's, or -1."""
        self._own = np.where(self.partners >= 0, self.partners, np.arange(len(self._tests)))
        """The same, but a test that the candidate never had keeps the reference's column."""
        self._checkout, self._explainer = context.checkout, context.explainer_for(candidate, self._joined)

        self.points: list[TrendPoint] = []
        self.gaps: list[OpenGap] = []
        first = candidate.timeline.before(since or date.min)
        if pairs := [(row, other) for row, other in _pairs(candidate, reference) if row >= first]:
            self._compare(pairs, context.areas)
        self.ordinary = ordinary([p.share for p in self.points], [p.complete for p in self.points])
        """For each point, whether changes may be measured from it."""

    def span(self, days: int | None) -> tuple[TrendPoint, TrendPoint] | None:
        """The two points between which the change of so many last days, or of all, is measured.

        Both are ordinary. None where there are no two such.
        """
        points = [point for point, usable in zip(self.points, self.ordinary, strict=True) if usable]
        if len(points) < 2:
            return None
        last = points[-1]
        older = [point for point in points if days and (last.night.date - point.night.date).days >= days]
        return older[-1] if older else points[0], last

    def by_owner(self) -> list[tuple[str, Counter[str]]]:
        """The gaps by status, for the owner with the most first."""
        owners: dict[str, Counter[str]] = {}
        for gap in self.gaps:
            counts = owners.setdefault(gap.why.owner or "", Counter())
            counts["never_apply" if gap.why.never_applies else gap.status] += 1
        return sorted(owners.items(), key=lambda item: (-item[1].total(), item[0]))

    def _compare(self, pairs: Sequence[tuple[int, int]], scope_areas: Sequence[str]) -> None:
        """Makes a point of each pair of nights, and finds the gaps of the last."""
        tests, ours, theirs = self._tests, self.candidate.timeline, self.reference.timeline
        areas, area_of = np.unique(np.array(scope_areas, object), return_inverse=True)
        marked = np.zeros(len(tests), bool)
        marked[list(map(tests.column, self._explainer.never_applying(tests.by_scope())))] = True
        never = np.flatnonzero(marked | marked[self._own])
        joined, renamed = self.partners >= 0, list(self.reference.renamed_to)
        opened = np.full(len(tests), -1, np.int32)  # For each gap, the point since which it has been one.

        for row, other in pairs:
            expected = passes_in(theirs.codes[other])
            idle, returns = self._early_returns(row, other)
            expected[renamed + idle] = False
            own = ours.codes[row].take(self.partners) * joined
            passed = passes_in(own)
            returns = {test: found for test, found in returns.items() if passed[test]}
            own[[test for test, found in returns.items() if found.is_certain]] = stored.SKIPPED
            is_gap = expected & ~passes_in(own)
            gaps = np.flatnonzero(is_gap)
            statuses, before = _STATUS[own[gaps]], opened[gaps]
            opened.fill(-1)
            opened[gaps] = np.where(before < 0, len(self.points), before)

            by_scope = np.add.reduceat(expected, tests.starts[:-1], dtype=np.int32)
            totals = np.bincount(area_of, by_scope).astype(int)
            matches = totals - np.bincount(area_of[tests.scope_of[gaps]], minlength=len(totals))
            shares = zip(areas.tolist(), map(Share, matches.tolist(), totals.tolist()), strict=True)
            share, left_out = Share(int(matches.sum()), int(totals.sum())), int(expected[never].sum())
            point = TrendPoint(
                row,
                ours.nights[row],
                theirs.nights[other],
                share,
                Share(share.numerator - left_out + int(is_gap[never].sum()), share.denominator - left_out),
                {status: int(np.sum(statuses == STATUSES.index(status))) for status in GAP_STATUSES},
                *_listed(ours.nights[row], ours.codes[row]),
                {area: each for area, each in shares if each.denominator},
                ours.is_complete(row) and theirs.is_complete(other),
            )
            self.points.append(point)
        returned = {test: Case("skipped", message=found.message) for test, found in returns.items()}
        self._warn_of([found for found in returns.values() if not found.is_certain])
        for test, status, first in np.column_stack([gaps, statuses, opened[gaps]]).tolist():
            case = returned.get(test) or ours.case(row, self._own.item(test))
            message, why = case.message if case else "", self._explainer.explain(tests.test(test), case)
            self.gaps.append(OpenGap(self._own.item(test), STATUSES[status], first, message, why))

    def _early_returns(self, row: int, other: int) -> tuple[list[int], dict[int, EarlyReturn]]:
        """The reference's tests that ran nothing, and the candidate's returns by the reference's columns."""
        ours = self.candidate.timeline.early_returns(row)
        theirs = self.reference.timeline.early_returns(other)
        idle = [
            test for test, own in theirs.items() if (each := counting_return(own, own)) and each.is_certain
        ]
        tests = np.flatnonzero(np.isin(self.partners, list(ours))).tolist() if ours else []
        found = (
            (test, counting_return(ours[self.partners.item(test)], theirs.get(test, ()))) for test in tests
        )
        return idle, {test: each for test, each in found if each}

    def _warn_of(self, doubts: Sequence[EarlyReturn]) -> None:
        label = self.candidate.label
        if not latest_facts(self.candidate).get("platform"):
            notes = self._checkout.notes.tests
            if doubts or self._checkout.skiplists or any(test.when for test in notes):
                self.warnings.append(
                    f"the platform of {label} is unknown, so any early returns, entries and notes for one "
                    f"platform were left out; add its runs under a label that names it, such as rocm-{label}"
                )
        elif doubts:
            self.warnings.append(
                f"{label}: {counted(len(doubts), 'passed test')} may have returned early, as at "
                f"{doubts[0].place}; the machine's facts do not decide `{doubts[0].condition}`"
            )

    def _join(self, ignored: Collection[str]) -> Array:
        """Pairs all the tests that each side has ever had."""
        tests, candidate, reference = self._tests, self.candidate, self.reference
        ours, theirs = candidate.last >= 0, reference.last >= 0
        partners = np.where(ours & theirs, np.arange(len(tests)), -1)

        def table(has: list[bool]) -> Table:
            """A test's column stands in for its duration."""
            present = ((scope, columns) for scope, each in tests if (columns := [c for c in each if has[c]]))
            return {scope: {tests.names[c]: float(c) for c in columns} for scope, columns in present}

        # Only tests that each side has alone can be two spellings of one.
        differ = (ours & ~theirs).any() and (theirs & ~ours).any()
        tables = (table(has.tolist()) if differ else {} for has in (ours, theirs))
        guessed = tests.guessed, tests.guessed
        self._joined = joined = Join(next(tables), next(tables), guessed, ignored, has_results=False)
        for scope, found in joined.table.items():
            pairs = np.array([[joined.reference[scope][name] for name in found], list(found.values())], int)
            partners[pairs[0]] = pairs[1]
        if joined.ambiguities:
            self.warnings.append(f"{candidate.label}: {joined.doubt()}; they count as missing")
        # The two sides need not meet a new name on the same night.
        latest = np.append(np.arange(len(tests)), -1)
        for rename in reversed(candidate.renames):
            latest[rename.old] = latest[rename.new]
        for rename in reference.renames:
            if partners[rename.new] < 0:
                partners[rename.new] = partners[rename.old]
        if 2 * np.count_nonzero(partners >= 0) < min(ours.sum(), theirs.sum()):
            one, other = (tests.ids[int((has & (partners < 0)).argmax())] for has in (ours, theirs))
            self.warnings.append(
                f"{candidate.label} and {reference.label} barely overlap: one has {one}, and the other "
                f"{other}. To compare across variants, use --ignore-variant"
            )
        return latest[partners]


def ordinary(shares: Sequence[Share], complete: Iterable[bool]) -> list[bool]:
    """For each night, whether it is complete and no dip."""
    values = [share.parity or 0.0 for share in shares]
    around = ((values[max(0, at - 2) : at], values[at + 1 : at + 3]) for at in range(len(values)))
    lows = (min(max(before, default=0.0), max(after, default=0.0)) - DIP for before, after in around)
    return [whole and value >= low for whole, value, low in zip(complete, values, lows, strict=True)]


def passing_shares(states: States) -> Iterator[tuple[Share, bool]]:
    """For each night, the share of the executed tests that passed, and whether the night is ordinary."""
    shares = []
    for codes in states.timeline.codes:
        passed = int(np.count_nonzero(passes_in(codes)))
        failed = int(np.count_nonzero(codes & stored.OUTCOME_BITS == stored.FAILED))
        shares.append(Share(passed, passed + failed))
    return zip(shares, ordinary(shares, map(states.timeline.is_complete, range(len(shares)))), strict=True)


def _listed(night: Night, codes: Array) -> tuple[int | None, int | None]:
    """How many tests were under a skiplist entry, and how many entries. Other runners' reports hardly say."""
    tests = int(np.count_nonzero(codes & stored.LISTED))
    if not any(run.about.run_id for run in night.runs):
        return tests or None, None
    return tests, len({entry for run in night.runs if tests for entry in run.entries()})


def _pairs(candidate: States, reference: States) -> Iterator[tuple[int, int]]:
    """Each night with the reference's at its commit, else with the latest that is not from a later day."""

    def narrowed(night: Night) -> bool:
        return all(selection for _, selection in night.selections)

    others = reference.nights
    by_selections: dict[object, list[int]] = {}
    for at, other in enumerate(others):
        by_selections.setdefault(other.selections, []).append(at)
    general = [at for at, other in enumerate(others) if not narrowed(other)]
    whole = {at for at in range(len(others)) if not reference.timeline.is_truncated(at)}
    sizes = list(zip(candidate.nights, candidate.timeline.sizes, strict=True))
    for row, (night, size) in enumerate(sizes):
        near = (count for other, count in sizes if abs(other.started - night.started) <= RECENT)
        if narrowed(night) and night.finished and 2 * size <= max(near):
            continue
        choices = by_selections.get(night.selections) or ([] if narrowed(night) else general)
        commit = night.origin.commit
        same = [at for at in choices if commit and others[at].origin.commit == commit and others[at].finished]
        choices = [at for at in same or choices if at in whole] or same or choices
        past = [at for at in choices if same or others[at].started - night.started < NIGHT]
        if nearby := past or choices[:1]:
            yield row, min(reversed(nearby), key=lambda at: abs(others[at].started - night.started))
