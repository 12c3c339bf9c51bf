"""What a parity report says to a reader, in a terminal or in Markdown."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from disttest.core.text import counted, percentage
from disttest.report.describe import origin_line
from disttest.report.outline import Block, Cell, Heading, Link, Name, Section
from disttest.track.gap_notes import Note
from disttest.track.parity.changes import Changes
from disttest.track.parity.compare import STATUSES, Candidate, Comparison, Gap
from disttest.track.parity.groups import by_class, by_file, by_note, by_owner, by_reason, owner_of
from disttest.track.table import file_of

_Item = TypeVar("_Item")

GROUPS = {
    "unexplained": ("Unexplained", "red"),
    "source": ("Skipped in the source, with no skiplist entry", "red"),
    "hardware": ("Due to hardware", "yellow"),
    "explained": ("Explained by a skiplist", "green"),
    "never": ("Marked as never applying", None),
}


def fraction(candidate: Candidate) -> str:
    return f"{candidate.counts['match']:,} of {candidate.denominator:,}"


def applicable_line(candidate: Candidate) -> str:
    """Empty where no test is marked."""
    parity, numerator, denominator, left_out = candidate.applicable()
    if not left_out:
        return ""
    passing = (
        f" ({candidate.inapplicable_matches:,} of which passed)" if candidate.inapplicable_matches else ""
    )
    return (
        f"Without the {counted(left_out, 'test')} that will never apply{passing}: "
        f"{percentage(parity)} ({numerator:,} of {denominator:,})"
    )


def changes_line(changes: Changes) -> str:
    sorts = {"regressed": changes.regressed, "new": changes.new, "newly counted": changes.newly_counted}
    opened = ", ".join(f"{len(tests):,} {word}" for word, tests in sorts.items() if tests)
    return (
        f"Since the previous report ({percentage(changes.previous_parity)}): "
        f"{counted(len(changes.opened), 'gap')} opened, {len(changes.closed):,} closed"
        + (f", {len(changes.changed):,} changed" if changes.changed else "")
        + (f"; of those opened, {opened}" if opened else "")
    )


def group_of(gap: Gap) -> str:
    return "never" if gap.never_applies else "source" if gap.why.in_source else gap.why.cause


def where(gaps: Sequence[Gap]) -> str:
    """The narrowest place that holds them all, or the lines of the source that skip them."""
    files, classes = by_file(gaps), by_class(gaps)
    if None not in (lines := list(dict.fromkeys(gap.why.place for gap in gaps))):
        return Name(str(lines[0]) + (f" and {len(lines) - 1:,} more" if lines[1:] else ""))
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
            yield from _changes(candidate, change, limit)
        yield from _gaps(candidate, limit)
        yield from _ownership(candidate, limit)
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
    if applicable := applicable_line(candidate):
        yield applicable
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
        if origin := origin_line(each.report.info()):
            yield f"Run of {each.label}: {origin}"


def _matrix(candidates: Sequence[Candidate], limit: int) -> Section:
    counts = [Counter(file_of(gap.scope) for gap in candidate.gaps) for candidate in candidates]
    files = [file for file, _ in sum(counts, Counter[str]()).most_common()]
    columns = (*(candidate.side.label for candidate in candidates), "file")
    return _section(
        "Gaps by file", columns, files, lambda file: (*(c[file] for c in counts), Name(file)), limit
    )


def _changes(candidate: Candidate, changes: Changes, limit: int) -> Iterator[Block]:
    gaps = {gap.id: gap for gap in candidate.gaps}
    was = {change.id: change.was for change in changes.changed}

    def row(test: str) -> Sequence[Cell]:
        gap = gaps[test]
        return was.get(test, ""), gap.status, Name(test), owner_of(gap), gap.why.reason

    yield changes_line(changes)
    for title, tests, colour in (
        ("Regressed, after passing before", changes.regressed, "red"),
        ("Changed, and still a gap", list(was), "red"),
        ("New tests", changes.new, "yellow"),
        ("Newly counted, since the reference now passes them", changes.newly_counted, "yellow"),
        ("Opened; the previous report is too old to say if they passed", changes.unsorted, "red"),
    ):
        failures_first = sorted(tests, key=lambda test: gaps[test].status != "failed")
        yield _section(title, ("was", "now", "test", "owner", "reason"), failures_first, row, limit, colour)
    yield _ids("Closed", changes.closed, str, limit, "green")
    yield _ids("Not closed, but no longer passing on the reference", changes.dropped, str, limit)


def _gaps(candidate: Candidate, limit: int) -> Iterator[Block]:
    def reason_row(gaps: list[Gap]) -> Sequence[Cell]:
        why = gaps[0].why
        return len(gaps), gaps[0].status, why.reason, Link(why.issue or ""), _owners(gaps), where(gaps)

    def place_row(gaps: list[Gap], place: str) -> Sequence[Cell]:
        return len(gaps), sum(gap.why.cause == "unexplained" for gap in gaps), Name(place)

    reasons = by_reason(candidate.gaps)
    for group, (title, colour) in GROUPS.items():
        members = [gaps for gaps in reasons if group_of(gaps[0]) == group]
        title = f"{title}: {counted(sum(map(len, members)), 'test')}"
        yield _section(
            title,
            ("tests", "status", "reason", "issue", "owner", "where"),
            members,
            reason_row,
            limit,
            colour,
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


def _owners(gaps: Sequence[Gap]) -> str:
    names = [owner_of(group[0]) for group in by_owner(gaps) if group[0].owner]
    return "; ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more"


def _ownership(candidate: Candidate, limit: int) -> Iterator[Block]:
    def owner_row(gaps: list[Gap]) -> Sequence[Cell]:
        failed = sum(gap.status == "failed" for gap in gaps)
        unexplained = sum(gap.why.cause == "unexplained" for gap in gaps)
        return len(gaps), failed, unexplained, owner_of(gaps[0]) or "no owner", where(gaps)

    def note_row(gaps: list[Gap]) -> Sequence[Cell]:
        note, category, assignee, issue, _ = gaps[0].note or Note()
        return len(gaps), category or "", assignee or "", note or "", Link(issue or ""), where(gaps)

    if any(gap.owner for gap in candidate.gaps):
        columns = ("gaps", "failed", "unexplained", "owner", "where")
        yield _section("By owner", columns, by_owner(candidate.gaps), owner_row, limit)
    noted = by_note(candidate.gaps)
    yield _section(
        "Notes", ("gaps", "category", "assignee", "note", "issue", "where"), noted, note_row, limit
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
