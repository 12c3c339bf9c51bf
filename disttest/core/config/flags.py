"""Flags that are declared on the fields of a dataclass, from which the commands make their options."""

from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from disttest.core.config.kinds import Kind
from disttest.core.config.nodes import node_from_data


@dataclass(frozen=True, eq=False)
class Flag:
    """Goes first in a field's `Annotated`. A field that is a bool takes no value, and a tuple takes many."""

    help: str
    metavar: str = ""
    kind: Kind | None = None
    """Reads and checks a value. Without one, any text will do."""
    names: str = ""
    """Its spellings, such as `-j --jobs`. By default it is named like its field."""

    @property
    def name(self) -> str:
        return self.names.split()[0]

    def read(self, value: Any) -> Any:
        return self.kind.read(node_from_data(value, self.name), ()) if self.kind else value


@cache
def flags_of(cls: Any) -> dict[str, Flag]:
    """By field, for those fields that have one."""
    first = {field.name: field.type.__metadata__[0] for field in fields(cls)}  # type: ignore[union-attr]
    return {
        name: replace(flag, names=flag.names or "--" + name.replace("_", "-"))
        for name, flag in first.items()
        if isinstance(flag, Flag)
    }
