"""Telling the cases of a test function apart, and finding each again in another import.

An id does not do that. Two cases may share one, and parameters from a set come in another order each time.
"""

import enum
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

import pytest

from disttest.core.ids import without_addresses
from disttest.runner.protocol.events import Verdict
from disttest.runner.protocol.requests import CaseId
from disttest.runner.worker.compat.pytest import parameters_of

_DEPTH = 4
_WIDTH = 64
"""A parameter is described to this depth and for this many items, so that a large one stays cheap."""


def _describe(value: object, depth: int = _DEPTH) -> str:
    """A text that is the same for equal values in any interpreter, as far as is cheap. It reads no tensor."""
    kind = type(value)
    if isinstance(value, str | bytes):
        return repr(value[:1000])
    if value is None or isinstance(value, int | float | complex | enum.Enum):
        return repr(value)
    if depth == 0:
        return kind.__name__
    if isinstance(value, set | frozenset):
        return str(sorted(_describe(each, depth - 1) for each in value))
    if isinstance(value, list | tuple | Mapping):
        parts = value.items() if isinstance(value, Mapping) else value
        return str([_describe(each, depth - 1) for each in islice(parts, _WIDTH)])
    if hasattr(kind, "shape"):
        return f"{kind.__name__} {getattr(value, 'shape', '')} {getattr(value, 'dtype', '')}"
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__qualname__} {getattr(getattr(value, '__code__', None), 'co_firstlineno', '')}"
    if fields := getattr(value, "__dict__", None):
        return kind.__name__ + _describe(fields, depth - 1)
    return without_addresses(repr(value))


def _fingerprint(item: pytest.Item) -> str:
    try:
        text = [_describe(pair) for pair in parameters_of(item).items()]
    except Exception:  # Parameters are the project's objects, and may be broken on purpose.
        return ""
    return hashlib.blake2s(ascii(text).encode(), digest_size=6).hexdigest() if text else ""


class Cases:
    """The items of one session. No two of their cases have the same path and name."""

    def __init__(self, items: Iterable[pytest.Item]) -> None:
        self._cases: dict[int, CaseId] = {}
        self._by_name: dict[tuple[str, str], pytest.Item] = {}
        self._by_function: dict[tuple[str, str], list[pytest.Item]] = {}
        self._dropped: set[int] = set()
        uses: Counter[tuple[str, str]] = Counter()
        for item in items:
            path, name = str(item.path), item.nodeid.partition("::")[2] or item.name
            uses[path, name] += 1
            if (number := uses[path, name]) > 1:
                name = f"{name[:-1]}#{number}]" if name.endswith("]") else f"{name}[#{number}]"
            siblings = self._by_function.setdefault(CaseId(path, name).function, [])
            self._cases[id(item)] = CaseId(path, name, _fingerprint(item), len(siblings))
            self._by_name[path, name] = item
            siblings.append(item)

    def of(self, item: pytest.Item) -> CaseId:
        return self._cases[id(item)]

    def drop(self, item_ids: set[int]) -> None:
        """Note the items that a hook has taken out after the selection."""
        self._dropped = item_ids

    def why_missing(self, case: CaseId) -> Verdict:
        if self._find(case):
            return Verdict("skipped", "a hook took it out when the collection finished")
        return Verdict(
            "failed", "this import of the file has no such test; do its names change from run to run?"
        )

    def find(self, case: CaseId) -> pytest.Item | None:
        return None if id(item := self._find(case)) in self._dropped else item

    def _find(self, case: CaseId) -> pytest.Item | None:
        """The item with those parameters. Where each import draws its own, the one in the same place."""
        named = self._by_name.get((case.path, case.name))
        if named and self.of(named).fingerprint == case.fingerprint:
            return named
        siblings = self._by_function.get(case.function, [])
        in_place = siblings[case.position : case.position + 1]
        equal = [item for item in (*in_place, *siblings) if self.of(item).fingerprint == case.fingerprint]
        return next(iter((*equal, *([named] if named else in_place))), None)
