"""What the runner is told of pytest's items: their marks, where they are defined, and their order."""

import json
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import pytest

from disttest.runner.protocol.events import Item
from disttest.runner.protocol.names import SHARING_MARKS
from disttest.runner.protocol.requests import CaseId
from disttest.runner.worker import fixtures
from disttest.runner.worker.compat.pytest import in_order_of_fixtures
from disttest.runner.worker.compat.torch import shares_ranks
from disttest.runner.worker.pytest.reruns import min_passes

_DEPENDENT = (*SHARING_MARKS, "order")
_MAX_WRAPPERS = 50
_real = cache(os.path.realpath)
_SHUFFLING = ("randomly_reorganize", "random_order_enabled")


def describe(item: pytest.Item, case: CaseId, definitions: bool) -> Item:
    marks = list(item.iter_markers())
    settings = None
    for mark in reversed(marks):
        if mark.name == fixtures.MARK:
            settings = {**(settings or {}), **fixtures.mark_settings(mark)}
    groups = (mark for mark in marks if mark.name == "xdist_group")
    return Item(
        case,
        # Finding the line reads the source, so do it only where an error in our mark may need it.
        line=None if settings is None else (item.location[1] or 0) + 1,
        marks=tuple(sorted({mark.name for mark in marks})),
        settings=settings and json.loads(json.dumps(settings, default=repr)),
        takes_device=fixtures.takes_device(item),
        shares_ranks=shares_ranks(getattr(item, "cls", None)),
        groups=tuple(
            str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in groups
        ),
        min_passes=min_passes(item),
        takes_worker_id="worker_id" in getattr(item, "fixturenames", ()),
        definitions=_definitions(item) if definitions else (),
    )


def _definitions(item: pytest.Item) -> tuple[str, ...]:
    """The places that define the test: its function, all that this wraps, and its classes."""
    if not isinstance(item, pytest.Function):
        return ()
    classes = [node.obj for node in reversed(item.listchain()) if isinstance(node, pytest.Class)]
    owner = (
        next((cls for cls in classes[0].__mro__ if item.originalname in vars(cls)), None) if classes else None
    )
    # A wrapper without `wraps` hides the function, but not its place in its class.
    found = [
        f"{_definition(owner, item)}.{item.originalname}"
        if owner
        else f"{_real(item.path)}::{item.originalname}"
    ]
    function = item.function
    for _ in range(_MAX_WRAPPERS):
        found.append(_definition(function, item))
        if (function := getattr(function, "__wrapped__", None)) is None:
            break
    found += (_definition(base, item) for cls in classes for base in cls.__mro__)
    return tuple(dict.fromkeys(each for each in found if "::" in each))


def _definition(thing: Any, item: pytest.Function) -> str:
    """`file::name` of a function or class. Empty if it has no file, or is the standard library's."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return ""
    # A later test file of the same name may have taken the place of the test's own module.
    home = item.module if module == getattr(item.module, "__name__", None) else sys.modules.get(module)
    file = getattr(home, "__file__", None) or ""
    is_standard = module.partition(".")[0] in ("unittest", "abc", "typing", "functools", "contextlib")
    return f"{_real(file)}::{name}" if file.endswith(".py") and not is_standard else ""


def sort_as_named(items: list[pytest.Item], named: Sequence[str]) -> None:
    """Sort the items as pytest would have collected them from those paths and ids."""
    places = {name: place for place, name in reversed(list(enumerate(named)))}

    def place(item: pytest.Item) -> int:
        parts = [str(item.path), *item.nodeid.partition("[")[0].split("::")[1:]]
        above = ("::".join(parts[:count]) for count in range(1, len(parts) + 1))
        names = (f"{item.path}::{item.nodeid.partition('::')[2]}", *above, *map(str, item.path.parents))
        return min(places.get(name, len(named)) for name in names)

    items.sort(key=place)


def dependence(found: Sequence[pytest.Item], ordered: Sequence[pytest.Item], config: pytest.Config) -> str:
    """What shows that the tests depend on each other. `found` is in the order of the source."""
    for item in ordered:
        if mark := next((mark for mark in item.iter_markers() if mark.name in _DEPENDENT), None):
            return f"{item.nodeid} has the mark `{mark.name}`"
    order = [id(item) for item in ordered]
    kept = set(order)
    if any(map(vars(config.option).get, _SHUFFLING)) or order == [
        id(item) for item in found if id(item) in kept
    ]:
        return ""
    plain = map(in_order_of_fixtures, (found, [item for item in found if id(item) in kept]))
    if all(order != [id(item) for item in each if id(item) in kept] for each in plain):
        return "the project puts them in an order of its own"
    return ""
