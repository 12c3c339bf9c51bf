"""The generated files: the manual's reference and the JSON Schemas. `make reference` writes them."""

import ast
import inspect
import json
import re
from itertools import pairwise
from typing import Literal, get_args, get_origin

import click

import disttest
from disttest.cli.main import cli
from disttest.core.config.defaults import SlurmOptions
from disttest.core.config.flags import flags_of
from disttest.core.result import Attempt, Origin, RunInfo
from disttest.core.suite import Settings
from disttest.hardware.accelerators import Accelerator
from disttest.hardware.cards import Card
from disttest.runner.suites.schema import schema_text
from disttest.runner.suites.settings import SETTINGS
from disttest.runner.worker import fixtures
from support.project import REPOSITORY

KINDS = ("suite", "skiplist", "machine", "gaps")
FIXTURES = ("rank", "world_size", "backend", "device", "process_group")
# The runner uses these classes too, and only some of their members are public.
PUBLIC_MEMBERS = {
    disttest.Result: (
        *("id", "suite", "outcome", "fails_run", "reason"),
        *("duration", "properties", "attempts", "failure"),
    ),
    Attempt: ("outcome", "duration", "kind", "message", "details"),
    RunInfo: ("id", "started", "machine", "suites", "shard", "origin"),
}

COMMANDS = """All commands have the same [exit codes](../running.md#a-first-run). To turn on shell completion,
run this, with `zsh` or `fish` in place of `bash` if need be:

```sh
eval "$(_DISTTEST_COMPLETE=bash_source disttest)"
```"""


def generated():
    """The text of each generated file, by its path."""
    pages = {"commands": _commands_page(), "yaml": _yaml_page(), "python": _python_page()}
    return {
        **{f"docs/reference/{name}.md": text for name, text in pages.items()},
        **{f"schemas/{kind}.schema.json": schema_text(kind) for kind in KINDS},
    }


def helps(command=cli, name="disttest", parent=None):
    context = click.Context(
        command, parent, name, terminal_width=110, max_content_width=110, **command.context_settings
    )
    yield context.command_path, command.get_help(context)
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from helps(command.get_command(context, child), child, context)


def _page(title, *parts):
    return "\n\n".join((f"# {title}", "<!-- Written by `make reference`, from the code. -->", *parts)) + "\n"


def _table(head, rows):
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in (head, *rows)]
    first, *rest = (f"| {line} |".replace("|  |", "| |") for line in lines)
    return "\n".join((first, "|---" * len(head) + "|", *rest))


def _commands_page():
    return _page("Commands", COMMANDS, *(f"## {name}\n\n```text\n{text}\n```" for name, text in helps()))


def _yaml_page():
    suite, skiplist, machine, gaps = (json.loads(schema_text(kind)) for kind in KINDS)
    return _page(
        "YAML files",
        "[`schemas/`](../../schemas) has the same as JSON Schemas, for editors.",
        "## Manifests",
        "`suites/NAME.yaml` describes a [suite](../suites.md).",
        _keys(suite, but=SETTINGS),
        "### Settings",
        "A setting may stand at the top of a manifest, in an override, or in a `disttest` mark.",
        _table(("Setting", "Default", "Meaning"), map(_setting, SETTINGS)),
        "## Skiplists",
        "`skiplists/NAME.yaml` lists [tests that are known to be bad](../skips.md).",
        _keys(skiplist, items="entries"),
        "## Machine files",
        "`configs/machines/NAME.yaml` states [a machine's facts](../suites.md#machine-files).",
        _keys(machine),
        "## Notes on gaps",
        "`configs/gaps.yaml` holds [notes for `parity` and `history`](../parity.md#owners-and-notes).",
        _keys(gaps, items="gaps"),
        "## Slurm options",
        "These keys stand under `slurm:` in the [defaults file](../suites.md#the-projects-files).",
        _table(("Key", "Meaning"), ((f"`{key}`", each.help) for key, each in flags_of(SlurmOptions).items())),
    )


def _keys(schema, but=(), items=None):
    """A table of the schema's keys, in which the list `items` stands as the keys of its items."""

    def rows(mapping, prefix=""):
        for key, value in mapping["properties"].items():
            if key == items:
                yield from rows(value["items"], f"{key}[].")
            elif key not in but:
                required = " Required." * (key in mapping.get("required", ()))
                yield f"`{prefix}{key}`", value["description"].replace("*", r"\*") + required

    return _table(("Key", "Meaning"), rows(schema))


def _setting(key):
    setting, value = SETTINGS[key], getattr(Settings(), key)
    spelled = f"{value:g}" if isinstance(value, float) else str(value).lower()
    default = setting.unset if value in (None, ()) else f"`{spelled}`"
    return f"`{key}`", default, setting.meaning.replace("](", "](../")


def _python_page():
    exported = [getattr(disttest, name) for name in disttest.__all__]
    errors = [each for each in exported if isinstance(each, type) and issubclass(each, Exception)]
    classes = [each for each in exported if isinstance(each, type) and each not in errors]
    return _page(
        "Python API",
        "The package `disttest` exports these names, and imports no torch. "
        "What this page does not show is internal.",
        "## Functions",
        "`StrPath` is a string or a path, and `Several` is one of those or an iterable of them.",
        *map(_function, (disttest.run, disttest.load, disttest.compare)),
        "## Classes",
        *(f"### {each.__name__}\n\n{_class(each)}" for each in (*classes, Attempt, RunInfo, Origin)),
        "## Errors",
        _table(
            ("Error", "Derives from", "Meaning"),
            ((f"`{each.__name__}`", f"`{each.__base__.__name__}`", each.__doc__ or "") for each in errors),
        ),
        "## Fixtures",
        "They are for tests on [launched ranks](../running.md#who-starts-the-ranks).",
        _table(("Fixture", "Value"), ((f"`{name}`", getattr(fixtures, name).__doc__) for name in FIXTURES)),
        "## Accelerator",
        f"`{Accelerator.__module__}.Accelerator` is the base class of "
        "[a plugin](../suites.md#adding-an-accelerator).",
        _class(Accelerator),
        "A `Machine` has the [facts](yaml.md#machine-files) as attributes. A `Card` is a plain dict:",
        _class(Card),
    )


def _definition(thing):
    return ast.parse(inspect.getsource(thing)).body[0]


def _function(function):
    node = _definition(function)
    signature = "\n".join(inspect.getsource(function).splitlines()[: node.body[0].lineno - 1])
    return f"### {node.name}\n\n```python\n{signature} ...\n```\n\n{ast.get_docstring(node)}"


def _class(kind):
    node = _definition(kind)
    members = {name: item for name, *item in _members(node, kind) if not name.startswith("_")}
    shown = (members[name] for name in PUBLIC_MEMBERS.get(kind, members))
    items = (" ".join(f"- `{head}`{': ' * bool(meaning)}{meaning}".split()) for head, meaning in shown)
    return "\n\n".join(filter(None, (ast.get_docstring(node), "\n".join(items))))


def _members(node, kind):
    """Each member's name, declaration and docstring. That of a field is the string which follows it."""
    for member, following in pairwise([*node.body, None]):
        meaning = following.value.value if isinstance(following, ast.Expr) else ""
        match member:
            case ast.AnnAssign(ast.Name(name), annotation):
                yield name, f"{name}: {_spelled_out(annotation, kind)}", meaning
            case ast.Assign([ast.Name(name)]):
                yield name, ast.unparse(member), meaning
            case ast.FunctionDef(name, arguments):
                names = ", ".join(each.arg for each in arguments.args[1:])
                is_property = "property" in map(ast.unparse, member.decorator_list)
                head = f"{name}:" if is_property else f"{name}({names}) ->"
                yield name, f"{head} {ast.unparse(member.returns)}", ast.get_docstring(member) or ""


def _spelled_out(annotation, kind):
    """The annotation, with the values of a `Literal` in place of its alias."""

    def values(name):
        alias = getattr(inspect.getmodule(kind), name[0], None)
        return " | ".join(map(repr, get_args(alias))) if get_origin(alias) is Literal else name[0]

    return re.sub(r"\w+", values, ast.unparse(annotation))


if __name__ == "__main__":
    for name, text in generated().items():
        (REPOSITORY / name).write_text(text, encoding="utf-8")
