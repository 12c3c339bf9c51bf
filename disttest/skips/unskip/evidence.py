"""What the executions of one test prove."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from disttest.core.machine import Machine
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.result import Attempt, Result

Verdict = Literal["fixed", "stale", "failing", "flaky", "unchecked"]
VERDICTS: tuple[Verdict, ...] = ("fixed", "stale", "failing", "flaky", "unchecked")


class Evidence(NamedTuple):
    """A report that counts."""

    results: Sequence[Result]
    machine: Machine | None
    is_foreign: bool = False
    """Another runner wrote it."""
    guessed_files: frozenset[str] = frozenset()


class Tried(NamedTuple):
    id: str
    executions: Sequence[Execution]
    why_not: str
    """For where there are no executions."""


class Judged(NamedTuple):
    id: str
    verdict: Verdict
    detail: str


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


def judge_test(executions: Sequence[Execution], bar: RunsNeeded) -> tuple[Verdict, str]:
    """The verdict on one test that was executed at least once, and its grounds."""
    passed, failed = _count(executions, "passed"), _count(executions, "failed")
    if failed:
        message = next(each.message for each in executions if each.outcome == "failed")
        return "flaky" if passed else "failing", f"failed {failed} of {len(executions)}: {message}"
    if passed < len(executions):
        skip = next(each for each in executions if each.outcome == "skipped")
        if skip.skipped_by:
            return (
                "unchecked",
                f"{skip.skipped_by} skips it too, which `unskip --source` lifts: {skip.message}",
            )
        return "unchecked", f"skips itself: {skip.message or 'no reason given'}"
    cold = sum(each.cold for each in executions)
    if not bar.is_fixed_by(executions):
        return "unchecked", (
            f"passed {passed} of {passed}, {cold} cold, but needs {bar.passes}, one of them cold "
            "(`disttest run` gives that with --only-listed or --lift)"
        )
    return "fixed", f"passed {passed} of {passed}, {cold} cold"


def judge_each(tests: Sequence[Tried], bar: RunsNeeded) -> list[Judged]:
    return [
        Judged(test_id, *judge_test(seen, bar)) if seen else Judged(test_id, "unchecked", why_not)
        for test_id, seen, why_not in tests
    ]


def combine(
    tests: Sequence[Tried], unreached: Sequence[str], bar: RunsNeeded, *, trust: bool
) -> tuple[Verdict, str]:
    """Several tests are as good as the worst of them. `unreached` says why there may be more."""
    judged = judge_each(tests, bar)
    for worst in ("failing", "flaky", "unchecked"):
        bad = [each for each in judged if each.verdict == worst]
        if worst == "unchecked":
            # The others only lack repetitions, which were spared because of these.
            passing = {test.id for test in tests if {each.outcome for each in test.executions} == {"passed"}}
            if unreached and all(each.id in passing for each in bad):
                return "unchecked", unreached[0]
            bad = [each for each in bad if each.id not in passing] or bad
        if bad:
            share = f"{len(bad)} of {len(tests)} tests; {bad[0].id}: " if len(tests) > 1 else ""
            return bad[0].verdict, share + bad[0].detail
    real = ([each for each in test.executions if not is_virtual(each.machine)] for test in tests)
    if not trust and not all(map(bar.is_fixed_by, real)):
        return "unchecked", "passed on virtual GPUs, which count only with --trust-this-machine"
    return "fixed", (f"all {len(tests)} tests " if len(tests) > 1 else "") + judged[0].detail


def is_virtual(machine: Machine | None) -> bool:
    return machine is not None and machine.virtual_gpus


def _count(executions: Sequence[Execution], outcome: str) -> int:
    return sum(each.outcome == outcome for each in executions)
