"""`disttest check`."""

import json

import click

from disttest.app.project import SHIPPED
from disttest.check.collected import check_tests
from disttest.check.files import check_files
from disttest.check.report import check_json, check_lines
from disttest.cli.options import (
    current_project,
    directory_option,
    format_option,
    machine_option,
    skiplist_option,
    suite_option,
)
from disttest.config.discovery import suite_files
from disttest.model.errors import ExitCode, InputError
from disttest.planning.decisions import sources_of
from disttest.support.textfile import shown


@click.command("check")
@suite_option
@skiplist_option
@machine_option
@click.option("--no-collect", is_flag=True, help="Import no test file: quick, for a pre-commit hook.")
@click.option(
    "--schema",
    type=click.Choice(["suite", "skiplist", "machine", "gaps"]),
    help="Check nothing, and print the JSON Schema of this kind of file.",
)
@format_option("terminal", "json")
@directory_option
def command(
    suite_names: tuple[str, ...],
    skiplist_names: tuple[str, ...],
    machine_name: str | None,
    no_collect: bool,
    schema: str | None,
    output_format: str,
) -> ExitCode:
    """Validate manifests, skiplists and machines, and find test files that no suite runs.

    Exits 1 on an error or an orphan. --suite adds a suite to the project's own.

    \b
    Examples:
      disttest check
      disttest check --no-collect --format json
    """
    if schema:
        click.echo((SHIPPED / "schemas" / f"{schema}.schema.json").read_text(encoding="utf-8"), nl=False)
        return ExitCode.OK
    project = current_project()
    findings, suites, skiplists = check_files(
        project,
        [project.locate("suite", name) for name in suite_names],
        [project.locate("skiplist", name) for name in skiplist_names],
        [project.locate("machine", machine_name)] if machine_name else [],
    )
    if not findings.checked:
        raise InputError(
            f"nothing to check in {shown(project.root)}; `disttest init FOLDER` writes a manifest"
        )
    if suites and not no_collect:
        from disttest.runner.session import Session

        with Session(suites) as session:
            assumed = findings.attempt(project.machine, machine_name) if machine_name else None
            machine = assumed or session.detect()
            sources = [
                source for suite in suites for source in sources_of(suite, suite_files(suite), machine)
            ]
            check_tests(findings, suites, session.collect(sources), machine, skiplists)
    if output_format == "json":
        click.echo(json.dumps(check_json(findings, project.root), indent=2))
    else:
        click.echo("\n".join(check_lines(findings)))
    return ExitCode.FAILED if findings.errors or findings.orphans else ExitCode.OK
