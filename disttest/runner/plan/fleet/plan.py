"""What a fleet of machines can run, and the cheapest machine for each test."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from disttest.core.ids import Variant
from disttest.core.plan import PlannedTest
from disttest.core.skip_reasons import read_reason
from disttest.hardware.machine import Machine, can_have_virtual_gpus
from disttest.runner.plan.decisions import facts_of

Basis = Literal[
    "ran", "stated", "unstated", "unknown", "skiplist", "requirement", "source", "revealed", "absent"
]
_ABSENT = "its file does not define it for this machine"
VIRTUAL_GPUS = 4
"""How many a small NVIDIA machine is assumed to get. It is enough for nearly all of PyTorch's tests."""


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
    basis: Basis
    reason: str = ""
    seconds: float | None = None

    @property
    def runs(self) -> bool:
        """Whether it counts as covered there."""
        return self.basis in ("ran", "stated", "unstated")

    @property
    def may_run(self) -> bool:
        return self.runs or self.basis == "unknown"


def place(
    test: PlannedTest, machine: Machine, seen: Sequence[Observation], timing: float | None
) -> Placement:
    if test.skip_source in ("skiplist", "requirement"):
        return Placement(test, test.skip_source, test.reason)
    if test.place and not test.doubt:
        return Placement(test, "source", test.reason)
    if test.problem:
        # That happened on the machine that is planning, which says little about the planned one.
        return Placement(test, "unknown", f"its file does not load here: {test.problem.message}")

    measured = _seconds_on(machine, seen)
    seconds = timing or None if measured is None else measured
    if any(each.skip_reason is None and _can_stand_in(machine, each.machine) for each in seen):
        return Placement(test, "ran", seconds=seconds)

    facts = facts_of(test, machine)
    if test.settings.gpus is not None:
        facts["gpus"] = test.settings.gpus  # All that the test gets to see.
    stated = test.states_needs or bool(test.settings.requires) or test.settings.gpus is not None
    doubt = test.doubt
    for earlier, _, reason in seen:
        if reason is None:
            continue
        need = read_reason(reason).need
        if need and "world_size" in need.keys() and test.world_size is None:  # noqa: SIM118
            need = None  # The test picks its own world size.
        if need and not need.holds(facts):
            return Placement(test, "revealed", f"{need.unmet(facts)} (it skipped itself: {reason})")
        if _is_alike(earlier, machine):
            return Placement(test, "revealed", f"it skipped itself on such a machine: {reason}")
        stated = stated or need is not None
        doubt = doubt if need else f"it skipped itself in an earlier run: {reason}"
    return Placement(test, "unknown" if doubt else "stated" if stated else "unstated", doubt, seconds)


def _is_alike(one: Machine | None, other: Machine) -> bool:
    facts = ("platform", "gpus", "arch", "virtual_gpus")
    return one is not None and all(getattr(one, fact) == getattr(other, fact) for fact in facts)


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


@dataclass
class FleetTest:
    """One test on all machines."""

    id: str
    placements: dict[Machine, Placement] = field(default_factory=dict)
    suites: set[Path | None] = field(default_factory=set)
    """The manifests that select it."""
    by_file: bool = False
    """Some ids of its file may not exist where they would run, so jobs name only the file."""
    routed: Machine | None = None
    """The machine whose job has it."""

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
    errors: Mapping[str, str] = field(default_factory=dict)
    """Why files failed to import, by their ids."""

    @property
    def nowhere(self) -> list[FleetTest]:
        return [test for test in self.tests if test.routed is None]

    @property
    def unknown(self) -> list[FleetTest]:
        """The tests that no machine is known to run. They have a job, but do not count as covered."""
        return [
            test for test in self.tests if test.routed and test.placements[test.routed].basis == "unknown"
        ]

    def on(self, machine: Machine) -> list[Placement]:
        return [test.placements[machine] for test in self.tests]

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
            other = known.placements.get(machine)
            if other is None or (placement.runs, placement.may_run) > (other.runs, other.may_run):
                known.placements[machine] = placement

    every = [test for planned in plans.values() for test in planned]
    with_tests = {_file_of(test) for test in every if test.node != test.source.file}
    unseen: dict[tuple[Path, Variant], list[FleetTest]] = {
        _file_of(test): [] for test in every if test.known_from != "import" or test.problem
    }
    kept = []
    for known in tests.values():
        test = next(iter(known.placements.values())).test
        if test.node == test.source.file and _file_of(test) in with_tests:
            continue  # The file is represented by its tests.
        known.routed, known.by_file = _cheapest(known), _file_of(test) in unseen
        unseen.get(_file_of(test), []).append(known)
        for machine in plans:
            if machine not in known.placements:
                absent = replace(test, place=None, world_size=None)
                known.placements[machine] = Placement(absent, "absent", _ABSENT)
        kept.append(known)
    for together in unseen.values():
        _gather(together)
    errors = {test.id: test.import_error for test in every if test.import_error}
    return FleetPlan(tuple(plans), tuple(kept), jobs, errors)


def _file_of(test: PlannedTest) -> tuple[Path, Variant]:
    return test.source.path, test.source.variant


def _gather(tests: Sequence[FleetTest]) -> None:
    """Send the tests of a file to as few of their machines as will do, since each runs all of the file."""
    left = [test for test in tests if test.routed]
    while left:
        machines = dict.fromkeys(test.routed for test in left if test.routed)
        best = max(machines, key=lambda machine: sum(machine in _choices(test) for test in left))
        for test in left:
            test.routed = best if best in _choices(test) else test.routed
        left = [test for test in left if test.routed is not best]


def _choices(test: FleetTest) -> list[Machine]:
    """Where no machine is known to run it, those with the most GPUs give it the best chance."""
    perhaps = [machine for machine, placement in test.placements.items() if placement.may_run]
    return test.able or [each for each in perhaps if each.gpus == max(other.gpus for other in perhaps)]


def _cheapest(test: FleetTest) -> Machine | None:
    """By cost, or by the number of GPUs where a price is missing. Ties go to the first machine."""
    able = _choices(test)
    prices = {
        machine: math.inf if machine.cost_per_hour is None else machine.cost_per_hour for machine in able
    }
    if math.inf in prices.values():
        return min(able, key=lambda machine: (machine.gpus, prices[machine]))
    costs = {machine: price * (test.placements[machine].seconds or 0.0) for machine, price in prices.items()}
    return min(able, key=lambda machine: (costs[machine], prices[machine]), default=None)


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
    return {machine: machine.with_virtual_gpus(VIRTUAL_GPUS) for machine in small}


def virtual_gains(
    plan: FleetPlan,
    plans: Mapping[Machine, Sequence[PlannedTest]],
    history: Mapping[str, Sequence[Observation]],
) -> dict[Machine, VirtualGain]:
    """`plans` must hold the tests of each machine's virtual twin."""
    covered = {test.id for test in plan.tests if test.able}
    gains = {}
    for machine, twin in virtual_twins(plan.machines).items():
        own = {test.id for test in plan.tests if machine in test.able}
        there = plan_fleet({twin: plans[twin]}, history, {}).tests
        if more := [test.id for test in there if test.able and test.id not in own]:
            gains[machine] = VirtualGain(twin.gpus, more, len(set(more) - covered))
    return gains
