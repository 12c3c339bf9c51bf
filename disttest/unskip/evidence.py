"""What the executions of one test prove."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from disttest.model.machine import Machine
from disttest.model.proof import Bar, Execution
from disttest.model.result import Attempt, Result

Verdict = Literal["fixed", "stale", "failing", "flaky", "unchecked"]
VERDICTS: tuple[Verdict, ...] = ("fixed", "stale", "failing", "flaky", "unchecked")


def executions_of(result: Result, machine: Machine | None, *, foreign: bool = False) -> list[Execution]:
    """Nothing where the test was never started: that says nothing for or against it."""
    if result.outcome == "not_run" or result.skip_source in ("skiplist", "requirement"):
        return []
    attempts = result.attempts or (Attempt(result.outcome, message=result.reason),)
    executions = []
    for attempt in attempts:
        if attempt.outcome == "xpassed" and result.action == "xfail":
            attempt = replace(attempt, outcome="passed")  # The expectation was the entry's own.
        if attempt.outcome != "not_run":
            seen = Execution.of(attempt)
            # Other runners start every rank by spawn.
            cold = seen.cold or (attempt.start is None and foreign)
            message = (
                attempt.message or result.reason or (attempt.outcome if seen.outcome == "failed" else "")
            )
            executions.append(Execution(seen.outcome, cold, message, machine))
    if result.outcome in ("failed", "flaky", "xfailed") and not _count(executions, "failed"):
        executions.append(Execution("failed", False, result.reason or result.outcome, machine))
    return executions


def judge_test(executions: Sequence[Execution], bar: Bar) -> tuple[Verdict, str]:
    """The verdict on one test that was executed at least once, and its grounds."""
    passed, failed = _count(executions, "passed"), _count(executions, "failed")
    if failed:
        message = next(each.message for each in executions if each.outcome == "failed")
        return "flaky" if passed else "failing", f"failed {failed} of {len(executions)}: {message}"
    if passed < len(executions):
        message = next(each.message for each in executions if each.outcome == "skipped")
        return "unchecked", f"skips itself: {message or 'no reason given'}"
    cold = sum(each.cold for each in executions)
    if not bar.is_cleared(executions):
        return "unchecked", (
            f"passed {passed} of {passed}, {cold} cold, but needs {bar.passes}, one of them cold "
            f"(`disttest run --only-listed --cold --repeat {bar.passes}` gives that)"
        )
    return "fixed", f"passed {passed} of {passed}, {cold} cold"


def _count(executions: Sequence[Execution], outcome: str) -> int:
    return sum(each.outcome == outcome for each in executions)
