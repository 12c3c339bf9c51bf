"""`disttest unskip`: judge listed tests or the skips in the source, and remove those that can go."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from disttest.cli import options
from disttest.cli.collecting import Collecting
from disttest.cli.spec_options import ids_argument, spec_options, take_spec
from disttest.core.errors import ExitCode
from disttest.core.files import shown
from disttest.core.ids import split_path
from disttest.report import outline
from disttest.report.journal import is_run_folder
from disttest.report.output import emit, show, tell, warn
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import project_of, read_inputs
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import find_test_files
from disttest.runner.suites.manifest import all_suites
from disttest.skips.unskip.audit import Options, as_json, as_outline
from disttest.skips.unskip.listed import audit_skiplists
from disttest.skips.unskip.source import audit_source
from disttest.skips.unskip.trials import Journal


@click.command("unskip", cls=Collecting)
@ids_argument
@options.directory_option
@spec_options("suites", "skiplists", "marks", "isolation", "preload", "virtual_gpus")
@click.option("--source", is_flag=True, help="Judge the skips that are written in the source instead.")
@options.match_option
@click.option("--check", is_flag=True, help="Exit 1 if a test is fixed or stale, or an entry has expired.")
@click.option("--write", is_flag=True, help="Remove what is fixed or stale from its file.")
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
    metavar="[MACHINE=]REPORT...",
    help="Run nothing, and take the evidence from runs, JUnit or a history. Arguments are then reports too, "
    "but for test files, their folders and ids. MACHINE is a machine file or a platform; "
    "for a history, it is the one label to take.",
)
@click.option(
    "--trust-this-machine",
    is_flag=True,
    help="Remove a skip also where it names hardware from which there is no evidence, and count passes on "
    "virtual GPUs.",
)
@click.option(
    "--resume",
    type=options.PATH,
    metavar="DIR",
    help="Go on with an interrupted unskip, with its flags. You may give another --timeout, -j or --format, "
    "and add --check, --write or --trust-this-machine.",
)
@spec_options("jobs", "timeout")
@options.format_option("terminal", "json", "markdown")
def command(**given: Any) -> int:
    """Find the skiplist entries, or the skips in the source, that can go.

    Reruns the listed tests whose entries apply on this machine, and calls each listed test fixed, stale,
    failing, flaky or unchecked. Without --suite or paths, it looks at every suite.

    \b
    Examples:
      disttest unskip --check
      disttest unskip --suite rpc-cuda --write --format markdown > pull-request.md
      disttest unskip --source test/distributed/test_c10d_gloo.py
      disttest unskip --from nightly/*.xml mi300x8=theirs.xml
      disttest unskip --source --match rocm test/distributed --from nightly
    """
    if given["check"] and given["write"]:
        raise click.UsageError("--check changes nothing, so it cannot go with --write")
    if given["source"] and given["skiplists"]:
        raise click.UsageError("--source judges no skiplist, so it cannot go with --skiplist")
    resume = given.pop("resume")
    if resume and (given["reports"] or given["source"] or given["matching"]):
        raise click.UsageError(
            "--resume goes on as it began, so it cannot go with --from, --source or --match"
        )
    if given["reports"]:
        tests = tuple(filter(_names_tests, given["ids"]))
        given["reports"] += tuple(each for each in given["ids"] if each not in tests)
        given["ids"] = tests
    spec, source_of = take_spec(given), click.get_current_context().get_parameter_source
    flags = {name: value for name, value in given.items() if source_of(name) != ParameterSource.DEFAULT}
    return _with_journal(spec, flags, resume)


def _names_tests(argument: str) -> bool:
    """No report is a Python file, or a folder with test files."""
    path = Path(split_path(argument)[0])
    return (
        "::" in argument or path.suffix == ".py" or (not is_run_folder(path) and bool(find_test_files(path)))
    )


def _with_journal(spec: RunSpec, given: Mapping[str, Any], resume: Path | None) -> ExitCode:
    """`given` has the fields of `Options` that the command line sets."""
    if resume:
        journal, spec, stored = Journal.resume(resume, spec)
        known = {name: stored[name] for name in asdict(Options()) if name in stored}
        # Each of these two takes the other's place.
        known |= {"check": False, "write": False} if given.keys() & {"check", "write"} else {}
        given = {**known, **given}
    else:
        journal = Journal() if given.get("reports") else Journal.begin(project_of(spec).root, spec, given)
    code = None
    try:
        code = _unskip(spec, Options(**given), journal)
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    finally:
        if code != ExitCode.INTERRUPTED and (code is not None or journal.is_empty):
            journal.remove()
        elif journal.folder:
            with suppress(OSError):  # It may be the terminal's closing that interrupted it.
                tell(f"To go on: disttest unskip --resume {shlex.quote(shown(journal.folder))}")
    return code


def _unskip(spec: RunSpec, flags: Options, journal: Journal) -> ExitCode:
    if not (spec.suites or spec.ids):
        project = project_of(spec)
        if not project.own_files("suite"):
            warn(["this project has no suites, so the shipped ones are judged; for your tests, give paths"])
        spec = replace(spec, suites=tuple(str(suite.manifest) for suite in all_suites(project)))
    inputs = read_inputs(spec)
    with virtual_gpus(spec.virtual_gpus):
        audit = (audit_source if flags.source else audit_skiplists)(inputs, flags, journal)

    if flags.matching and not audit.findings:
        warn([f"--match: no skip of these tests fits {' or '.join(map(repr, flags.matching))}"])
    for error in audit.errors:
        tell(f"error: {error}")
    if flags.output_format == "json":
        emit([json.dumps(as_json(audit), indent=2), "\n"])
    elif flags.output_format == "markdown":
        emit(outline.markdown(as_outline(audit, summary_first=True)))
    else:
        show(outline.terminal(as_outline(audit, summary_first=False)))

    if audit.is_interrupted:
        return ExitCode.INTERRUPTED
    if audit.errors:
        return audit.errors[-1].exit_code
    return ExitCode.FAILED if flags.check and audit.needs_attention else ExitCode.OK
