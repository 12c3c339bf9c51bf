"""The kinds of value that keys take, each with its reader and its JSON Schema side by side."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from disttest.core.config.nodes import Node
from disttest.core.patterns import pattern_problem

Schema = dict[str, Any]

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?)", re.IGNORECASE)


class Kind(NamedTuple):
    schema: Schema
    read: Callable[[Node, Collection[str]], Any]
    """Takes the value's node, and the keys of the manifest's matrix."""


def kind(schema: Schema, read: Callable[[Node], Any]) -> Kind:
    return Kind(schema, lambda node, matrix_keys: read(node))


def one_or_more(schema: Schema, *, least: int = 1) -> Schema:
    """A single value stands for a list of one."""
    return {"anyOf": [schema, {"type": "array", "items": schema, **({"minItems": least} if least else {})}]}


def integer(least: int, most: int = 1_000_000) -> Kind:
    return kind(
        {"type": "integer", "minimum": least, "maximum": most}, lambda node: node.integer(least, most)
    )


def choice(*words: str) -> Kind:
    return kind({"enum": list(words)}, lambda node: node.choice(words))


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
BOOLEAN = kind({"type": "boolean"}, Node.boolean)
NUMBER = kind({"type": "number", "minimum": 0}, Node.number)
SECONDS = kind(
    {
        "anyOf": [
            {"type": "number", "exclusiveMinimum": 0},
            {"type": "string", "pattern": r"^[0-9.]+\s*[smh]"},
        ]
    },
    _seconds,
)
TEXT = kind({"type": "string", "minLength": 1}, Node.text)
TEXTS = kind(one_or_more(TEXT.schema, least=0), Node.texts)


def read_pattern(node: Node) -> str:
    if problem := pattern_problem(node.text()):
        raise node.error(problem)
    return node.text()
