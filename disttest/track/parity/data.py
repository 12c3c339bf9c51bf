"""A parity report for programs: JSON, CSV, the audit table and a skiplist."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from disttest.core.ids import format_variant, without_addresses
from disttest.core.skiplists.reasons import read_reason
from disttest.core.text import csv_cell, one_line
from disttest.core.wildcards import literal
from disttest.report.json_output import stream_json
from disttest.track.gap_notes import Note
from disttest.track.owners import Owner
from disttest.track.parity.causes import Why
from disttest.track.parity.changes import JSON_VERSION, Changes, other_tests
from disttest.track.parity.compare import STATUSES, Candidate, Comparison, Gap, Side, status_of
from disttest.track.parity.groups import by_class, by_file, by_owner, by_reason, owner_of
from disttest.track.table import Record, as_case, file_of

_NO_NOTE = Note()
CSV_HEADER = (
    "candidate,id,file,class,name,variant,status,cause,in_source,reason,issue,"
    "outcome,reference_outcome,seconds,reference_seconds,"
    "owner,assignee,category,note,never_applies,change,place\n"
)


def as_json(comparison: Comparison, changes: Mapping[str, Changes]) -> Iterator[str]:
    reference = comparison.reference
    return stream_json(
        {
            "version": JSON_VERSION,
            "reference": _side(reference, len(reference.report)),
            "candidates": [
                _candidate(each, reference, changes.get(each.side.label)) for each in comparison.candidates
            ],
            "nowhere": (scope.id(name) for (scope, name), _ in comparison.nowhere),
            "complete": not comparison.holes,
            "warnings": [*comparison.holes, *comparison.warnings],
        }
    )


def _side(side: Side, tests: int) -> dict[str, Any]:
    info = side.report.info()
    return {
        "label": side.label,
        "path": side.path,
        "machine": side.machine and side.machine.to_json(),
        "started": info.started or None,
        "origin": asdict(info.origin),
        "tests": tests,
    }


def _candidate(candidate: Candidate, reference: Side, changes: Changes | None) -> dict[str, Any]:
    @lru_cache(maxsize=1024)
    def shared(status: str, why: Why, owner: Owner | None, note: Note | None) -> dict[str, Any]:
        whose = {"owner": owner and str(owner), "owner_source": owner and owner.source}
        return {
            "status": status,
            **why._asdict(),
            **whose,
            **(note or _NO_NOTE)._asdict(),
            "issue": why.issue,
        }

    def gap_json(gap: Gap) -> dict[str, Any]:
        test_id = gap.id
        scope, name = own = candidate.own_test(gap)
        own_id = test_id if own == gap[:2] else scope.id(name)
        return {"id": test_id, "candidate_id": own_id, **shared(gap.status, gap.why, gap.owner, gap.note)}

    gaps = candidate.gaps
    return {
        **_side(candidate.side, candidate.tests),
        "parity": candidate.parity,
        "numerator": candidate.counts["match"],
        "denominator": candidate.denominator,
        "applicable": candidate.applicable()._asdict(),
        "joined": len(candidate.joined),
        "counts": {status: candidate.counts[status] for status in STATUSES},
        "causes": candidate.causes(),
        "changes": changes and {**changes._asdict(), "changed": [each._asdict() for each in changes.changed]},
        "by_reason": (
            {"count": len(g), "status": g[0].status, **g[0].why._asdict()} for g in by_reason(gaps)
        ),
        "by_owner": ({"count": len(g), "owner": owner_of(g[0]) or None} for g in by_owner(gaps)),
        "by_file": ({"count": len(g), "file": file_of(g[0].scope)} for g in by_file(gaps)),
        "by_class": (
            {"count": len(g), "file": g[0].scope.file, "class": "::".join(g[0].scope.classes)}
            for g in by_class(gaps)
        ),
        "gaps": map(gap_json, gaps),
        "ahead": (scope.id(name) for scope, name in candidate.ahead),
        "flaky": (scope.id(name) for scope, name in candidate.flaky),
        "slower": (test._asdict() for test in candidate.slower),
        "ambiguous": (doubt._asdict() for doubt in candidate.joined.ambiguities),
        "others": (group._asdict() for group in other_tests(candidate, reference.report.table)),
    }


def as_csv(comparison: Comparison, changes: Mapping[str, Changes]) -> Iterator[str]:
    """A row for each candidate and test, so that the columns are the same for any number of candidates."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")

    def line(texts: Sequence[str]) -> str:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow(map(csv_cell, texts))
        return buffer.getvalue()

    def seconds(record: Record | None) -> str:
        return "" if record is None else f"{as_case(record).duration:.3f}"

    def outcome(record: Record | None) -> str:
        return "" if record is None else as_case(record).outcome

    yield CSV_HEADER
    gaps = [{(gap.scope, gap.name): gap for gap in each.gaps} for each in comparison.candidates]
    words = {label: change.words() for label, change in changes.items()}
    for scope, name, reference, records in comparison.rows():
        test = (scope.id(name), scope.file, "::".join(scope.classes), name, format_variant(scope.variant))
        for candidate, known, record in zip(comparison.candidates, gaps, records, strict=True):
            if record is None and reference is None:
                continue
            cause: tuple[str, ...]
            noted: tuple[str, ...] = ("",) * 5
            if gap := known.get((scope, name)):
                why, note = gap.why, gap.note or _NO_NOTE
                texts = (owner_of(gap), note.assignee, note.category, note.note, note.never_applies and "yes")
                noted = tuple(text or "" for text in texts)
                cause = (why.cause, "yes" if why.in_source else "", why.reason, why.issue or "")
            else:
                cause = ("", "", "" if record is None else as_case(record).message, "")
            outcomes = (outcome(record), outcome(reference), seconds(record), seconds(reference))
            label, status = candidate.side.label, status_of(record, reference)
            change = words[label].get(test[0], "") if label in words else ""
            yield line(
                (label, *test, status, *cause, *outcomes, *noted, change, (gap and gap.why.place) or "")
            )


def as_audit(comparison: Comparison) -> Iterator[str]:
    """`file | test | (__main__.Class)`, which has no room for a variant."""
    for position, candidate in enumerate(comparison.candidates):
        if len(comparison.candidates) > 1:
            yield ("\n" if position else "") + f"# {one_line(candidate.side.label)}\n"
        # Gaps without an owner come first, where no comment claims them.
        for gaps in sorted(by_owner(candidate.gaps), key=lambda gaps: owner_of(gaps[0])):
            if gaps[0].owner:
                yield f"# owner: {one_line(owner_of(gaps[0]))}\n"
            rows = set()
            for scope, name in map(candidate.own_test, gaps):
                classes = ".".join(("__main__", *scope.classes))
                cells = (scope.file.removesuffix(".py"), literal(name), f"({classes})")
                rows.add(" | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + "\n")
            yield from sorted(rows)


def as_skiplist(comparison: Comparison) -> tuple[str, list[str]]:
    """The text, and warnings about what it could not say."""
    from disttest.core.skiplists.write import format_skiplist

    entries, warnings = [], []
    for candidate in comparison.candidates:
        label, facts = candidate.side.label, candidate.side.facts
        if candidate.gaps and not facts.get("platform"):
            warnings.append(
                f"the platform of {label} is unknown, so its entries apply everywhere; "
                "name it, as in rocm=report.xml, or give --machine"
            )
        left_out = 0
        for gaps in (each for alike in by_reason(candidate.gaps) for each in by_owner(alike)):
            owned = [
                candidate.own_test(gap)
                for gap in gaps
                if (gap.scope, gap.name) not in candidate.joined.unsure
            ]
            tests = [without_addresses(literal(scope.id(name)), "*") for scope, name in owned if scope.file]
            left_out += len(gaps) - len(tests)
            why = gaps[0].why
            if tests:
                entries.append(
                    {
                        "reason": one_line(why.reason, 300),
                        "issue": why.issue,
                        "owner": one_line(owner_of(gaps[0])),
                        "when": _where_it_holds(gaps[0], facts),
                        "tests": sorted(set(tests)),
                    }
                )
        if left_out:
            warnings.append(
                f"{label}: left out {left_out:,} of the gaps, which are ambiguous or name no file"
            )
    return format_skiplist(entries), warnings


def _where_it_holds(gap: Gap, facts: Mapping[str, Any]) -> dict[str, Any]:
    """What its message says, else no more than the machine that showed the gap."""
    reading = read_reason(gap.why.reason if gap.status == "skipped" else "")
    if reading.skipped_on and reading.skipped_on.holds_on(facts, facts):
        return dict(reading.skipped_on.to_data())
    if gap.why.cause == "hardware" and reading.topic != "feature" and "gpus" in facts:
        return {"platform": facts["platform"], "gpus": f"<={facts['gpus']}"}
    return {key: facts[key] for key in ("platform", "arch") if facts.get(key)}
