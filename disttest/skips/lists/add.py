"""`disttest skip add`: one more entry in a skiplist."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from disttest.core.accelerators import platforms
from disttest.core.config.nodes import Node, read_pattern
from disttest.core.config.yamlfile import matrix_keys_in
from disttest.core.errors import InputError, NothingSelected
from disttest.core.files import shown, write_atomically
from disttest.core.ids import is_session_end
from disttest.core.patterns import literal
from disttest.core.project import Project
from disttest.core.skiplists import Entry, holds_on, load_skiplist, parse_skiplist
from disttest.core.text import counted, printable
from disttest.report.output import tell, warn
from disttest.report.runs import latest_run
from disttest.runner.check import wrong_root
from disttest.runner.suites.manifest import find_suite
from disttest.skips.editing import SavedText, diff, locked
from disttest.skips.lists.edit import append_entries
from disttest.skips.lists.entry_flags import EntryFlags, refuse_installed
from disttest.skips.lists.real_tests import as_patterns
from disttest.track.read.load import load_run


def add_entry(
    project: Project, entry_flags: EntryFlags, *, name: str, ids: Sequence[str], last_failed: bool
) -> None:
    if not (reason := (entry_flags.reason or "").strip()):
        raise InputError("--reason is empty; say why the tests are listed")
    if not ids and not last_failed:
        raise InputError("give test ids, or --last-failed")
    keys = matrix_keys_in(project.root / "suites")
    tests = as_patterns(project, [read_pattern(Node.of(test_id, "ID")) for test_id in ids])
    if last_failed:
        failed, platform = _last_failures(project)
        tests += map(literal, failed)
        if platform and not entry_flags.when:
            entry_flags = replace(entry_flags, when=[f"platform={platform}"])
    entry = {"reason": reason, **entry_flags.fields(), "when": entry_flags.condition(keys)}
    path = _skiplist_path(project, name)
    with locked(path):
        added = _append(path, entry, list(dict.fromkeys(tests)), keys)
    _warn_of_wrong_root(project, added)


def _append(path: Path, entry: Mapping[str, Any], tests: Sequence[str], keys: Collection[str]) -> list[str]:
    """Add an entry for those tests that the file does not list yet in the same way, and return them."""
    existing = load_skiplist(path, keys).entries
    old = SavedText.read(path)
    # Read back from the edited text, so that it has the file's own `when` too.
    trial = append_entries(old.text, path, [{**entry, "tests": tests}])
    added = parse_skiplist(trial, path, keys).entries[-1]
    _check_reachable(added)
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


def _warn_of_wrong_root(project: Project, tests: Sequence[str]) -> None:
    """Such an id is kept as given, since it is right for a run of paths without a suite."""
    suites = []
    for manifest in project.own_files("suite"):
        with suppress(InputError):
            suites.append(find_suite(project, manifest))
    if problem := next(filter(None, (wrong_root(test, Path.cwd(), suites) for test in tests)), None):
        warn([problem])


def _last_failures(project: Project) -> tuple[list[str], str | None]:
    folder = latest_run(project.root)
    if folder is None:
        raise InputError(f"--last-failed: there is no run in {project.root}")
    run = load_run(folder)
    failed = [each.id for each in run.results if each.fails_run and each.outcome in ("failed", "flaky")]
    if ends := [test_id for test_id in failed if is_session_end(test_id)]:
        warn(f"{test_id} is no test, so no entry can cover it" for test_id in ends)
        failed = [test_id for test_id in failed if test_id not in ends]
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
    refuse_installed(path)
    return path


def _check_reachable(entry: Entry) -> None:
    if not any(holds_on(entry, {"platform": platform}, ["platform"]) for platform in platforms()):
        raise InputError(
            f"{shown(entry.path)} is for {entry.when[0]}, so an entry for {entry.when[-1]} would never "
            "apply; choose another list with --skiplist"
        )
