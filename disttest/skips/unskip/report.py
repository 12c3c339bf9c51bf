"""The verdicts of `unskip`, for a terminal, a program or a pull request."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

from disttest.core.files import shown
from disttest.core.skiplists.entries import Entry
from disttest.core.text import (
    counted,
    markdown_code,
    markdown_folded,
    markdown_link,
    markdown_text,
    one_line,
    printable,
)
from disttest.skips.unskip.audit import Audit, Finding
from disttest.skips.unskip.evidence import VERDICTS
from disttest.skips.unskip.verdicts import describe_when

_COLOURS = {"fixed": "green", "stale": "yellow", "failing": "red", "flaky": "magenta", "unchecked": "dim"}
# GitHub refuses a pull request's body of more than 65,536 characters.
_MARKDOWN_SECTION = 14_000


def as_json(audit: Audit) -> dict[str, Any]:
    return {
        "version": 1,
        "machine": audit.machine.to_json(),
        "reports": [
            {
                "path": report.source,
                "machine": report.machine and report.machine.to_json(),
                "refused": report.refused or None,
            }
            for report in audit.reports
        ],
        "interrupted": audit.is_interrupted,
        "counts": audit.counts(),
        "entries": [
            {
                "test": finding.listed.pattern,
                "verdict": finding.verdict,
                "detail": finding.detail,
                "suggestion": finding.suggestion,
                "removable": finding.removable,
                "kept_because": finding.kept_because or None,
                "removed": finding.removed,
                "file": shown(finding.entry.path),
                "line": finding.listed.line,
                "place": finding.place,
                "decorator": finding.skip and finding.skip.decorator,
                "tests": [test._asdict() for test in finding.tests],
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


def print_audit(audit: Audit) -> None:
    from rich.console import Console
    from rich.text import Text

    out = Text()
    for entry, findings in _by_entry(audit):
        out.append(f"{one_line(shown(entry.path))}:{entry.line}  {one_line(entry.reason, 200)}\n", "bold")
        skip = findings[0].skip
        where = f"if {skip.condition}" if skip and skip.condition else describe_when(entry)
        about = (entry.action, where, _age(audit, findings), entry.owner, entry.issue)
        out.append("  " + one_line(", ".join(filter(None, about))) + "\n", "dim")
        if audit.is_expired(findings[0]):
            out.append(f"  expired    on {entry.expires}\n", "red")
        for (verdict, detail, kept), alike in _grouped(findings):
            out.append(f"  {verdict:<10} ", _COLOURS[verdict])
            out.append(("" if skip else f"{counted(len(alike), 'test')}: ") + f"{one_line(detail, 400)}\n")
            if kept:
                out.append(f"{'':13}kept: {one_line(kept)}\n", "yellow")
            names = alike if verdict != "unchecked" or len(alike) <= 3 else []
            for finding in names:
                hint = f"  (now {finding.suggestion}?)" if finding.suggestion and not skip else ""
                out.append(f"{'':13}{one_line(finding.listed.pattern + hint)}\n")
                if finding.suggestion and skip:
                    out.append(f"{'':13}narrower: {one_line(finding.suggestion)}\n", "cyan")
        out.append("\n")
    for line in printable(audit.diff).splitlines():
        out.append(line + "\n", {"-": "red", "+": "green", "@": "cyan"}.get(line[:1], ""))
    out.append("\n" if audit.diff else "")
    for line in (*_unused_imports(audit), *_evidence(audit)):
        out.append(one_line(line) + "\n")
    out.append(_summary(audit), "bold")
    Console(soft_wrap=True).print(out)


def as_markdown(audit: Audit) -> str:
    can_go = [finding for finding in audit.findings if finding.removable]
    kept = [finding for finding in audit.findings if finding.kept_because]
    bad = [finding for finding in audit.findings if finding.verdict in ("failing", "flaky")]
    removed = any(finding.removed for finding in can_go)
    if audit.of_source:
        title = f"{counted(len(can_go), 'skip')} {'removed from' if removed else 'can leave'} the source"
    else:
        title = f"{counted(len(can_go), 'test')} {'removed from' if removed else 'can leave'} the skiplists"
    parts = [f"## {title}", markdown_text(_summary(audit))]
    parts.append(
        "\n".join(
            f"- {markdown_text(line)}" for line in [*_evidence(audit)[:20], *_unused_imports(audit)[:20]]
        )
    )
    for heading, findings in (
        ("Removed" if removed else "Can go", can_go),
        ("Fixed or stale, but kept", kept),
        ("Still needed", bad),
    ):
        if findings:
            parts += [f"### {heading}", _table(("Test", "Verdict", "Evidence"), [*map(_test_row, findings)])]
    if rows := [_entry_row(audit, entry, findings) for entry, findings in _by_entry(audit)]:
        parts += ["### Entries, oldest first", _table(("Entry", "Age", "Owner", "Reason", "Tests"), rows)]
    if audit.diff and len(audit.diff) < 65_000 - sum(map(len, parts)) - 200:
        parts.append(markdown_folded("Diff", audit.diff, "diff"))
    return "\n\n".join(parts)


def _test_row(finding: Finding) -> tuple[str, ...]:
    evidence = markdown_text("; ".join(filter(None, (finding.detail, finding.kept_because))), 300)
    if finding.suggestion:
        name = markdown_code(finding.suggestion, 300)
        evidence += f"; narrower: {name}" if finding.skip else f"; now {name}?"
    return markdown_code(finding.listed.pattern, 300), finding.verdict, evidence


def _entry_row(audit: Audit, entry: Entry, findings: Sequence[Finding]) -> tuple[str, ...]:
    verdicts = Counter(finding.verdict for finding in findings)
    tests = [f"{verdicts[verdict]:,} {verdict}" for verdict in VERDICTS if verdicts[verdict]]
    if audit.is_expired(findings[0]):
        tests.append(f"**expired on {entry.expires}**")
    return (
        markdown_code(f"{shown(entry.path)}:{entry.line}"),
        _age(audit, findings),
        markdown_text(entry.owner or "", 100),
        markdown_text(entry.reason, 200) + (f" {markdown_link(entry.issue)}" if entry.issue else ""),
        ", ".join(tests),
    )


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines, size = ["| " + " | ".join(headings) + " |", "|" + "---|" * len(headings)], 0
    for number, row in enumerate(rows):
        line = "| " + " | ".join(row) + " |"
        size += len(line) + 1
        if size > _MARKDOWN_SECTION:
            lines.append(f"\nAnd {len(rows) - number:,} more; `--format json` has all.")
            break
        lines.append(line)
    return "\n".join(lines)


def _by_entry(audit: Audit) -> list[tuple[Entry, list[Finding]]]:
    entries = defaultdict(list)
    for finding in audit.findings:
        if finding.applies:
            entries[finding.entry].append(finding)
    return sorted(entries.items(), key=lambda item: (_since(item[1]) or date.max, item[0].owner or ""))


def _grouped(findings: Sequence[Finding]) -> Iterator[tuple[tuple[str, str, str], list[Finding]]]:
    groups = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: VERDICTS.index(finding.verdict)):
        groups[str(finding.verdict), finding.detail, finding.kept_because].append(finding)
    return iter(groups.items())


def _since(findings: Sequence[Finding]) -> date | None:
    return min((finding.since for finding in findings if finding.since), default=None)


def _age(audit: Audit, findings: Sequence[Finding]) -> str:
    since = _since(findings)
    return f"{counted(max((audit.today - since).days, 0), 'day')} old" if since else ""


def _unused_imports(audit: Audit) -> list[str]:
    return [f"{place}: the import of {name} is now unused" for place, name in audit.unused_imports]


def _evidence(audit: Audit) -> list[str]:
    if not audit.reports:
        return [f"Evidence from this machine: {audit.machine.describe()}"]
    done_here = "Tests were collected" if audit.of_source else "Stale tests were sought"
    lines = [f"{done_here} on this machine: {audit.machine.describe()}"]
    for report in audit.reports:
        hardware = report.machine.describe() if report.machine else "unknown hardware"
        if report.refused:
            lines.append(f"No evidence from {report.source}, since {report.refused}: {hardware}")
        else:
            lines.append(f"Evidence from {report.source}: {hardware}")
    return lines


def _summary(audit: Audit) -> str:
    counts = audit.counts()
    if audit.of_source:
        del counts["stale"], counts["expired"]
    text = counted(len(audit.findings), "skip" if audit.of_source else "listed test")
    text += " in the source: " if audit.of_source else ": "
    text += ", ".join(f"{count:,} {name}" for name, count in counts.items())
    elsewhere = sum(not finding.applies for finding in audit.findings)
    text += f" ({elsewhere:,} for other machines or modes)." if elsewhere else "."
    if audit.is_interrupted:
        return f"{text} Interrupted."
    removable = sum(finding.removable for finding in audit.findings)
    if any(finding.removed for finding in audit.findings):
        return f"{text} Removed {removable:,}."
    return f"{text} --write removes {removable:,}." if removable else text
