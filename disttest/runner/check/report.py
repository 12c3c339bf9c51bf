"""The findings of `disttest check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from disttest.core.files import shown
from disttest.core.skiplists.match import SkipMatch
from disttest.core.text import counted, one_line
from disttest.runner.check.files import Findings, Redundancy


def check_lines(findings: Findings) -> Iterator[str]:
    return map(one_line, _lines(findings))


def _lines(findings: Findings) -> Iterator[str]:
    for error in findings.errors:
        yield f"error: {error}"
    for path in findings.orphans:
        yield f"orphan: {shown(path)}: no suite runs this file; add it to a manifest's `tests` or `exclude`"
    for test in findings.unselected:
        yield f"unselected: {test}: its file is in a suite, but no suite runs this test"
    for listing, by in findings.duplicates:
        yield f"duplicate: {_place(listing)}: {listing[1].pattern} is already at {_place(by)}"
    for listing, by in findings.shadowed:
        yield (
            f"shadowed: {_place(listing)}: {listing[1].pattern} ({listing[0].action}) "
            f"adds nothing to {by[1].pattern} ({by[0].action}) at {_place(by)}"
        )
    for listing, count in (findings.wildcards or {}).items():
        yield f"wildcard: {_place(listing)}: {listing[1].pattern} covers {counted(count, 'test')}"
    for warning in findings.warnings:
        yield f"warning: {warning}"
    yield (
        f"{counted(len(findings.checked), 'file')} checked: "
        f"{counted(len(findings.errors), 'error')}, {counted(len(findings.orphans), 'orphan')}"
        + ("; tests were not collected" if findings.wildcards is None else "")
    )


def _place(listing: SkipMatch) -> str:
    return f"{shown(listing[0].path)}:{listing[1].line}"


def check_json(findings: Findings, root: Path) -> dict[str, Any]:
    def from_root(path: Path) -> str:
        return str(path.relative_to(root) if path.is_relative_to(root) else path)

    def listed(listing: SkipMatch) -> dict[str, Any]:
        entry, test = listing
        return {
            "test": test.pattern,
            "file": from_root(entry.path),
            "line": test.line,
            "action": entry.action,
        }

    def redundant(found: Redundancy) -> dict[str, Any]:
        return {**listed(found.listing), "by": listed(found.by)}

    return {
        "checked": [from_root(path) for path in findings.checked],
        "collected": findings.wildcards is not None,
        "errors": findings.errors,
        "orphans": [from_root(path) for path in findings.orphans],
        "unselected": findings.unselected,
        "duplicates": [redundant(found) for found in findings.duplicates],
        "shadowed": [redundant(found) for found in findings.shadowed],
        "wildcards": [{**listed(each), "tests": count} for each, count in (findings.wildcards or {}).items()],
        "warnings": findings.warnings,
    }
