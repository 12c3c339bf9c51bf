"""Flags that are declared as the fields of a dataclass, from which the commands make their options."""

import enum
from dataclasses import field, fields
from functools import cache
from typing import Any, NamedTuple

from disttest.core.config.nodes import Kind, Node


class Role(enum.Flag):
    """What a flag decides about a run."""

    SELECTS = enum.auto()
    """Which tests it has. `--resume` cannot change such a flag."""
    REPRODUCES = enum.auto()
    """How a test runs. The command that runs one test again repeats such a flag."""
    BOTH = SELECTS | REPRODUCES
    NEITHER = 0


class Flag(NamedTuple):
    role: Role
    help: str
    """Empty for a field that no option sets."""
    metavar: str
    kind: Kind | None
    names: str

    @property
    def name(self) -> str:
        return self.names.split()[0]

    def read(self, value: Any) -> Any:
        return self.kind.read(Node.of(value, self.name)) if self.kind else value


def flag(
    role: Role,
    help: str = "",
    metavar: str = "",
    kind: Kind | None = None,
    names: str = "",
    default: Any = None,
) -> Any:
    """A field with its flag, which takes no value if the default is False, and many if it is a tuple.

    `kind` reads and checks a value. `names` are the spellings, such as `-j --jobs`, if not the field's name.
    """
    return field(default=default, metadata={"flag": Flag(role, help, metavar, kind, names)})


@cache
def flags_of(cls: Any) -> dict[str, Flag]:
    """By field. Every field must have one."""
    flags: dict[str, Flag] = {each.name: each.metadata["flag"] for each in fields(cls)}
    return {
        name: each._replace(names=each.names or "--" + name.replace("_", "-")) for name, each in flags.items()
    }
