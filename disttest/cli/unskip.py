"""`disttest unskip`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import click

from disttest.app.inputs import chosen_suites
from disttest.app.unskip_session import rerun, take_inventory
from disttest.cli.options import (
    current_project,
    directory_option,
    format_option,
    skiplist_option,
    suite_option,
)
from disttest.model.errors import DisttestError, ExitCode
from disttest.model.result import Run
from disttest.model.skiplist import Skiplist
from disttest.results.journal import JOURNAL_NAME, is_run_folder
from disttest.skiplists.edit import remove_tests
from disttest.skiplists.file import SavedText, diff, is_installed, line_dates
from disttest.support.files import write_atomically
from disttest.support.textfile import shown
from disttest.unskip import report as render
from disttest.unskip.survey import survey
from disttest.unskip.verdicts import Audit, Finding, Judge, Witness, witness


@click.command("unskip")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@directory_option
@suite_option
@skiplist_option
@click.option("--check", is_flag=True, help="Exit 1 if a test is fixed or stale, or an entry has expired.")
@click.option("--write", is_flag=True, help="Remove fixed and stale tests from the skiplists.")
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    metavar="N",
    help="The passes that make a test fixed.  [default: 3, and 20 under a flaky entry]",
)
@click.option(
    "--from",
    "reports",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="REPORT...",
    help="Run nothing, and take the evidence from these runs or JUnit files. Arguments are then reports too.",
)
@click.option(
    "--trust-this-machine",
    is_flag=True,
    help="Remove tests also where their entry names hardware from which there is no evidence.",
)
@click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Tests to run at once.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="The limit for each test.",
)
@format_option("terminal", "json", "markdown")
def command(
    ids: tuple[str, ...],
    suite_names: tuple[str, ...],
    skiplist_names: tuple[str, ...],
    check: bool,
    write: bool,
    repeat: int | None,
    reports: tuple[Path, ...],
    trust_this_machine: bool,
    jobs: int | None,
    timeout: float | None,
    output_format: str,
) -> int:
    """Find the skiplist entries that can go.

    Reruns the listed tests whose entries apply on this machine, and calls each listed test fixed, stale,
    failing, flaky or unchecked. Without --suite or paths, it looks at every suite.

    \b
    Examples:
      disttest unskip --check
      disttest unskip --suite rpc-cuda --write --format markdown > pull-request.md
      disttest unskip --from nightly/*.xml
    """
    if check and write:
        raise click.UsageError("--check changes nothing, so it cannot go with --write")
    if reports:
        reports, ids = (*reports, *map(Path, ids)), ()
    witnesses, runs = _read_reports(reports)
    project = current_project()
    suites, wanted = (
        chosen_suites(project, suite_names, ids, jobs) if suite_names or ids else (project.suites(), [])
    )
    skiplists = project.skiplists(skiplist_names, suites)
    saved = {skiplist.path: SavedText.read(skiplist.path) for skiplist in skiplists} if write else {}

    with take_inventory(project, suites, wanted, skiplists, jobs, timeout) as (session, machine, inventory):
        listings = survey(skiplists, inventory)
        judge = Judge(listings, inventory, machine, repeat, trust_this_machine)
        findings = (
            judge.by_reports(runs) if reports else judge.by_reruns(rerun(session, listings, machine, repeat))
        )

    audit = Audit(_with_file_facts(findings, skiplists), machine, witnesses, date.today())
    code = ExitCode.FAILED if check and audit.needs_attention else ExitCode.OK
    if write:
        audit, code = _write(audit, saved)
    if output_format == "json":
        click.echo(json.dumps(render.as_json(audit), indent=2))
    elif output_format == "markdown":
        click.echo(render.as_markdown(audit))
    else:
        render.print_audit(audit)
    return code


def _read_reports(paths: Sequence[Path]) -> tuple[list[Witness], list[Run]]:
    """Every report's origin, and the runs that count."""
    from disttest.results.load import load_run

    witnesses, runs, seen = [], [], set()
    for given in paths:
        # A folder of runs may hold several machines', which must not be merged.
        inside = sorted(given.rglob(JOURNAL_NAME)) if given.is_dir() and not is_run_folder(given) else []
        for path in [journal.parent for journal in inside] or [given]:
            run = load_run(path)
            origin = witness(shown(path.absolute()), run)
            identity = (run.info.id, run.info.shard) if run.info.id else run.results
            if identity in seen:
                origin = replace(origin, refused="it repeats another report")
            seen.add(identity)
            witnesses.append(origin)
            if not origin.refused:
                runs.append(run)
    return witnesses, runs


def _with_file_facts(findings: Sequence[Finding], skiplists: Sequence[Skiplist]) -> list[Finding]:
    dates = {skiplist.path: line_dates(skiplist.path) for skiplist in skiplists}
    installed = {skiplist.path for skiplist in skiplists if skiplist.shipped or is_installed(skiplist.path)}
    completed = []
    for finding in findings:
        path = finding.skiplist.path
        if finding.removable and path in installed:
            finding = replace(
                finding, kept_because="this list is part of an installed package; copy it to skiplists/"
            )
        completed.append(replace(finding, since=dates[path].get(finding.listed.line)))
    return completed


def _write(audit: Audit, saved: Mapping[Path, SavedText]) -> tuple[Audit, ExitCode]:
    """A file that cannot be edited costs neither the other files' edits nor the verdicts."""
    by_file = defaultdict(list)
    for finding in audit.findings:
        if finding.removable:
            by_file[finding.skiplist.path].append(finding)
    code, diffs, problems = ExitCode.OK, [], {}
    for path, findings in by_file.items():
        old = saved[path]
        positions = {entry: position for position, entry in enumerate(findings[0].skiplist.entries)}
        try:
            if not path.exists() or SavedText.read(path) != old:
                raise DisttestError(f"{shown(path)} changed while the tests ran, so it was left as it is")
            new = remove_tests(
                old.text, path, {(positions[each.entry], each.listed.pattern) for each in findings}
            )
            write_atomically(path, old.mark + new, old.encoding)
            diffs.append(diff(path, old.text, new))
        except DisttestError as error:
            click.echo(f"error: {error}", err=True)
            code, problems[path] = error.exit_code, str(error)

    def outcome(finding: Finding) -> Finding:
        problem = problems.get(finding.skiplist.path, "")
        return replace(finding, removed=not problem, kept_because=problem) if finding.removable else finding

    return replace(audit, findings=[outcome(each) for each in audit.findings], diff="".join(diffs)), code
