"""The rounds of `run --watch`: each is a local run, on libraries that stay imported in between."""

import asyncio
import io
import marshal
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from disttest.core.ids import with_variant
from disttest.core.plan import Plan, PlannedTest
from disttest.core.result import Attempt, Result
from disttest.core.suite import Jobs, Suite
from disttest.report.folding import folded
from disttest.runner.executors.local import LocalRun
from disttest.runner.inputs import Inputs
from disttest.runner.observer import Observer
from disttest.runner.prepare import PreparedRun
from disttest.runner.runner import Runner
from disttest.runner.templates import hints
from disttest.runner.watch.sources import FileNote
from disttest.runner.workers import Workers

_LINES_OF_A_FAILURE = 40


class Rounds:
    """Each round is `begin_round`, the use of the runner that it returns, and `end_round`.

    Between rounds only the keeper and the shared templates live, and nothing else of a round is remembered
    but the machine. Every interpreter notes the files that it uses, and `take_notes` gives those notes.
    """

    def __enter__(self) -> "Rounds":
        self._runner: Runner | None = None
        self._next_look: asyncio.Handle | None = None
        self._read_to = 0
        with ExitStack() as stack:
            self._workers = stack.enter_context(Workers())
            self._notes = self._workers.keeper.note_files()
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        with self._opened:
            if self._runner:
                self._runner.__exit__(*error)

    @property
    def is_ending(self) -> bool:
        """Whether Ctrl-C or the like has come, after which there is no further round."""
        return self._workers.abort is not None

    def begin_round(self, suites: Sequence[Suite], jobs: Jobs, observer: Observer) -> Runner:
        hints.of_file.cache_clear()
        self._runner = Runner(self._workers, suites, jobs, observer, to_run=())
        return self._runner

    def supersede_when(self, is_outdated: Callable[[], bool], pause: Callable[[], float]) -> None:
        """Interrupt the round once it is outdated. An import of the libraries is left to finish first."""
        workers = self._workers

        def look() -> None:
            if workers.is_busy and not workers.templates.libraries.is_importing and is_outdated():
                workers.cancel()
            else:
                self._next_look = workers.loop.call_later(pause(), look)

        self._next_look = workers.loop.call_later(pause(), look)

    def end_round(self) -> None:
        """End all that is left of the round, once any import of the libraries has finished."""
        if self._next_look:
            self._next_look.cancel()
        self._workers.resume()
        while self._workers.templates.libraries.is_importing:
            self.wait(0.01)
        if self._runner:
            self._runner.interrupt()
            self._runner = None
        self._workers.keep_only_libraries()

    def kept(self) -> set[int]:
        """The pids of the processes that outlive a round."""
        return {template.pid for template in self._workers.keeper.all}

    def wait(self, seconds: float) -> None:
        self._workers.complete(asyncio.sleep(seconds))

    def take_notes(self) -> list[FileNote]:
        notes, self._read_to = read_notes(self._notes, self._read_to)
        return notes

    def forget_notes(self) -> None:
        """Call this only between rounds, when no process writes any."""
        os.truncate(self._notes, 0)
        self._read_to = 0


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
        return {*plan.first, *(test.id for test in plan.tests if group(test) in groups)}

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
        if not self._has_shown_failure and (
            self._made_plan is None or self._made_plan.wishes.shows_tracebacks
        ):
            self._has_shown_failure = True
            lines = folded(failure.details).strip("\n").splitlines()[-_LINES_OF_A_FAILURE:]
            self.say("\n".join(["", *(f"    {line[:1000]}" for line in lines), ""]))


def read_notes(path: Path, offset: int) -> tuple[list[FileNote], int]:
    """The whole notes from `offset` on, and the offset after them."""
    with open(path, "rb") as file:
        file.seek(offset)
        records = io.BytesIO(file.read())
    notes, end = [], 0
    try:
        while True:
            notes.append(FileNote(*marshal.load(records)))
            end = records.tell()
    except EOFError:  # The last may be half written.
        return notes, offset + end
