"""What earlier runs say about a test: how long it takes, and on which machines it ran or skipped."""

from collections.abc import Sequence
from typing import NamedTuple

from disttest.core.machine import Machine


class Observation(NamedTuple):
    """A test was executed, or skipped itself."""

    machine: Machine | None
    """None where the report names none, or one that was only assumed."""
    seconds: float = 0.0
    skip_reason: str | None = None
    """None where it was executed."""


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
