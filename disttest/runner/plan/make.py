"""The one path from a RunSpec to a plan: `read_inputs`, then detect, collect and decide.

    inputs = read_inputs(spec)
    with open_runner(inputs) as runner:
        plan = make_plan(inputs, runner)

A command that decides in its own way stops after `collect`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.errors import NothingSelected
from disttest.core.files import shown
from disttest.core.ids import split_id, with_variant
from disttest.core.plan import CollectedFile, Plan, PlannedTest
from disttest.core.pytest_options import Wishes
from disttest.core.shards import parse_shard
from disttest.core.suite import Source, Suite
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.runner.hardware.detect import require
from disttest.runner.inputs import Inputs
from disttest.runner.observer import Observer
from disttest.runner.plan.decisions import decide, ids_in, sources_of
from disttest.runner.plan.path_runs import skiplist_warnings
from disttest.runner.plan.pytest_cache import UsualCache, failed_before
from disttest.runner.plan.shards import select_shard
from disttest.runner.plan.timings import timings_for
from disttest.runner.protocol.edited_files import EditedFiles
from disttest.runner.runner import Runner
from disttest.runner.suites.discovery import suite_paths
from disttest.runner.workers import Workers


class CollectedFiles(NamedTuple):
    """The test files as they are for one machine."""

    machine: Machine
    files: list[CollectedFile]
    unopened: list[Source]
    """Those that `keep` turned down."""


class NoTestSelected(NothingSelected):
    """It keeps what was collected, which tells why."""

    def __init__(self, message: str, machine: Machine, files: Sequence[CollectedFile]) -> None:
        super().__init__(message)
        self.machine, self.files = machine, files

    def __reduce__(self) -> tuple[Any, ...]:
        """The API sends errors to its caller, who needs only the message."""
        return NothingSelected, self.args


@contextmanager
def open_runner(
    inputs: Inputs,
    observer: Observer | None = None,
    run_id: str = "",
    *,
    definitions: bool = False,
    edited: EditedFiles | None = None,
) -> Iterator[Runner]:
    """`run_id` is given where tests will run. `definitions` is for finding the skips in the tests' source."""
    # Shards and resumptions share a hash seed, so that parameters from a set get the same ids in each.
    seed = "shard" if inputs.spec.shard else run_id
    jobs, lifts = inputs.spec.jobs or inputs.project.defaults.jobs, inputs.lifts
    to_run = (
        [path for _, files in inputs.files for path in files] if run_id and not inputs.spec.cold else None
    )
    with (
        Workers(seed, lifts.edited_files() if lifts else edited) as workers,
        Runner(
            workers, inputs.suites, jobs, observer, definitions=definitions or bool(lifts), to_run=to_run
        ) as runner,
    ):
        yield runner


def collect(inputs: Inputs, runner: Runner, keep: Callable[[Source], bool] | None = None) -> CollectedFiles:
    """Detect this machine, unless one is assumed, and import the test files."""
    if inputs.expectations:
        require(runner.detect(), inputs.expectations)
    return collect_for(inputs, runner, [inputs.assumed or runner.detect()], keep)[0]


def collect_for(
    inputs: Inputs,
    runner: Runner,
    machines: Sequence[Machine],
    keep: Callable[[Source], bool] | None = None,
) -> list[CollectedFiles]:
    """Import the files for several machines. Those that give a file the same settings share its import."""
    files = [(suite, [*listed, *_other_paths(inputs, suite, listed)]) for suite, listed in inputs.files]

    def sources(machine: Machine, suite: Suite, paths: Sequence[Path]) -> list[Source]:
        inside = [each for each in paths if each.is_relative_to(suite.root)]
        return sources_of(suite, inside, machine, inputs.ids)

    def kept(suite: Suite, paths: Sequence[Path]) -> list[Source]:
        every = (source for machine in machines for source in sources(machine, suite, paths))
        return [source for source in dict.fromkeys(every) if keep is None or keep(source)]

    wanted = list(dict.fromkeys(source for suite, paths in files for source in kept(suite, paths)))
    collected = runner.collect(wanted, finder=lambda suite, path: kept(suite, [path]), ids=inputs.ids)
    found = {file.source: file for file in collected}
    for suite, paths in files:
        known = set(paths)
        # In pytest's order, with the files that only it has found.
        order = [source.path for source in found if source.suite is suite or source.path in known]
        paths[:] = dict.fromkeys((*order, *paths))
    collections = []
    for machine in machines:
        group = [source for suite, paths in files for source in sources(machine, suite, paths)]
        opened = [replace(found[source], source=source) for source in group if source in found]
        unopened = [source for source in group if source not in found and not source.path.is_dir()]
        collections.append(CollectedFiles(machine, opened, unopened))
    return collections


def _other_paths(inputs: Inputs, suite: Suite, listed: Sequence[Path]) -> list[Path]:
    """Named files that are no test modules, or the folders of a suite without any: doctests may be there."""
    known = set(listed)
    named = {suite.root / split_id(test_id).file for test_id in (*inputs.ids, *inputs.spec.only)}
    others = [path for path in sorted(named) if path not in known and path.is_file()]
    return others or ([] if listed else suite_paths(suite))


def make_plan(inputs: Inputs, runner: Runner, *, resumes: bool = False) -> Plan:
    """A run that `resumes` has made its choice under `--lf` before, and has changed the cache since."""
    spec = inputs.spec
    # --last-failed imports only the files with failures, unless ids need checking against the others.
    needed = set() if inputs.ids else {split_id(test_id).file for test_id in spec.only}
    keep = (lambda source: source.file in needed) if needed else None
    some = None if resumes else _files_for_lf(inputs, runner)
    machine, files, _ = some or collect(inputs, runner, keep)
    whole = () if spec.only else inputs.suites
    is_named = bool(spec.ids or inputs.suites[0].manifest)  # A folder in `testpaths` need not have tests.
    planned = partial(
        decide,
        files,
        machine,
        inputs.skiplists,
        suites=whole,
        ids=inputs.ids,
        keyword=spec.keyword,
        check=is_named and not some,
    )
    tests, warnings = planned(only_listed=spec.only_listed)
    warnings = [] if some else warnings  # They would be about the files that were left out.
    warnings += skiplist_warnings(inputs, tests, machine)
    if inputs.lifts:
        marked = {test.id: test for test in inputs.lifts.mark(tests, files, machine)}
        everything = inputs.lifts.mark(planned().tests, files, machine) if spec.only_listed else ()
        # A lifted skip counts as a listing.
        tests = [*marked.values(), *(test for test in everything if test.lifted and test.id not in marked)]
        warnings += inputs.lifts.warnings
        if not any(test.lifted for test in tests):
            warnings.append("--lift changes nothing here: none of its skips applies to a selected test")
    if spec.only:
        tests = _narrowed(tests, set(spec.only))
        warnings += _missing_failures(spec.only, files)
    if not tests:
        count = sum(len(file.tests) for file in files)
        if deselected := sum(len(file.deselected) for file in files):
            warnings.append(f"pytest deselected {deselected:,}")
        total = count + deselected
        message = "; ".join((f"no test is selected, of {total:,} collected", *warnings))
        raise NoTestSelected(message, machine, files)
    wishes = next((file.in_pytest.wishes for file in files if file.in_pytest), Wishes())
    failed = failed_before(tests, files) if wishes.last_failed or wishes.failed_first else set()
    notes = []
    if wishes.last_failed and not resumes:
        if failed:
            notes.append(f"--lf: {counted(len(failed), 'test')} failed last time")
            tests = [test for test in tests if test.id in failed or test.import_error]
        elif wishes.all_if_none_failed:
            notes.append("--lf: none of these tests failed last time, so all are selected")
        else:
            raise NothingSelected("no test is selected, since none of them failed last time")
    if spec.nodes and (others := sum(test.settings.launch != "ranks" for test in tests)):
        warnings.append(
            f"--nodes lays out only ranks that disttest launches, which {others:,} of these tests lack"
        )
    timings = timings_for(tests, inputs.timings)
    if not timings and (spec.timings or spec.shard):
        warnings += unused_timings(inputs, tests)
    part, shard = select_shard(tests, *parse_shard(spec.shard), timings) if spec.shard else (tests, None)
    first = failed if wishes.failed_first else set()
    part = sorted(part, key=lambda test: test.id not in first)
    return Plan(machine, part, tests, shard, timings, tuple(warnings), files, wishes, first, tuple(notes))


def _files_for_lf(inputs: Inputs, runner: Runner) -> CollectedFiles | None:
    """Under `--lf`, only the files with failures, as in pytest. None where those turn out not to do."""
    spec = inputs.spec
    names_tests = spec.only or any("::" in each or "*" in each for each in inputs.ids)
    if "--lf" not in spec.pytest_args or len(inputs.suites) > 1 or names_tests:
        return None
    usual = UsualCache.of(inputs.suites[0])
    if not usual.failures:
        return None
    machine, files, _ = some = collect(inputs, runner, usual.has)
    selection: dict[str, Any] = {"ids": inputs.ids, "keyword": spec.keyword, "only_listed": spec.only_listed}
    tests = decide(files, machine, inputs.skiplists, **selection, check=False).tests
    return some if usual.is_pytests(files) and failed_before(tests, files) else None


def plan_for_machine(inputs: Inputs, machine: Machine, files: Sequence[CollectedFile]) -> Plan:
    """What a machine of a fleet would run. A test that several suites select is in it once for each."""
    tests, warnings = [], []
    # Suite by suite, since two that could not share a run can each have a job.
    for suite in inputs.suites:
        own = [file for file in files if file.source.suite is suite]
        decided = decide(own, machine, inputs.skiplists, suites=[suite])
        tests += decided.tests
        warnings += decided.warnings
    return Plan(machine, tests, tests, None, {}, tuple(warnings), files)


def about_empty_files(files: Sequence[CollectedFile]) -> list[str]:
    """A sentence on the files of which no result would tell."""
    empty = {file.source.path for file in files if file.why_no_test == "empty"}
    count = len(empty - {file.source.path for file in files if file.tests})
    return [f"found no test in {counted(count, 'file')}; `disttest list` names them"] if count else []


def unused_timings(inputs: Inputs, tests: Sequence[PlannedTest]) -> list[str]:
    """The warning for a timings file that has none of these tests."""
    if not (inputs.timings and inputs.timings_file and tests):
        return []
    return [
        f"{shown(inputs.timings_file)} has the time of none of these tests; its ids are like "
        f"{next(iter(inputs.timings))}, and theirs like {tests[0].id}"
    ]


def _narrowed(tests: Sequence[PlannedTest], only: set[str]) -> list[PlannedTest]:
    """The tests in `only`. A file's id stands for all its tests, and a broken file may hold any of them."""
    return [
        test
        for test in tests
        if test.problem or test.id in only or with_variant(test.source.file, test.source.variant) in only
    ]


def _missing_failures(only: Sequence[str], files: Sequence[CollectedFile]) -> list[str]:
    """A warning for last run's failures that no longer exist, which must not look mended."""
    broken = {file.source.file for file in files if file.problem}
    found = {*ids_in(files), *(with_variant(file.source.file, file.source.variant) for file in files)}
    gone = [test_id for test_id in only if test_id not in found and split_id(test_id).file not in broken]
    if not gone:
        return []
    return [f"did not find {counted(len(gone), 'failed test')} of the last run here, such as {gone[0]}"]
