"""Run the tests around some skips, to see whether their removal breaks a test that is not under them."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click

from disttest.core.files import shown
from disttest.core.ids import split_id
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Source, Suite
from disttest.core.text import counted
from disttest.report.messages import error_of
from disttest.runner.inputs import Inputs
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.make import collect, open_runner
from disttest.runner.plan.selection import ids_in
from disttest.skips.source.project import lifted_in_workers
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.evidence import Evidence
from disttest.skips.unskip.session import run_once
from disttest.skips.unskip.side_effects import Failures
from disttest.skips.unskip.source_survey import place_of


def failures_without(
    everything: Inputs,
    plain: Sequence[CollectedFile],
    seed: str,
    removed: Collection[SourceSkip],
    paths: Collection[Path],
) -> Failures:
    """Each suite runs its tests of these files, one at a time and in pytest's order.

    The tests that are in no suite run last, as `plain` has collected them.
    """
    click.echo(f"running {counted(len(paths), 'file')} without {counted(len(removed), 'skip')}", err=True)
    failures: dict[Path, dict[str, str]] = defaultdict(dict)

    def note(test: PlannedTest, result: Result) -> None:
        if result.fails_run:
            why = next((each.message for each in result.attempts if each.outcome == "failed"), result.reason)
            failures[test.source.path][f"{test.id} of suite {result.suite}"] = why

    inputs = replace(everything, spec=replace(everything.spec, jobs=1))
    others = {file.source.suite.root: file.source.suite for file in plain if file.tests}
    with lifted_in_workers(removed), open_runner(inputs, None, seed) as session:

        def run(suite: Suite, but: Collection[tuple[Path, str]] = ()) -> list[PlannedTest]:
            machine, files, _ = collect(replace(inputs, suites=[suite]), session, lambda s: s.path in paths)
            # What the manifest names in other files is no slip here.
            tests = decide(files, machine, inputs.skiplists, check=False).tests
            due = [(test, False) for test in tests if place_of(test.source, test.node) not in but]
            run_once(session, due, machine, note)
            return tests

        in_suites = {place_of(test.source, test.node) for suite in inputs.suites for test in run(suite)}
        in_plain = {place_of(file.source, test.node) for file in plain for test in file.tests}
        if any(path in paths for path, _ in in_plain - in_suites):
            for suite in others.values():
                run(suite, in_suites)
    return failures


def all_tests(in_suites: Sequence[CollectedFile], plain: Sequence[CollectedFile]) -> dict[str, Source]:
    """Every test of the project by its id, under a suite's root if it is in a suite."""
    places = {place_of(file.source, test.node) for file in in_suites for test in file.tests}
    tests = {each: file.source for file in in_suites for each in ids_in([file])}
    for file in plain:
        for test in file.tests:
            if place_of(file.source, test.node) not in places:
                tests.setdefault(test.node, file.source)
    return tests


def why_reports_fall_short(
    skip: SourceSkip,
    neighbours: Mapping[str, Source],
    without: Sequence[Evidence],
    is_excused: Callable[[Evidence, Result], bool],
) -> str:
    """Empty if the reports that were made `without` the skip show that its neighbours do not need it.

    That has to be shown on each kind of hardware that these reports are from.
    """
    files = {source.file for source in neighbours.values()}
    shown_on: dict[object, set[str]] = defaultdict(set)
    for report in without:
        machine = report.machine
        ran = shown_on[machine and (machine.platform, machine.arch, machine.virtual_gpus)]
        for result in report.results:
            if result.outcome != "not_run" and split_id(result.id).file in files:
                ran.add(result.id)
                if result.fails_run and not is_excused(report, result):
                    return f"without it, {result.id} fails: {error_of(result)}"
    missing = next((each for ran in shown_on.values() for each in neighbours if each not in ran), None)
    if missing is None:
        return ""
    words = ["disttest", "run", "--lift", skip.place]
    if neighbours[missing].suite.manifest:
        suites = dict.fromkeys(each.suite.name for each in neighbours.values() if each.suite.manifest)
        words += (word for name in suites for word in ("--suite", name))
    else:
        words += dict.fromkeys(shown(source.path) for source in neighbours.values())
    return f"{missing} may need it, and no report has that test without it; run `{shlex.join(words)}`"
