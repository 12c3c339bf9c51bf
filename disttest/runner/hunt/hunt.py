"""Hunting in planned tests: sharing the budget between them, and running their attempts."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from disttest.core.ids import split_id, with_variant
from disttest.core.plan import PlannedTest
from disttest.core.result import Attempt
from disttest.core.text import counted, one_line
from disttest.runner.hunt.attempts import Answer, Ask, Steps
from disttest.runner.hunt.files import read_holds, read_meetings, write_trial
from disttest.runner.hunt.search import Search
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.runner.system.clock import monotonic

SECONDS_A_TEST = 60.0
"""The budget where none is given."""
_BETWEEN_NOTES = 5.0
_NOTICED_IN = 0.1
"""Seconds after a delay's end in which an error still counts as raised during it."""


@dataclass(eq=False)
class Hunted:
    test: PlannedTest
    search: Search
    seconds: float = 0.0
    """How long its attempts have taken in all."""
    searched: float = 0.0
    """The seconds of its budget that it has used."""


class _Attempts:
    """The `Delayer` that carries out some steps of a search."""

    def __init__(self, search: Search, steps: Steps[None], on_attempt: Callable[[float, bool], None]) -> None:
        """`on_attempt` gets its seconds, and whether it has looked into the test's first failure."""
        self._search, self._steps, self._on_attempt = search, steps, on_attempt
        self._ask: Ask | None = None
        self._asked_at: float | None = None

    def wants_attempt(self) -> bool:
        if self._asked_at is None:
            self._asked_at, self._ask = monotonic(), next(self._steps, None)
        return self._ask is not None

    def time_limit(self, usual: float) -> float:
        trial, limit = self._ask or Ask()
        return min(usual, limit) + (trial.added_seconds if trial else 0)

    def prepare(self, folder: str) -> None:
        write_trial(folder, self._ask and self._ask.trial)

    def review(self, folder: str, attempts: Sequence[Attempt], failed_at: float) -> Sequence[str]:
        assert self._ask and self._asked_at is not None
        attempt = next((each for each in attempts if each.outcome == "failed"), attempts[-1])
        delays, holds = self._ask.trial.delays if self._ask.trial else (), read_holds(folder)
        happened = tuple(delays[position] for position in sorted({each.position for each in holds}))
        in_delay = any(each.began <= failed_at <= each.ends + _NOTICED_IN for each in holds)
        began, self._asked_at = self._asked_at, monotonic()
        self._on_attempt(self._asked_at - began, self._search.owes_answer and not self._search.has_explained)
        answer = Answer(attempt, read_meetings(folder), self._asked_at, happened, in_delay)
        try:
            self._ask = self._steps.send(answer)
        except StopIteration:
            self._ask = None
        return ()


class Hunt:
    """`found` is up to date at any time, so it can be shown after an interruption too."""

    def __init__(self, runner: Runner, tests: Sequence[PlannedTest], tell: Callable[[str], None]) -> None:
        self.found = [_hunted(test, tell) for test in tests]
        self._runner = runner
        self._deadline = self._each = math.inf
        self._told_at = -math.inf

    def run(self, budget: float | None = None, each: float = SECONDS_A_TEST) -> None:
        """`budget` is for all tests together. Without it, `each` has that many seconds."""
        self._deadline, self._each = (math.inf, each) if budget is None else (monotonic() + budget, math.inf)
        attempts = -1
        # Tests that finish early leave their time to the others, in a further round.
        while attempts < (attempts := sum(hunted.search.attempts for hunted in self.found)):
            self._round(is_alone=False)
            self._round(is_alone=True)

    def _is_due(self, hunted: Hunted) -> bool:
        has_time = hunted.searched < self._each and monotonic() < self._deadline
        return hunted.search.owes_answer or (hunted.search.is_open and (has_time or hunted.search.is_untried))

    def _round(self, *, is_alone: bool) -> None:
        due = [x for x in self.found if self._is_due(x) and bool(x.search.crowded) == is_alone]
        at_once = 1 if is_alone or not due else self._runner.tests_at_once([each.test for each in due])
        copies, shares = max(1, at_once // max(1, len(due))), dict[Hunted, float]()

        def work(hunted: Hunted) -> Steps[None]:
            if copies > 1 and not hunted.search.places:
                yield from hunted.search.learn(is_alone=False)
                return
            turns = math.ceil((len(due) - len(shares)) / at_once) or 1
            share = shares.setdefault(hunted, hunted.searched + (self._deadline - monotonic()) / turns)
            yield from hunted.search.work(
                lambda: hunted.searched < share and self._is_due(hunted), is_alone=at_once == 1
            )

        def attempts_of(hunted: Hunted) -> _Attempts:
            def note(seconds: float, is_for_a_failure: bool) -> None:
                hunted.seconds += seconds
                if is_for_a_failure:
                    self._deadline += seconds
                else:
                    hunted.searched += seconds / copies
                    self._show_progress(hunted.search)

            return _Attempts(hunted.search, work(hunted), note)

        delayers, tests = {}, []
        for hunted in (x for copy in range(copies) for x in due if not copy or x.search.places):
            test = hunted.test
            while test.id in delayers:  # The scheduler would keep two tests of one id in one process.
                test = replace(test, id=f"{test.id} ")
            delayers[test.id] = attempts_of(hunted)
            tests.append(replace(test, settings=replace(test.settings, alone=True)) if is_alone else test)
        if tests:
            policy = Policy(maxfail=sys.maxsize, splits_chains=True, delayer=lambda test: delayers[test.id])
            self._runner.run(tests, self._runner.detect(), policy, lambda _: None)

    def _show_progress(self, search: Search) -> None:
        if monotonic() - self._told_at > _BETWEEN_NOTES and (places := search.places):
            self._told_at = monotonic()
            tried = f"{len(places.tried):,} of {counted(len(places.seen), 'place')}"
            search.tell(f"tried {tried} in {counted(search.attempts, 'attempt')}")


def _hunted(test: PlannedTest, tell: Callable[[str], None]) -> Hunted:
    name = with_variant(split_id(test.id).name, test.source.variant)
    search = Search(lambda text: tell(f"{name}: {one_line(text, 200)}"))
    if test.import_error:
        search.plain_failure = test.problem
    elif test.problem or test.decision in ("skip", "xfail"):
        why = (test.problem.message if test.problem else test.reason) or "no reason given"
        search.skipped = f"{'expected to fail' if test.decision == 'xfail' else 'skipped'}: {why}"
    return Hunted(test, search)


def isolated(test: PlannedTest) -> PlannedTest:
    """Each attempt then begins as a replay does: with new processes, fixtures and GPU contexts."""
    return replace(test, settings=replace(test.settings, isolation="test"))
