"""What a parity report says to a reader, in a terminal or in Markdown."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from disttest.core.text import counted, percentage
from disttest.report.describe import origin_line
from disttest.report.outline import Block, Cell, Heading, Link, Name, Section
from disttest.track.compare import STATUSES, Share
from disttest.track.explain import Cause
from disttest.track.parity.gaps import Candidate, Gap, Parity, by_class, by_file, by_owner, by_reason
from disttest.track.parity.previous import GapChanges
from disttest.track.table import file_of, grouped

_Item = TypeVar("_Item")

# The title and colour of each table of reasons, by its gaps' cause and whether they never apply.
_TABLES: dict[tuple[Cause, bool], tuple[str, str | None]] = {
    ("unexplained", False): ("Unexplained", "red"),
    ("hardware", False): ("Due to hardware", "yellow"),
    ("explained", False): ("Explained by a skiplist", "green"),
    ("explained", True): ("Marked as never applying", None),
}


def fraction(share: Share) -> str:
    return f"{share.numerator:,} of {share.denominator:,}"


def applicable_line(candidate: Candidate) -> str:
    """The parity without the tests that never apply. Empty where no test is marked so."""
    share, passed = candidate.applicable(), candidate.inapplicable_matches
    if not (left_out := candidate.share.denominator - share.denominator):
        return ""
    passing = f" ({passed:,} of which passed)" if passed else ""
    return (
        f"Without the {counted(left_out, 'test')} that will never apply{passing}: "
        f"{percentage(share.parity)} ({fraction(share)})"
    )


def _where(gaps: Sequence[Gap]) -> str:
    """The narrowest place that holds them all, or the lines of the source that skip them."""
    files, classes = by_file(gaps), by_class(gaps)
    if None not in (lines := list(dict.fromkeys(gap.why.place for gap in gaps))):
        return Name(str(lines[0]) + (f" and {len(lines) - 1:,} more" if lines[1:] else ""))
    if len(gaps) == 1:
        return Name(gaps[0].id)
    if len(classes) == 1:
        return Name(gaps[0].scope._replace(variant=()).id(""))
    return Name(file_of(gaps[0].scope)) if len(files) == 1 else f"{len(files):,} files"


def outline(parity: Parity, changes: Mapping[str, GapChanges], limit: int) -> Iterator[Block]:
    """No table has more than `limit` rows."""
    reference, candidates = parity.reference, parity.candidates
    if len(candidates) > 1:
        yield Heading(f"Parity with {reference.label}")
        rows: list[Sequence[Cell]] = [
            (
                each.side.label,
                percentage(each.parity),
                fraction(each.share),
                *(each.counts[s] for s in STATUSES),
            )
            for each in candidates
        ]
        yield Section("Candidates", ("candidate", "parity", "passed", *STATUSES), rows)
        yield _matrix(candidates, limit)
    for candidate in candidates:
        yield from _summary(candidate, parity)
        if change := changes.get(candidate.side.label):
            yield from _changes(candidate, change, limit)
        yield from _gaps(candidate, limit)
        yield from _ownership(candidate, limit)
        yield from _remarks(candidate, limit)
    reasons = Counter(reason for _, reason in parity.nowhere).most_common()
    title = f"Ran on no side: {counted(len(parity.nowhere), 'test')}"
    yield _section(
        title, ("tests", "reason"), reasons, lambda pair: (pair[1], pair[0] or "none given"), limit
    )
    yield _ids("Their ids", parity.nowhere, lambda item: item[0][0].id(item[0][1]), limit)


def _summary(candidate: Candidate, parity: Parity) -> Iterator[Block]:
    side, reference = candidate.side, parity.reference
    score = f"parity {percentage(candidate.parity)}" if candidate.share.denominator else "no percentage"
    yield Heading(
        f"{side.label} against {reference.label}: {score} ({fraction(candidate.share)} tests that pass there)"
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
    yield f"Tests: {candidate.diff.tests:,} here, {len(reference.report):,} there, {joined:,} joined"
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


def _changes(candidate: Candidate, changes: GapChanges, limit: int) -> Iterator[Block]:
    gaps = {gap.id: gap for gap in candidate.gaps}
    was = {change.id: change.was for change in changes.changed}

    def row(test: str) -> Sequence[Cell]:
        gap = gaps[test]
        return was.get(test, ""), gap.status, Name(test), gap.why.owner or "", gap.why.reason

    kinds = {"regressed": changes.regressed, "new": changes.new, "newly counted": changes.newly_counted}
    opened = ", ".join(f"{len(tests):,} {word}" for word, tests in kinds.items() if tests)
    yield (
        f"Since the previous report ({percentage(changes.previous_parity)}): "
        f"{counted(len(changes.opened), 'gap')} opened, {len(changes.closed):,} closed"
        + (f", {len(changes.changed):,} changed" if changes.changed else "")
        + (f"; of those opened, {opened}" if opened else "")
    )
    unsorted = [test for test, word in changes.words().items() if word == "opened"]
    for title, tests, colour in (
        ("Regressed, after passing before", changes.regressed, "red"),
        ("Changed, and still a gap", list(was), "red"),
        ("New tests", changes.new, "yellow"),
        ("Newly counted, since the reference now passes them", changes.newly_counted, "yellow"),
        ("Opened; the previous report is too old to say if they passed", unsorted, "red"),
    ):
        failures_first = sorted(tests, key=lambda test: gaps[test].status != "failed")
        yield _section(title, ("was", "now", "test", "owner", "reason"), failures_first, row, limit, colour)
    yield _ids("Closed", changes.closed, str, limit, "green")
    yield _ids("Not closed, but no longer passing on the reference", changes.dropped, str, limit)


def _gaps(candidate: Candidate, limit: int) -> Iterator[Block]:
    def reason_row(gaps: list[Gap]) -> Sequence[Cell]:
        why = gaps[0].why
        status = "skipped in source" if why.in_source else gaps[0].status
        return len(gaps), status, why.reason, Link(why.issue or ""), _owners(gaps), _where(gaps)

    def file_row(gaps: list[Gap]) -> Sequence[Cell]:
        return len(gaps), _unexplained(gaps), Name(file_of(gaps[0].scope))

    def class_row(gaps: list[Gap]) -> Sequence[Cell]:
        return len(gaps), _unexplained(gaps), Name(gaps[0].scope._replace(variant=()).id(""))

    reasons, columns = by_reason(candidate.gaps), ("tests", "status", "reason", "issue", "owner", "where")
    for kind, (title, colour) in _TABLES.items():
        groups = [gaps for gaps in reasons if (gaps[0].why.cause, gaps[0].why.never_applies) == kind]
        title = f"{title}: {counted(sum(map(len, groups)), 'test')}"
        if in_source := sum(len(gaps) for gaps in groups if gaps[0].why.in_source):
            title += f", {in_source:,} of them skipped in the source"
        yield _section(title, columns, groups, reason_row, limit, colour)
    yield _section("By file", ("gaps", "unexplained", "file"), by_file(candidate.gaps), file_row, limit)
    classes = by_class(gap for gap in candidate.gaps if gap.scope.classes)
    yield _section("By class", ("gaps", "unexplained", "class"), classes, class_row, limit)


def _unexplained(gaps: Sequence[Gap]) -> int:
    return sum(gap.why.cause == "unexplained" for gap in gaps)


def _owners(gaps: Sequence[Gap]) -> str:
    names = [owner for group in by_owner(gaps) if (owner := group[0].why.owner)]
    return "; ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more"


def _ownership(candidate: Candidate, limit: int) -> Iterator[Block]:
    def owner_row(gaps: list[Gap]) -> Sequence[Cell]:
        failed = sum(gap.status == "failed" for gap in gaps)
        return len(gaps), failed, _unexplained(gaps), gaps[0].why.owner or "no owner", _where(gaps)

    def noted(gap: Gap) -> tuple[str, ...]:
        return gap.why.category or "", gap.why.assignee or "", gap.why.note or ""

    def note_row(gaps: list[Gap]) -> Sequence[Cell]:
        return len(gaps), *noted(gaps[0]), Link(gaps[0].why.issue or ""), _where(gaps)

    if any(gap.why.owner for gap in candidate.gaps):
        columns = ("gaps", "failed", "unexplained", "owner", "where")
        yield _section("By owner", columns, by_owner(candidate.gaps), owner_row, limit)
    with_notes = (gap for gap in candidate.gaps if gap.why.note or gap.why.category or gap.why.assignee)
    notes = grouped(with_notes, lambda gap: (noted(gap), gap.why.issue))
    headings = ("gaps", "category", "assignee", "note", "issue", "where")
    yield _section("Notes", headings, notes, note_row, limit)


def _remarks(candidate: Candidate, limit: int) -> Iterator[Block]:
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
