"""`disttest skip import`: a foreign list, written as a skiplist."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click

from disttest.core.config.conditions import parse_expression
from disttest.core.config.yamlfile import matrix_keys_in
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import read_text, write_atomically
from disttest.core.skiplists.write import format_skiplist
from disttest.core.text import counted
from disttest.report.output import tell, warn
from disttest.report.output_files import refuse_overwriting
from disttest.runner.inputs import project_of
from disttest.runner.spec import RunSpec
from disttest.skips.editing import locked
from disttest.skips.lists.entry_flags import Details, refuse_installed
from disttest.skips.lists.importers.convert import entries_of, read_list
from disttest.skips.lists.importers.found import Meaning
from disttest.skips.lists.importers.matching import settle
from disttest.skips.lists.real_tests import collected_ids


def import_list(
    spec: RunSpec,
    details: Details,
    *,
    file: Path,
    output: Path | None,
    force: bool,
    strict: bool,
    tags: Sequence[str],
    **said: Any,
) -> ExitCode:
    """`spec` names the suites against whose tests names are resolved. `said` are the fields of Meaning."""
    keys = matrix_keys_in(project_of(spec).root / "suites")
    condition, fields = details.condition(keys), details.fields()
    meaning = Meaning(dict(_tag(tag, keys) for tag in tags), **said)
    if meaning.key_file not in (None, "*") and "{}" not in (meaning.key_file or ""):
        raise InputError("--key-file needs {} where the key goes, as in 'test_{}.py'; or '*' for any file")
    output = None if str(output) == "-" else output
    if output:
        refuse_installed(output)
        refuse_overwriting([output], [file])
    found = read_list(read_text(file), file, meaning)
    ids, unknown = collected_ids(spec) if spec.suites else (None, [])
    warn(unknown)
    findings = settle(found, meaning, ids)
    warn(f"{file}:{line}: {loss}" for line, loss in sorted(findings.losses, key=lambda loss: loss[0]))
    for note in findings.notes:
        tell(f"note: {file}: {note}")
    if not findings.tests:
        raise InputError(f"{file}: found no tests; `disttest skip import --help` names the formats")
    if strict and findings.losses:
        tell(f"{counted(len(findings.losses), 'warning')}, so nothing was written")
        return ExitCode.FAILED

    entries = entries_of(findings.tests, (details.reason or "").strip(), file.name)
    entries = [{**fields, **{key: value for key, value in entry.items() if value}} for entry in entries]
    _write(format_skiplist(entries, condition), output, force)
    count = sum(len(entry["tests"]) for entry in entries)
    merged = len(findings.tests) - count
    repeats = f"; {counted(merged, 'repeated name')} merged" if merged else ""
    warnings = f"; {counted(len(findings.losses), 'warning')}" if findings.losses else ""
    tell(f"Imported {counted(count, 'test')}{repeats}{warnings}")
    return ExitCode.OK


def _write(text: str, output: Path | None, force: bool) -> None:
    if output is None:
        return click.echo(text, nl=False)
    with locked(output):
        if output.is_file() and not force and output.read_bytes() not in (b"", text.encode()):
            raise InputError(f"{output} exists; give --force to replace it")
        write_atomically(output, text)


def _tag(text: str, keys: Collection[str]) -> tuple[str, Any]:
    tag, colon, expression = text.rpartition(":")
    if not colon:
        raise InputError(f"--tag: expected TAG:CONDITION, such as mi300:arch=gfx942, found {text!r}")
    return tag.strip(), parse_expression(expression, "--tag", keys).to_data()
