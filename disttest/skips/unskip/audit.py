"""All the findings of one `unskip`: their removal, and their form as JSON or as an outline for people."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from disttest.core.errors import DisttestError
from disttest.core.files import shown
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.report.outline import Block, Cell, Diff, Heading, Link, Name, Section
from disttest.skips.ages import age
from disttest.skips.unskip.findings import Finding, hold_under_expected_failures
from disttest.skips.unskip.reports import ReportSource
from disttest.skips.unskip.verdicts import VERDICTS, Tried, judge_test

_ALIKE_SHOWN = 3
"""Thousands of listed tests may be unchecked for one reason, such as that they are for another platform."""


@dataclass(frozen=True)
class Options:
    """The flags that are no part of a RunSpec. Journals store these names."""

    source: bool = False
    check: bool = False
    write: bool = False
    trust_this_machine: bool = False
    output_format: str = "terminal"
    reports: Sequence[str] = ()
    matching: Sequence[str] = ()


@dataclass
class Audit:
    findings: Sequence[Finding]
    machine: Machine
    reports: Sequence[ReportSource] = ()
    """Empty where the tests ran here."""
    of_source: bool = False
    is_interrupted: bool = False
    today: date = field(default_factory=date.today)
    diff: str = ""
    unused_imports: list[tuple[str, str]] = field(default_factory=list)
    """The place and name of each import that stays, although only the removed skips used it."""
    errors: list[DisttestError] = field(default_factory=list)
    """One for each file that could not be edited."""

    def is_expired(self, finding: Finding) -> bool:
        return finding.entry.expires is not None and finding.entry.expires < self.today

    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        expired = sum(map(self.is_expired, self.findings))
        return {**{verdict: verdicts[verdict] for verdict in VERDICTS}, "expired": expired}

    @property
    def needs_attention(self) -> bool:
        counts = self.counts()
        return bool(counts["fixed"] or counts["stale"] or counts["expired"])

    def remove(self, edit_file: Callable[[Path, Sequence[Finding]], str]) -> None:
        """`edit_file` gives the diff. A file that it cannot edit costs no other edit, and no verdict."""
        by_file = defaultdict(list)
        # Expected failures come first, since one that has to stay holds other skips back.
        first = (each for each in self.findings if each.can_go and each.entry.action == "xfail")
        for finding in dict.fromkeys((*first, *(each for each in self.findings if each.can_go))):
            by_file[finding.entry.path].append(finding)
        for path, findings in by_file.items():
            going = [each for each in findings if each.can_go]
            try:
                self.diff += edit_file(path, going) if going else ""
            except DisttestError as error:
                self.errors.append(error)
                for finding in going:
                    finding.held = str(error)
                hold_under_expected_failures(self.findings)
            for finding in going:
                finding.removed = finding.removable


def as_json(audit: Audit) -> dict[str, Any]:
    return {
        "version": 1,
        "machine": audit.machine.to_json(),
        "reports": [
            {
                "path": report.path,
                "machine": report.machine and report.machine.to_json(),
                "refused": report.refused or None,
            }
            for report in audit.reports
        ],
        "interrupted": audit.is_interrupted,
        "counts": audit.counts(),
        "entries": [
            {
                "test": finding.name,
                "verdict": finding.verdict,
                "detail": finding.detail,
                "suggestion": finding.suggestion,
                "to_run": finding.to_run or None,
                "removable": finding.removable,
                "kept_because": finding.kept_because or None,
                "removed": finding.removed,
                "file": shown(finding.entry.path),
                "line": finding.line,
                "place": finding.place,
                "decorator": finding.skip and finding.skip.decorator,
                "tests": [_test_as_json(test, finding) for test in finding.tried],
                "action": finding.entry.action,
                "reason": finding.skip.reason if finding.skip else finding.entry.reason,
                "issue": finding.entry.issue,
                "owner": finding.entry.owner,
                "since": finding.since and finding.since.isoformat(),
                "expires": finding.entry.expires and finding.entry.expires.isoformat(),
                "expired": audit.is_expired(finding),
            }
            for finding in audit.findings
        ],
        "diff": audit.diff,
        "unused_imports": [{"place": place, "name": name} for place, name in audit.unused_imports],
    }


def _test_as_json(test: Tried, finding: Finding) -> dict[str, str]:
    verdict, detail = judge_test(test, finding.needed)
    return {"id": test.id, "verdict": verdict, "detail": detail}


def as_outline(audit: Audit, *, summary_first: bool) -> list[Block]:
    """A pull request is read from its top, and a terminal from its bottom."""
    findings = [each for each in audit.findings if each.applies]
    going = [each for each in findings if each.removable]
    is_removed = any(each.removed for each in going)
    suggestion = "Narrower skip" if audit.of_source else "Likely new name"
    columns = ("Test", "Verdict", "Place", "Evidence", "Kept because", suggestion, "To run")

    def table(title: str, chosen: Iterable[Finding], colour: str) -> Section:
        return Section(title, columns, list(map(_row, chosen)), colour=colour)

    unchecked = [each for each in findings if each.verdict == "unchecked"]
    by_reason = defaultdict(list)
    for finding in unchecked:
        by_reason[finding.detail].append(finding)
    examples = [finding for alike in by_reason.values() for finding in alike[:_ALIKE_SHOWN]]
    tables: list[Block] = [
        table("Removed" if is_removed else "Can go", going, "green"),
        table("Fixed or stale, but kept", (each for each in findings if each.kept_because), "yellow"),
        table("Still needed", (each for each in findings if each.verdict in ("failing", "flaky")), "red"),
        Section("Unchecked", columns, list(map(_row, examples)), len(unchecked) - len(examples)),
        _entries(audit, findings),
        _reports(audit),
    ]
    noun, home = ("skip", "the source") if audit.of_source else ("test", "the skiplists")
    done_here = "Tests were collected on" if audit.reports else "Evidence from"
    done_here = "Judged on" if audit.reports and audit.of_source else done_here
    summary: list[Block] = [
        Heading(f"{counted(len(going), noun)} {'removed from' if is_removed else 'can leave'} {home}", 2),
        f"{done_here} this machine: {audit.machine.describe()}",
        _counts(audit, len(going), is_removed),
    ]
    unused = [
        f"{place}: the import of {name} is now unused, but may be needed"
        for place, name in audit.unused_imports
    ]
    if summary_first:
        return [*summary, *tables, *unused, Diff(audit.diff)]
    return [*tables, Diff(audit.diff), *unused, *summary]


def _row(finding: Finding) -> tuple[Cell, ...]:
    names = Name(finding.name), finding.verdict, Name(finding.place)
    return *names, finding.detail, finding.kept_because, Name(finding.suggestion or ""), Name(finding.to_run)


def _entries(audit: Audit, findings: Sequence[Finding]) -> Section:
    by_entry = defaultdict(list)
    for finding in sorted(findings, key=lambda each: (each.since or date.max, each.entry.owner or "")):
        by_entry[finding.entry].append(finding)
    rows = []
    for entry, own in by_entry.items():
        oldest, verdicts = own[0], Counter(finding.verdict for finding in own)
        tests = [f"{verdicts[verdict]:,} {verdict}" for verdict in VERDICTS if verdicts[verdict]]
        tests += [f"expired on {entry.expires}"] if audit.is_expired(oldest) else []
        place = Name(f"{shown(entry.path)}:{entry.line}")
        about = entry.action, oldest.condition, age(oldest.since, audit.today), entry.owner or ""
        rows.append((place, ", ".join(tests), *about, entry.reason, Link(entry.issue or "")))
    columns = ("Entry", "Tests", "Action", "When", "Age", "Owner", "Reason", "Issue")
    return Section("Entries, oldest first", columns, rows)


def _reports(audit: Audit) -> Section:
    rows = [
        (Name(report.path), report.machine.describe() if report.machine else "unknown", report.refused)
        for report in audit.reports
    ]
    return Section("Reports", ("Report", "Machine", "No evidence, since"), rows)


def _counts(audit: Audit, going: int, is_removed: bool) -> str:
    counts = audit.counts()
    if audit.of_source:
        del counts["stale"], counts["expired"]
    noun, home = ("skip", " in the source") if audit.of_source else ("listed test", "")
    text = f"{counted(len(audit.findings), noun)}{home}: "
    text += ", ".join(f"{count:,} {name}" for name, count in counts.items())
    elsewhere = sum(not finding.applies for finding in audit.findings)
    text += f" ({elsewhere:,} for other machines or modes)." if elsewhere else "."
    if audit.is_interrupted:
        return f"{text} Interrupted."
    if is_removed:
        return f"{text} Removed {going:,}."
    return f"{text} --write removes {going:,}." if going else text
