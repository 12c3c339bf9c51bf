"""One round of `--watch` as a local run: on the libraries that stay imported, failures first."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from disttest.core.ids import with_variant
from disttest.core.plan import Plan, PlannedTest
from disttest.core.result import Attempt, Result
from disttest.runner.executors.local import LocalRun
from disttest.runner.inputs import Inputs
from disttest.runner.prepare import PreparedRun
from disttest.runner.runner import Runner
from disttest.runner.watch.rounds import Rounds

_LINES_OF_A_FAILURE = 40


class WatchedRun(LocalRun):
    """It begins with the tests in `failed`, and keeps that set up to date."""

    def __init__(self, prepared: PreparedRun, rounds: Rounds, failed: set[str]) -> None:
        super().__init__(prepared)
        self._rounds, self._failed = rounds, failed
        self._has_shown_failure = False

    def _open_runner(self, inputs: Inputs) -> AbstractContextManager[Runner]:
        return nullcontext(self._rounds.begin_round(inputs.suites, inputs.spec.jobs, self))

    def _first_tests(self, plan: Plan) -> Collection[str]:
        """Tests that share their processes keep their order, and so come all together."""

        def group(test: PlannedTest) -> object:
            return test.source if test.settings.isolation in ("class", "file", "session") else test.id

        def has_failed(test: PlannedTest) -> bool:
            return not self._failed.isdisjoint((test.id, with_variant(test.source.file, test.source.variant)))

        groups = {group(test) for test in plan.tests if has_failed(test)}
        return {test.id for test in plan.tests if group(test) in groups}

    def finished(self, result: Result) -> None:
        (self._failed.add if result.fails_run or result.failure else self._failed.discard)(result.id)
        super().finished(result)
        if result.fails_run and result.failure:
            self._show_first(result.failure)

    def attempted(self, result: Result) -> None:
        super().attempted(result)
        if result.attempts[-1].outcome == "failed":
            self._failed.add(result.id)
            self._show_first(result.attempts[-1])

    def _show_first(self, failure: Attempt) -> None:
        """The first failure is shown at once. Later ones wait, or they would push it off the screen."""
        if not self._has_shown_failure:
            self._has_shown_failure = True
            lines = failure.details.strip("\n").splitlines()[-_LINES_OF_A_FAILURE:]
            self.say("\n".join(["", *(f"    {line[:1000]}" for line in lines), ""]))
