"""What a fleet of machines can run, and the cheapest machine for each test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from disttest.core.machine import Machine
from disttest.core.plan import PlannedTest
from disttest.core.skiplists.reasons import read_reason
from disttest.runner.plan.decisions import facts_of
from disttest.runner.plan.fleet.revealed import Observation, can_stand_in, is_alike, seconds_on

Basis = Literal["ran", "stated", "unknown", "skiplist", "requirement", "source", "revealed"]


class Placement(NamedTuple):
    """One test on one machine."""

    test: PlannedTest
    runs: bool
    basis: Basis
    """Why it is taken to run (ran, stated, unknown) or not to (skiplist, requirement, source, revealed)."""
    reason: str = ""
    seconds: float | None = None


@dataclass
class FleetTest:
    id: str
    placements: dict[Machine, Placement] = field(default_factory=dict)
    """Without the machines for whose settings its file does not define it."""
    suites: set[Path | None] = field(default_factory=set)
    """The manifests that select it."""
    routed: Machine | None = None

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
        """Tests that nothing rules out on their machine, and nothing vouches for."""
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
            placement = _place(test, machine, history.get(test.id, ()), timings.get(test.id))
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


def _place(
    test: PlannedTest, machine: Machine, seen: Sequence[Observation], timing: float | None
) -> Placement:
    if test.skip_source in ("skiplist", "requirement"):
        return Placement(test, False, test.skip_source, test.reason)
    if test.place:
        return Placement(test, False, "source", test.reason)
    if test.problem:
        # That happened on the machine that is planning, which says little about the planned one.
        return Placement(test, True, "unknown", f"its file does not load here: {test.problem.message}")

    measured = seconds_on(machine, seen)
    seconds = timing or None if measured is None else measured
    if any(each.skip_reason is None and can_stand_in(machine, each.machine) for each in seen):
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
        if is_alike(earlier, machine):
            return Placement(test, False, "revealed", f"it skipped itself on such a machine: {reason}")
        stated = stated or need is not None
        doubt = doubt if need else f"it skipped itself in an earlier run: {reason}"
    return Placement(test, True, "stated" if stated and not doubt else "unknown", doubt, seconds)


def _cheapest(test: FleetTest) -> Machine | None:
    """Ties go to the machine that was given first."""
    able = test.able
    if any(machine.cost_per_hour is None for machine in able):
        return min(able, key=lambda machine: (machine.gpus, _price(machine)))

    def cost(machine: Machine) -> tuple[float, float]:
        return _price(machine) * (test.placements[machine].seconds or 0.0), _price(machine)

    return min(able, key=cost, default=None)


def _price(machine: Machine) -> float:
    return math.inf if machine.cost_per_hour is None else machine.cost_per_hour
