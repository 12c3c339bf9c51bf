"""The options that several commands share."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from disttest.app.project import Project, find_project
from disttest.config.discovery import suite_files
from disttest.config.suites import split_path, suite_from_paths
from disttest.model.errors import InputError
from disttest.model.suite import Suite
from disttest.support.spelling import nearest

_Command = TypeVar("_Command", bound=Callable[..., Any])
_DIRECTORY = "disttest.directory"


def _project_of(context: click.Context | None) -> Project:
    directory = context and (context.meta.get(_DIRECTORY) or context.find_root().params.get("directory"))
    return find_project(Path(directory) if directory else None)


def current_project() -> Project:
    return _project_of(click.get_current_context(silent=True))


def complete_names(kind: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        return [name for name in _project_of(context).names(kind) if name.startswith(start)]

    return complete


def _remember_directory(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value:
        context.meta[_DIRECTORY] = value


directory_option = click.option(
    "-C",
    "directory",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    is_eager=True,
    expose_value=False,
    callback=_remember_directory,
    help="Look for suites, skiplists and configs from DIR instead of the current folder.",
)
suite_option = click.option(
    "--suite",
    "suite_names",
    multiple=True,
    metavar="NAME|FILE",
    shell_complete=complete_names("suite"),
    help="A suite. May be repeated.",
)
skiplist_option = click.option(
    "--skiplist",
    "skiplist_names",
    multiple=True,
    metavar="NAME|FILE",
    shell_complete=complete_names("skiplist"),
    help="Use this skiplist instead of those that would be found. May be repeated.",
)
machine_option = click.option(
    "--machine",
    "machine_name",
    metavar="NAME|FILE",
    shell_complete=complete_names("machine"),
    help="Assume this machine instead of detecting the hardware.",
)


def format_option(*choices: str) -> Callable[[_Command], _Command]:
    """`--format`, delivered as `output_format`. The first choice is the default."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option("--format", "output_format", type=kind, default=choices[0], show_default=True)


def split_label(side: str) -> tuple[str, str]:
    """`LABEL=PATH`, or a path alone, which may hold a `=` itself."""
    label, equals, path = side.partition("=")
    if not equals or os.path.exists(side) or (os.sep in label and not os.path.exists(path)):
        label, path = "", side
    if not path:
        raise InputError(f"{side!r} names no path")
    # Shells leave a `~` after `=` alone.
    return label, os.path.expanduser(path)


def chosen_suites(
    project: Project, suite_names: Sequence[str], ids: Sequence[str], jobs: int | None
) -> tuple[list[Suite], list[str]]:
    """The named suites, else the paths given, else the project's defaults; and the ids from their roots."""
    if ids and not suite_names:
        suite, relative = suite_from_paths(ids, parallel=jobs is not None)
        return [suite], relative
    names = suite_names or project.defaults.suites
    if not names:
        raise InputError(f"give test paths, or --suite with one of: {', '.join(project.suite_names())}")
    suites = list({suite.manifest: suite for suite in map(project.suite, names)}.values())
    split = [split_path(test_id) for test_id in ids]
    paths = {path: _from_root(path, suites) for path in dict.fromkeys(path for path, _ in split)}
    return suites, [paths[path] + rest for path, rest in split]


def _from_root(path: str, suites: Sequence[Suite]) -> str:
    """Shells complete paths from the current folder, while ids start at a suite's root."""
    if "*" in path:
        return path
    for base in (None, Path.cwd()):
        for suite in suites:
            full = Path(os.path.normpath((base or suite.root) / path))
            if os.path.exists(full) and full.is_relative_to(suite.root):
                return full.relative_to(suite.root).as_posix()
    files = (file.relative_to(suite.root).as_posix() for suite in suites for file, _ in suite_files(suite))
    close = nearest(path, files)
    raise InputError(
        f"{path}: no such file or folder in {' or '.join(suite.name for suite in suites)}"
        + (f"; did you mean {close!r}?" if close else "; to select tests by name, use -k")
    )
