"""`disttest skip list`: show the skips that are written in the source."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.project import Project
from disttest.core.suite import Suite
from disttest.core.text import counted, csv_line, one_line, some_of
from disttest.hardware.machine import Machine
from disttest.report.output import emit, show, warn
from disttest.runner.inputs import chosen_suites, project_of
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import python_files, suite_files
from disttest.runner.suites.manifest import suite_from_paths
from disttest.skips.ages import age, dates_in
from disttest.skips.source.conditions import flags_on
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.skip import SourceSkip
from disttest.track.owners import Owners

_APPLIES = {True: "applies", False: "not here", None: "unknown"}
_CSV_COLUMNS = (
    *("file", "line", "decorator", "action", "level", "condition", "platforms", "applies", "need"),
    *("unliftable", "reason", "comment", "issue", "owner", "since", "tests"),
)
_TOP_DECORATORS = 12


class _ShownSkip(NamedTuple):
    skip: SourceSkip
    tests: Sequence[str]
    owner: str
    since: date | None
    applies: bool | None
    """None where that cannot be told, or no machine was given."""


def list_skips(spec: RunSpec, *, matching: Sequence[str], no_age: bool, output_format: str) -> None:
    project = project_of(spec)
    machine = project.machine(spec.machine) if spec.machine else None
    has_suites = project.defaults.suites or project.own_files("suite")
    by_paths = not spec.suites and bool(spec.ids or not has_suites)
    files = _files_under(spec.ids or ["."]) if by_paths else _files_of_suites(project, spec)
    if any("::" in text for text in spec.ids):
        raise InputError("`skip list` takes files and folders; to pick tests, use --match")

    roots = [suite.root for suite, _ in files]
    skips, owners = SourceSkips.of(project, roots), Owners(project.root, roots)
    chosen = skips.matching(files, matching, own_only=by_paths)
    dates = {} if no_age else dates_in((skip.path, skip.line) for skip in chosen)
    rows = []
    for skip, (suite, tests) in chosen.items():
        applies = skip.applies(flags_on(machine, suite.settings.env)) if machine else None
        owner, since = str(owners.of(skip.path) or ""), dates.get((skip.path, skip.line))
        rows.append(_ShownSkip(skip, tests, owner, since, applies))

    warn([*skips.modules.warnings, *owners.warnings])
    if output_format == "json":
        report = {
            "version": 1,
            "machine": machine and machine.to_json(),
            "counts": dict(Counter(skip.decorator for skip in chosen).most_common()),
            "skips": list(map(_fields, rows)),
            "warnings": skips.modules.warnings,
        }
        emit([json.dumps(report, indent=2), "\n"])
    elif output_format == "csv":
        emit(_as_csv(rows, machine))
    else:
        count = len({path for _, paths in files for path in paths})
        show(f"{one_line(line)}\n" for line in _as_lines(rows, machine, count))


def _files_under(paths: Sequence[str]) -> list[tuple[Suite, list[Path]]]:
    """Every Python file, since skips also stand in helpers that no test file here imports."""
    suite, _ = suite_from_paths(paths)
    return [(suite, [path for name in suite.tests for path in python_files(suite.root / name)])]


def _files_of_suites(project: Project, spec: RunSpec) -> list[tuple[Suite, list[Path]]]:
    names = spec.suites or project.defaults.suites or [str(path) for path in project.own_files("suite")]
    suites, places = chosen_suites(project, names, spec.ids)

    def is_chosen(suite: Suite, path: Path) -> bool:
        return not places or any(path.is_relative_to(suite.root / place) for place in places)

    return [(suite, [path for path in suite_files(suite) if is_chosen(suite, path)]) for suite in suites]


def _as_csv(rows: Sequence[_ShownSkip], machine: Machine | None) -> Iterator[str]:
    yield csv_line(_CSV_COLUMNS)
    for row in rows:
        fields = _fields(row) | {"platforms": " ".join(row.skip.platforms), "tests": " ".join(row.tests)}
        fields["applies"] = _APPLIES[row.applies] if machine else ""
        fields["need"] = "yes" if row.skip.is_need else ""
        yield csv_line(map(fields.get, _CSV_COLUMNS))


def _fields(row: _ShownSkip) -> dict[str, Any]:
    skip = row.skip
    return {
        "file": shown(skip.path),
        "line": skip.line,
        "decorator": skip.decorator,
        "action": skip.action,
        "level": skip.level,
        "condition": skip.condition or None,
        "platforms": skip.platforms,
        "device": skip.device,
        "applies": row.applies,
        "need": skip.is_need,
        "liftable": not skip.unliftable,
        "unliftable": skip.unliftable or None,
        "reason": skip.reason,
        "comment": skip.comment or None,
        "issue": skip.issue,
        "tests": list(row.tests),
        "owner": row.owner or None,
        "since": row.since and row.since.isoformat(),
    }


def _as_lines(rows: Sequence[_ShownSkip], machine: Machine | None, files: int) -> Iterator[str]:
    """One line a skip and no table, so that grep works on it."""
    if machine:
        yield f"Machine: {machine.describe()}"
    for skip, tests, owner, since, applies in rows:
        mark = "a need" if skip.is_need else skip.unliftable and f"cannot be lifted: {skip.unliftable}"
        notes = "; ".join(filter(None, (owner, age(since, date.today()), mark)))
        parts = (
            f"{_APPLIES[applies]:<8}" if machine else "",
            skip.place,
            skip.label + (f" if {one_line(skip.condition, 100)}" if skip.condition else ""),
            some_of([test.partition("::")[2] or test for test in tests], 1),
            one_line(skip.reason, 200),
            skip.comment and f"# {one_line(skip.comment, 200)}",
            notes and f"[{notes}]",
        )
        yield "  ".join(filter(None, parts))

    needs, liftable = sum(row.skip.is_need for row in rows), sum(not row.skip.unliftable for row in rows)
    summary = f"{counted(len(rows), 'skip')} for {counted(files, 'file')}: {liftable:,} can be lifted, "
    summary += f"{len(rows) - liftable - needs:,} cannot, and {needs:,} state a need."
    if machine:
        counts = Counter(row.applies for row in rows)
        summary += f" On {machine.name}, {counts[True]:,} apply, {counts[False]:,} do not, "
        summary += f"and {counts[None]:,} are unknown."
    yield summary
    uses = Counter(row.skip.decorator for row in rows if not row.skip.is_need)
    if common := uses.most_common(_TOP_DECORATORS):
        yield "Most used, needs aside: " + ", ".join(f"{name} {count:,}" for name, count in common)
