"""A session for `run --watch`: it serves one run after another, and keeps the libraries in between."""

import asyncio
import contextlib
import io
import marshal
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.suite import Jobs, Suite
from disttest.runner.processes.templates import hints
from disttest.runner.schedule.observer import Observer
from disttest.runner.session import Session


class Superseded(KeyboardInterrupt):
    """A round ends as after Ctrl-C, because a file has been saved. The session goes on."""


class Note(NamedTuple):
    """A process has used a path. `worker/compat/reading.py` has the kinds."""

    pid: int
    kind: str
    path: str
    version: Any


class Rounds(Session):
    """Each round is `begin_round`, the methods of a session, and `end_round`.

    Between rounds only the keeper and the shared templates live, and nothing else of a round is remembered
    but the machine. Every interpreter runs `sitecustomize`, which appends its notes to the file `notes`.
    """

    def __init__(self, sitecustomize: str, notes: str) -> None:
        super().__init__((), to_run=())
        self._sitecustomize = sitecustomize
        self._notes_name = notes
        self._read_to = 0
        self._look: asyncio.Handle | None = None

    def __enter__(self) -> "Rounds":
        super().__enter__()
        self._notes = Path(self._keeper.add_sitecustomize(self._sitecustomize), self._notes_name)
        self._notes.touch()
        return self

    @property
    def is_ending(self) -> bool:
        """After Ctrl-C or the like, from which no later round recovers."""
        return self._abort is not None and not isinstance(self._abort, Superseded)

    def begin_round(self, suites: Sequence[Suite], jobs: Jobs, observer: Observer) -> None:
        self._suites, self._observer, self._jobs, self._stopped = suites, observer, jobs, None
        hints.of_file.cache_clear()
        self._keeper.report_to(observer, [Path.cwd(), *(suite.root for suite in suites)])
        self._renew_pool(self._pool.machine)

    def supersede_when(self, is_outdated: Callable[[], bool], pause: Callable[[], float]) -> None:
        """Until the round ends. An import of the libraries is not cut short: the next round needs it."""

        def look() -> None:
            is_busy = self._task and not self._task.done()
            if is_busy and not self._templates.libraries.is_importing and is_outdated():
                self._stop(Superseded())
            else:
                self._look = self._loop.call_later(pause(), look)

        self._look = self._loop.call_later(pause(), look)

    def end_round(self) -> None:
        """End all that is left of it. An import of the libraries is waited for."""
        if self._look:
            self._look.cancel()
        if isinstance(self._abort, Superseded):
            self._abort = None
        libraries = self._templates.libraries
        while libraries.is_importing:
            self.wait(0.01)
        self._cancel_tasks()
        self._complete(self._pool.interrupt())
        self._renew_pool(self._pool.machine)
        kept = libraries.keep_living() | self._templates.seats.keep_libraries()
        if self._detection and self._detection.line and not self._detection.line.gone:
            kept.add(self._detection)
        self._complete(self._keeper.keep_only(kept))

    def kept(self) -> set[int]:
        """The processes that outlive a round."""
        return {template.pid for template in self._keeper.all}

    def wait(self, seconds: float) -> None:
        self._complete(asyncio.sleep(seconds))

    def take_notes(self) -> Iterator[Note]:
        with self._notes.open("rb") as file:
            file.seek(self._read_to)
            records, start = io.BytesIO(file.read()), self._read_to
        with contextlib.suppress(EOFError):  # The last may be half written.
            while True:
                note = Note(*marshal.load(records))
                self._read_to = start + records.tell()
                yield note

    def forget_notes(self) -> None:
        """Between rounds, when nothing writes any."""
        os.truncate(self._notes, 0)
        self._read_to = 0

    def _stop(self, error: BaseException) -> None:
        if isinstance(self._abort, Superseded):  # Which must not hide a Ctrl-C.
            self._abort = None
        super()._stop(error)
