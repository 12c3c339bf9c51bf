"""What earlier runs say about a test: how long it takes, and what it needs that no manifest states."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from disttest.config.conditions import Condition, parse_expression
from disttest.model.errors import InputError
from disttest.model.machine import Machine


class Observation(NamedTuple):
    """A test was executed, or skipped itself."""

    machine: Machine | None
    """None where the report names none, or one that was only assumed."""
    seconds: float = 0.0
    skip_reason: str | None = None
    """None where it was executed."""


_NEED = r"(?<!not )(?<!n't )\b(?:needs?|requires?|required|at least|minimum of)\W+(?:at least |>= ?)?"
_GPUS = r"(?:(?:cuda|xpu|gpu|accelerator) devices?|gpus?|accelerators?)\b"
_BF16 = r"\b(?:bf16|bfloat16)\b"
_LACKS = r"(?: is| are)? (?:not available|unavailable|not found)"
# The first that fits counts. They follow the wording of PyTorch's own skip decorators.
_PHRASES = (
    (rf"{_NEED}(\d{{1,4}})\+? (?:or more )?(?:{_GPUS}|devices\b)", "gpus>={}"),
    (r"^needs gpus >= ?(\d{1,4});", "gpus>={}"),  # Our own, for `requires`.
    (r"\bexact world size of (\d{1,4})\b", "world_size={}"),
    (rf"{_NEED}(?:a )?world[ _]size (?:of |>= ?)(?:at least )?(\d{{1,4}})\b", "world_size>={}"),
    (
        rf"{_NEED}{_BF16}|{_BF16}(?: is)? (?:not |un)supported(?! (?:by|for|in|with))",
        "bf16",
    ),
    (rf"{_NEED}(?:fp8|float8)\b", "fp8"),
    (rf"{_NEED}sm_? ?([2-9]\d|1\d\d)\b", "sm>={}"),
    (r"\bnot compiled with (?:the )?(nccl|xccl|gloo|mpi|ucc)\b", "backends={}"),
    (r"\bskipped for rocm\b|\bwork on the rocm stack\b|\bskipifrocm\b", "platform!=rocm"),
    (rf"{_NEED}(?:multi-?|multiple ){_GPUS}", "gpus>=2"),
    (
        rf"{_NEED}(?:an? )?(?:cuda|{_GPUS})\W*$|^\W*(?:cuda|{_GPUS}){_LACKS}",
        "gpus>=1",
    ),
    (rf"^\W*no {_GPUS}(?: available)?\W*$", "gpus>=1"),
)


@lru_cache(maxsize=4096)
def revealed_need(skip_reason: str) -> Condition | None:
    """None where the reason is not one that is understood."""
    text = skip_reason[:500].lower().removeprefix("skipped: ")
    for phrase, need in _PHRASES:
        if match := re.search(phrase, text):
            try:
                return parse_expression(need.format(*match.groups()), "")
            except InputError:
                return None
    return None


def is_alike(one: Machine | None, other: Machine) -> bool:
    if one is None:
        return False
    facts = ("platform", "gpus", "arch", "virtual_gpus")
    return all(getattr(one, fact) == getattr(other, fact) for fact in facts)


def can_stand_in(machine: Machine, earlier: Machine | None) -> bool:
    """Whether `machine` has all that `earlier` had. A newer architecture is not a superset of an older."""
    if earlier is None or (earlier.virtual_gpus and not machine.virtual_gpus):
        return False
    if earlier.platform == "cpu":
        return machine.platform in ("cpu", "cuda")  # Elsewhere even CPU tests carry skips, as skipIfRocm.
    return (machine.platform, machine.arch) == (
        earlier.platform,
        earlier.arch,
    ) and machine.gpus >= earlier.gpus


def seconds_on(machine: Machine, observations: Sequence[Observation]) -> float | None:
    """The mean of the executions on a like machine, else of all. Virtual and real GPUs never mix."""
    executed = [
        seen
        for seen in observations
        if seen.skip_reason is None
        and bool(seen.machine and seen.machine.virtual_gpus) == machine.virtual_gpus
    ]
    nearest = [seen for seen in executed if is_alike(seen.machine, machine)] or executed
    return sum(seen.seconds for seen in nearest) / len(nearest) if nearest else None
