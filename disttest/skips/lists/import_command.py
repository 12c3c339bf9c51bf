"""`disttest skip import`: a foreign list, written as a skiplist."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click

from disttest.core.config.conditions import parse_expression
from disttest.core.config.yamlfile import load_yaml, matrix_keys_in
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import is_stream, read_text, write_atomically
from disttest.core.skiplists import format_skiplist, load_skiplist
from disttest.core.text import counted
from disttest.report.output import refuse_overwriting, tell, warn
from disttest.runner.inputs import project_of
from disttest.runner.spec import RunSpec
from disttest.skips.editing import locked
from disttest.skips.lists.entry_flags import EntryFlags, refuse_installed
from disttest.skips.lists.importers.convert import entries_of, read_list
from disttest.skips.lists.importers.found import ListFlags
from disttest.skips.lists.importers.matching import resolve
from disttest.skips.lists.real_tests import collected_ids


def import_list(
    spec: RunSpec,
    entry_flags: EntryFlags,
    *,
    file: Path,
    output: Path | None,
    force: bool,
    strict: bool,
    tags: Sequence[str],
    **list_flags: Any,
) -> ExitCode:
    """`spec` names the suites whose tests resolve the names. `list_flags` are the fields of ListFlags."""
    keys = matrix_keys_in(project_of(spec).root / "suites")
    condition, fields = entry_flags.condition(keys), entry_flags.fields()
    flags = ListFlags(dict(_tag(tag, keys) for tag in tags), **list_flags)
    if flags.key_file not in (None, "*") and "{}" not in (flags.key_file or ""):
        raise InputError("--key-file needs {} where the key goes, as in 'test_{}.py'; or '*' for any file")
    output = None if str(output) == "-" else output
    if output:
        refuse_installed(output)
        refuse_overwriting([output], [file])
    found = read_list(read_text(file), file, flags)
    ids, unknown = collected_ids(spec) if spec.suites else (None, [])
    warn(unknown)
    resolve(found, flags, ids)
    warn(f"{file}:{line}: {text}" for line, text in sorted(found.warnings, key=lambda each: each[0]))
    for note in found.notes:
        tell(f"note: {file}: {note}")
    if not found.tests:
        raise InputError(f"{file}: found no tests; `disttest skip import --help` names the formats")
    if strict and found.warnings:
        tell(f"{counted(len(found.warnings), 'warning')}, so nothing was written")
        return ExitCode.FAILED

    entries = entries_of(found.tests, (entry_flags.reason or "").strip(), file.name)
    entries = [{**fields, **{key: value for key, value in entry.items() if value}} for entry in entries]
    _write(format_skiplist(entries, condition), output, force, keys)
    count = sum(len(entry["tests"]) for entry in entries)
    merged = len(found.tests) - count
    repeats = f"; {counted(merged, 'repeated name')} merged" if merged else ""
    warnings = f"; {counted(len(found.warnings), 'warning')}" if found.warnings else ""
    tell(f"Imported {counted(count, 'test')}{repeats}{warnings}")
    return ExitCode.OK


def _write(text: str, output: Path | None, force: bool, matrix_keys: Collection[str]) -> None:
    if output is None:
        return click.echo(text, nl=False)
    with locked(output):
        if not is_stream(output) and output.read_bytes().strip() not in (b"", text.encode().strip()):
            if not _is_skiplist(output, matrix_keys):
                remedy = "write to another file, or remove it first"
                raise InputError(f"{output} exists and is not a valid skiplist; {remedy}")
            if not force:
                raise InputError(f"{output} exists; give --force to replace it")
        write_atomically(output, text)


def _is_skiplist(path: Path, matrix_keys: Collection[str]) -> bool:
    """It must have `entries`, since any file of nothing but comments would load."""
    try:
        load_skiplist(path, matrix_keys)
        return "entries" in load_yaml(path).mapping()
    except InputError:
        return False


def _tag(text: str, keys: Collection[str]) -> tuple[str, Any]:
    tag, colon, expression = text.rpartition(":")
    if not colon:
        raise InputError(f"--tag: expected TAG:CONDITION, such as mi300:arch=gfx942, found {text!r}")
    return tag.strip(), parse_expression(expression, "--tag", keys).to_data()
