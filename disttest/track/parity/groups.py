"""Gaps in groups by reason, owner, file and class, the largest group first."""

from collections.abc import Hashable, Iterable
from functools import cache

from disttest.report.messages import signature
from disttest.track.compare import Status
from disttest.track.explain import Explanation
from disttest.track.parity.gaps import Gap
from disttest.track.table import file_of, grouped


def by_reason(gaps: Iterable[Gap]) -> list[list[Gap]]:
    """Two failures whose messages differ only in numbers have one reason, but two such skips have two."""

    @cache
    def key(status: Status, why: Explanation) -> Hashable:
        reason = signature(why.reason) if status == "failed" and why.cause != "explained" else why.reason
        return status, why.cause, why.in_source, why.issue, why.never_applies, reason

    return grouped(gaps, lambda gap: key(gap.status, gap.why))


def by_owner(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return grouped(gaps, lambda gap: gap.why.owner)


def by_file(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return grouped(gaps, lambda gap: file_of(gap.scope))


def by_class(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return grouped(gaps, lambda gap: gap.scope[:2])
