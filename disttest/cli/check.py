"""`disttest check`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from disttest.cli.collecting import Collecting
from disttest.cli.options import directory_option, format_option
from disttest.cli.spec_options import spec_options, take_spec
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import shown
from disttest.core.project import Project
from disttest.core.skiplists import SkipMatch
from disttest.core.text import counted, one_line
from disttest.runner.check import ProjectCheck, Redundancy
from disttest.runner.suites.schema import schema_text
from disttest.skips.source.decorators import read_declared
from disttest.track.gap_notes import gap_notes_file, gap_notes_of


@click.command("check", cls=Collecting)
@spec_options("suites", "skiplists", "marks", "machine")
@click.option("--no-collect", is_flag=True, help="Import no test file: quick, for a pre-commit hook.")
@click.option(
    "--schema",
    type=click.Choice(["suite", "skiplist", "machine", "gaps"]),
    help="Check nothing, and print the JSON Schema of this kind of file.",
)
@format_option("terminal", "json")
@directory_option
def command(no_collect: bool, schema: str | None, output_format: str, **given: Any) -> int:
    """Validate manifests, skiplists and machines, and find test files that no suite runs.

    Exits 1 on an error or an orphan. --suite adds a suite to the project's own.

    \b
    Examples:
      disttest check
      disttest check --no-collect --format json
    """
    if schema:
        click.echo(schema_text(schema), nl=False)
        return ExitCode.OK
    check = ProjectCheck(take_spec(given))
    project = check.project
    check.attempt(_check_defaults, project)
    if notes := gap_notes_file(project.root):
        check.checked.append(notes)
        check.attempt(gap_notes_of, project)
    if not check.checked:
        raise InputError(
            f"nothing to check in {shown(project.root)}; `disttest init FOLDER` writes a manifest"
        )
    if not no_collect:
        check.collect()
    if output_format == "json":
        click.echo(json.dumps(_json(check), indent=2))
    else:
        click.echo("\n".join(map(one_line, _lines(check))))
    return ExitCode.FAILED if check.errors or check.orphans else ExitCode.OK


def _check_defaults(project: Project) -> None:
    """The keys whose values are read only where they are used."""
    read_declared(project.defaults.skip_decorators)
    if project.defaults.executor:
        from disttest.runner.executors import EXECUTORS  # With all of the runner, which is slow.

        project.defaults.executor.choice(EXECUTORS)


def _lines(check: ProjectCheck) -> Iterator[str]:
    for error in check.errors:
        yield f"error: {error}"
    for path in check.orphans:
        yield f"orphan: {shown(path)}: no suite runs this file; add it to a manifest's `tests` or `exclude`"
    for test in check.unselected:
        yield f"unselected: {test}: its file is in a suite, but no suite runs this test"
    for listing, by in check.duplicates:
        yield f"duplicate: {_place(listing)}: {listing[1].pattern} is already at {_place(by)}"
    for listing, by in check.shadowed:
        yield (
            f"shadowed: {_place(listing)}: {listing[1].pattern} ({listing[0].action}) "
            f"adds nothing to {by[1].pattern} ({by[0].action}) at {_place(by)}"
        )
    for listing, count in (check.wildcards or {}).items():
        yield f"wildcard: {_place(listing)}: {listing[1].pattern} covers {counted(count, 'test')}"
    for warning in check.warnings:
        yield f"warning: {warning}"
    yield (
        f"{counted(len(check.checked), 'file')} checked: "
        f"{counted(len(check.errors), 'error')}, {counted(len(check.orphans), 'orphan')}"
        + ("; tests were not collected" if check.wildcards is None else "")
    )


def _place(listing: SkipMatch) -> str:
    return f"{shown(listing[0].path)}:{listing[1].line}"


def _json(check: ProjectCheck) -> dict[str, Any]:
    root = check.project.root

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
        "checked": [from_root(path) for path in check.checked],
        "collected": check.wildcards is not None,
        "errors": check.errors,
        "orphans": [from_root(path) for path in check.orphans],
        "unselected": check.unselected,
        "duplicates": [redundant(found) for found in check.duplicates],
        "shadowed": [redundant(found) for found in check.shadowed],
        "wildcards": [{**listed(each), "tests": count} for each, count in (check.wildcards or {}).items()],
        "warnings": check.warnings,
    }
