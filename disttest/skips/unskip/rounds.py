"""Which tests to execute next, so that none runs more often than its verdict needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution, RunsNeeded

TestKey = tuple[str, str]
"""A suite's name and an id: two suites may give one id to different tests."""


class Trial(NamedTuple):
    """The tests that must all clear a bar for one listed test, or one skip in the source, to go."""

    tests: Sequence[PlannedTest]
    bar: RunsNeeded
    is_complete: bool
    """False where it covers further tests, which cannot be tried."""


def key_of(test: PlannedTest) -> TestKey:
    return test.source.suite.name, test.id


def next_round(
    trials: Sequence[Trial], executions: Mapping[TestKey, Sequence[Execution]]
) -> list[tuple[PlannedTest, bool]]:
    """The tests whose next execution could still change a verdict, each with whether it should be cold."""
    due: dict[TestKey, tuple[PlannedTest, bool]] = {}
    for covered, bar, is_complete in trials:
        tests = [(test, executions.get(key_of(test), ())) for test in covered if test.decision == "run"]
        outcomes = {each.outcome for _, seen in tests for each in seen}
        can_go = len(tests) == len(covered) and outcomes <= {"passed"} and is_complete
        for test, seen in tests:
            worth_it = can_go or not seen or seen[-1].outcome == "failed"
            if worth_it and (start := bar.next_start(seen)):
                cold = start == "cold" or due.get(key_of(test), (test, False))[1]
                due[key_of(test)] = replace(test, settings=replace(test.settings, isolation="test")), cold
    return list(due.values())


def progress_of(trial: Trial, executions: Mapping[TestKey, Sequence[Execution]]) -> str:
    """How far a trial has got. Empty once it has all its executions."""
    if not next_round([trial], executions):
        return ""
    passes = (
        sum(each.outcome == "passed" for each in executions.get(key_of(test), ())) for test in trial.tests
    )
    done = sum(min(count, trial.bar.passes) for count in passes)
    return f"interrupted after {done} of the {trial.bar.passes * len(trial.tests)} passes that it needs"
