"""A fleet plan as lines for the terminal, as JSON, and as a job matrix for GitHub Actions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.ids import with_variant
from disttest.core.patterns import EVERYTHING, scope_ends
from disttest.core.plan import PlannedTest
from disttest.core.suite import Suite
from disttest.core.text import counted, one_line
from disttest.hardware.machine import Machine
from disttest.runner.plan.fleet.plan import Estimate, FleetPlan, FleetTest, Placement, VirtualGain

_SHOWN = 10
MAX_JOB_BYTES = 100_000
"""A job's ids travel in one environment variable, which Linux limits to 128 KiB."""
_MAX_JOBS, _MAX_CHARACTERS = 256, 2**19
"""GitHub's limits on a matrix, and on a job's outputs: 1 MB, which it counts in UTF-16."""


def fleet_lines(plan: FleetPlan, gains: Mapping[Machine, VirtualGain]) -> Iterator[str]:
    for line in _lines(plan, gains):
        yield " " * (len(line) - len(line.lstrip(" "))) + one_line(line.strip(), 400)


def _lines(plan: FleetPlan, gains: Mapping[Machine, VirtualGain]) -> Iterator[str]:
    yield f"{counted(len(plan.tests), 'test')}; the machines are assumed from their files, not detected"
    origins = Counter(_known_from(test) for test in plan.tests)
    for origin, words in (("report", "reports"), ("source", "the source, one for each function")):
        if origins[origin]:
            yield f"  {origins[origin]:,} not defined on this machine, and taken from {words}"
    for machine in plan.machines:
        yield ""
        yield from _machine_lines(plan, machine)

    yield ""
    yield "Routed to the cheapest machine"
    width = max(len(machine.name or "") for machine in plan.machines)
    for machine in plan.machines:
        estimate = plan.estimate(machine, plan.routed_to(machine))
        yield f"  {machine.name:<{width}}  {counted(estimate.tests, 'test')}{_time_and_cost(estimate)}"
    unpriced = [machine.name or "" for machine in plan.machines if machine.cost_per_hour is None]
    if unpriced and len(plan.machines) > 1:
        yield f"  no cost_per_hour for {', '.join(unpriced)}: there, fewer GPUs count as cheaper"

    if unknown := plan.unknown:
        yield ""
        yield f"Needs unknown: {counted(len(unknown), 'test')}, in the jobs but not counted as covered"
        yield from _by_reasons(unknown, lambda test: [test.routed] if test.routed else [])
        yield "  Give --from a report of a run on such a machine to settle them."

    yield ""
    yield f"Nowhere: {counted(len(plan.nowhere), 'test')}"
    yield from _by_reasons(plan.nowhere, lambda _: plan.machines)

    if gains:
        yield ""
        yield "On virtual GPUs, which are not counted above"
    for machine, gain in gains.items():
        yield (
            f"  {machine.name} with --virtual-gpus {gain.gpus} runs {counted(len(gain.tests), 'more test')}, "
            f"{gain.otherwise_nowhere:,} of them otherwise nowhere"
        )


def _by_reasons(
    tests: Sequence[FleetTest], machines: Callable[[FleetTest], Sequence[Machine]]
) -> Iterator[str]:
    groups: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for test in tests:
        reasons = tuple(f"  {each.name}: {test.placements[each].reason}" for each in machines(test))
        groups[reasons].append(test.id)
    for reasons, ids in sorted(groups.items(), key=lambda group: -len(group[1])):
        yield from reasons
        yield from (f"    {test_id}" for test_id in ids[:_SHOWN])
        if len(ids) > _SHOWN:
            yield f"    and {len(ids) - _SHOWN:,} more (--format json has all)"


def _machine_lines(plan: FleetPlan, machine: Machine) -> Iterator[str]:
    hardware = f"{machine.gpus} x {machine.gpu_name or 'GPU'}" if machine.gpus else "no GPU"
    yield f"{machine.name} ({machine.platform}, {hardware}{f', {machine.arch}' if machine.arch else ''})"
    placements = plan.on(machine)
    estimate = plan.estimate(machine, placements)
    yield f"  runs {counted(estimate.tests, 'test')}{_time_and_cost(estimate)}"
    if unstated := sum(each.basis == "unstated" for each in placements):
        yield f"  no need is stated for {unstated:,} of them"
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


def _skip_reasons(plan: FleetPlan, machine: Machine) -> Counter[str]:
    return Counter(placement.reason for placement in plan.on(machine) if not placement.may_run)


def _known_from(test: FleetTest) -> str:
    return next(iter(test.placements.values())).test.known_from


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
        "errors": plan.errors,
        "tests": [
            {
                "id": test.id,
                "known_from": _known_from(test),
                "routed": test.routed.name if test.routed else None,
                "machines": {each.name: _placement_json(test.placements[each]) for each in plan.machines},
            }
            for test in plan.tests
        ],
        "matrix": github_matrix(plan, suite_arguments),
    }


def _placement_json(placement: Placement) -> dict[str, Any]:
    planned, basis, reason, seconds = placement
    return {
        "runs": placement.runs,
        "basis": basis,
        "reason": reason,
        "place": planned.place,
        "world_size": planned.world_size,
        "seconds": seconds,
    }


class MatrixJob(NamedTuple):
    machine: Machine
    suite: Suite
    ids: list[str]
    placements: list[Placement]


def github_matrix(plan: FleetPlan, suite_arguments: Mapping[Path | None, str]) -> dict[str, Any]:
    """`suite_arguments` has, for each manifest, the value of `--suite` that finds it."""
    names: Counter[str] = Counter()
    include = []
    for job in jobs_of(plan):
        name = f"{job.suite.name}-{job.machine.name}"
        names[name] += 1
        include.append(
            {
                "name": name if names[name] == 1 else f"{name}-{names[name]}",
                "machine": job.machine.name,
                "suite": suite_arguments[job.suite.manifest],
                "expect": expectation(job.machine),
                "tests": len(job.placements),
                "ids": "\n".join(job.ids),
            }
        )
    return {"include": include}


def matrix_warnings(plan: FleetPlan, jobs: int, characters: int) -> Iterator[str]:
    """What a matrix of this size leaves out, which its JSON cannot say."""
    if plan.nowhere:
        yield f"no job runs {counted(len(plan.nowhere), 'test')}, such as {plan.nowhere[0].id}"
    if plan.unknown:
        yield f"the needs of {counted(len(plan.unknown), 'test')} are unknown; they may skip in their job"
    if jobs > _MAX_JOBS or characters > _MAX_CHARACTERS:
        yield f"GitHub takes at most {_MAX_JOBS} jobs and 1 MB; plan fewer suites at a time"


def jobs_of(plan: FleetPlan) -> list[MatrixJob]:
    """A job names a whole suite, file, class or function where all of it goes to one machine."""
    # For each folder, file or class of a suite, the machines of its tests. None: this suite does not run one.
    inside: defaultdict[tuple[Path | None, str], set[str | None]] = defaultdict(set)
    for test in plan.tests:
        planned = (test.placements[test.routed] if test.routed else next(iter(test.placements.values()))).test
        for manifest in test.suites:
            where = test.routed.name if test.routed and manifest == planned.source.suite.manifest else None
            for holder in _holders(planned):
                inside[manifest, holder].add(where)

    jobs: list[MatrixJob] = []
    for machine in plan.machines:
        by_suite: defaultdict[Path | None, dict[str, list[Placement]]] = defaultdict(dict)
        for test in (each for each in plan.tests if each.routed is machine):
            planned = (placement := test.placements[machine]).test
            manifest, holders = planned.source.suite.manifest, _holders(planned)
            smallest = (
                with_variant(planned.source.file, planned.source.variant) if test.by_file else planned.id
            )
            whole = (each for each in holders if each == smallest or len(inside[manifest, each]) == 1)
            by_suite[manifest].setdefault(next(whole, smallest), []).append(placement)
        for groups in by_suite.values():
            for ids in _batches(list(groups)):
                placements = [placement for text in ids for placement in groups[text]]
                jobs.append(MatrixJob(machine, placements[0].test.source.suite, ids, placements))
    return jobs


def _holders(test: PlannedTest) -> list[str]:
    scopes = (test.node[:end] for end in scope_ends(test.node))
    return [EVERYTHING, *(with_variant(scope, test.source.variant) for scope in scopes)]


def _batches(ids: Sequence[str]) -> Iterator[list[str]]:
    start = size = 0
    for position, text in enumerate(ids):
        length = len(text.encode(errors="replace")) + 1
        if size and size + length > MAX_JOB_BYTES:
            yield list(ids[start:position])
            start, size = position, 0
        size += length
    yield list(ids[start:])


def expectation(machine: Machine) -> str:
    """A value for `run --expect` that a runner with less than the planned hardware fails."""
    parts = [f"platform={machine.platform}"] if machine.gpus else []
    parts.append(f"gpus>={machine.gpus}")
    if machine.arch:
        parts.append(f"sm>={machine.sm}" if machine.sm else f"arch={machine.arch}")
    return ",".join(parts)
