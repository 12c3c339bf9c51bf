"""A fleet plan as lines for the terminal, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from disttest.core.machine import Machine
from disttest.core.text import counted, one_line
from disttest.runner.plan.fleet.matrix import github_matrix
from disttest.runner.plan.fleet.placement import Placement
from disttest.runner.plan.fleet.plan import Estimate, FleetPlan, FleetTest, VirtualGain

_SHOWN = 10
_ABSENT = "its file does not define it for this machine"


def fleet_lines(plan: FleetPlan, gains: Mapping[Machine, VirtualGain]) -> Iterator[str]:
    for line in (*_lines(plan), *_virtual_lines(gains)):
        yield " " * (len(line) - len(line.lstrip(" "))) + one_line(line.strip(), 400)


def _lines(plan: FleetPlan) -> Iterator[str]:
    yield f"{counted(len(plan.tests), 'test')}; the machines are assumed from their files, not detected"
    for machine in plan.machines:
        yield ""
        yield from _machine_lines(plan, machine)

    yield ""
    yield "Routed to the cheapest machine"
    width = max(len(machine.name or "") for machine in plan.machines)
    for machine in plan.machines:
        estimate = plan.estimate(machine, plan.routed_to(machine))
        yield f"  {machine.name:<{width}}  {counted(estimate.tests, 'test')}{_time_and_cost(estimate)}"
    if len(plan.machines) > 1 and (
        unpriced := [m.name or "" for m in plan.machines if m.cost_per_hour is None]
    ):
        yield f"  no cost_per_hour for {', '.join(unpriced)}: there, fewer GPUs count as cheaper"

    if unknown := plan.unknown:
        yield ""
        yield f"Needs unknown: {counted(len(unknown), 'test')}, which may skip where they are routed"
        reasons = (test.placements[test.routed].reason for test in unknown if test.routed)
        yield from _tally(
            Counter(reason or "no stated needs, no run on such a machine" for reason in reasons)
        )

    yield ""
    yield f"Nowhere: {counted(len(plan.nowhere), 'test')}"
    groups: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for test in plan.nowhere:
        groups[tuple((machine.name or "", _why_not(test, machine)) for machine in plan.machines)].append(
            test.id
        )
    for why, ids in sorted(groups.items(), key=lambda group: -len(group[1])):
        yield from (f"  {name}: {reason}" for name, reason in why)
        yield from (f"    {test_id}" for test_id in ids[:_SHOWN])
        if len(ids) > _SHOWN:
            yield f"    and {len(ids) - _SHOWN:,} more (--format json has all)"


def _virtual_lines(gains: Mapping[Machine, VirtualGain]) -> Iterator[str]:
    if gains:
        yield ""
        yield "On virtual GPUs, which are not counted above"
    for machine, gain in gains.items():
        yield (
            f"  {machine.name} with --virtual-gpus {gain.gpus} runs {counted(len(gain.tests), 'more test')}, "
            f"{gain.otherwise_nowhere:,} of them otherwise nowhere"
        )


def _machine_lines(plan: FleetPlan, machine: Machine) -> Iterator[str]:
    hardware = f"{machine.gpus} x {machine.gpu_name or 'GPU'}" if machine.gpus else "no GPU"
    yield f"{machine.name} ({machine.platform}, {hardware}{f', {machine.arch}' if machine.arch else ''})"
    placements = plan.on(machine)
    estimate = plan.estimate(machine, placements)
    yield f"  runs {counted(estimate.tests, 'test')}{_time_and_cost(estimate)}"
    if len(plan.machines) > 1 and (alone := _only_here(plan, machine)):
        yield f"  the only machine for {counted(alone, 'test')}"
    if sizes := _world_sizes(placements):
        yield "  world sizes: " + ", ".join(f"{size} ({counted(n, 'test')})" for size, n in sizes.items())
    if reasons := _skip_reasons(plan, machine):
        yield f"  skips {counted(reasons.total(), 'test')}"
        yield from _tally(reasons)


def _tally(reasons: Counter[str]) -> Iterator[str]:
    for reason, count in reasons.most_common(_SHOWN):
        yield f"  {count:>5,}  {reason}"
    if len(reasons) > _SHOWN:
        yield f"         and {counted(len(reasons) - _SHOWN, 'more reason')}"


def _time_and_cost(estimate: Estimate) -> str:
    if not estimate.tests:
        return ""
    if estimate.seconds is None:
        return ", time and cost unknown"
    time = f"{estimate.seconds:.0f} s" if estimate.seconds < 120 else f"{estimate.seconds / 60:.0f} min"
    cost = "unknown" if estimate.cost is None else f"{estimate.cost:.2f}"
    return f", {time}, cost {cost}" + (f" (without {estimate.untimed:,} untimed)" if estimate.untimed else "")


def _why_not(test: FleetTest, machine: Machine) -> str:
    return test.placements[machine].reason if machine in test.placements else _ABSENT


def _skip_reasons(plan: FleetPlan, machine: Machine) -> Counter[str]:
    return Counter(_why_not(test, machine) for test in plan.tests if machine not in test.able)


def _only_here(plan: FleetPlan, machine: Machine) -> int:
    return sum(test.able == [machine] for test in plan.tests)


def _world_sizes(placements: Sequence[Placement]) -> dict[int, int]:
    sizes = Counter(each.test.world_size for each in placements if each.runs and each.test.world_size)
    return dict(sorted(sizes.items()))


def fleet_json(
    plan: FleetPlan, gains: Mapping[Machine, VirtualGain], suite_arguments: Mapping[Path | None, str]
) -> dict[str, Any]:
    return {
        "machines": [
            {
                **machine.to_json(),
                "runs": plan.estimate(machine, plan.on(machine))._asdict(),
                "routed": plan.estimate(machine, plan.routed_to(machine))._asdict(),
                "with_virtual_gpus": gains[machine]._asdict() if machine in gains else None,
                "only_here": _only_here(plan, machine),
                "world_sizes": _world_sizes(plan.on(machine)),
                "skips": [
                    {"reason": why, "tests": n} for why, n in _skip_reasons(plan, machine).most_common()
                ],
            }
            for machine in plan.machines
        ],
        "nowhere": [test.id for test in plan.nowhere],
        "unknown": [test.id for test in plan.unknown],
        "errors": plan.import_errors,
        "tests": [
            {
                "id": test.id,
                "routed": test.routed.name if test.routed else None,
                "machines": {machine.name: _placement_json(test, machine) for machine in plan.machines},
            }
            for test in plan.tests
        ],
        "matrix": github_matrix(plan, suite_arguments),
    }


def _placement_json(test: FleetTest, machine: Machine) -> dict[str, Any]:
    if machine not in test.placements:
        return {
            "runs": False,
            "basis": "absent",
            "reason": _ABSENT,
            "place": None,
            "world_size": None,
            "seconds": None,
        }
    planned, runs, basis, reason, seconds = test.placements[machine]
    return {
        "runs": runs,
        "basis": basis,
        "reason": reason,
        "place": planned.place,
        "world_size": planned.world_size,
        "seconds": seconds,
    }
