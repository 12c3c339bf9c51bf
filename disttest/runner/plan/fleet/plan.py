"""What a fleet of machines can run, and the cheapest machine for each test."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from disttest.core.machine import Machine, can_have_virtual_gpus
from disttest.core.plan import PlannedTest
from disttest.runner.hardware.virtual import with_virtual_gpus
from disttest.runner.plan.fleet.placement import Observation, Placement, place

VIRTUAL_GPUS = 4
"""How many a small NVIDIA machine is assumed to get. It is enough for nearly all of PyTorch's tests."""


@dataclass
class FleetTest:
    """One test on all machines."""

    id: str
    placements: dict[Machine, Placement] = field(default_factory=dict)
    """A machine is absent if the file does not define the test with that machine's settings."""
    suites: set[Path | None] = field(default_factory=set)
    """The manifests that select it."""
    routed: Machine | None = None
    """The cheapest machine that runs it."""

    @property
    def able(self) -> list[Machine]:
        return [machine for machine, placement in self.placements.items() if placement.runs]


class Estimate(NamedTuple):
    tests: int
    untimed: int
    """Tests without a known duration, which `seconds` and `cost` leave out."""
    seconds: float | None
    cost: float | None


@dataclass(frozen=True)
class FleetPlan:
    machines: tuple[Machine, ...]
    tests: tuple[FleetTest, ...]
    jobs: int = 1

    @property
    def nowhere(self) -> list[FleetTest]:
        return [test for test in self.tests if test.routed is None]

    @property
    def unknown(self) -> list[FleetTest]:
        """The tests that may skip where they are routed, since their needs are unknown."""
        return [
            test for test in self.tests if test.routed and test.placements[test.routed].basis == "unknown"
        ]

    @property
    def import_errors(self) -> dict[str, str]:
        planned = (placement.test for test in self.tests for placement in test.placements.values())
        return {test.id: test.import_error for test in planned if test.import_error}

    def on(self, machine: Machine) -> list[Placement]:
        return [test.placements[machine] for test in self.tests if machine in test.placements]

    def routed_to(self, machine: Machine) -> list[Placement]:
        return [test.placements[machine] for test in self.tests if test.routed is machine]

    def estimate(self, machine: Machine, placements: Sequence[Placement]) -> Estimate:
        running = [placement for placement in placements if placement.runs]
        timed = [placement.seconds for placement in running if placement.seconds is not None]
        if running and not timed:
            return Estimate(len(running), len(running), None, None)
        seconds = max([sum(timed) / self.jobs, *timed])
        cost = None if machine.cost_per_hour is None else seconds / 3600 * machine.cost_per_hour
        return Estimate(len(running), len(running) - len(timed), seconds, cost)


def plan_fleet(
    plans: Mapping[Machine, Sequence[PlannedTest]],
    history: Mapping[str, Sequence[Observation]],
    timings: Mapping[str, float],
    jobs: int = 1,
) -> FleetPlan:
    """`plans` holds each machine's tests. One that several suites select counts once."""
    tests: dict[tuple[str, Path], FleetTest] = {}
    for machine, planned in plans.items():
        for test in planned:
            placement = place(test, machine, history.get(test.id, ()), timings.get(test.id))
            known = tests.setdefault((test.id, test.source.path), FleetTest(test.id))
            known.suites.add(test.source.suite.manifest)
            if machine not in known.placements or (placement.runs and not known.placements[machine].runs):
                known.placements[machine] = placement

    imported = {
        (t.source.path, t.source.variant) for each in plans.values() for t in each if t.node != t.source.file
    }
    kept = []
    for known in tests.values():
        known.routed = _cheapest(known)
        test = next(iter(known.placements.values())).test
        # A file that imports only for some machines is represented by its tests.
        if (
            known.routed
            or test.node != test.source.file
            or (test.source.path, test.source.variant) not in imported
        ):
            kept.append(known)
    return FleetPlan(tuple(plans), tuple(kept), jobs)


def _cheapest(test: FleetTest) -> Machine | None:
    """By cost, or by the number of GPUs where a price is missing. Ties go to the first machine."""
    able = test.able
    if any(machine.cost_per_hour is None for machine in able):
        return min(able, key=lambda machine: (machine.gpus, _price(machine)))

    def cost(machine: Machine) -> tuple[float, float]:
        return _price(machine) * (test.placements[machine].seconds or 0.0), _price(machine)

    return min(able, key=cost, default=None)


def _price(machine: Machine) -> float:
    return math.inf if machine.cost_per_hour is None else machine.cost_per_hour


class VirtualGain(NamedTuple):
    """What a machine would add with virtual GPUs. It never counts as coverage."""

    gpus: int
    tests: list[str]
    """Those that the machine runs only with virtual GPUs."""
    otherwise_nowhere: int
    """How many of them no machine of the fleet runs on real ones."""


def virtual_twins(machines: Iterable[Machine]) -> dict[Machine, Machine]:
    """Each NVIDIA machine with few GPUs, and the same machine with virtual ones."""
    small = (
        machine for machine in machines if can_have_virtual_gpus(machine) and machine.gpus < VIRTUAL_GPUS
    )
    return {machine: with_virtual_gpus(machine, VIRTUAL_GPUS) for machine in small}


def virtual_gains(
    plan: FleetPlan,
    plans: Mapping[Machine, Sequence[PlannedTest]],
    history: Mapping[str, Sequence[Observation]],
) -> dict[Machine, VirtualGain]:
    """`plans` must hold the tests of each machine's virtual twin."""
    covered = {test.id for test in plan.tests if test.routed}
    gains = {}
    for machine, twin in virtual_twins(plan.machines).items():
        own = {test.id for test in plan.tests if machine in test.able}
        there = plan_fleet({twin: plans[twin]}, history, {}).tests
        if more := [test.id for test in there if test.routed and test.id not in own]:
            gains[machine] = VirtualGain(twin.gpus, more, len(set(more) - covered))
    return gains
