"""A value from a YAML file or a mark, with its place, and the kinds of value that keys take.

Scalars stay text until the reader says which type it wants. So `2.10` is never 2.1, and `no` is never
false where a name is meant.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from disttest.core.errors import InputError
from disttest.core.patterns import pattern_problem
from disttest.core.text import suggest

FORMAT_VERSION = 1

_Word = TypeVar("_Word", bound=str)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    origin: str
    line: int = 0
    """From 1; 0 where `origin` is the whole place."""
    key: "Node | None" = None
    """Its key, where it is a mapping's value."""
    from_float: bool = False
    """Python has read it as a number already, which drops the zero of 2.10."""

    @property
    def place(self) -> str:
        return f"{self.origin}:{self.line}" if self.line else self.origin

    def error(self, cause: str) -> InputError:
        about = f"{self.key.value}: " if self.key else ""
        return InputError(f"{self.place}: {about}{cause}")

    def key_error(self, cause: str) -> InputError:
        return InputError(f"{(self.key or self).place}: {cause}")

    def expected(self, what: str) -> InputError:
        if isinstance(self.value, str):
            found = repr(self.value if len(self.value) <= 80 else self.value[:77] + "...")
        elif isinstance(self.value, dict):
            found = "a mapping"
        else:
            found = "nothing" if self.value is None else "a list"
        return self.error(f"expected {what}, found {found}")

    def mapping(self) -> "dict[str, Node]":
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.expected("a mapping of `key: value`")
        return self.value

    def child(self, key: str) -> "Node":
        """The value of a mapping's key. An absent one is empty, like a key without a value."""
        return self.mapping().get(key) or Node(None, self.origin, self.line)

    def fields(self, valid: Collection[str], required: Collection[str] = ()) -> "dict[str, Node]":
        """A mapping with only `valid` keys, less those that have no value."""
        for key, node in self.mapping().items():
            if key not in valid:
                raise node.key_error(f"unknown key {key!r}{suggest(key, valid)}")
        given = {key: node for key, node in self.mapping().items() if node.value is not None}
        for key in required:
            if key not in given:
                raise self.error(f"{key!r} is missing")
        return given

    def document(self, valid: Collection[str], required: Collection[str] = ()) -> "dict[str, Node]":
        """The fields of a whole file, which may also state its format's `version`."""
        version = self.mapping().get("version")
        if version and version.integer(1) > FORMAT_VERSION:
            raise version.error(f"this disttest reads format {FORMAT_VERSION}; upgrade disttest")
        return self.fields([*valid, "version"], required)

    def items(self) -> "list[Node]":
        """A list's items. A single value is a list of one."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def text(self, *, empty: bool = False) -> str:
        if isinstance(self.value, dict):
            raise self.error("expected text, found a mapping; quote text that has ': ' or starts with '{'")
        if not isinstance(self.value, str) or not (empty or self.value.strip()):
            raise self.expected("text")
        if "\0" in self.value:
            raise self.error("text cannot hold a NUL character")
        return self.value if empty else self.value.strip()

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def choice(self, valid: Collection[_Word]) -> _Word:
        if (word := self.text()).lower() not in valid:
            raise self.error(f"unknown value {word!r}{suggest(word, valid)}")
        return cast(_Word, word.lower())

    def boolean(self) -> bool:
        if not isinstance(self.value, str) or self.value.strip().lower() not in _BOOLEANS:
            raise self.expected("true or false")
        return _BOOLEANS[self.value.strip().lower()]

    def number(self, what: str = "a number from 0") -> float:
        text = self.value.strip() if isinstance(self.value, str) else ""
        if not (_NUMBER.fullmatch(text) and 0 <= float(text) < math.inf):
            raise self.expected(what)
        return float(text)

    def integer(self, least: int, most: int = 1_000_000, besides: str = "") -> int:
        what = f"{besides}a whole number from {least}"
        number = self.number(what)
        if number < least or not number.is_integer():
            raise self.expected(what)
        if number > most:
            raise self.expected(f"at most {most}")
        return int(number)

    @staticmethod
    def of(data: Any, place: str, key: "Node | None" = None) -> "Node":
        """Python values, such as a mark's keywords, for the readers that YAML files go through."""
        if isinstance(data, Node):
            return data
        if isinstance(data, Mapping):
            values = {str(name): Node.of(item, place, Node(str(name), place)) for name, item in data.items()}
            return Node(values, place, key=key)
        if isinstance(data, list | tuple):
            return Node([Node.of(item, place) for item in data], place, key=key)
        text = str(data).lower() if isinstance(data, bool) else str(data)
        return Node(None if data is None else text, place, key=key, from_float=isinstance(data, float))

    def expanded(self, quote: Callable[[str], str] = str) -> str:
        """Its text with `${NAME}` and `${NAME:-default}` filled in from the environment."""

        def expand(match: re.Match[str]) -> str:
            name, default = match.groups()
            if name not in os.environ and default is None:
                raise self.error(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
            return quote(os.environ.get(name) or default or "")

        return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", expand, self.text(empty=True))


Schema = dict[str, Any]

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?)", re.IGNORECASE)


class Kind(NamedTuple):
    """A kind of value, with its JSON Schema and its reader side by side."""

    schema: Schema
    read: Callable[..., Any]
    """Takes the value's node."""


def one_or_more(schema: Schema, *, least: int = 1) -> Schema:
    """A single value stands for a list of one."""
    return {"anyOf": [schema, {"type": "array", "items": schema, **({"minItems": least} if least else {})}]}


def integer(least: int, most: int = 1_000_000) -> Kind:
    schema = {"type": "integer", "minimum": least, "maximum": most}
    return Kind(schema, lambda node: node.integer(least, most))


def choice(*words: str) -> Kind:
    return Kind({"enum": list(words)}, lambda node: node.choice(words))


def _seconds(node: Node) -> float:
    what = "a time above 0, such as 300, 90s or 5m"
    match = _DURATION.fullmatch(node.value.strip()) if isinstance(node.value, str) else None
    seconds = (
        float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0].lower()] if match else node.number(what)
    )
    if not seconds:
        raise node.expected(what)
    return seconds


SCALAR: Schema = {"type": ["string", "number", "boolean"]}
BOOLEAN = Kind({"type": "boolean"}, Node.boolean)
NUMBER = Kind({"type": "number", "minimum": 0}, Node.number)
_WITH_A_UNIT = {"type": "string", "pattern": r"^[0-9.]+\s*[smh]"}
SECONDS = Kind({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, _WITH_A_UNIT]}, _seconds)
TEXT = Kind({"type": "string", "minLength": 1}, Node.text)
TEXTS = Kind(one_or_more(TEXT.schema, least=0), Node.texts)


def read_pattern(node: Node) -> str:
    if problem := pattern_problem(node.text()):
        raise node.error(problem)
    return node.text()
