"""The options of the commands that select tests, made from the fields of RunSpec, and their inputs."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from disttest.cli.options import PATH, complete_names, current_project
from disttest.core.config.flags import flags_of
from disttest.core.config.nodes import TEXT
from disttest.core.project import find_project
from disttest.runner.inputs import Inputs, read_inputs
from disttest.runner.spec import RunSpec

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE_KINDS = {"suites": "suite", "skiplists": "skiplist", "machine": "machine"}
"""The fields whose values the shell completes from the project's files."""

ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")


def spec_options(*names: str, of: Any = RunSpec, prefix: str = "") -> Callable[[_Command], _Command]:
    """Gives a command the flags of these fields, which it gets under the fields' names.

    `prefix` goes before each help text.
    """

    def decorate(command: _Command) -> _Command:
        for name in reversed(names):
            flag, default = flags_of(of)[name], getattr(of, name)
            is_path = Path in get_args(of.__annotations__[name])
            choices = flag.kind and flag.kind.schema.get("enum")
            command = click.option(
                *flag.names.split(),
                name,
                is_flag=default is False or None,  # With False, click would make the value optional.
                multiple=default == (),
                type=PATH if is_path else click.Choice(choices) if choices else None,
                # An empty text, as from `--account "$ACCOUNT"` in a script, leaves the flag unset.
                callback=lambda context, option, value, flag=flag: (
                    None if value is None or (value == "" and flag.kind is TEXT) else flag.read(value)
                ),
                metavar=flag.metavar or None,
                shell_complete=complete_names(_FILE_KINDS[name]) if name in _FILE_KINDS else None,
                help=prefix + flag.help + " May be repeated." * (default == ()),
            )(command)
        return command

    return decorate


def take_spec(given: dict[str, Any]) -> RunSpec:
    """Take from a command's parameters those that are fields of a RunSpec."""
    values = {field.name: given.pop(field.name) for field in fields(RunSpec) if field.name in given}
    project = current_project()
    return RunSpec(project=None if project == find_project(None) else str(project.root), **values)


def read_all_inputs(spec: RunSpec) -> Inputs:
    """`read_inputs`, and the two that the runner cannot read itself. Their readers are slow to import."""
    inputs = read_inputs(spec)
    if inputs.timings_file:
        from disttest.track.baseline import timings_in

        inputs = replace(inputs, timings=timings_in(inputs.timings_file, virtual=bool(spec.virtual_gpus)))
    if spec.lift:
        from disttest.skips.unskip.lifted_run import choose_lifts

        inputs = replace(inputs, lifts=choose_lifts(inputs))
    return inputs
