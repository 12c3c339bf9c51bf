"""The one rule for "fixed": how often a test has to run, how each run starts, and when more are pointless.

`unskip` follows it when it reruns tests, and `run --only-listed` and `run --lift` when they gather evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from disttest.core.result import Attempt
from disttest.hardware.machine import Machine


@dataclass(frozen=True, slots=True)
class Execution:
    """What one attempt says about whether its test is fixed."""

    outcome: Literal["passed", "failed", "skipped"]
    cold: bool = False
    message: str = ""
    machine: Machine | None = None
    """None for a report that does not say where it was made."""

    @classmethod
    def of(cls, attempt: Attempt) -> "Execution":
        """An unexpected pass against the test's own strict mark fails a run, so it is a failure."""
        if attempt.outcome == "passed":
            return cls("passed", attempt.start == "cold")
        return cls(
            "skipped" if attempt.outcome == "skipped" else "failed", attempt.start == "cold", attempt.message
        )


@dataclass(frozen=True)
class RunsNeeded:
    """How many executions settle the verdict on a test."""

    passes: int
    """This many without a failure make it `fixed`, if one of them started cold."""
    failures: int
    """This many without a pass make it `failing`, and further runs are not worth their time."""
    is_for_flakiness: bool = False

    @classmethod
    def of(cls, *, flaky: bool, repeat: int | None = None) -> "RunsNeeded":
        """`flaky` is for a test that is said to fail only now and then, where three passes prove little."""
        passes, failures = (20, 5) if flaky else (3, 2)
        return cls(repeat or passes, min(repeat or passes, failures), flaky)

    def is_fixed_by(self, executions: Sequence[Execution]) -> bool:
        enough = len(executions) >= self.passes and any(each.cold for each in executions)
        return enough and all(each.outcome == "passed" for each in executions)

    def next_start(self, executions: Sequence[Execution]) -> Literal["warm", "cold"] | None:
        """How the next execution starts. None once no further one could change the verdict."""
        outcomes = {each.outcome for each in executions}
        if "skipped" in outcomes or len(outcomes) > 1 or self.is_fixed_by(executions):
            return None
        if "failed" in outcomes and len(executions) >= self.failures:
            return None
        # The second one is cold, so that a test which fails only warm, or only cold, shows that early.
        is_due = len(executions) >= min(1, self.passes - 1) and not any(each.cold for each in executions)
        return "cold" if is_due else "warm"
