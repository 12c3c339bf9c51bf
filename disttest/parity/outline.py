"""What a parity report says to a reader, in a terminal or in Markdown."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from disttest.parity.changes import Changes
from disttest.parity.compare import (
    STATUSES,
    Candidate,
    Comparison,
    Gap,
    by_class,
    by_file,
    by_reason,
    file_of,
)
from disttest.render.outline import Block, Cell, Heading, Link, Name, Section
from disttest.support.text import counted

_Item = TypeVar("_Item")

GROUPS = {
    "unexplained": ("Unexplained", "red"),
    "source": ("Skipped in the source, with no skiplist entry", "red"),
    "hardware": ("Due to hardware", "yellow"),
    "explained": ("Explained by a skiplist", "green"),
}


def percentage(parity: float | None) -> str:
    """Never rounded up to 100, or down to 0."""
    if parity is None:
        return "no percentage"
    return f"{min(max(parity, 0.1), 99.9) if 0 < parity < 100 else parity:.1f}%"


def fraction(candidate: Candidate) -> str:
    return f"{candidate.counts['match']:,} of {candidate.denominator:,}"


def group_of(gap: Gap) -> str:
    return "source" if gap.why.in_source else gap.why.cause


def where(gaps: Sequence[Gap]) -> str:
    """The narrowest place that holds them all."""
    files, classes = by_file(gaps), by_class(gaps)
    if len(gaps) == 1:
        return Name(gaps[0].id)
    if len(classes) == 1:
        return Name(gaps[0].scope._replace(variant=()).id(""))
    return Name(file_of(gaps[0].scope)) if len(files) == 1 else f"{len(files):,} files"


def outline(comparison: Comparison, changes: Mapping[str, Changes], limit: int) -> Iterator[Block]:
    """No table has more than `limit` rows."""
    reference, candidates = comparison.reference, comparison.candidates
    if len(candidates) > 1:
        yield Heading(f"Parity with {reference.label}")
        rows: list[Sequence[Cell]] = [
            (each.side.label, percentage(each.parity), fraction(each), *(each.counts[s] for s in STATUSES))
            for each in candidates
        ]
        yield Section("Candidates", ("candidate", "parity", "passed", *STATUSES), rows)
        yield _matrix(candidates, limit)
    for candidate in candidates:
        yield from _summary(candidate, comparison)
        if change := changes.get(candidate.side.label):
            yield from _changes(change, limit)
        yield from _gaps(candidate, limit)
        yield from _notes(candidate, limit)
    reasons = Counter(reason for _, reason in comparison.nowhere).most_common()
    title = f"Ran on no side: {counted(len(comparison.nowhere), 'test')}"
    yield _section(
        title, ("tests", "reason"), reasons, lambda pair: (pair[1], pair[0] or "none given"), limit
    )
    yield _ids("Their ids", comparison.nowhere, lambda item: item[0][0].id(item[0][1]), limit)


def _summary(candidate: Candidate, comparison: Comparison) -> Iterator[Block]:
    side, reference = candidate.side, comparison.reference
    score = f"parity {percentage(candidate.parity)}" if candidate.denominator else "no percentage"
    yield Heading(
        f"{side.label} against {reference.label}: {score} ({fraction(candidate)} tests that pass there)"
    )
    yield ", ".join(f"{candidate.counts[status]:,} {status}" for status in STATUSES)
    if candidate.gaps:
        causes = candidate.causes()
        yield (
            f"{counted(len(candidate.gaps), 'gap')}: {causes['explained']:,} explained, "
            f"{causes['hardware']:,} due to hardware, {causes['unexplained']:,} unexplained"
        )
    joined = len(candidate.joined)
    yield f"Tests: {candidate.tests:,} here, {len(reference.report):,} there, {joined:,} joined"
    for each in (side, reference):
        if each.machine:
            yield f"Machine of {each.label}: {each.machine.describe()}"


def _matrix(candidates: Sequence[Candidate], limit: int) -> Section:
    counts = [Counter(file_of(gap.scope) for gap in candidate.gaps) for candidate in candidates]
    files = [file for file, _ in sum(counts, Counter[str]()).most_common()]
    columns = (*(candidate.side.label for candidate in candidates), "file")
    return _section(
        "Gaps by file", columns, files, lambda file: (*(c[file] for c in counts), Name(file)), limit
    )


def _changes(changes: Changes, limit: int) -> Iterator[Block]:
    yield (
        f"Since the previous report ({percentage(changes.previous_parity)}): "
        f"{counted(len(changes.opened), 'gap')} opened, {len(changes.closed):,} closed"
    )
    yield _ids("Opened", changes.opened, str, limit, "red")
    yield _ids("Closed", changes.closed, str, limit, "green")
    yield _ids("Not closed, but no longer passing on the reference", changes.dropped, str, limit)


def _gaps(candidate: Candidate, limit: int) -> Iterator[Block]:
    def reason_row(gaps: list[Gap]) -> Sequence[Cell]:
        return len(gaps), gaps[0].status, gaps[0].why.reason, Link(gaps[0].why.issue or ""), where(gaps)

    def place_row(gaps: list[Gap], place: str) -> Sequence[Cell]:
        return len(gaps), sum(gap.why.cause == "unexplained" for gap in gaps), Name(place)

    reasons = by_reason(candidate.gaps)
    for group, (title, colour) in GROUPS.items():
        members = [gaps for gaps in reasons if group_of(gaps[0]) == group]
        title = f"{title}: {counted(sum(map(len, members)), 'test')}"
        yield _section(
            title, ("tests", "status", "reason", "issue", "where"), members, reason_row, limit, colour
        )
    yield _section(
        "By file",
        ("gaps", "unexplained", "file"),
        by_file(candidate.gaps),
        lambda gaps: place_row(gaps, file_of(gaps[0].scope)),
        limit,
    )
    yield _section(
        "By class",
        ("gaps", "unexplained", "class"),
        by_class(gap for gap in candidate.gaps if gap.scope.classes),
        lambda gaps: place_row(gaps, gaps[0].scope._replace(variant=()).id("")),
        limit,
    )


def _notes(candidate: Candidate, limit: int) -> Iterator[Block]:
    yield _ids(
        "Flaky, and counted as passing", candidate.flaky, lambda test: test[0].id(test[1]), limit, "yellow"
    )
    yield _section(
        f"Much slower: {counted(len(candidate.slower), 'test')}",
        ("here", "reference", "test"),
        candidate.slower,
        lambda test: (f"{test.seconds:,.1f} s", f"{test.reference_seconds:,.1f} s", Name(test.id)),
        limit,
    )
    yield _section(
        "Ambiguous, and not joined",
        ("here", "reference"),
        candidate.joined.ambiguities,
        lambda doubt: [Name(" or ".join(ids[:3])) for ids in doubt],
        limit,
        "red",
    )


def _ids(
    title: str, items: Sequence[_Item], to_id: Callable[[_Item], str], limit: int, colour: str | None = None
) -> Section:
    return _section(title, ("test",), items, lambda item: (Name(to_id(item)),), limit, colour)


def _section(
    title: str,
    columns: tuple[str, ...],
    items: Sequence[_Item],
    to_row: Callable[[_Item], Sequence[Cell]],
    limit: int,
    colour: str | None = None,
) -> Section:
    return Section(
        title, columns, [to_row(item) for item in items[:limit]], max(0, len(items) - limit), colour
    )
