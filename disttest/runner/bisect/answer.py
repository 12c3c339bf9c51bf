"""What a search has found, for the terminal and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from disttest.core.environment import Difference, changed_json, differences, in_brief
from disttest.core.result import Attempt
from disttest.core.text import counted, one_line, some_of
from disttest.report.outline import bold
from disttest.report.summary import detail_lines
from disttest.runner.bisect.search import Candidates, Progress, Step

_MOST_SHOWN = 10


def step_line(step: Step) -> str:
    if step.verdict == "skipped":
        return f"skipped: {one_line(step.message, 200)}"
    if step.verdict == "good":
        return f"good: passed {counted(step.attempts, 'time')}"
    return (
        f"bad: failed {step.failures} of {counted(step.attempts, 'attempt')}: {one_line(step.message, 200)}"
    )


@dataclass
class Answer:
    candidates: Candidates
    progress: Progress
    finished: bool = True

    @cached_property
    def _left(self) -> list[str]:
        return [] if self.progress.problem else self.candidates.left(self.progress)

    @property
    def first_bad(self) -> Step | None:
        return self.progress.step(self._left[0]) if self.finished and len(self._left) == 1 else None

    @property
    def _changed(self) -> tuple[Difference, ...]:
        """Since the last good step, which is the nearest."""
        good, bad = [step for step in self.progress.steps if step.verdict == "good"], self.first_bad
        return differences(good[-1].environment, bad.environment) if good and bad else ()

    @property
    def _problem(self) -> str:
        if self.progress.problem or self.first_bad:
            return self.progress.problem
        if not self.finished:
            return "the search was interrupted; the same command goes on with it"
        if not self._left:
            return "the tests fail where the two ends part, so it is the good end that has a fix"
        return (
            f"the first bad one is among these {len(self._left):,}, of which the skipped could not be tested"
        )

    def terminal_lines(self) -> Iterator[str]:
        label = self.candidates.label
        yield ""
        if not (found := self.first_bad):
            yield bold(one_line(f"No answer: {self._problem}"), "red")
            if self.progress.problem:
                yield from _details(self.progress.steps[-1])
            shown = filter(None, map(self.progress.step, self._left[-_MOST_SHOWN:] if self.finished else ()))
            yield from (
                one_line(f"  {label(x.name)} {x.subject}".rstrip() + f": {step_line(x)}") for x in shown
            )
            return
        yield bold(one_line(f"First bad: {label(found.name)} {found.subject}".rstrip()), "red")
        if self._changed:
            yield f"  changed: {in_brief(self._changed)}"
        yield one_line(f"  {some_of(found.tests, 3)}")
        yield f"  {one_line(found.message)}"
        yield from _details(found)
        if others := [test for test in self.progress.failure.errors if test not in found.tests]:
            yield one_line(f"  failing at the bad end, and not seen to fail here: {some_of(others, 3)}")
        end, risk = self.progress.steps[0], self.progress.risk
        chance = (
            f"less than 1 in {math.floor(1 / risk):,}" if risk < 0.5 else "too high to tell; raise --repeat"
        )
        yield f"The bad end failed {end.failures} of {counted(end.attempts, 'attempt')}."
        yield f"The chance of a wrong answer is {chance}."

    def to_json(self) -> dict[str, Any]:
        found, end = self.first_bad, self.progress.step(self.candidates.bad)
        return {
            "finished": self.finished,
            "first_bad": found and found.name,
            "subject": found and found.subject,
            "tests": found.tests if found else [],
            "message": found and found.message,
            "details": found and found.details,
            "changed": changed_json(self._changed),
            "problem": self._problem or None,
            "candidates": self._left,
            "good": self.candidates.good,
            "bad": self.candidates.bad,
            "failure_rate": end.failures / end.attempts if end and end.attempts else None,
            "confidence": found and 1 - self.progress.risk,
            "warnings": self.progress.notes,
            "steps": (
                {
                    name: getattr(step, name)
                    for name in ("name", "subject", "verdict", "attempts", "failures", "message")
                }
                for step in self.progress.steps
            ),
        }


def _details(step: Step) -> Iterator[str]:
    return detail_lines(Attempt("failed", message=step.message, details=step.details))
