"""Where a test is written, which its id does not tell once a class is inherited or generated."""

import os
import sys
from functools import cache
from typing import Any

import pytest

_MAX_WRAPPERS = 50


def definitions_of(item: pytest.Item) -> tuple[str, ...]:
    """The places that define the test: its function, all that this wraps, and its classes."""
    if not isinstance(item, pytest.Function):
        return ()
    classes = [node.obj for node in reversed(item.listchain()) if isinstance(node, pytest.Class)]
    owner = (
        next((cls for cls in classes[0].__mro__ if item.originalname in vars(cls)), None) if classes else None
    )
    # A wrapper without `wraps` hides the function, but not its place in its class.
    found = [
        f"{_definition(owner)}.{item.originalname}" if owner else f"{_real(item.path)}::{item.originalname}"
    ]
    function = item.function
    for _ in range(_MAX_WRAPPERS):
        found.append(_definition(function))
        if (function := getattr(function, "__wrapped__", None)) is None:
            break
    found += (_definition(base) for cls in classes for base in cls.__mro__)
    return tuple(dict.fromkeys(each for each in found if "::" in each))


def _definition(thing: Any) -> str:
    """`file::name` of a function or class. Empty if it has no file, or is the standard library's."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_standard = module.partition(".")[0] in ("unittest", "abc", "typing", "functools", "contextlib")
    return f"{_real(file)}::{name}" if file.endswith(".py") and not is_standard else ""


@cache
def _real(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(path)
