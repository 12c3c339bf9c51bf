"""The processes of `run --watch`: a runner for each round, on libraries that stay imported in between."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from disttest.core.suite import Jobs, Suite
from disttest.runner.observer import Observer
from disttest.runner.protocol import file_notes
from disttest.runner.runner import Runner
from disttest.runner.templates import hints
from disttest.runner.workers import Workers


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
            self._notes = Path(self._workers.keeper.add_sitecustomize(file_notes.__file__), file_notes.NOTES)
            self._notes.touch()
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

    def take_notes(self) -> list[file_notes.FileNote]:
        notes, self._read_to = file_notes.read_notes(self._notes, self._read_to)
        return notes

    def forget_notes(self) -> None:
        """Call this only between rounds, when no process writes any."""
        os.truncate(self._notes, 0)
        self._read_to = 0
