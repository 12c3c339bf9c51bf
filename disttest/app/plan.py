"""The one path from a RunSpec to a plan: `read_inputs`, then detect, collect and decide.

    inputs = read_inputs(spec)
    with open_session(inputs) as session:
        plan = make_plan(inputs, session)

A command that decides in its own way stops after `collect`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from disttest.app.inputs import Inputs
from disttest.model.errors import CannotRun, NothingSelected
from disttest.model.ids import split_id, with_variant
from disttest.model.machine import Machine
from disttest.model.plan import CollectedFile, Plan, PlannedTest
from disttest.model.suite import Source
from disttest.planning.decisions import decide, sources_of
from disttest.planning.selection import ids_in
from disttest.planning.shards import parse_shard, select_shard
from disttest.planning.timings import timings_for
from disttest.runner.observer import Observer
from disttest.runner.session import Session
from disttest.support.text import counted
from disttest.support.textfile import shown


class Collection(NamedTuple):
    machine: Machine
    files: list[CollectedFile]
    unopened: list[Source]
    """Those that `keep` turned down."""


def open_session(inputs: Inputs, observer: Observer | None = None) -> Session:
    return Session(inputs.suites, inputs.spec.jobs or inputs.project.defaults.jobs, observer)


def collect(inputs: Inputs, session: Session, keep: Callable[[Source], bool] | None = None) -> Collection:
    """Detect this machine, unless one is assumed, and import the test files."""
    if inputs.expectations:
        facts = session.detect().facts()
        if unmet := [text for condition in inputs.expectations if (text := condition.unmet(facts))]:
            raise CannotRun(f"this is not the expected machine: {'; '.join(unmet)}")
    return collect_for(inputs, session, [inputs.assumed or session.detect()], keep)[0]


def collect_for(
    inputs: Inputs,
    session: Session,
    machines: Sequence[Machine],
    keep: Callable[[Source], bool] | None = None,
) -> list[Collection]:
    """Machines mostly give a file the same settings, and then share its import."""
    sources = [
        [source for suite, files in inputs.files for source in sources_of(suite, files, machine, inputs.ids)]
        for machine in machines
    ]
    wanted = list(dict.fromkeys(s for group in sources for s in group if keep is None or keep(s)))
    found = dict(zip(wanted, session.collect(wanted, cold=inputs.spec.cold), strict=True))
    return [
        Collection(
            machine,
            [replace(found[source], source=source) for source in group if source in found],
            [source for source in group if source not in found],
        )
        for machine, group in zip(machines, sources, strict=True)
    ]


def make_plan(inputs: Inputs, session: Session) -> Plan:
    spec = inputs.spec
    # Ids are checked against all the files that they name, so then none is spared.
    needed = set() if inputs.ids else {split_id(test_id).file for test_id in spec.only}
    machine, files, _ = collect(inputs, session, (lambda source: source.file in needed) if needed else None)
    tests, warnings = decide(
        files,
        machine,
        inputs.skiplists,
        suites=() if spec.only else inputs.suites,
        ids=inputs.ids,
        keyword=spec.keyword,
        timeout=spec.timeout,
        only_listed=spec.only_listed,
    )
    if spec.only:
        tests = _narrowed(tests, set(spec.only))
        warnings += _gone(spec.only, files)
    if not tests:
        count = sum(len(file.tests) for file in files)
        raise NothingSelected("; ".join((f"no test is selected, of {count:,} collected", *warnings)))
    timings = timings_for(tests, inputs.timings)
    if not timings and (spec.timings or spec.shard):
        warnings += unused_timings(inputs, tests)
    part, shard = select_shard(tests, *parse_shard(spec.shard), timings) if spec.shard else (tests, None)
    return Plan(machine, part, tests, shard, timings, tuple(warnings), files)


def unused_timings(inputs: Inputs, tests: Sequence[PlannedTest]) -> list[str]:
    if not (inputs.timings and inputs.timings_file and tests):
        return []
    return [
        f"{shown(inputs.timings_file)} has the time of none of these tests; its ids are like "
        f"{next(iter(inputs.timings))}, and theirs like {tests[0].id}"
    ]


def _narrowed(tests: Sequence[PlannedTest], only: set[str]) -> list[PlannedTest]:
    """A file's own id stands for all its tests, and a file that fails to import may hold any."""
    return [
        test
        for test in tests
        if test.problem or test.id in only or with_variant(test.source.file, test.source.variant) in only
    ]


def _gone(only: Sequence[str], files: Sequence[CollectedFile]) -> list[str]:
    """A failure that was renamed must not look mended."""
    broken = {file.source.file for file in files if file.problem}
    found = {*ids_in(files), *(with_variant(file.source.file, file.source.variant) for file in files)}
    gone = [test_id for test_id in only if test_id not in found and split_id(test_id).file not in broken]
    if not gone:
        return []
    return [f"did not find {counted(len(gone), 'failed test')} of the last run here, such as {gone[0]}"]
