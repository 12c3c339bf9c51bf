"""`disttest skip import` and `disttest skip add`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import click

from disttest.app.project import Project
from disttest.cli.options import complete_names, current_project, directory_option
from disttest.config.conditions import parse_expression
from disttest.config.nodes import node_from_data
from disttest.config.suites import matrix_keys_in, read_pattern
from disttest.model.errors import ExitCode, InputError, NothingSelected
from disttest.model.machine import PLATFORMS
from disttest.model.skiplist import Entry
from disttest.skiplists.edit import append_entries, format_skiplist
from disttest.skiplists.file import SavedText, diff, is_installed
from disttest.skiplists.importers.convert import entries_of, read_list
from disttest.skiplists.importers.python_literal import BareNames
from disttest.skiplists.load import ACTIONS, load_skiplist, parse_skiplist
from disttest.support.dates import parse_date
from disttest.support.files import write_atomically
from disttest.support.text import counted, one_line, printable
from disttest.support.textfile import read_text, shown

DEFAULT_SKIPLIST = "known-failures"


@click.group("skip")
@directory_option
def command() -> None:
    """Import or add skiplist entries.

    \b
    Examples:
      disttest skip import audit.txt --when platform=rocm -o skiplists/rocm.yaml
      disttest skip add --last-failed --reason "Hangs since the RCCL update"
    """


def _entry_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--expires", metavar="DATE", help="After this day, `unskip --check` fails."),
        click.option("--owner", metavar="NAME", help="Whom to ask."),
        click.option("--issue", metavar="URL", help="Where the problem is tracked."),
        click.option("--action", type=click.Choice(ACTIONS, case_sensitive=False), help="[default: skip]"),
        click.option(
            "--when",
            multiple=True,
            metavar="CONDITION",
            help="Where it applies, such as platform=rocm or 'gpus<4'. May be repeated; all must hold.",
        ),
        directory_option,
    ):
        function = option(function)
    return function


@command.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--reason", metavar="TEXT", help="Why they are listed. Reasons in FILE are added to it.")
@_entry_options
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@click.option("--strict", is_flag=True, help="Write nothing, and exit 1, unless all can be carried over.")
@click.option("--tag", "tags", multiple=True, metavar="TAG:CONDITION", help="What a platform tag means.")
@click.option("--variable", metavar="NAME", help="The list to take from a Python file that has several.")
@click.option(
    "--bare-names",
    type=click.Choice(("files", "tests")),
    help="What a name such as test_nn is in a Python list.  [default: files if others are paths]",
)
def import_command(
    file: Path,
    reason: str | None,
    when: tuple[str, ...],
    output: Path | None,
    force: bool,
    strict: bool,
    tags: tuple[str, ...],
    variable: str | None,
    bare_names: BareNames | None,
    **details: str | None,
) -> int:
    """Turn a list that you already have into a skiplist.

    FILE is a `file | test | (__main__.Class)` table, a list of pytest ids, PyTorch's disabled-tests JSON,
    or a Python file with a literal list or dict of names.

    \b
    Examples:
      disttest skip import audit.txt --when platform=rocm --reason "No TensorPipe" -o skiplists/rocm.yaml
      disttest skip import run_test.py --variable ROCM_BLOCKLIST --when platform=rocm
    """
    keys = matrix_keys_in(current_project().root / "suites")
    condition, fields = _condition(when, keys), _fields(details)
    findings = read_list(read_text(file), file, dict(_tag(tag, keys) for tag in tags), variable, bare_names)
    tests = []
    for test in findings.tests:
        try:
            read_pattern(node_from_data(test.pattern, ""))
            tests.append(test)
        except InputError as error:
            findings.losses.append((test.line, f"left out: {str(error).lstrip(': ')}"))
    for line, loss in sorted(findings.losses, key=lambda loss: loss[0]):
        _tell(f"warning: {file}:{line}: {loss}")
    for note in findings.notes:
        _tell(f"note: {file}: {note}")
    if not tests:
        raise InputError(f"{file}: found no tests; `disttest skip import --help` names the formats")
    if strict and findings.losses:
        _tell(f"{counted(len(findings.losses), 'warning')}, so nothing was written")
        return ExitCode.FAILED

    found = entries_of(tests, (reason or "").strip(), file.name)
    entries = [{**fields, **{key: value for key, value in entry.items() if value}} for entry in found]
    text = format_skiplist(entries, condition)
    if output is None or str(output) == "-":
        click.echo(text, nl=False)
    else:
        _refuse_installed(output)
        if output.is_file() and not force and output.read_bytes() not in (b"", text.encode()):
            raise InputError(f"{output} exists; give --force to replace it")
        write_atomically(output, text)
    count = sum(len(entry["tests"]) for entry in entries)
    repeats = f"; {counted(len(tests) - count, 'repeated name')} merged" if count < len(tests) else ""
    warnings = f"; {counted(len(findings.losses), 'warning')}" if findings.losses else ""
    _tell(f"Imported {counted(count, 'test')}{repeats}{warnings}")
    return ExitCode.OK


@command.command("add")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--last-failed",
    is_flag=True,
    help="The last run's failures, for that run's platform unless --when says otherwise.",
)
@click.option("--reason", required=True, metavar="TEXT", help="Why they are listed.")
@_entry_options
@click.option(
    "--skiplist",
    "-o",
    "name",
    default=DEFAULT_SKIPLIST,
    show_default=True,
    metavar="NAME|FILE",
    shell_complete=complete_names("skiplist"),
    help="The list to add to. It is created if need be.",
)
def add_command(
    ids: tuple[str, ...],
    last_failed: bool,
    reason: str,
    when: tuple[str, ...],
    name: str,
    **details: str | None,
) -> None:
    """Append an entry to a skiplist, and leave the rest of the file as it is.

    \b
    Examples:
      disttest skip add test_p2p.py::test_send --when platform=rocm --reason "Hangs in RCCL"
      disttest skip add --last-failed --action flaky --reason "Races at shutdown"
    """
    if not reason.strip():
        raise InputError("--reason is empty; say why the tests are listed")
    if not ids and not last_failed:
        raise InputError("give test ids, or --last-failed")
    project = current_project()
    keys = matrix_keys_in(project.root / "suites")
    tests = [read_pattern(node_from_data(test_id, "ID")) for test_id in ids]
    if last_failed:
        failed, platform = _last_failures(project)
        tests += failed
        if starred := [test for test in failed if "*" in test]:
            _tell(f"warning: the * in {starred[0]} is a wildcard in a skiplist, and may cover other tests")
        when = when or ((f"platform={platform}",) if platform else ())
    entry = {"reason": reason.strip(), **_fields(details), "when": _condition(when, keys)}

    path = _skiplist_path(project, name)
    existing = load_skiplist(path, keys).entries if path.exists() else ()
    old = SavedText.read(path) if path.exists() else SavedText()
    new = append_entries(old.text, path, [{**entry, "tests": list(dict.fromkeys(tests))}])
    added = parse_skiplist(new, path, keys).entries[-1]
    _check_reachable(added)
    listed = {
        test.pattern: test.line for each in existing if _same_effect(each, added) for test in each.tests
    }
    for test in filter(listed.__contains__, dict.fromkeys(tests)):
        _tell(f"{shown(path)}:{listed[test]} lists {test} already")
    if fresh := [test for test in dict.fromkeys(tests) if test not in listed]:
        new = append_entries(old.text, path, [{**entry, "tests": fresh}])
        write_atomically(path, old.mark + new, old.encoding)
        click.echo(printable(diff(path, old.text, new)), nl=False)
        where = " and ".join(map(str, added.when)) or "every machine"
        _tell(f"Added {counted(len(fresh), 'test')} to {shown(path)}, for {where}")
        _warn_of_wrong_root(project, fresh)


def _warn_of_wrong_root(project: Project, tests: Sequence[str]) -> None:
    """Such an id is kept as given, since it is right for a run of paths without a suite."""
    from disttest.check.files import wrong_root

    suites = []
    for manifest in project.own_files("suite"):
        with suppress(InputError):
            suites.append(project.suite(manifest))
    if problem := next(filter(None, (wrong_root(test, Path.cwd(), suites) for test in tests)), None):
        _tell(f"warning: {problem}")


def _last_failures(project: Project) -> tuple[list[str], str | None]:
    from disttest.results.load import load_run
    from disttest.results.runs import latest_run

    folder = latest_run(project.root)
    if folder is None:
        raise InputError(f"--last-failed: there is no run in {project.root}")
    run = load_run(folder)
    failed = [each.id for each in run.results if each.fails_run and each.outcome in ("failed", "flaky")]
    if not failed:
        raise NothingSelected(f"nothing failed in the last run ({shown(folder)})")
    return failed, run.info.machine.platform if run.info.machine else None


def _skiplist_path(project: Project, name: str) -> Path:
    own = next((path for path in project.own_files("skiplist") if name in (path.stem, path.name)), None)
    if "/" in name or (Path(name).suffix.lower() in (".yaml", ".yml") and (Path(name).exists() or not own)):
        own = Path(name).absolute()
    elif own is None and name in project.names("skiplist"):
        raise InputError(f"{name} ships with disttest, and a list of that name would hide it; choose another")
    path = own or project.root / "skiplists" / f"{name}.yaml"
    _refuse_installed(path)
    return path


def _refuse_installed(path: Path) -> None:
    if is_installed(path):
        raise InputError(f"{path} is part of an installed package; keep your lists in skiplists/")


def _check_reachable(entry: Entry) -> None:
    from disttest.unskip.survey import holds_on

    if not any(holds_on(entry, {"platform": platform}, ["platform"]) for platform in PLATFORMS):
        raise InputError(
            f"{shown(entry.path)} is for {entry.when[0]}, so an entry for {entry.when[-1]} would never "
            "apply; choose another list with --skiplist"
        )


def _same_effect(one: Entry, other: Entry) -> bool:
    return (one.action, one.when) == (other.action, other.when)


def _condition(expressions: Sequence[str], keys: Collection[str]) -> Any:
    return parse_expression(",".join(expressions), "--when", keys).to_data() if expressions else None


def _tag(text: str, keys: Collection[str]) -> tuple[str, Any]:
    tag, colon, expression = text.rpartition(":")
    if not colon:
        raise InputError(f"--tag: expected TAG:CONDITION, such as mi300:arch=gfx942, found {text!r}")
    return tag.strip(), parse_expression(expression, "--tag", keys).to_data()


def _fields(details: Mapping[str, str | None]) -> dict[str, Any]:
    fields: dict[str, Any] = {key: value.strip() for key, value in details.items() if value}
    if "expires" in fields:
        try:
            fields["expires"] = parse_date(fields["expires"])
        except ValueError as error:
            raise InputError(f"--expires: {error}") from None
        if fields["expires"] < date.today():
            _tell(f"warning: --expires {fields['expires']} is in the past")
    return fields


def _tell(text: str) -> None:
    click.echo(one_line(text), err=True)
