"""A fleet plan as a job matrix for GitHub Actions. Each job is one `disttest run`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.ids import with_variant
from disttest.core.machine import Machine
from disttest.core.patterns import EVERYTHING, scope_ends
from disttest.core.plan import PlannedTest
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.runner.plan.fleet.placement import Placement
from disttest.runner.plan.fleet.plan import FleetPlan

MAX_JOB_BYTES = 100_000
"""A job's ids travel in one environment variable, which Linux limits to 128 KiB."""
_MAX_JOBS, _MAX_CHARACTERS = 256, 2**19
"""GitHub's limits on a matrix, and on a job's outputs: 1 MB, which it counts in UTF-16."""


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
        for placement in plan.routed_to(machine):
            manifest = placement.test.source.suite.manifest
            whole = (holder for holder in _holders(placement.test) if len(inside[manifest, holder]) == 1)
            by_suite[manifest].setdefault(next(whole, placement.test.id), []).append(placement)
        for groups in by_suite.values():
            for ids in _batches(list(groups)):
                placements = [placement for text in ids for placement in groups[text]]
                jobs.append(MatrixJob(machine, placements[0].test.source.suite, ids, placements))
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
