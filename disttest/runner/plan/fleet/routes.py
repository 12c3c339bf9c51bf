"""A fleet's routing as jobs that `disttest run` can execute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from disttest.core.ids import with_variant
from disttest.core.machine import Machine
from disttest.core.patterns import EVERYTHING, scope_ends
from disttest.core.plan import PlannedTest
from disttest.core.suite import Suite
from disttest.runner.plan.fleet.plan import FleetPlan, Placement

# A job's ids travel in one environment variable, which Linux limits to 128 KiB.
MAX_JOB_BYTES = 100_000


class Job(NamedTuple):
    machine: Machine
    suite: Suite
    ids: list[str]
    placements: list[Placement]


def jobs_of(plan: FleetPlan) -> list[Job]:
    """A job names a whole suite, file, class or function where all of it goes to one machine."""
    # For each suite and holder, the jobs of the tests inside; None for those that this suite does not run.
    inside: defaultdict[tuple[Path | None, str], set[str | None]] = defaultdict(set)
    for test in plan.tests:
        planned = (test.placements[test.routed] if test.routed else next(iter(test.placements.values()))).test
        for manifest in test.suites:
            where = test.routed.name if test.routed and manifest == planned.source.suite.manifest else None
            for holder in _holders(planned):
                inside[manifest, holder].add(where)

    jobs: list[Job] = []
    for machine in plan.machines:
        by_suite: defaultdict[Path | None, dict[str, list[Placement]]] = defaultdict(dict)
        for placement in plan.routed_to(machine):
            manifest = placement.test.source.suite.manifest
            whole = (holder for holder in _holders(placement.test) if len(inside[manifest, holder]) == 1)
            by_suite[manifest].setdefault(next(whole, placement.test.id), []).append(placement)
        for groups in by_suite.values():
            for ids in _batches(list(groups)):
                placements = [placement for text in ids for placement in groups[text]]
                jobs.append(Job(machine, placements[0].test.source.suite, ids, placements))
    return jobs


def _holders(test: PlannedTest) -> list[str]:
    return [
        EVERYTHING,
        *(with_variant(test.node[:end], test.source.variant) for end in scope_ends(test.node)),
    ]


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
