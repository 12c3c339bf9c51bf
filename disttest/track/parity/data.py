"""A parity report for programs: JSON, CSV, the audit table and a skiplist."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from disttest.core.ids import format_variant, without_addresses
from disttest.core.patterns import literal
from disttest.core.skip_reasons import read_reason
from disttest.core.text import csv_line, one_line
from disttest.report.json_output import stream_json
from disttest.track.compare import STATUSES, Share, status_of
from disttest.track.explain import Explanation, csv_header
from disttest.track.parity.gaps import Candidate, Gap, Parity, by_class, by_file, by_owner, by_reason
from disttest.track.parity.previous import JSON_VERSION, GapChanges, other_tests
from disttest.track.parity.sides import Side
from disttest.track.table import Case, Record, file_of, outcome_of

_RELEASED_CSV = (
    "candidate,id,file,class,name,variant,status,cause,in_source,reason,issue,"
    "outcome,reference_outcome,seconds,reference_seconds,owner,assignee,category,note,never_applies,change,place"
)
_REASON_KEYS = ("cause", "reason", "issue", "entry", "in_source", "place")


def as_json(parity: Parity, changes: Mapping[str, GapChanges]) -> Iterator[str]:
    return stream_json(
        {
            "version": JSON_VERSION,
            "reference": _side(parity.reference, len(parity.reference.report)),
            "candidates": [_candidate(each, changes.get(each.side.label)) for each in parity.candidates],
            "nowhere": (scope.id(name) for (scope, name), _ in parity.nowhere),
            "complete": not parity.holes,
            "warnings": [*parity.holes, *parity.warnings],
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


def _share(share: Share) -> dict[str, Any]:
    return {"parity": share.parity, **share._asdict()}


def _candidate(candidate: Candidate, changes: GapChanges | None) -> dict[str, Any]:
    columns = lru_cache(maxsize=1024)(Explanation._asdict)

    def gap_json(gap: Gap) -> dict[str, Any]:
        test_id, (scope, name) = gap.id, candidate.own_test(gap)
        own_id = test_id if (scope, name) == gap.test else scope.id(name)
        return {"id": test_id, "candidate_id": own_id, "status": gap.status, **columns(gap.why)}

    gaps, share, applicable = candidate.gaps, candidate.share, candidate.applicable()
    return {
        **_side(candidate.side, candidate.diff.tests),
        **_share(share),
        "applicable": {**_share(applicable), "left_out": share.denominator - applicable.denominator},
        "joined": len(candidate.joined),
        "counts": {status: candidate.counts[status] for status in STATUSES},
        "causes": candidate.causes(),
        "changes": changes and {**vars(changes), "changed": [each._asdict() for each in changes.changed]},
        "by_reason": (
            {"count": len(g), "status": g[0].status, **{key: getattr(g[0].why, key) for key in _REASON_KEYS}}
            for g in by_reason(gaps)
        ),
        "by_owner": ({"count": len(g), "owner": g[0].why.owner} for g in by_owner(gaps)),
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
        "others": other_tests(candidate),
    }


def as_csv(parity: Parity, changes: Mapping[str, GapChanges]) -> Iterator[str]:
    """A row for each candidate and test, so that the columns are the same for any number of candidates."""
    header = csv_header(_RELEASED_CSV.split(","))
    yield csv_line(header)
    gaps = [{gap.test: gap.why for gap in each.gaps} for each in parity.candidates]
    words = {label: change.words() for label, change in changes.items()}
    for scope, name, reference, records in parity.rows():
        for candidate, explanations, record in zip(parity.candidates, gaps, records, strict=True):
            if record is None and reference is None:
                continue
            row: dict[str, Any] = {
                "candidate": candidate.side.label,
                "id": (test_id := scope.id(name)),
                "file": scope.file,
                "class": "::".join(scope.classes),
                "name": name,
                "variant": format_variant(scope.variant),
                "status": status_of(outcome_of(record), outcome_of(reference)),
                "reason": record.message if isinstance(record, Case) else "",
                "outcome": outcome_of(record),
                "reference_outcome": outcome_of(reference),
                "seconds": _seconds(record),
                "reference_seconds": _seconds(reference),
                "change": words.get(candidate.side.label, {}).get(test_id),
            }
            if why := explanations.get((scope, name)):
                row |= {key: "yes" if value is True else value or "" for key, value in why._asdict().items()}
            yield csv_line(map(row.get, header))


def _seconds(record: Record | None) -> str:
    return "" if record is None else f"{record.duration if isinstance(record, Case) else record:.3f}"


def as_audit(parity: Parity) -> Iterator[str]:
    """`file | test | (__main__.Class)`, which has no room for a variant."""
    for position, candidate in enumerate(parity.candidates):
        if len(parity.candidates) > 1:
            yield ("\n" if position else "") + f"# {one_line(candidate.side.label)}\n"
        # Gaps without an owner come first, where no comment claims them.
        for gaps in sorted(by_owner(candidate.gaps), key=lambda gaps: gaps[0].why.owner or ""):
            if owner := gaps[0].why.owner:
                yield f"# owner: {one_line(owner)}\n"
            rows = set()
            for scope, name in map(candidate.own_test, gaps):
                classes = ".".join(("__main__", *scope.classes))
                cells = (scope.file.removesuffix(".py"), literal(name), f"({classes})")
                rows.add(" | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + "\n")
            yield from sorted(rows)


def as_skiplist(parity: Parity) -> tuple[str, list[str]]:
    """The text, and warnings about what it could not say."""
    from disttest.core.skiplists import format_skiplist

    entries, warnings = [], []
    for candidate in parity.candidates:
        label, facts = candidate.side.label, candidate.side.facts
        if candidate.gaps and not facts.get("platform"):
            warnings.append(
                f"the platform of {label} is unknown, so its entries apply everywhere; "
                "name it, as in rocm=report.xml, or give --machine"
            )
        left_out = 0
        for gaps in (each for alike in by_reason(candidate.gaps) for each in by_owner(alike)):
            owned = [candidate.own_test(gap) for gap in gaps if gap.test not in candidate.joined.unsure]
            tests = [without_addresses(literal(scope.id(name)), "*") for scope, name in owned if scope.file]
            left_out += len(gaps) - len(tests)
            why = gaps[0].why
            if tests:
                entries.append(
                    {
                        "reason": one_line(why.reason, 300),
                        "issue": why.issue,
                        "owner": one_line(why.owner or ""),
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
