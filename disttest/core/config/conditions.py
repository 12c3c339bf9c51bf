"""Conditions: `when`, `requires` and `--expect`.

A condition is any of its mappings; a mapping is all of its keys; a key is any of its values; and a
value is all of its comparisons, which commas separate.
"""

import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from disttest.core.accelerators import backends, platforms
from disttest.core.config.nodes import Node
from disttest.core.errors import InputError
from disttest.core.patterns import fits
from disttest.core.text import nearest, suggest
from disttest.hardware.machine import FACTS

TEST_FACTS = ("backend", "world_size", "nodes")
"""Every test has these, whether its suite's matrix does or not."""
NUMBERS = ("gpus", "sm", "gpu_memory_gb", "world_size", "nodes")
VERSIONS = ("torch", "cuda", "rocm", "python")
FLAGS = ("bf16", "fp8", "virtual_gpus")

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_RELEASE = re.compile(r"v?(\d{1,9}(?:\.\d{1,9})*)([a-z+.-][\w+.*-]*)?", re.ASCII | re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,15}(\.\d+)?", re.ASCII)


def release(version: str) -> tuple[int, ...] | None:
    """`2.13.0a0+git1f3` gives (2, 13, 0). Vendors' versions, such as `6.2.41133-dd7f95766`, defy PEP 440."""
    match = _RELEASE.fullmatch(version)
    return tuple(map(int, match[1].split("."))) if match else None


@dataclass(frozen=True)
class _Comparison:
    """Such as `>=2`. The type of `wanted` says how a fact is compared with it."""

    symbol: str
    wanted: str | float | bool | tuple[int, ...]

    def holds(self, found: Any) -> bool:
        compare, wanted = _OPERATORS[self.symbol], self.wanted
        if isinstance(wanted, bool):
            return found is wanted
        if isinstance(wanted, float):
            return bool(_NUMBER.fullmatch(str(found))) and compare(float(found), wanted)
        if isinstance(wanted, tuple):
            # As many places count as were written, so 2.13.1 is a 2.13.
            digits = release(str(found))
            return digits is not None and compare((digits + (0,) * len(wanted))[: len(wanted)], wanted)
        names = found if isinstance(found, list | tuple) else [found]
        return compare(any(fits(wanted, str(name).lower()) for name in names), True)


@dataclass(frozen=True)
class _Clause:
    """One key of a condition. It holds if all the comparisons of any one value do."""

    key: str
    written: tuple[str | bool, ...]
    values: tuple[tuple[_Comparison, ...], ...]

    def holds(self, facts: Mapping[str, Any]) -> bool:
        found = facts.get(self.key)
        return found is not None and any(all(part.holds(found) for part in value) for value in self.values)

    def narrows(self, other: "_Clause") -> bool:
        """Whether `other` plainly holds wherever this does."""
        return self.key == other.key and all(
            any(set(theirs) <= set(ours) for theirs in other.values) for ours in self.values
        )

    def __str__(self) -> str:
        return f"{self.key} {' or '.join(map(_spell, self.written))}"


@dataclass(frozen=True)
class Condition:
    """A parsed `when` or `requires`. The `facts` that it takes are a machine's, plus a test's matrix keys."""

    alternatives: tuple[tuple[_Clause, ...], ...]

    def holds(self, facts: Mapping[str, Any]) -> bool:
        return any(all(clause.holds(facts) for clause in clauses) for clauses in self.alternatives)

    def holds_on(self, facts: Mapping[str, Any], keys: Collection[str]) -> bool:
        """Whether it holds as far as these keys tell. Clauses about other keys count as true."""
        return any(
            all(clause.holds(facts) for clause in clauses if clause.key in keys)
            for clauses in self.alternatives
        )

    def unmet(self, facts: Mapping[str, Any]) -> str:
        """What was needed and what was found, or an empty string where the condition holds."""
        if self.holds(facts):
            return ""
        failed = [[clause for clause in clauses if not clause.holds(facts)] for clauses in self.alternatives]
        needed = ", or ".join(" and ".join(map(str, clauses)) for clauses in failed)
        keys = dict.fromkeys(clause.key for clauses in failed for clause in clauses)
        found = (
            f"no {key}" if facts.get(key) in (None, [], ()) else f"{key} {_spell(facts[key])}" for key in keys
        )
        return f"needs {needed}; found {', '.join(found)}"

    def keys(self) -> frozenset[str]:
        return frozenset(clause.key for clauses in self.alternatives for clause in clauses)

    def implies(self, other: "Condition") -> bool:
        """True only where it is plain from the spelling that `other` holds whenever this does."""
        return all(
            any(
                all(any(mine.narrows(clause) for mine in ours) for clause in theirs)
                for theirs in other.alternatives
            )
            for ours in self.alternatives
        )

    def to_data(self) -> Any:
        """A mapping, or a list of them, that parses to the same condition."""
        mappings = [
            {c.key: c.written[0] if len(c.written) == 1 else list(c.written) for c in clauses}
            for clauses in self.alternatives
        ]
        return mappings[0] if len(mappings) == 1 else mappings

    def __str__(self) -> str:
        return ", or ".join(" and ".join(map(str, clauses)) or "always" for clauses in self.alternatives)


def parse_condition(data: Any, place: str = "", extra_keys: Collection[str] = ()) -> Condition:
    """`data` is a node or plain values. `extra_keys` are the matrix keys that it may name."""
    node = Node.of(data, place)
    if node.value == []:
        raise node.error("an empty list never holds")
    valid = list(dict.fromkeys((*FACTS, *TEST_FACTS, *extra_keys)))
    alternatives = []
    for mapping in node.items() or [node]:
        if isinstance(mapping.value, str):
            raise mapping.expected('a mapping such as {platform: rocm, gpus: ">=2"}')
        mapping.fields(valid)
        alternatives.append(tuple(_clause(key, value) for key, value in mapping.mapping().items()))
    return Condition(tuple(alternatives))


def parse_expression(text: str, place: str, extra_keys: Collection[str] = ()) -> Condition:
    """A flag's value: `gpus>=4`, `platform=cuda|rocm`, `torch>=2.4,<2.6` or `platform=rocm,gpus>=2`."""
    data: dict[str, Any] = {}
    for part in re.split(r"(?:,|\s+and\s)(?=\s*[A-Za-z_][\w.-]*\s*[=<>!])", text):
        match = re.fullmatch(r"\s*([A-Za-z_][\w.-]*)\s*(?:(?:=(?![=<>])|:)(.*)|([=<>!].*))?", part)
        if not match or (match[2] is None and match[3] is None and match[1].lower() not in FLAGS):
            raise InputError(
                f"{place}: expected a condition such as gpus>=4 or platform=rocm, found {text!r}"
            )
        key = match[1].lower() if match[1].lower() in FACTS else match[1]
        values = (match[3] or ("true" if match[2] is None else match[2])).split("|")
        data[key] = [f"{old},{new}" for old in data[key] for new in values] if key in data else values
    return parse_condition(data, place, extra_keys)


def _clause(key: str, node: Node) -> _Clause:
    items = [replace(item, key=node.key) for item in node.items()]
    if not items:
        raise node.error("has no value")
    # YAML reads a bare >2 as the start of an empty block of text.
    if any(isinstance(item.value, str) and not item.value.strip() for item in items):
        raise node.error('has no value; put a comparison in quotes, as in ">2"')
    if key in FLAGS:
        flags = tuple(item.boolean() for item in items)
        return _Clause(key, flags, tuple((_Comparison("==", flag),) for flag in flags))
    written = tuple(item.text().lower() if key == "platform" else item.text() for item in items)
    return _Clause(key, written, tuple(_comparisons(key, item) for item in items))


def _comparisons(key: str, node: Node) -> tuple[_Comparison, ...]:
    if key in VERSIONS and node.from_float:
        raise node.error("put a version in quotes, since Python reads 2.10 as 2.1")
    parts = tuple(_comparison(key, part.strip(), node) for part in node.text().split(","))
    if key != "backends" and sum(part.symbol == "==" for part in parts) > 1:
        raise node.error(f"a comma means 'and', so {node.text()!r} never holds; for 'or', use a list")
    return parts


def _comparison(key: str, text: str, node: Node) -> _Comparison:
    symbol = next(filter(text.startswith, _OPERATORS), "")
    wanted = " ".join(text.removeprefix(symbol or "=").lower().split())
    symbol = symbol or "=="
    ordered = symbol not in ("==", "!=")
    if key in VERSIONS:
        if (digits := release(wanted)) is None:
            raise node.expected('a version or a comparison, such as "2.10" or ">=2.4,<2.6"')
        return _Comparison(symbol, digits)
    # The values of a manifest's own matrix key may be names or numbers.
    if key in NUMBERS or (ordered and key not in (*FACTS, *TEST_FACTS)):
        wanted = wanted.removeprefix("sm_") if key == "sm" else wanted
        if not _NUMBER.fullmatch(wanted):
            raise node.expected('a number or a comparison, such as 2 or ">=2,<8"')
        if key == "sm" and float(wanted) < 20:
            raise node.error(f"write an SM level without its dot, as 86 for 8.6; found {wanted}")
        return _Comparison(symbol, float(wanted))
    if ordered or not wanted or wanted[0] in "<>=!~":
        raise node.expected('a name, or "!=" and a name, since names have no order')
    if key == "platform" and wanted not in platforms():
        raise node.error(f"unknown platform {wanted!r}{suggest(wanted, platforms())}")
    if key in ("backend", "backends"):
        check_backend(wanted, node)
    return _Comparison(symbol, wanted)


def check_backend(name: str, node: Node) -> None:
    """Refuse a near miss of torch's own backends. Any other name may be a plugin's."""
    close = "nccl" if name.lower() == "rccl" else nearest(name, backends(), cutoff=0.85)
    if close and close != name.lower() and "*" not in name:
        raise node.error(f"unknown backend {name!r}; did you mean {close!r}?")


def _spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " and ".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
