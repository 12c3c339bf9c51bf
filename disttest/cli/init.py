"""`disttest init`."""

import os
import re
import shlex
from pathlib import Path

import click

from disttest.cli.options import current_project, directory_option
from disttest.core.config.yamlfile import load_yaml
from disttest.core.errors import InputError
from disttest.core.files import shown, write_atomically
from disttest.core.patterns import Pattern
from disttest.core.project import Project, read_root
from disttest.core.skiplists import listings_in
from disttest.core.text import counted
from disttest.runner.suites.discovery import find_test_files
from disttest.runner.suites.first_manifest import first_manifest
from disttest.runner.suites.lost_paths import holds, reach_of


@click.command("init")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--name", help="The suite's name.  [default: the folder's]")
@click.option(
    "--launch",
    type=click.Choice(["self", "ranks"]),
    help="Who starts the ranks: each test itself, or disttest.  [default: judged from the files]",
)
@click.option("--force", is_flag=True, help="Replace a manifest of that name.")
@directory_option
def command(folder: Path | None, name: str | None, launch: str | None, force: bool) -> None:
    """Write suites/NAME.yaml for the tests in FOLDER, by default tests/ or test/.

    \b
    Example:
      disttest init tests/distributed
    """
    project = current_project()
    usual = (project.root / "tests", project.root / "test", project.root)
    folder = (folder or next(path for path in usual if path.is_dir())).resolve()
    files = find_test_files(folder)
    if not files:
        raise InputError(f"{shown(folder)} has no test files, such as test_*.py; name the folder that does")
    name = name or re.sub(r"[^\w.-]+", "-", folder.name).strip("-.") or "tests"
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"--name {name!r}: use letters, digits, _, . and -")
    existing = next((path for path in project.own_files("suite") if path.stem == name), None)
    if existing and not force:
        raise InputError(f"{shown(existing)} exists; choose another --name, or replace it with --force")
    if existing:
        _refuse_losing_entries(project, existing, folder)
    manifest = existing or project.root / "suites" / f"{name}.yaml"
    write_atomically(manifest, first_manifest(folder, files, manifest, launch))
    click.echo(f"Wrote {shown(manifest)} for {counted(len(files), 'test file')}. Next:")
    click.echo(f"  disttest list --suite {shlex.quote(name)}\n  disttest run --suite {shlex.quote(name)}")


def _refuse_losing_entries(project: Project, manifest: Path, new_root: Path) -> None:
    """Paths in skiplists may start at the root of the manifest that is about to be replaced."""
    try:
        old_root = read_root(manifest, load_yaml(manifest))
    except InputError:
        return
    if [*project.roots(), new_root].count(old_root) > 1:
        return
    for entry, listed in listings_in(project.skiplists((), ())):
        reach = reach_of(Pattern.parse(listed.pattern))
        if not reach.startswith("*") and holds(old_root, reach):
            raise InputError(
                f"{shown(entry.path)}:{listed.line}: {listed.pattern} would stop applying, since it starts "
                f"at the root of {shown(manifest)}; put {os.path.relpath(old_root, project.root)}/ before "
                "such paths, or choose another --name"
            )
