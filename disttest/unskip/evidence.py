"""What executions of one test prove about its skiplist entry, and when to stop repeating it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from disttest.model.machine import Machine
from disttest.model.result import Attempt, Result
from disttest.model.skiplist import Entry

Verdict = Literal["fixed", "stale", "failing", "flaky", "unchecked"]
VERDICTS: tuple[Verdict, ...] = ("fixed", "stale", "failing", "flaky", "unchecked")


@dataclass(frozen=True, slots=True)
class Execution:
    outcome: Literal["passed", "failed", "skipped"]
    cold: bool = False
    message: str = ""
    machine: Machine | None = None
    """None for a report that does not say where it was made."""


@dataclass(frozen=True)
class Bar:
    """How much it takes to settle a verdict."""

    passes: int
    failures: int
    """This many without a pass make a test `failing`, and further runs are not worth their time."""


def bar_for(entry: Entry, repeat: int | None) -> Bar:
    passes, failures = entry.passes_needed, 5 if entry.action == "flaky" else 2
    return Bar(repeat or passes, min(repeat or passes, failures))


def executions_of(result: Result, machine: Machine | None) -> list[Execution]:
    """Nothing where the test was never started: that says nothing for or against it."""
    if result.outcome == "not_run" or result.skip_source in ("skiplist", "requirement"):
        return []
    attempts = result.attempts or (Attempt(result.outcome, message=result.reason),)
    executions = []
    for attempt in attempts:
        # Other runners start every rank by spawn.
        cold = attempt.start == "cold" or (attempt.start is None and machine is None)
        message = attempt.message or result.reason
        # An unexpected pass against the test's own strict mark would still fail a run without the entry.
        if attempt.outcome == "passed" or (attempt.outcome == "xpassed" and result.action == "xfail"):
            executions.append(Execution("passed", cold, "", machine))
        elif attempt.outcome == "skipped":
            executions.append(Execution("skipped", cold, message, machine))
        elif attempt.outcome != "not_run":
            executions.append(Execution("failed", cold, message or attempt.outcome, machine))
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
    if passed < bar.passes or not cold:
        return "unchecked", (
            f"passed {passed} of {passed}, {cold} cold, but needs {bar.passes}, one of them cold "
            f"(`disttest run --only-listed --cold --repeat {bar.passes}` gives that)"
        )
    return "fixed", f"passed {passed} of {passed}, {cold} cold"


def is_settled(executions: Sequence[Execution], bar: Bar) -> bool:
    passed, failed = _count(executions, "passed"), _count(executions, "failed")
    if passed + failed < len(executions) or (passed and failed):
        return True
    return failed >= bar.failures or (bool(passed) and judge_test(executions, bar)[0] == "fixed")


def next_is_cold(executions: Sequence[Execution], bar: Bar) -> bool:
    """The second run, so that a test which fails only when forked, or only when spawned, shows early."""
    return len(executions) >= min(1, bar.passes - 1) and not any(each.cold for each in executions)


def _count(executions: Sequence[Execution], outcome: str) -> int:
    return sum(each.outcome == outcome for each in executions)
