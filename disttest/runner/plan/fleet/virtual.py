"""What NVIDIA machines with few GPUs would add with virtual ones. It is never counted as coverage."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from disttest.core.machine import Machine, can_have_virtual_gpus
from disttest.core.plan import PlannedTest
from disttest.runner.hardware.virtual import with_virtual_gpus
from disttest.runner.plan.fleet.plan import FleetPlan, plan_fleet
from disttest.runner.plan.fleet.revealed import Observation

VIRTUAL_GPUS = 4
"""Enough for nearly all of PyTorch's own tests."""


class Gain(NamedTuple):
    gpus: int
    tests: list[str]
    """Those that the machine runs only with virtual GPUs."""
    otherwise_nowhere: int
    """How many of them no machine of the fleet runs on real ones."""


def virtual_twins(machines: Iterable[Machine]) -> dict[Machine, Machine]:
    small = (
        machine for machine in machines if can_have_virtual_gpus(machine) and machine.gpus < VIRTUAL_GPUS
    )
    return {machine: with_virtual_gpus(machine, VIRTUAL_GPUS) for machine in small}


def virtual_gains(
    plan: FleetPlan,
    plans: Mapping[Machine, Sequence[PlannedTest]],
    history: Mapping[str, Sequence[Observation]],
) -> dict[Machine, Gain]:
    """`plans` holds the tests of each twin."""
    covered = {test.id for test in plan.tests if test.routed}
    gains = {}
    for machine, twin in virtual_twins(plan.machines).items():
        own = {test.id for test in plan.tests if machine in test.able}
        there = plan_fleet({twin: plans[twin]}, history, {}).tests
        if more := [test.id for test in there if test.routed and test.id not in own]:
            gains[machine] = Gain(twin.gpus, more, len(set(more) - covered))
    return gains
