"""Retries, repeats and confirmation: when a test runs again, and what its attempts add up to. Pure."""

import re
from dataclasses import dataclass, field
from typing import Literal

from disttest.model.plan import PlannedTest
from disttest.model.result import Attempt, Outcome, Result
from disttest.support.textfile import shown

CONFIRMED_FAILURES_A_FILE = 3
MAX_LOST_TEMPLATES = 3
_COLLISION = re.compile(
    r"address already in use|EADDRINUSE|(CUDA|HIP|XPU)( error:)? out of memory", re.IGNORECASE
)


@dataclass(frozen=True)
class Policy:
    retries: int | None = None
    """None: as each test's settings say."""
    repeat: int = 1
    cold: bool = False
    confirm: bool = True
    fail_fast: bool = False
    prove: bool = False
    """Gather the evidence that `unskip` needs: several attempts at each test, the last one cold."""
    verify_cold: float = 0.0
    """The percentage of warm passes to run again cold."""


@dataclass(eq=False)
class Course:
    """A test's way through the run."""

    test: PlannedTest
    policy: Policy
    attempts: list[Attempt] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    confirming: bool = False
    """Its next or last attempt is the one that runs cold and alone."""
    crowded: bool = False
    """Other tests ran beside a failed attempt."""
    templates_lost: int = 0

    @property
    def retries(self) -> int:
        return self.test.settings.retries if self.policy.retries is None else self.policy.retries

    @property
    def repetitions(self) -> int:
        entry = self.test.entry
        return entry.passes_needed if self.policy.prove and entry else self.policy.repeat

    @property
    def starts_cold(self) -> bool:
        last_of_proof = self.policy.prove and len(self.attempts) == self.repetitions - 1
        return (
            self.policy.cold or self.confirming or last_of_proof or self.templates_lost >= MAX_LOST_TEMPLATES
        )

    def next_step(self) -> Literal["again", "confirm"] | None:
        last, count = self.attempts[-1], len(self.attempts)
        if self.confirming or last.outcome == "skipped" or self.test.problem:
            return None
        if self.policy.prove and {"passed", "failed"} <= {attempt.outcome for attempt in self.attempts}:
            return None
        if self.repetitions > 1:
            return "again" if count < self.repetitions else None
        if last.outcome != "failed" or self.test.decision == "xfail":
            return None
        if count <= self.retries:
            return "again"
        return "confirm" if self.policy.confirm and self.test.decision == "run" else None

    def result(self) -> Result:
        test, entry = self.test, self.test.entry
        outcome = self._outcome()
        reason, source, warnings = test.reason, test.skip_source, list(self.warnings)
        if test.decision != "skip" and (outcome == "skipped" or not reason):
            reason = next((each.message for each in self.attempts if each.outcome == outcome != "failed"), "")
            source = "test" if outcome == "skipped" else None
        if outcome == "flaky" and self.confirming:
            failures = [attempt for attempt in self.attempts if attempt.outcome == "failed"]
            if self.crowded and all(_COLLISION.search(each.message) for each in failures):
                outcome = "passed"
                warnings.append("collided with another test over a port or GPU memory; give it a `lock`")
            else:
                warnings.append(self._advice())
        applied = entry if test.decision in ("xfail", "flaky") or source == "skiplist" else None
        forgiving = test.decision == "flaky" or (outcome == "flaky" and self.retries > 0)
        return Result(
            id=test.id,
            outcome=outcome,
            suite=test.source.suite.name,
            attempts=tuple(self.attempts),
            reason=reason,
            skip_source=source,
            action=applied.action if applied else None,
            entry=f"{shown(applied.path)}:{(test.listed or applied).line}" if applied else None,
            issue=applied.issue if applied else None,
            owner=applied.owner if applied else None,
            tolerated=outcome in ("failed", "flaky") and forgiving,
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def _outcome(self) -> Outcome:
        seen = {attempt.outcome for attempt in self.attempts}
        if self.test.decision == "skip":
            return "skipped"
        if self.test.decision == "xfail" and seen != {"skipped"}:
            return "xpassed" if seen & {"passed", "xpassed"} else "xfailed"
        if "failed" in seen:
            return "flaky" if "passed" in seen else "failed"
        order: tuple[Outcome, ...] = ("xpassed", "xfailed", "skipped", "passed")
        return next(outcome for outcome in order if outcome in seen)

    def _advice(self) -> str:
        remedies = []
        if self.attempts[0].start != "cold":
            remedies.append("if the warm start is the cause, set `start: cold`")
        if self.crowded:
            remedies.append("if other tests are, give it a `lock`")
        return "; ".join(["failed, then passed cold and alone", *remedies])
