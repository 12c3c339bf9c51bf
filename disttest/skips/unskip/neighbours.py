"""Run the tests around some skips, to see whether their removal breaks a test that is not under them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import click

from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.runner.inputs import Inputs
from disttest.runner.plan.decisions import plan_tests
from disttest.runner.plan.make import collect, open_session
from disttest.skips.source.project import lifted_in_workers
from disttest.skips.source.skip import SourceSkip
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
        if result.outcome in ("failed", "flaky", "not_run") and not result.tolerated:
            why = next((each.message for each in result.attempts if each.outcome == "failed"), result.reason)
            failures[test.source.path][f"{test.id} of suite {result.suite}"] = why

    inputs = replace(everything, spec=replace(everything.spec, jobs=1))
    others = {file.source.suite.root: file.source.suite for file in plain if file.tests}
    with lifted_in_workers(removed), open_session(inputs, None, seed) as session:

        def run(suite: Suite, but: Collection[tuple[Path, str]] = ()) -> list[PlannedTest]:
            machine, files, _ = collect(replace(inputs, suites=[suite]), session, lambda s: s.path in paths)
            # What the manifest names in other files is no slip here.
            tests = plan_tests(files, machine, inputs.skiplists, timeout=inputs.spec.timeout, check=False)
            due = [(test, False) for test in tests if place_of(test.source, test.node) not in but]
            run_once(session, due, machine, note)
            return tests

        in_suites = {place_of(test.source, test.node) for suite in inputs.suites for test in run(suite)}
        in_plain = {place_of(file.source, test.node) for file in plain for test in file.tests}
        if any(path in paths for path, _ in in_plain - in_suites):
            for suite in others.values():
                run(suite, in_suites)
    return failures
