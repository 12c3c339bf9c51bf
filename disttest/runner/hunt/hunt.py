"""Hunting in planned tests: sharing the budget between them, and running their attempts."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from disttest.core.ids import split_id, with_variant
from disttest.core.plan import PlannedTest
from disttest.core.result import Attempt
from disttest.core.text import counted, one_line
from disttest.runner.hunt.files import read_holds, read_meetings, write_trial
from disttest.runner.hunt.search import Answer, Ask, Search, Steps
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.runner.system.clock import monotonic

SECONDS_A_TEST = 60.0
"""The budget where none is given."""
_BETWEEN_NOTES = 5.0
_NOTICED_IN = 0.1
"""Seconds after a delay's end in which an error still counts as raised during it."""


@dataclass
class Hunted:
    test: PlannedTest
    search: Search
    seconds: float = 0.0
    """How long its attempts have taken in all."""


class _Attempts:
    """The `Delayer` that carries out some steps of a search."""

    def __init__(self, hunted: Hunted, steps: Steps[None], on_attempt: Callable[[Hunted], None]) -> None:
        self._hunted, self._steps, self._on_attempt = hunted, steps, on_attempt
        self._ask: Ask | None = None
        self._has_begun = False

    def wants_attempt(self) -> bool:
        if not self._has_begun:
            self._has_begun, self._ask = True, next(self._steps, None)
        return self._ask is not None

    def time_limit(self, usual: float) -> float:
        trial, limit = self._ask or Ask()
        return min(usual, limit) + (trial.added_seconds if trial else 0)

    def prepare(self, folder: str) -> None:
        write_trial(folder, self._ask and self._ask.trial)

    def review(self, folder: str, attempts: Sequence[Attempt], failed_at: float) -> Sequence[str]:
        assert self._ask
        attempt = next((each for each in attempts if each.outcome == "failed"), attempts[-1])
        delays, holds = self._ask.trial.delays if self._ask.trial else (), read_holds(folder)
        happened = tuple(delays[position] for position in sorted({each.position for each in holds}))
        in_delay = any(each.began <= failed_at <= each.ends + _NOTICED_IN for each in holds)
        self._hunted.seconds += attempts[-1].duration
        try:
            self._ask = self._steps.send(
                Answer(attempt, read_meetings(folder), monotonic(), happened, in_delay)
            )
        except StopIteration:
            self._ask = None
        self._on_attempt(self._hunted)
        return ()


class Hunt:
    """`found` is up to date at any time, so it can be shown after an interruption too."""

    def __init__(self, tests: Sequence[PlannedTest], tell: Callable[[str], None]) -> None:
        self.found = [self._hunted(test, tell) for test in tests]
        self._tell = tell
        self._told_at = monotonic()

    @staticmethod
    def _hunted(test: PlannedTest, tell: Callable[[str], None]) -> Hunted:
        name = with_variant(split_id(test.id).name, test.source.variant)
        search = Search(lambda text: tell(f"{name}: {one_line(text, 200)}"))
        if test.import_error:
            search.plain_failure = test.problem
        elif test.problem or test.decision in ("skip", "xfail"):
            search.skipped = (test.problem.message if test.problem else test.reason) or "no reason given"
        return Hunted(test, search)

    def run(self, runner: Runner, budget: float | None = None, each: float = SECONDS_A_TEST) -> None:
        """`budget` is for all tests together. Without it, `each` has that many seconds."""
        self._runner = runner
        self._deadline = monotonic() + (math.inf if budget is None else budget)
        due = [each for each in self.found if not (each.search.skipped or each.search.failure)]
        self._carry_out([(hunted, self._learn(hunted)) for hunted in due])
        if budget is None:
            return self._search([hunted for hunted in due if hunted.search.is_open], lambda _: each)
        # Tests that finish early leave their time to the others.
        while (due := [hunted for hunted in due if hunted.search.is_open]) and self._has_time():
            before = sum(hunted.search.attempts for hunted in due)
            self._search(due, lambda left: (self._deadline - monotonic()) / left)
            if before == sum(hunted.search.attempts for hunted in due):
                break

    def _has_time(self) -> bool:
        return monotonic() < self._deadline

    def _learn(self, hunted: Hunted) -> Steps[None]:
        if self._has_time():
            yield from hunted.search.learn()
        if places := hunted.search.places:
            hunted.search.tell(f"{counted(len(places.seen), 'place')} to try")

    def _search(self, due: Sequence[Hunted], share: Callable[[int], float]) -> None:
        """`share` gives a test's seconds, from the number of tests that must still run one after another."""
        deadlines: dict[str, float] = {}
        at_once = self._runner.tests_at_once([hunted.test for hunted in due])

        def steps(hunted: Hunted) -> Steps[None]:
            seconds = share(math.ceil((len(due) - len(deadlines)) / at_once) or 1)
            deadline = deadlines.setdefault(hunted.test.id, monotonic() + seconds)
            yield from hunted.search.search(lambda: monotonic() < deadline)

        copies = max(1, at_once // max(1, len(due)))
        self._carry_out([(hunted, steps(hunted)) for _ in range(copies) for hunted in due])

    def _carry_out(self, work: Sequence[tuple[Hunted, Steps[None]]]) -> None:
        delayers, tests = {}, []
        for hunted, steps in work:
            test_id = hunted.test.id
            while test_id in delayers:  # The scheduler would keep two tests of one id in one process.
                test_id += " "
            delayers[test_id] = _Attempts(hunted, steps, self._show_progress)
            tests.append(replace(hunted.test, id=test_id))
        policy = Policy(maxfail=sys.maxsize, delayer=lambda test: delayers[test.id])
        self._runner.run(tests, self._runner.detect(), policy, lambda _: None)

    def _show_progress(self, hunted: Hunted) -> None:
        search = hunted.search
        if search.places and search.is_searching and monotonic() - self._told_at > _BETWEEN_NOTES:
            self._told_at = monotonic()
            tried = f"{len(search.places.tried):,} of {counted(len(search.places.seen), 'place')}"
            search.tell(f"tried {tried} in {counted(search.attempts, 'attempt')}")


def isolated(test: PlannedTest) -> PlannedTest:
    """Each attempt then begins as a replay does: with new processes, fixtures and GPU contexts."""
    return replace(test, settings=replace(test.settings, isolation="test"))
