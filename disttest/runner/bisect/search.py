"""Judging each step, and how sure the answer is. It starts no process of its own.

A *run* has new interpreters, with hash seeds and addresses of their own, so runs fail independently and the
chances are worked out from runs. Where a failure is flaky, each run makes several attempts, which is faster.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, Protocol

from disttest.core.text import counted, some_of
from disttest.runner.bisect.outcomes import HANG, Outcome, Outcomes

RISK = 0.01
"""The chance of a wrong answer stays below this."""
_FAILURES, _HANGS = 5, 2
"""How often the bad end must fail to give its rate. With fewer, the passes that a step needs grow quickly."""
_MOST_PASSES = 200
"""After so many passes in a row at the bad end, a search would take thousands of attempts for each step."""
_MOST_ATTEMPTS_A_RUN = 20
_OTHER_ERRORS = 2
"""So many failures in a row with another error skip a step. A single one may be some other flakiness."""
_BETWEEN_NOTES = 10.0

Verdict = Literal["good", "bad", "skipped"]
Runs = Callable[[], Generator[Outcomes, None, None]]
"""Each call begins a run."""


class Untestable(Exception):
    """The arguments are a line on why a step cannot be built, and any details."""


@dataclass
class Step:
    name: str
    """A commit's hash, or the path of a Python."""
    subject: str = ""
    verdict: Verdict = "skipped"
    attempts: int = 0
    failures: int = 0
    tests: list[str] = field(default_factory=list)
    """Those that fail with their error of the bad end."""
    message: str = ""
    """That error, or why it is skipped."""
    details: str = ""
    risk: float = 0.0
    """For a good step: the chance that a bad one would pass as often."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Failure:
    """What the bad end has shown."""

    errors: dict[str, list[str]] = field(default_factory=dict)
    """The tests that the search follows, each with its errors."""
    failed_runs: int = 0
    runs: int = 0
    attempts_a_run: int = 1

    def chance_of_passing(self, runs: int) -> float:
        """That a bad step passes so many. It allows for the doubt in a rate that few runs have given."""
        return math.prod((self.runs - self.failed_runs + 1 + at) / (self.runs + 2 + at) for at in range(runs))


@dataclass
class Progress:
    """All that an interrupted search needs to go on."""

    failure: Failure = field(default_factory=Failure)
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    """Why there can be no search between these ends."""
    worktree: str = ""

    def named(self, verdict: Verdict) -> list[str]:
        return [step.name for step in self.steps if step.verdict == verdict]

    def step(self, name: str) -> Step | None:
        return next((step for step in self.steps if step.name == name), None)

    @property
    def risk(self) -> float:
        return min(1.0, sum(step.risk for step in self.steps))


class Candidates(Protocol):
    """The commits or the Pythons."""

    good: str
    bad: str

    def label(self, name: str) -> str:
        """Its name for a reader."""

    def subject(self, name: str) -> str: ...

    def prepare(self, name: str) -> Runs:
        """Raises Untestable."""

    def next(self, progress: Progress) -> str | None:
        """The one to try, once both ends have been."""

    def left(self, progress: Progress) -> list[str]:
        """Those that may be the first bad one, the oldest first."""


class Search:
    """`repeat` is the number of passes after which a step is good. Without it, that follows from RISK."""

    def __init__(
        self, candidates: Candidates, progress: Progress, repeat: int | None, tell: Callable[[str], None]
    ) -> None:
        self._candidates, self._progress, self._repeat, self._tell = candidates, progress, repeat, tell
        self._failure = progress.failure
        self._told_at = 0.0

    def steps(self) -> Generator[Step, None, None]:
        """Each step, once it is in the progress."""
        candidates, progress = self._candidates, self._progress
        while not progress.problem and (name := self._next()):
            step, left = Step(name, candidates.subject(name)), len(candidates.left(progress))
            to_go = max(1, math.ceil(math.log2(max(1, left))))
            where = {candidates.good: "the good end", candidates.bad: "the bad end"}
            stage = where.get(name, f"{left:,} left, about {counted(to_go, 'step')}")
            self._tell(f"[{stage}] {candidates.label(name)} {step.subject}".rstrip())
            try:
                runs, self._told_at = candidates.prepare(name), time.monotonic()
                if name == candidates.bad:
                    self._measure(step, runs)
                else:
                    self._judge(step, runs, self._passes_needed(to_go), is_end=name == candidates.good)
            except Untestable as error:
                step.message, step.details = error.args
            if name == candidates.bad and step.verdict == "skipped":
                progress.problem = f"the tests cannot run at the bad end: {step.message}"
            progress.steps.append(step)
            yield step

    def _next(self) -> str | None:
        untried = (
            end for end in (self._candidates.bad, self._candidates.good) if not self._progress.step(end)
        )
        return next(untried, None) or self._candidates.next(self._progress)

    def _passes_needed(self, to_go: int) -> int:
        """Each step gets a share of the risk that is left, so it is never used up."""
        allowed, runs = (RISK - self._progress.risk) / (to_go + 1), 1
        while not self._repeat and self._failure.chance_of_passing(runs) > allowed:
            runs += 1 + runs // 50
        return self._repeat or runs

    def _measure(self, step: Step, runs: Runs) -> None:
        """Learn which tests fail at the bad end, with which errors and how often."""
        failure, wanted = Failure(), min(_FAILURES, self._repeat or _FAILURES)
        seen: dict[str, list[Outcome]] = {}
        passes = 0

        def is_known(outcomes: Sequence[Outcome]) -> bool:
            return len(outcomes) >= wanted or sum(each.error == HANG for each in outcomes) >= _HANGS

        while not any(map(is_known, seen.values())) and passes < (self._repeat or _MOST_PASSES):
            began, failure.runs = time.monotonic(), failure.runs + 1
            with closing(runs()) as attempts:
                for outcomes in islice(attempts, failure.attempts_a_run):
                    failed = {test: each for test, each in outcomes.tests.items() if each.error}
                    if not failed and all(each.message for each in outcomes.tests.values()):
                        raise Untestable(outcomes.problem or next(iter(outcomes.tests.values())).message, "")
                    step.attempts, passes = step.attempts + 1, 0 if failed else passes + 1
                    step.failures, step.environment = step.failures + bool(failed), outcomes.environment
                    self._note(f"failed {step.failures} of {counted(step.attempts, 'attempt')}")
                    for test, outcome in failed.items():
                        seen.setdefault(test, []).append(outcome)
                    if failed:
                        break
            if passes == 1 and failure.attempts_a_run == 1 and not self._repeat:
                # A run then takes about twice as long as with one attempt.
                fit = (time.monotonic() - began) / outcomes.seconds
                failure.attempts_a_run = min(_MOST_ATTEMPTS_A_RUN, round(fit))
        if not seen or not (self._repeat or any(map(is_known, seen.values()))):
            step.verdict = "bad" if seen else "good"
            self._progress.problem = (
                f"the tests passed {counted(passes, 'time')} in a row at the bad end; "
                "if the failure is that rare, `disttest hunt` may find a --delay that makes it steady"
            )
            return
        failure.failed_runs = step.failures = max(map(len, seen.values()))
        for test, outcomes_seen in seen.items():
            if len(outcomes_seen) == failure.failed_runs:
                failure.errors[test] = sorted({each.error for each in outcomes_seen})
        self._leave_out([test for test in seen if test not in failure.errors], "fails less often")
        self._failure = self._progress.failure = failure
        _blame(step, {test: seen[test][0] for test in failure.errors})

    def _judge(self, step: Step, runs: Runs, needed: int, *, is_end: bool) -> None:
        """A step is bad once one test is. At the good end every test is judged, to find those that count."""
        errors = self._failure.errors
        bad: dict[str, Outcome] = {}
        skipped: dict[str, Outcome] = {}
        passes, others = Counter[str](), Counter[str]()

        def undecided() -> list[str]:
            due = [test for test in errors if test not in (*bad, *skipped) and passes[test] < needed]
            return due if is_end or not bad else []

        while passing := undecided():
            with closing(runs()) as attempts:
                for outcomes in islice(attempts, self._failure.attempts_a_run):
                    step.attempts, step.environment = step.attempts + 1, outcomes.environment
                    for test, outcome in [(test, outcomes.of(test)) for test in passing]:
                        others[test] = others[test] + 1 if outcome.message else 0
                        if outcome.error in errors[test]:
                            bad[test] = outcome
                        elif outcome.message and (not outcome.error or others[test] >= _OTHER_ERRORS):
                            skipped[test] = outcome
                    if not (
                        passing := [test for test in undecided() if test in passing and not others[test]]
                    ):
                        break
            passes.update(passing)
            if passing:
                self._note(f"passed {passes[passing[0]]} of the {counted(needed, 'run')} needed")
        if is_end and len(bad) < len(errors):
            self._leave_out(list(bad), "fails at the good end too")
            bad = {}
            if len(skipped) < len(errors):
                self._leave_out(list(skipped), "cannot run at the good end")
                skipped = {}
        if bad:
            step.failures = 1
            _blame(step, bad)
            if is_end:
                self._progress.problem = f"the tests fail at the good end too: {step.message}"
        elif skipped:
            first = next(iter(skipped.values()))
            at = f", at `{first.statement}`" if first.statement else ""
            step.message = f"another error{at}: {first.message}" if first.error else first.message
        else:
            step.verdict, step.risk = "good", self._failure.chance_of_passing(needed)

    def _leave_out(self, tests: Sequence[str], why: str) -> None:
        for test in tests:
            self._failure.errors.pop(test, None)
        if tests:
            self._progress.notes.append(f"left out, since it {why}: {some_of(tests, 3)}")

    def _note(self, text: str) -> None:
        if time.monotonic() - self._told_at > _BETWEEN_NOTES:
            self._told_at = time.monotonic()
            self._tell(f"  {text}")


def _blame(step: Step, outcomes: dict[str, Outcome]) -> None:
    first = next(iter(outcomes.values()))
    step.verdict, step.tests, step.message, step.details = "bad", list(outcomes), first.message, first.details
