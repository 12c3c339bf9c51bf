"""What the executions of some tests prove."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from disttest.core.machine import Machine
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.result import Attempt, Result

Verdict = Literal["fixed", "stale", "failing", "flaky", "unchecked"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


class Tried(NamedTuple):
    """A test, with its executions in which the skip was lifted."""

    id: str
    executions: Sequence[Execution]
    why_not: str
    """Why it has no executions, in case it has none."""


class Judged(NamedTuple):
    id: str
    verdict: Verdict
    detail: str


def executions_of(result: Result, machine: Machine | None, *, foreign: bool = False) -> list[Execution]:
    """A test that was never started has none. `foreign` is for the result of another runner."""
    if result.outcome == "not_run" or result.skip_source in ("skiplist", "requirement"):
        return []
    executions = []
    for attempt in result.attempts or [Attempt(result.outcome)]:
        if attempt.outcome == "xpassed" and result.action == "xfail":
            attempt = replace(attempt, outcome="passed")  # The expectation was the entry's own.
        if attempt.outcome != "not_run":
            seen = Execution.of(attempt)
            cold = seen.cold or (attempt.start is None and foreign)  # Other runners spawn every rank.
            executions.append(Execution(seen.outcome, cold, attempt.message or result.reason, machine))
    if result.outcome in ("failed", "flaky", "xfailed") and not having("failed", executions):
        executions.append(Execution("failed", False, result.reason or result.outcome, machine))
    return executions


def having(outcome: str, executions: Sequence[Execution]) -> list[Execution]:
    return [each for each in executions if each.outcome == outcome]


def on_real_hardware(executions: Sequence[Execution]) -> list[Execution]:
    return [each for each in executions if not (each.machine and each.machine.virtual_gpus)]


def machines_of_all(tests: Sequence[Tried]) -> set[Machine]:
    """The real, known machines on which each of the tests has run."""
    each_ran_on = (
        {each.machine for each in on_real_hardware(test.executions) if each.machine} for test in tests
    )
    return set.intersection(*each_ran_on)


def judge_test(test: Tried, needed: RunsNeeded) -> Judged:
    executions, count = test.executions, len(test.executions)
    if not executions:
        return Judged(test.id, "unchecked", test.why_not)
    if failed := having("failed", executions):
        detail = f"failed {len(failed)} of {count}: {failed[0].message or 'no message'}"
        return Judged(test.id, "flaky" if having("passed", executions) else "failing", detail)
    if skipped := having("skipped", executions):
        return Judged(test.id, "unchecked", f"skips itself: {skipped[0].message or 'no reason given'}")
    detail = f"passed {count} of {count}, {sum(each.cold for each in executions)} cold"
    if needed.is_fixed_by(executions):
        return Judged(test.id, "fixed", detail)
    remedy = "`disttest run` gives that with --only-listed or --lift"
    return Judged(test.id, "unchecked", f"{detail}, but needs {needed.passes}, one of them cold ({remedy})")


def judge_all(tests: Sequence[Tried], gaps: Sequence[str], needed: RunsNeeded) -> tuple[Verdict, str]:
    """Several tests get the verdict of the worst. `gaps` say why further tests could not be tried."""
    judged = [judge_test(test, needed) for test in tests]
    failing, flaky, unchecked = (
        [each for each in judged if each.verdict == verdict] for verdict in ("failing", "flaky", "unchecked")
    )
    # A test that only lacks passes is the last to blame, since one of the others made them pointless.
    passing = {test.id for test in tests if {each.outcome for each in test.executions} == {"passed"}}
    worst = failing or flaky or [each for each in unchecked if each.id not in passing]
    if gaps and not worst:
        return "unchecked", gaps[0]
    if worst := worst or unchecked:
        share = f"{len(worst)} of {len(tests)} tests; {worst[0].id}: " if len(tests) > 1 else ""
        return worst[0].verdict, share + worst[0].detail
    return "fixed", (f"all {len(tests)} tests " if len(tests) > 1 else "") + judged[0].detail
