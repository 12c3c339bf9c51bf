"""Test ids: `path/from/root.py::Class::name[params]@key=value,key=value`.

Ids stay plain strings, since reports hold millions of them.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

Variant = tuple[tuple[str, str], ...]
"""Matrix keys with their values, sorted by key."""

# Parameters end in `]`, which a variant cannot hold, so an `@` inside them is never taken for one.
_PAIR = r"[\w.-]+=[^,@\[\]:/]*"
_VARIANT = re.compile(rf"{_PAIR}(?:,{_PAIR})*")
# Python's default repr, or a bare number in the ranges where 64-bit systems put objects.
_ADDRESS = re.compile(r"(?<=\bat[ _])0x[0-9a-fA-F]{6,16}|0x(?:0000)?[57af][0-9a-f]{11}(?![0-9a-f])")


SESSION_END = "(end of session)"
"""Stands for a test's name in the result of a pytest session that ended badly."""


class IdParts(NamedTuple):
    file: str
    classes: tuple[str, ...]
    name: str
    """The function's name with its parameters. Empty where the id is a whole file."""
    variant: Variant


def session_end_id(owner: str) -> str:
    """`owner` is the session's file, or the name of the suite where it had several."""
    return f"{owner}::{SESSION_END}"


def is_session_end(test_id: str) -> bool:
    """Such a result exists only where a session failed, so it is in no plan and is never missing."""
    return test_id.endswith(SESSION_END)


def make_variant(values: Mapping[str, object]) -> Variant:
    return tuple(sorted((key, str(value)) for key, value in values.items()))


def format_variant(variant: Variant) -> str:
    return ",".join(f"{key}={value}" for key, value in variant)


def with_variant(node: str, variant: Variant) -> str:
    return f"{node}@{format_variant(variant)}" if variant else node


def without_addresses(text: str, stand_in: str = "0x...") -> str:
    """The text with objects' addresses replaced, since they differ from one import to the next."""
    return _ADDRESS.sub(stand_in, text) if "0x" in text else text


def split_variant(test_id: str) -> tuple[str, Variant]:
    """The id as pytest prints it, and its variant."""
    node, at, tail = test_id.rpartition("@")
    if not at or not _VARIANT.fullmatch(tail):
        return test_id, ()
    pairs = (pair.partition("=") for pair in tail.split(","))
    return node, tuple(sorted((key, value) for key, _, value in pairs))


def split_path(test_id: str) -> tuple[str, str]:
    """An id's path, and all that follows it."""
    path, colons, _ = test_id.partition("::")
    path = path if colons else split_variant(test_id)[0]
    return path, test_id[len(path) :]


def split_id(test_id: str) -> IdParts:
    node, variant = split_variant(test_id)
    file, _, rest = node.partition("::")
    # Parameters may hold `::` themselves.
    scoped, bracket, params = rest.partition("[")
    *classes, name = scoped.split("::")
    return IdParts(file, tuple(classes), name + bracket + params, variant)
