"""Gaps grouped by reason, owner, note, file and class."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache

from disttest.report.messages import signature
from disttest.track.parity.causes import Why
from disttest.track.parity.compare import Gap, Status
from disttest.track.table import file_of


def by_reason(gaps: Iterable[Gap]) -> list[list[Gap]]:
    """Groups with one cause, the largest first. Numbers tell skips apart, but not failures."""

    @cache
    def key(status: Status, why: Why) -> Hashable:
        same = signature(why.reason) if status == "failed" and why.cause != "explained" else why.reason
        return status, why.cause, why.in_source, why.issue, same

    return _grouped(gaps, lambda gap: (key(gap.status, gap.why), gap.never_applies))


def by_owner(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return _grouped(gaps, owner_of)


def by_note(gaps: Iterable[Gap]) -> list[list[Gap]]:
    """Only the gaps that have one."""
    return _grouped((gap for gap in gaps if gap.note), lambda gap: gap.note)


def owner_of(gap: Gap) -> str:
    return str(gap.owner or "")


def by_file(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return _grouped(gaps, lambda gap: file_of(gap.scope))


def by_class(gaps: Iterable[Gap]) -> list[list[Gap]]:
    return _grouped(gaps, lambda gap: gap.scope[:2])


def _grouped(gaps: Iterable[Gap], key: Callable[[Gap], Hashable]) -> list[list[Gap]]:
    groups: dict[Hashable, list[Gap]] = {}
    for gap in gaps:
        groups.setdefault(key(gap), []).append(gap)
    return sorted(groups.values(), key=len, reverse=True)
