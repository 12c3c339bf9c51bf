"""Whether a test would run on a machine, and for how long: by its plan, and by what earlier runs show."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from disttest.core.machine import Machine
from disttest.core.plan import PlannedTest
from disttest.core.skip_reasons import read_reason
from disttest.runner.plan.decisions import facts_of

Basis = Literal["ran", "stated", "unknown", "skiplist", "requirement", "source", "revealed"]


class Observation(NamedTuple):
    """One execution of a test in an earlier run, or one time that it skipped itself."""

    machine: Machine | None
    """None where the report names none, or one that was only assumed."""
    seconds: float = 0.0
    skip_reason: str | None = None
    """None where it was executed."""


class Placement(NamedTuple):
    """One test on one machine."""

    test: PlannedTest
    runs: bool
    basis: Basis
    """Why it is taken to run (ran, stated, unknown) or not to (skiplist, requirement, source, revealed)."""
    reason: str = ""
    seconds: float | None = None


def place(
    test: PlannedTest, machine: Machine, seen: Sequence[Observation], timing: float | None
) -> Placement:
    if test.skip_source in ("skiplist", "requirement"):
        return Placement(test, False, test.skip_source, test.reason)
    if test.place:
        return Placement(test, False, "source", test.reason)
    if test.problem:
        # That happened on the machine that is planning, which says little about the planned one.
        return Placement(test, True, "unknown", f"its file does not load here: {test.problem.message}")

    measured = _seconds_on(machine, seen)
    seconds = timing or None if measured is None else measured
    if any(each.skip_reason is None and _can_stand_in(machine, each.machine) for each in seen):
        return Placement(test, True, "ran", seconds=seconds)

    facts = facts_of(test, machine)
    if test.settings.gpus is not None:
        facts["gpus"] = test.settings.gpus  # All that the test gets to see.
    stated = bool(test.settings.requires) or test.settings.gpus is not None
    doubt = ""
    for earlier, _, reason in seen:
        if reason is None:
            continue
        need = read_reason(reason).need
        if need and "world_size" in need.keys() and test.world_size is None:  # noqa: SIM118
            need = None  # The test picks its own world size.
        if need and not need.holds(facts):
            return Placement(test, False, "revealed", f"{need.unmet(facts)} (it skipped itself: {reason})")
        if _is_alike(earlier, machine):
            return Placement(test, False, "revealed", f"it skipped itself on such a machine: {reason}")
        stated = stated or need is not None
        doubt = doubt if need else f"it skipped itself in an earlier run: {reason}"
    return Placement(test, True, "stated" if stated and not doubt else "unknown", doubt, seconds)


def _is_alike(one: Machine | None, other: Machine) -> bool:
    if one is None:
        return False
    facts = ("platform", "gpus", "arch", "virtual_gpus")
    return all(getattr(one, fact) == getattr(other, fact) for fact in facts)


def _can_stand_in(machine: Machine, earlier: Machine | None) -> bool:
    """Whether `machine` has all that `earlier` had. A newer architecture is not a superset of an older."""
    if earlier is None or (earlier.virtual_gpus and not machine.virtual_gpus):
        return False
    if earlier.platform == "cpu":
        return machine.platform in ("cpu", "cuda")  # Elsewhere even CPU tests carry skips, as skipIfRocm.
    same_kind = (machine.platform, machine.arch) == (earlier.platform, earlier.arch)
    return same_kind and machine.gpus >= earlier.gpus


def _seconds_on(machine: Machine, observations: Sequence[Observation]) -> float | None:
    """The mean of the executions on a like machine, else of all. Virtual and real GPUs never mix."""
    executed = [
        seen
        for seen in observations
        if seen.skip_reason is None
        and bool(seen.machine and seen.machine.virtual_gpus) == machine.virtual_gpus
    ]
    nearest = [seen for seen in executed if _is_alike(seen.machine, machine)] or executed
    return sum(seen.seconds for seen in nearest) / len(nearest) if nearest else None
