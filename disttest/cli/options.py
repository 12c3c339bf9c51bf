"""The options that several commands share. Nothing here imports the runner, so `parity` starts quickly."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from disttest.core.project import Project, find_project

_Command = TypeVar("_Command", bound=Callable[..., Any])
_DIRECTORY = "disttest.directory"

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)


def project_of_context(context: click.Context | None, directory: str | None = None) -> Project:
    if context and not directory:
        directory = context.meta.get(_DIRECTORY) or context.find_root().params.get("directory")
    return find_project(Path(directory) if directory else None)


def current_project() -> Project:
    return project_of_context(click.get_current_context(silent=True))


def complete_names(kind: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        return [name for name in project_of_context(context).names(kind) if name.startswith(start)]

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
skiplist_option = click.option(
    "--skiplist",
    "skiplist_names",
    multiple=True,
    metavar="NAME|FILE",
    shell_complete=complete_names("skiplist"),
    help="Use this skiplist instead of those that would be found. May be repeated.",
)
output_option = click.option("-o", "--output", type=FILE, help="Write here, not to stdout.")
gaps_option = click.option("--gaps", type=FILE, help="Notes on gaps.  [default: configs/gaps.yaml]")
retries_option = click.option(
    "--as-retries", is_flag=True, help="Take a test's later results for retries of its earlier ones."
)
ignore_variant_option = click.option(
    "--ignore-variant", multiple=True, metavar="KEY", help="Join tests that differ in this key."
)


def format_option(*choices: str) -> Callable[[_Command], _Command]:
    """`--format`, delivered as `output_format`. The first choice is the default."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option("--format", "output_format", type=kind, default=choices[0], show_default=True)


match_option = click.option(
    "--match",
    "matching",
    multiple=True,
    metavar="PATTERN",
    help="Only skips with this decorator, platform, place or test. May be repeated.",
)
