"""What a run had besides its code: versions and variables by name, and how two such records differ."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from disttest.core.text import one_line
from disttest.hardware.machine import Machine

Environment = Mapping[str, str]
"""Variables are in upper case. Where a run's parts differ, a value has a line for each of theirs."""

UNKNOWN = "(unknown)"
"""A value that was not found out, and so differs from no other."""
_ABSENT = "(none)"
_ALL_OTHERS = "*"
"""In an incomplete record, it stands for every name that the record lacks."""

MACHINE_NAMES = ("torch", "rocm", "cuda", "python", "gpu_name", "arch", "gpus")
DETECTED_NAMES = ("system_rocm", "nccl", "rccl", "driver")
OWN_NAMES = (*MACHINE_NAMES[:3], *DETECTED_NAMES, *MACHINE_NAMES[3:], "torch_commit", "torch_build")
"""Those of neither a package nor a variable, the most telling first."""

_NEAR_TORCH = re.compile(r"torch|triton|ccl|^(nvidia|cuda|rocm|amd|intel|numpy|mkl)")
"""The packages that are named before others."""

ROOM_ON_A_PAGE = 600
"""Characters for `in_brief`, which by default fits a cell of a terminal's table."""

is_variable = re.compile(r"[A-Z][A-Z0-9_]*").fullmatch


class Difference(NamedTuple):
    """A value is None where that side has no such package or variable."""

    name: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        limit = 10 if self.name == "torch_commit" and " " not in f"{self.old}{self.new}" else None
        absent = "unset" if is_variable(self.name) else "none"
        old, new = (absent if value is None else value[:limit] or "''" for value in (self.old, self.new))
        return f"{self.name} {old} -> {new}"


def machine_versions(machine: Machine, torch_commit: str | None) -> dict[str, str]:
    facts = {name: str(value) for name in MACHINE_NAMES if (value := getattr(machine, name)) is not None}
    return {**facts, "torch_commit": torch_commit or UNKNOWN}


def known_environment(
    recorded: Environment, machine: Machine | None, torch_commit: str | None
) -> Environment:
    """A run that recorded none may still have named its machine."""
    return recorded or {_ALL_OTHERS: UNKNOWN, **(machine_versions(machine, torch_commit) if machine else {})}


def _value(environment: Environment, name: str) -> str | None:
    return environment.get(name, environment.get(_ALL_OTHERS)) if environment else UNKNOWN


def merged(parts: Iterable[Environment]) -> Environment:
    """One record for the parts of a run, with each value that any of them had."""
    distinct = list({id(part): part or {_ALL_OTHERS: UNKNOWN} for part in parts}.values())
    if len(distinct) == 1:
        return distinct[0]
    whole = {}
    for name in sorted({name for part in distinct for name in part}):
        texts = (_value(part, name) for part in distinct)
        values = {value for text in texts for value in (_ABSENT if text is None else text).split("\n")}
        whole[name] = UNKNOWN if UNKNOWN in values else "\n".join(sorted(values))
    return whole


def readable(environment: Environment) -> dict[str, str]:
    """The values that are known, as people and programs get them."""
    return {name: value.replace("\n", " or ") for name, value in environment.items() if value != UNKNOWN}


def differences(old: Environment, new: Environment) -> tuple[Difference, ...]:
    """The most telling first: torch and what lies under it, then variables, then other packages."""
    found = []
    for name in {name for name, _ in old.items() ^ new.items()}:
        if UNKNOWN not in (values := (_value(old, name), _value(new, name))):
            found.append(Difference(name, *(value and value.replace("\n", " or ") for value in values)))
    return tuple(sorted(found, key=_rank))


def _rank(difference: Difference) -> tuple[object, ...]:
    name = difference.name
    place = OWN_NAMES.index(name) if name in OWN_NAMES else len(OWN_NAMES)
    return place, not is_variable(name), not _NEAR_TORCH.search(name), None in difference, name


def in_brief(changed: Sequence[Difference], room: int = 160) -> str:
    """`rocm 6.3 -> 6.4, NCCL_PROTO unset -> LL and 3 more`, with as many as fit the room."""
    texts = [one_line(str(each), room) for each in changed]
    del texts[bisect_right(list(accumulate(len(text) + 2 for text in texts)), room + 2) :]
    return ", ".join(texts) + (f" and {more:,} more" if (more := len(changed) - len(texts)) else "")


def changed_json(changed: Iterable[Difference]) -> list[dict[str, str | None]]:
    return [{"name": name, "from": old, "to": new} for name, old, new in changed]
