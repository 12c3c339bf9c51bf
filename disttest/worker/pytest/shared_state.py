"""Seeing that a test has changed what it shares with later ones: its module, class or a wider fixture."""

from collections.abc import Iterable
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import pytest

from disttest.worker.compat.pytest import wider_fixtures

_MOST_PARTS = 100
_CODE = (FunctionType, ModuleType, type)


class SharedState:
    """Knows the variables of each module and class, so that no fork has to walk all its functions."""

    def __init__(self, items: Iterable[pytest.Item]) -> None:
        owners = {id(owner): owner for item in items for owner in _owners(item)}
        self._names = {
            key: (len(vars(owner)), _variables(vars(owner).items())) for key, owner in owners.items()
        }

    def look(self, item: pytest.Item) -> dict[str, tuple[int, ...]]:
        """Enough to see a variable set, or a container filled."""
        found: dict[str, tuple[int, ...]] = {}
        for owner in _owners(item):
            values, (count, names) = vars(owner), self._names.get(id(owner), (0, []))
            added = islice(reversed(values.items()), max(0, len(values) - count))
            found |= {name: _contents(values.get(name)) for name in (*names, *_variables(added))}
        for name, value in wider_fixtures(item).items():
            attributes = getattr(value, "__dict__", {}) if type(value).__dictoffset__ else {}
            parts = (value, *list(attributes.values())[:_MOST_PARTS])
            found[name] = tuple(number for part in parts for number in _contents(part))
        return found


def _owners(item: pytest.Item) -> list[Any]:
    return [
        owner for owner in (getattr(item, "module", None), getattr(item, "cls", None)) if owner is not None
    ]


def _variables(pairs: Iterable[tuple[str, Any]]) -> list[str]:
    return [
        name
        for name, value in list(pairs)
        if not (name.startswith(("__", "@")) or issubclass(type(value), _CODE))
    ]


def _contents(value: Any) -> tuple[int, ...]:
    inside = value.values() if type(value) is dict else value if type(value) in (list, set) else ()
    return id(value), len(inside), *(map(id, list(inside)) if len(inside) < _MOST_PARTS else ())
