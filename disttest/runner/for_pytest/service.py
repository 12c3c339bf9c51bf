"""One set of templates for a pytest and all its xdist workers, until that pytest ends."""

import asyncio
import contextlib
import signal
import socket
import sys
from pathlib import Path

from disttest.core.errors import DisttestError
from disttest.core.text import printable
from disttest.hardware.machine import Machine
from disttest.runner.for_pytest.session import PytestSession
from disttest.runner.for_pytest.start import POLL_SECONDS, Options
from disttest.runner.observer import Observer
from disttest.runner.protocol.current_test import pytests_in
from disttest.runner.templates.libraries import Layer
from disttest.runner.workers import Workers


class _BesidePytest(Observer):
    """The terminal is pytest's, so this writes only what a user has asked for, or must not miss."""

    has_reports = True

    def __init__(self, options: Options) -> None:
        self.post_mortem, self.streams_output = options.pdb, options.streams or options.pdb

    def warn(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(f"\ndisttest: {printable(text)}", file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        pass

    def output(self, test_id: str, process: str, lines: str) -> None:
        with contextlib.suppress(OSError):
            print("\n".join(f"[{process}] {line}" for line in printable(lines).split("\n")), flush=True)

    def lend_terminal(self) -> bool:
        return self.streams_output or sys.stdin.isatty()


class _Service:
    def __init__(self, workers: Workers, options: Options) -> None:
        self._workers, self._options = workers, options
        self._sessions: dict[int, PytestSession] = {}
        self._serving: list[asyncio.Task[None]] = []
        self._detection: asyncio.Task[Machine] | None = None
        workers.keeper.server.on_unknown_inbox = self._find_sessions

    async def serve(self) -> None:
        self._find_sessions()
        await self._workers.keeper.template()
        while True:
            self._find_sessions()
            for task in filter(asyncio.Task.done, self._serving):
                task.result()
            if not self._options.is_wanted():
                return
            readable = asyncio.Event()
            self._workers.loop.add_reader(self._options.lifeline, readable.set)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(readable.wait(), POLL_SECONDS)
            self._workers.loop.remove_reader(self._options.lifeline)

    def _find_sessions(self) -> None:
        for pid in set(pytests_in(self._workers.keeper.scratch)) - self._sessions.keys():
            session = PytestSession(self._workers.templates, pid, self._machine, self._options.timeout)
            self._sessions[pid] = session
            self._serving.append(self._workers.loop.create_task(session.serve()))

    async def _machine(self) -> Machine:
        async def detect() -> Machine:
            keeper, libraries = self._workers.keeper, self._workers.templates.libraries
            template = await libraries.template(Layer((), keeper.inherited.cores), keeper.environment({}))
            return await self._workers.detect(template)

        self._detection = self._detection or asyncio.create_task(detect())
        return await asyncio.shield(self._detection)

    async def end(self) -> None:
        await asyncio.gather(*(session.end() for session in self._sessions.values()))


def serve(listener: socket.socket, options: Options) -> None:
    # We write to pytest's terminal from the background.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    observer = _BesidePytest(options)
    with Workers(listener=listener) as workers:
        workers.keeper.report_to(observer, [Path.cwd()])
        service = _Service(workers, options)
        try:
            try:
                workers.complete(service.serve())
            finally:
                workers.cancel_tasks()
                workers.loop.run_until_complete(service.end())
        except DisttestError as error:
            observer.warn(str(error))
        except KeyboardInterrupt:
            pass
