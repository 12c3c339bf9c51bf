"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from disttest.core.machine import MAX_VIRTUAL_GPUS
from disttest.core.project import Project, find_project
from disttest.runner.spec import RunSpec, is_pytest_option
from disttest.runner.suites.settings import ISOLATIONS

_Command = TypeVar("_Command", bound=Callable[..., Any])
_DIRECTORY = "disttest.directory"
_SPEC_FIELDS = {"suite_names": "suites", "skiplist_names": "skiplists", "machine_name": "machine"}

PATH = click.Path(path_type=Path)
jobs_option = click.option(
    "-j",
    "--jobs",
    metavar="N|auto",
    callback=lambda context, option, text: int(text) if text and text.isdecimal() else text,
    help="Tests at once. `auto`: as many as the machine bears. Default: 1, unless a suite says `parallel`.",
)


class Collecting(click.Command):
    """A command that collects tests, and so takes pytest's arguments after `--`, as `pytest_args`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = self._start_of_pytest_args(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.NoSuchOption as error:
            message = f"{error.message.rstrip('.')}. pytest's options go after `--`."
            raise click.NoSuchOption(error.option_name, message, error.possibilities, ctx) from None
        ctx.params["pytest_args"] = tuple(args[cut:])
        return rest

    def _start_of_pytest_args(self, args: list[str]) -> int:
        options = (each for each in self.params if isinstance(each, click.Option) and not each.is_flag)
        with_value = {flag for option in options for flag in option.opts}
        words = enumerate(args)
        for _, word in words:
            if word == "--":
                break
            if word in with_value:
                next(words, None)
        return next((place for place, word in words if is_pytest_option(word)), len(args))

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PYTEST_OPTION...]"]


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
virtual_gpus_option = click.option(
    "--virtual-gpus",
    type=click.IntRange(1, MAX_VIRTUAL_GPUS),
    metavar="N",
    help="Show tests N virtual GPUs, on the real NVIDIA GPUs that there are.",
)
nodes_option = click.option(
    "--nodes", type=click.IntRange(1), metavar="N", help="Lay launched ranks out as N nodes, on this machine."
)
ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")
keyword_option = click.option(
    "-k", "keyword", metavar="EXPR", help="Only tests whose id or marks match, as in pytest."
)
marks_option = click.option("-m", "marks", metavar="EXPR", help="Only tests whose marks match, as in pytest.")
world_size_option = click.option(
    "--world-size", type=click.IntRange(1), metavar="N", help="Run test paths on N ranks, as torchrun does."
)
isolation_option = click.option(
    "--isolation", type=click.Choice(ISOLATIONS), help="How long processes and fixtures are kept."
)
preload_option = click.option(
    "--preload", multiple=True, metavar="MODULE", help="Import this once, for all files. May be repeated."
)
only_listed_option = click.option(
    "--only-listed", is_flag=True, help="Only tests that a skiplist names, with their entries lifted."
)
shard_option = click.option("--shard", metavar="I/N", help="Only the tests of shard I of N.")
timings_option = click.option(
    "--timings", type=PATH, metavar="FILE", help="Durations that balance the shards."
)


def format_option(*choices: str) -> Callable[[_Command], _Command]:
    """`--format`, delivered as `output_format`. The first choice is the default."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option("--format", "output_format", type=kind, default=choices[0], show_default=True)


def take_spec(given: dict[str, Any]) -> RunSpec:
    """Take from a command's parameters those that are fields of a RunSpec."""
    names = {name: _SPEC_FIELDS.get(name, name) for name in given}
    known = {field.name for field in fields(RunSpec)}
    values = {field: given.pop(name) for name, field in names.items() if field in known}
    project = current_project()
    return RunSpec(project=None if project == find_project(None) else str(project.root), **values)
