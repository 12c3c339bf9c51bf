"""What the marks, fixtures and order of a session's items mean to the runner."""

import json
import os
import platform
import sys
from collections.abc import Sequence
from typing import Any

import pytest

from disttest import fixtures
from disttest.protocol.events import Item, Reruns
from disttest.protocol.requests import Case
from disttest.worker.compat.pytest import in_order_of_fixtures
from disttest.worker.compat.torch import shares_ranks
from disttest.worker.pytest.origins import origins_of

_DEPENDENT = ("dependency", "depends", "incremental", "order")


def describe(item: pytest.Item, case: Case, reruns: int | None, origins: bool) -> Item:
    """`reruns` is the number for tests without a `flaky` mark, and None where no plugin knows that mark."""
    marks = list(item.iter_markers())
    settings = None
    for mark in reversed(marks):
        if mark.name == fixtures.MARK:
            settings = {**(settings or {}), **fixtures.mark_settings(mark)}
    groups = (
        mark.args[0] if mark.args else mark.kwargs.get("name", "default")
        for mark in item.iter_markers("xdist_group")
    )
    return Item(
        case,
        # Finding it reads the source, so only where an error in a mark may need it.
        line=None if settings is None else (item.location[1] or 0) + 1,
        marks=tuple(sorted({mark.name for mark in marks})),
        settings=settings and json.loads(json.dumps(settings, default=repr)),
        takes_device=fixtures.takes_device(item),
        shares_ranks=shares_ranks(getattr(item, "cls", None)),
        locks=tuple(f"xdist_group {group}" for group in groups),
        alone=any(mark.name == "serial" for mark in marks),
        takes_worker_id="worker_id" in getattr(item, "fixturenames", ()),
        reruns=None if reruns is None else _reruns(item, reruns),
        origins=origins_of(item) if origins else (),
    )


def _reruns(item: pytest.Item, default: int) -> Reruns | None:
    mark, option = item.get_closest_marker("flaky"), item.config.option
    given: dict[str, Any] = (
        dict(zip(("reruns", "reruns_delay"), mark.args, strict=False), **mark.kwargs) if mark else {}
    )
    count = given.get("reruns", given.get("max_runs", 2) - 1) if mark else default
    condition = given.get("condition", True)
    if isinstance(condition, str):  # As in `skipif`.
        names = {"os": os, "sys": sys, "platform": platform, "config": item.config}
        condition = eval(condition, {**names, **getattr(getattr(item, "obj", None), "__globals__", {})})
    if not count or not condition:
        return None
    only, excluded = (
        _patterns(given.get(name, getattr(option, name, None))) for name in ("only_rerun", "rerun_except")
    )
    return Reruns(
        int(count),
        only,
        excluded,
        float(given.get("reruns_delay") or getattr(option, "reruns_delay", 0) or 0),
    )


def _patterns(given: Any) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | type) else given or ()
    return tuple(getattr(each, "__name__", str(each)) for each in listed)


def is_shuffled(config: pytest.Config) -> bool:
    option = config.option
    return bool(
        getattr(option, "randomly_reorganize", False) or getattr(option, "random_order_enabled", False)
    )


def dependence(found: Sequence[pytest.Item], ordered: Sequence[pytest.Item]) -> str:
    """What shows that the tests depend on each other. `found` is in the order of the source."""
    for item in ordered:
        if mark := next((mark for mark in item.iter_markers() if mark.name in _DEPENDENT), None):
            return f"{item.nodeid} has the mark `{mark.name}`"
    order = [id(item) for item in ordered]
    kept = set(order)
    plain = (
        found,
        in_order_of_fixtures(found),
        in_order_of_fixtures([item for item in found if id(item) in kept]),
    )
    if all(order != [id(item) for item in each if id(item) in kept] for each in plain):
        return "the project puts them in an order of its own"
    return ""
