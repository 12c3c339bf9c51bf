"""`disttest skip add` and `skip import`, the commands that write entries into a skiplist."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import click

from disttest.core.accelerators import platforms
from disttest.core.config.conditions import parse_expression
from disttest.core.config.nodes import Node, read_pattern
from disttest.core.config.yamlfile import load_yaml, matrix_keys_in
from disttest.core.dates import parse_date
from disttest.core.errors import DisttestError, ExitCode, InputError, NothingSelected
from disttest.core.files import is_stream, read_text, shown, write_atomically
from disttest.core.ids import is_session_end, split_path, split_variant, with_variant
from disttest.core.installed import is_installed
from disttest.core.patterns import Pattern, has_wildcard, literal, starred_names
from disttest.core.project import Project
from disttest.core.result import starts_of
from disttest.core.roots import Roots
from disttest.core.skiplists import format_skiplist, holds_on, load_skiplist, parse_skiplist
from disttest.core.text import counted, printable
from disttest.report.output import refuse_overwriting, tell, warn
from disttest.report.runs import latest_run
from disttest.runner.inputs import project_of, read_inputs
from disttest.runner.spec import RunSpec
from disttest.runner.suites.lost_paths import LostPaths, holds, reach_of
from disttest.runner.suites.manifest import readable_suites
from disttest.skips.editing import SavedText, diff, locked
from disttest.skips.lists.edit import append_entries
from disttest.skips.lists.importers.convert import entries_of, read_list
from disttest.skips.lists.importers.found import ListFlags
from disttest.skips.lists.importers.matching import Spellings, resolve
from disttest.track.read.load import load_run


@dataclass(frozen=True)
class EntryFlags:
    """Each field holds the flag of its name, as it was typed."""

    reason: str
    when: Sequence[str]
    action: str
    issue: str
    owner: str
    expires: str

    @classmethod
    def take(cls, given: dict[str, Any]) -> "EntryFlags":
        """Out of a command's arguments."""
        when, names = given.pop("when"), (field.name for field in fields(cls) if field.name != "when")
        return cls(when=when, **{name: (given.pop(name) or "").strip() for name in names})

    def condition(self, matrix_keys: Collection[str]) -> Any:
        return parse_expression(",".join(self.when), "--when", matrix_keys).to_data() if self.when else None

    def other_keys(self) -> dict[str, Any]:
        """Those of the entry, but for `reason` and `when`. Empty ones are not written."""
        try:
            expires = parse_date(self.expires) if self.expires else None
        except ValueError as error:
            raise InputError(f"--expires: {error}") from None
        if expires and expires < date.today():
            warn([f"--expires {expires} is in the past"])
        return {"action": self.action, "issue": self.issue, "owner": self.owner, "expires": expires}


def _refuse_installed(path: Path) -> None:
    if is_installed(str(path.resolve())):
        raise InputError(f"{path} is part of an installed package; keep your lists in skiplists/")


def add_entry(
    project: Project, entry_flags: EntryFlags, *, name: str, ids: Sequence[str], last_failed: bool
) -> None:
    if not entry_flags.reason:
        raise InputError("--reason is empty; say why the tests are listed")
    if not ids and not last_failed:
        raise InputError("give test ids, or --last-failed")
    keys = matrix_keys_in(project.root / "suites")
    names_in = cache(lambda file: _names_in(project, file))
    roots, here = Roots(project.roots()), Path.cwd()
    given = ids if here == project.root else (_for_any_folder(test_id, here, roots) for test_id in ids)
    tests = [_as_pattern(read_pattern(Node.of(test_id, "ID")), names_in) for test_id in given]
    if last_failed:
        failed, platform = _last_failures(project, roots)
        tests += map(literal, failed)
        if platform and not entry_flags.when:
            entry_flags = replace(entry_flags, when=[f"platform={platform}"])
    entry = {"reason": entry_flags.reason, **entry_flags.other_keys(), "when": entry_flags.condition(keys)}
    path = _skiplist_path(project, name)
    with locked(path):
        added = _append(path, entry, list(dict.fromkeys(tests)), keys)
    lost = LostPaths(project)
    warn(f"{test} matches no test: {advice}" for test in added if (advice := lost.advice(test)))


def _for_any_folder(text: str, folder: Path, roots: Roots) -> str:
    """A pattern whose path starts at `folder`, as an entry must have it. Any other stays as it is."""
    file, rest = split_path(text)
    if not file or file.startswith("*") or not holds(folder, reach_of(Pattern.parse(text))):
        return text
    name = roots.name_to_list(Path(os.path.normpath(folder / file)), file.rstrip("/"))
    return name + "/" * file.endswith("/") + rest


def _append(path: Path, entry: Mapping[str, Any], tests: Sequence[str], keys: Collection[str]) -> list[str]:
    """Add an entry for those tests that the file does not list yet in the same way, and return them."""
    existing = load_skiplist(path, keys).entries
    old = SavedText.read(path)
    # Read back from the edited text, so that it has the file's own `when` too.
    trial = append_entries(old.text, path, [{**entry, "tests": tests}])
    added = parse_skiplist(trial, path, keys).entries[-1]
    if not any(holds_on(added, {"platform": platform}, ["platform"]) for platform in platforms()):
        raise InputError(
            f"{shown(path)} is for {added.when[0]}, so an entry for {added.when[-1]} would never "
            "apply; choose another list with --skiplist"
        )
    alike = (each for each in existing if (each.action, each.when) == (added.action, added.when))
    listed = {test.pattern: test.line for each in alike for test in each.tests}
    for test in filter(listed.__contains__, tests):
        tell(f"{shown(path)}:{listed[test]} lists {test} already")
    if fresh := [test for test in tests if test not in listed]:
        new = append_entries(old.text, path, [{**entry, "tests": fresh}])
        write_atomically(path, old.mark + new, old.encoding)
        click.echo(printable(diff(shown(path), old.text, new)), nl=False)
        where = " and ".join(map(str, added.when)) or "every machine"
        tell(f"Added {counted(len(fresh), 'test')} to {shown(path)}, for {where}")
    return fresh


def _last_failures(project: Project, roots: Roots) -> tuple[list[str], str | None]:
    folder = latest_run(project.root)
    if folder is None:
        raise InputError(f"--last-failed: there is no run in {project.root}")
    run = load_run(folder)
    failed = []
    for result in (each for each in run.results if each.fails_run and each.outcome in ("failed", "flaky")):
        if is_session_end(result.id):
            warn([f"{result.id} is no test, so no entry can cover it"])
            continue
        file, rest = split_path(result.id)
        path = project.file_from(starts_of(run.info.reruns, result.suite), file)
        failed.append((roots.name_to_list(path, file) if path else file) + rest)
    if not failed:
        raise NothingSelected(f"nothing failed in the last run ({shown(folder)})")
    return failed, run.info.machine.platform if run.info.machine else None


def _skiplist_path(project: Project, name: str) -> Path:
    """The file that `--skiplist NAME|FILE` means, which may not exist yet."""
    # Asked first, so that a list which another command creates meanwhile is not taken for a shipped one.
    is_known = name in project.names("skiplist")
    own = next((path for path in project.own_files("skiplist") if name in (path.stem, path.name)), None)
    if "/" in name or (Path(name).suffix.lower() in (".yaml", ".yml") and (Path(name).exists() or not own)):
        own = Path(name).absolute()
    elif is_known and own is None:
        raise InputError(f"{name} ships with disttest, and a list of that name would hide it; choose another")
    path = own or project.root / "skiplists" / f"{name}.yaml"
    _refuse_installed(path)
    return path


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
    condition, common = entry_flags.condition(keys), entry_flags.other_keys()
    flags = ListFlags(dict(_tag(tag, keys) for tag in tags), **list_flags)
    if flags.key_file not in (None, "*") and "{}" not in (flags.key_file or ""):
        raise InputError("--key-file needs {} where the key goes, as in 'test_{}.py'; or '*' for any file")
    output = None if str(output) == "-" else output
    if output:
        _refuse_installed(output)
        refuse_overwriting([output], [file])
    found = read_list(read_text(file), file, flags)
    ids, unknown = _collected_ids(spec) if spec.suites else (None, [])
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

    entries = entries_of(found.tests, entry_flags.reason, file.name)
    entries = [{**common, **{key: value for key, value in entry.items() if value}} for entry in entries]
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


def _collected_ids(spec: RunSpec) -> tuple[list[Spellings], list[str]]:
    """The tests, with those that pytest deselects, and a sentence for each file that it could not import."""
    from disttest.runner.plan.make import collect, open_runner

    inputs = read_inputs(spec)
    with open_runner(inputs) as session:
        files = collect(inputs, session).files
    roots, ids = Roots(inputs.project.roots()), list[Spellings]()
    for file in files:
        source = file.source
        names = dict.fromkeys((source.file, *roots.names_of(source.path)))
        for node in (*(test.node for test in file.tests), *file.deselected):
            ids.append([with_variant(name + split_path(node)[1], source.variant) for name in names])
    broken = ((file.source.file, file.problem.message) for file in files if file.problem)
    return ids, [f"the tests of {name} are not known: {message}" for name, message in broken]


def _as_pattern(text: str, names_in: Callable[[str], list[str]]) -> str:
    """An id from the command line, read as `run` reads it: a star is literal where a test has that name."""
    node, variant = split_variant(text)
    file, colons, name = node.partition("::")
    if "*" in file or "*" not in name:
        return text
    if not names_in(file) and has_wildcard(name.partition("[")[2]):
        raise InputError(
            f"{text}: the tests of {file} cannot be collected here, so the * may be a wildcard or a "
            "part of the name; write \\* for the latter, and add a wildcard to the list by hand"
        )
    return with_variant(literal(node), variant) if colons + name in starred_names(names_in(file)) else text


def _names_in(project: Project, file: str) -> list[str]:
    """The ids of a file's tests, from their first `::` on. Empty where they cannot be collected."""
    suites = readable_suites(project, project.names("suite"))
    specs = [RunSpec(ids=(file,), suites=(each.name,)) for each in suites if (each.root / file).is_file()]
    if path := next(filter(Path.is_file, (*(root / file for root in project.roots()), Path(file))), None):
        specs.append(RunSpec(ids=(str(path),)))
    for spec in specs:
        with suppress(DisttestError):
            if ids := _collected_ids(replace(spec, project=str(project.root)))[0]:
                return [split_path(spellings[0])[1] for spellings in ids]
    return []
