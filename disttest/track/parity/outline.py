"""What a parity report says to a reader, in a terminal or in Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence

from disttest.core.environment import in_brief
from disttest.core.text import counted, percentage
from disttest.report.describe import origin_facts
from disttest.report.outline import Block, Cell, Heading, Link, Name, Section
from disttest.track.compare import STATUSES
from disttest.track.explain import GapCause
from disttest.track.join import Ambiguity
from disttest.track.parity.gaps import CHANGES, OPENED, Candidate, GapChanges, Gaps, Parity, ParityGap, Slower
from disttest.track.parity.sides import Side
from disttest.track.table import Test, id_of

# The title and colour of each table of reasons, by its gaps' cause and whether they never apply.
_TABLES: dict[tuple[GapCause, bool], tuple[str, str | None]] = {
    ("unexplained", False): ("Unexplained", "red"),
    ("hardware", False): ("Due to hardware", "yellow"),
    ("explained", False): ("Explained by a skiplist", "green"),
    ("explained", True): ("Marked as never applying", None),
}
_COLOURS = {"new": "yellow", "newly counted": "yellow", "closed": "green", "dropped": None}


def applicable_line(candidate: Candidate) -> str:
    """The parity without the tests that never apply. Empty where no test is marked so."""
    whole, share = candidate.share, candidate.applicable
    passed, left_out = whole.numerator - share.numerator, whole.denominator - share.denominator
    passing = f" ({passed:,} of which passed)" if passed else ""
    without = f"Without the {counted(left_out, 'test')} that will never apply{passing}"
    return f"{without}: {percentage(share.parity)} ({share})" if left_out else ""


def _where(gaps: Gaps) -> str:
    """The narrowest place that holds them all, or the lines of the source that skip them."""
    files, classes = gaps.by_file(), gaps.by_class()
    if None not in (lines := list(dict.fromkeys(gap.why.place for gap in gaps))):
        return Name(str(lines[0]) + (f" and {len(lines) - 1:,} more" if lines[1:] else ""))
    if len(gaps) == 1:
        return Name(gaps[0].id)
    if len(classes) == 1:
        return Name(gaps[0].scope.node)
    return Name(gaps[0].scope.shown_file) if len(files) == 1 else f"{len(files):,} files"


def outline(parity: Parity, top: int) -> Iterator[Block]:
    """No table has more than `top` rows."""
    if len(parity.candidates) > 1:
        yield Heading(f"Parity with {parity.reference.label}")
        yield from _side_by_side(parity.candidates, top)
    for candidate in parity.candidates:
        yield from _summary(candidate, parity.reference)
        if candidate.changes:
            yield from _changes(candidate.changes, candidate.gaps, top)
        yield from _gaps(candidate.gaps, top)
        yield from _ownership(candidate.gaps, top)
        yield from _remarks(candidate, top)
    reasons = Counter(reason or "none given" for reason in parity.nowhere.values()).most_common()
    title = f"Ran on no side: {counted(len(parity.nowhere), 'test')}"
    yield Section.of(title, ("tests", "reason"), reasons, lambda pair: pair[::-1], top)
    yield Section.of("Their ids", ("test",), list(parity.nowhere), _id_row, top)


def _id_row(test: Test) -> Sequence[Cell]:
    return (Name(id_of(test)),)


def _side_by_side(candidates: Sequence[Candidate], top: int) -> Iterator[Block]:
    def row(one: Candidate) -> Sequence[Cell]:
        return one.label, percentage(one.share.parity), str(one.share), *(one.counts[s] for s in STATUSES)

    yield Section("Candidates", ("candidate", "parity", "passed", *STATUSES), list(map(row, candidates)))
    counts = [Counter(gap.scope.shown_file for gap in candidate.gaps) for candidate in candidates]
    files = [file for file, _ in sum(counts, Counter[str]()).most_common()]
    columns = (*(candidate.label for candidate in candidates), "file")
    yield Section.of("Gaps by file", columns, files, lambda f: (*(each[f] for each in counts), Name(f)), top)


def _summary(candidate: Candidate, reference: Side) -> Iterator[Block]:
    share, causes, joined = candidate.share, candidate.causes, candidate.joined
    score = f"parity {percentage(share.parity)}" if share.denominator else "no percentage"
    yield Heading(f"{candidate.label} against {reference.label}: {score} ({share} tests that pass there)")
    if applicable := applicable_line(candidate):
        yield applicable
    yield ", ".join(f"{candidate.counts[status]:,} {status}" for status in STATUSES)
    if candidate.gaps:
        yield (
            f"{counted(len(candidate.gaps), 'gap')}: {causes['explained']:,} explained, "
            f"{causes['hardware']:,} due to hardware, {causes['unexplained']:,} unexplained"
        )
    yield f"Tests: {joined.candidate_size:,} here, {len(reference.report):,} there, {len(joined):,} joined"
    for side in (candidate.side, reference):
        if side.machine:
            yield f"Machine of {side.label}: {side.machine.describe()}"
        if facts := origin_facts(side.report.info()):
            origin = ", ".join(f"{label} {text}".removeprefix("date ") for label, text, _ in facts)
            yield f"Run of {side.label}: {origin}"
    if candidate.changed:
        yield f"From {reference.label} to {candidate.label}: {in_brief(candidate.changed, 300)}"


def _changes(changes: GapChanges, gaps: Gaps, top: int) -> Iterator[Block]:
    def row(gap: ParityGap) -> Sequence[Cell]:
        return changes.was.get(gap.id, ""), gap.status, Name(gap.id), gap.why.owner or "", gap.why.reason

    by_id, counts = {gap.id: gap for gap in gaps}, {word: len(ids) for word, ids in changes.tests.items()}
    opened = ", ".join(f"{counts[word]:,} {word}" for word in OPENED if counts[word] and word != "opened")
    yield (
        f"Since the previous report ({percentage(changes.previous_parity)}): "
        f"{counted(sum(counts[word] for word in OPENED), 'gap')} opened, {counts['closed']:,} closed"
        + (f", {counts['changed']:,} changed" if counts["changed"] else "")
        + (f"; of those opened, {opened}" if opened else "")
    )
    for word, tests in changes.tests.items():
        title, colour = CHANGES[word], _COLOURS.get(word, "red")
        if word in ("closed", "dropped"):
            yield Section.of(title, ("test",), tests, lambda test: (Name(test),), top, colour)
        else:
            worst = sorted((by_id[test] for test in tests), key=lambda gap: gap.status != "failed")
            yield Section.of(title, ("was", "now", "test", "owner", "reason"), worst, row, top, colour)


def _gaps(all_gaps: Gaps, top: int) -> Iterator[Block]:
    def reason_row(gaps: Gaps) -> Sequence[Cell]:
        why = gaps[0].why
        status = "skipped in source" if why.in_source else gaps[0].status
        return len(gaps), status, why.reason, Link(why.issue or ""), _owners(gaps), _where(gaps)

    def file_row(gaps: Gaps) -> Sequence[Cell]:
        return len(gaps), _unexplained(gaps), Name(gaps[0].scope.shown_file)

    def class_row(gaps: Gaps) -> Sequence[Cell]:
        return len(gaps), _unexplained(gaps), Name(gaps[0].scope.node)

    reasons, columns = all_gaps.by_reason(), ("tests", "status", "reason", "issue", "owner", "where")
    for kind, (title, colour) in _TABLES.items():
        groups = [gaps for gaps in reasons if (gaps[0].why.cause, gaps[0].why.never_applies) == kind]
        title = f"{title}: {counted(sum(map(len, groups)), 'test')}"
        if in_source := sum(len(gaps) for gaps in groups if gaps[0].why.in_source):
            title += f", {in_source:,} of them skipped in the source"
        yield Section.of(title, columns, groups, reason_row, top, colour)
    yield Section.of("By file", ("gaps", "unexplained", "file"), all_gaps.by_file(), file_row, top)
    classes = [gaps for gaps in all_gaps.by_class() if gaps[0].scope.classes]
    yield Section.of("By class", ("gaps", "unexplained", "class"), classes, class_row, top)


def _unexplained(gaps: Gaps) -> int:
    return sum(gap.why.cause == "unexplained" for gap in gaps)


def _owners(gaps: Gaps) -> str:
    names = [owner for group in gaps.by_owner() if (owner := group[0].why.owner)]
    return "; ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more"


def _ownership(all_gaps: Gaps, top: int) -> Iterator[Block]:
    def owner_row(gaps: Gaps) -> Sequence[Cell]:
        failed = sum(gap.status == "failed" for gap in gaps)
        return len(gaps), failed, _unexplained(gaps), gaps[0].why.owner or "no owner", _where(gaps)

    def noted(gap: ParityGap) -> tuple[str, ...]:
        return gap.why.category or "", gap.why.assignee or "", gap.why.note or ""

    def note_row(gaps: Gaps) -> Sequence[Cell]:
        return len(gaps), *noted(gaps[0]), Link(gaps[0].why.issue or ""), _where(gaps)

    if any(gap.why.owner for gap in all_gaps):
        columns = ("gaps", "failed", "unexplained", "owner", "where")
        yield Section.of("By owner", columns, all_gaps.by_owner(), owner_row, top)
    notes = Gaps(gap for gap in all_gaps if any(noted(gap))).by(lambda gap: (noted(gap), gap.why.issue))
    headings = ("gaps", "category", "assignee", "note", "issue", "where")
    yield Section.of("Notes", headings, notes, note_row, top)


def _remarks(candidate: Candidate, top: int) -> Iterator[Block]:
    def slower_row(test: Slower) -> Sequence[Cell]:
        return f"{test.seconds:,.1f} s", f"{test.reference_seconds:,.1f} s", Name(test.id)

    def doubt_row(doubt: Ambiguity) -> Sequence[Cell]:
        return [Name(" or ".join(ids[:3])) for ids in doubt]

    slower, doubts, sides = candidate.slower, candidate.joined.ambiguities, ("here", "reference")
    yield Section.of("Flaky, and counted as passing", ("test",), candidate.flaky, _id_row, top, "yellow")
    title = f"Much slower: {counted(len(slower), 'test')}"
    yield Section.of(title, (*sides, "test"), slower, slower_row, top)
    yield Section.of("Ambiguous, and not joined", sides, doubts, doubt_row, top, "red")
