"""A parity report for programs: JSON, CSV, the audit table and a skiplist."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache
from itertools import product
from typing import Any

from disttest.core.environment import changed_json
from disttest.core.ids import format_variant, without_addresses
from disttest.core.patterns import literal
from disttest.core.skip_reasons import read_reason
from disttest.core.skiplists import format_skiplist
from disttest.core.text import csv_line, one_line
from disttest.report.json_output import json_document
from disttest.report.output import warn
from disttest.track.compare import STATUSES, status_of
from disttest.track.explain import Explanation, csv_header
from disttest.track.parity.gaps import (
    NAME_THE_PLATFORM,
    OPENED,
    Candidate,
    GapChanges,
    Gaps,
    Parity,
    ParityGap,
)
from disttest.track.parity.previous import other_tests
from disttest.track.parity.sides import Side
from disttest.track.table import Case, Record, id_of, message_of, outcome_of

_RELEASED_CSV = (
    "candidate,id,file,class,name,variant,status,cause,in_source,reason,issue,"
    "outcome,reference_outcome,seconds,reference_seconds,owner,assignee,category,note,never_applies,change,place"
)
_REASON_KEYS = ("cause", "reason", "issue", "entry", "in_source", "place")


def as_json(parity: Parity) -> Iterator[str]:
    return json_document(
        reference=_side(parity.reference, len(parity.reference.report)),
        candidates=list(map(_candidate, parity.candidates)),
        nowhere=map(id_of, parity.nowhere),
        complete=not parity.holes,
        warnings=parity.warnings,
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


def _candidate(candidate: Candidate) -> dict[str, Any]:
    columns = lru_cache(maxsize=1024)(Explanation._asdict)

    def gap_json(gap: ParityGap) -> dict[str, Any]:
        test_id, own = gap.id, joined.own_test(gap.test)
        own_id = test_id if own == gap.test else id_of(own)
        return {"id": test_id, "candidate_id": own_id, "status": gap.status, **columns(gap.why)}

    gaps, share, applicable, joined = candidate.gaps, candidate.share, candidate.applicable, candidate.joined
    return {
        **_side(candidate.side, joined.candidate_size),
        **share.to_json(),
        "applicable": {**applicable.to_json(), "left_out": share.denominator - applicable.denominator},
        "joined": len(joined),
        "counts": {status: candidate.counts[status] for status in STATUSES},
        "causes": candidate.causes,
        "changed": changed_json(candidate.changed),
        "changes": candidate.changes and _changes(candidate.changes, gaps),
        "by_reason": (
            {"count": len(g), "status": g[0].status, **{key: getattr(g[0].why, key) for key in _REASON_KEYS}}
            for g in gaps.by_reason()
        ),
        "by_owner": ({"count": len(g), "owner": g[0].why.owner} for g in gaps.by_owner()),
        "by_file": ({"count": len(g), "file": g[0].scope.shown_file} for g in gaps.by_file()),
        "by_class": (
            {"count": len(g), "file": g[0].scope.file, "class": "::".join(g[0].scope.classes)}
            for g in gaps.by_class()
        ),
        "gaps": map(gap_json, gaps),
        "ahead": map(id_of, candidate.ahead),
        "flaky": map(id_of, candidate.flaky),
        "slower": (test._asdict() for test in candidate.slower),
        "ambiguous": (doubt._asdict() for doubt in joined.ambiguities),
        "others": other_tests(joined),
    }


def _changes(changes: GapChanges, gaps: Gaps) -> dict[str, Any]:
    was, opened = changes.was, {test for word in OPENED for test in changes.tests[word]}
    return {
        "previous_parity": changes.previous_parity,
        **{word.replace(" ", "_"): tests for word, tests in changes.tests.items()},
        "opened": [gap.id for gap in gaps if gap.id in opened],
        "changed": [{"id": gap.id, "was": was[gap.id], "now": gap.status} for gap in gaps if gap.id in was],
    }


def as_csv(parity: Parity) -> Iterator[str]:
    """A row for each candidate and test, so that the columns are the same for any number of candidates."""
    header = csv_header(_RELEASED_CSV.split(","))
    yield csv_line(header)
    sides = [(one.label, {gap.test: gap.why for gap in one.gaps}, one.words()) for one in parity.candidates]
    for scope, names, expected, found in parity.scopes():
        for name, ((label, gaps, words), tests) in product(names, zip(sides, found, strict=True)):
            record, reference = tests.get(name), expected.get(name)
            if record is None and reference is None:
                continue
            row: dict[str, Any] = {
                "candidate": label,
                "id": (test_id := scope.id(name)),
                "file": scope.file,
                "class": "::".join(scope.classes),
                "name": name,
                "variant": format_variant(scope.variant),
                "status": status_of(outcome_of(record), outcome_of(reference)),
                "reason": message_of(record),
                "outcome": outcome_of(record),
                "reference_outcome": outcome_of(reference),
                "seconds": _seconds(record),
                "reference_seconds": _seconds(reference),
                "change": words.get(test_id),
            }
            if why := gaps.get((scope, name)):
                row |= {key: "yes" if value is True else value or "" for key, value in why._asdict().items()}
            yield csv_line(map(row.get, header))


def _seconds(record: Record | None) -> str:
    return "" if record is None else f"{record.duration if isinstance(record, Case) else record:.3f}"


def as_audit(parity: Parity) -> Iterator[str]:
    """`file | test | (__main__.Class)`, which has no room for a variant."""
    for position, candidate in enumerate(parity.candidates):
        if len(parity.candidates) > 1:
            yield ("\n" if position else "") + f"# {one_line(candidate.label)}\n"
        # Gaps without an owner come first, where no comment claims them.
        for gaps in sorted(candidate.gaps.by_owner(), key=lambda gaps: gaps[0].why.owner or ""):
            if owner := gaps[0].why.owner:
                yield f"# owner: {one_line(owner)}\n"
            rows = set()
            for scope, name in (candidate.joined.own_test(gap.test) for gap in gaps):
                classes = ".".join(("__main__", *scope.classes))
                cells = (scope.file.removesuffix(".py"), literal(name), f"({classes})")
                rows.add(" | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + "\n")
            yield from sorted(rows)


def as_skiplist(parity: Parity) -> Iterator[str]:
    yield format_skiplist([entry for candidate in parity.candidates for entry in _entries(candidate)])


def _entries(candidate: Candidate) -> Iterator[dict[str, Any]]:
    label, facts, joined, left_out = candidate.label, candidate.side.facts, candidate.joined, 0
    if candidate.gaps and not facts.get("platform"):
        warn([f"the platform of {label} is unknown, so its entries apply everywhere; {NAME_THE_PLATFORM}"])
    for gaps in (each for alike in candidate.gaps.by_reason() for each in alike.by_owner()):
        owned = [joined.own_test(gap.test) for gap in gaps if gap.test not in joined.unsure]
        ids = (candidate.explainer.id_to_list(test) for test in owned if test[0].file)
        tests = [without_addresses(literal(test_id), "*") for test_id in ids]
        left_out += len(gaps) - len(tests)
        if tests:
            yield {
                "reason": one_line(gaps[0].why.reason, 300),
                "issue": gaps[0].why.issue,
                "owner": one_line(gaps[0].why.owner or ""),
                "when": _where_it_holds(gaps[0], facts),
                "tests": sorted(set(tests)),
            }
    if left_out:
        warn([f"{label}: left out {left_out:,} of the gaps, which are ambiguous or name no file"])


def _where_it_holds(gap: ParityGap, facts: Mapping[str, Any]) -> dict[str, Any]:
    """What its message says, else no more than the machine that showed the gap."""
    reading = read_reason(gap.why.reason if gap.status == "skipped" else "")
    if reading.skipped_on and reading.skipped_on.holds_on(facts, facts):
        return dict(reading.skipped_on.to_data())
    if gap.why.cause == "hardware" and reading.topic != "feature" and "gpus" in facts:
        return {"platform": facts["platform"], "gpus": f"<={facts['gpus']}"}
    return {key: facts[key] for key in ("platform", "arch") if facts.get(key)}
