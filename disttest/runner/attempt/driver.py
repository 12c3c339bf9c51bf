"""Carrying out what a test's state machine asks for, on real processes."""

import asyncio
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from disttest.core.result import Attempt, RankReport
from disttest.core.suite import Settings
from disttest.runner.attempt import diagnosis, inputs
from disttest.runner.attempt import state as states
from disttest.runner.attempt.inputs import Action, Input
from disttest.runner.attempt.state import Limits, Stage
from disttest.runner.attempt.verdict import judge
from disttest.runner.observer import Observer
from disttest.runner.processes import signals
from disttest.runner.processes.messages import Received, StartRequested
from disttest.runner.processes.server import Connection, Server
from disttest.runner.protocol.events import Phase, Printed, ReturnsTerminal
from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.launch import INTERRUPT_SIGNAL, stack_file
from disttest.runner.protocol.requests import Fork, Leave, RunTests, Terminal
from disttest.runner.system import processes
from disttest.runner.system.folders import remove_folder

OUTPUT_IN_REPORT = 16_000
MAX_LOST_TEMPLATES = 3
"""Templates die by chance, as when memory runs out. After this many, the test is the likely cause."""
ANSWER_TIMEOUT = 120.0
_TO_NOTICE = 1.0
_TO_TEAR_DOWN = 10.0
"""The seconds that an interrupted session has to notice the signal, and then to tear down its fixtures."""
_Event = TypeVar("_Event")
Listener = Callable[["Driver", Received], None]
"""It hears each event before the state machine does, and may answer the process."""


class TemplateLost(Exception):
    """A template has died or turned out to be unusable. Whatever depended on it starts over."""


class SlotView(Protocol):
    """The slot in which the processes run."""

    def is_broken(self) -> bool: ...

    def leftovers(self) -> list[int]: ...

    def answer(self, requested: StartRequested) -> None: ...


@dataclass(frozen=True)
class Launch:
    template: str
    """The socket of the template to ask."""
    fork: Fork
    fds: tuple[int, ...] = ()


class Driver:
    """Owns an inbox, its folder and the processes that report to it: those of one test, or of one session.

    Each coroutine returns in WAITING or OVER, or raises TemplateLost. In OVER no process is left.
    """

    def __init__(
        self, server: Server, slot: SlotView, observer: Observer, label: str, listener: Listener | None = None
    ) -> None:
        self.inbox = server.open(self._echo if observer.streams_output else None)
        self.label = label
        self.leaks = ""
        self.outputs: list[tuple[str, str]] = []
        """The name and output of each process of the last attempt that printed past pytest's capture."""
        self.state = states.importing([], Limits(0, 0, 0), 0, forks=False)
        self._server = server
        self._slot = slot
        self._observer = observer
        self._listener = listener
        self._actions: deque[Action] = deque()
        self._captured: dict[int, str] = {}
        """By pid: what pytest had captured in a process that was ended before it could report that."""

    @property
    def waiting(self) -> bool:
        return self.state.stage is Stage.WAITING

    @property
    def connections(self) -> list[Connection]:
        """The connections to the launched processes, in the order of their ranks."""
        return [
            connection
            for each in self.state.launched.values()
            if (connection := self.inbox.connection(each.pid))
        ]

    def launch(self, launches: Mapping[ProcessId, Launch], limits: Limits, *, forks: bool) -> None:
        self.state = states.importing(list(launches), limits, time.monotonic(), forks=forks)
        for process, launch in launches.items():
            self._server.fork(launch.template, launch.fork, process, self.inbox, launch.fds)

    async def wait_for_import(self) -> None:
        await self._drive(inputs.Tick())

    def begin_next(self, limits: Limits, check_rank_exits: bool, leave: Leave) -> None:
        """Start with a fresh state for the next test."""
        self.state = states.for_next_test(self.state, limits, check_rank_exits, leave)
        self._captured.clear()

    def begin_file(self, name: str, limit: float) -> None:
        """The session is about to import a file, for which it has that many seconds."""
        self.label = f"the import of {name}"
        self._feed(inputs.NextFile(limit))

    async def run(self, order: RunTests | None) -> None:
        await self._drive(inputs.Begin(order))

    async def answers(self, kind: type[_Event], connections: Sequence[Connection]) -> list[_Event]:
        """Wait for one event of that kind from each of these processes."""
        answers: list[_Event] = []
        deadline = time.monotonic() + ANSWER_TIMEOUT
        while len(answers) < len(connections):
            signals.wake(connection.pid for connection in connections)
            if message := await self.inbox.next(time.monotonic() + 0.1):
                self._feed(message)
            elif (
                time.monotonic() > deadline
                or any(connection.closed for connection in connections)
                or self._slot.is_broken()
            ):
                raise TemplateLost
            if isinstance(message, Received) and isinstance(message.event, kind):
                answers.append(message.event)
        return answers

    async def release(self, order: Leave) -> None:
        signals.wake(
            connection.pid for connection in self.connections if connection.ready
        )  # A stopped session must be woken now, since only templates are woken regularly.
        for connection in self.connections:
            connection.ready = None
        if self.waiting:
            await self._drive(inputs.Release(order))

    async def interrupt(self) -> None:
        """Interrupt the processes as Ctrl-C does, so that they tear down fixtures. Verdicts stay."""
        pids = {
            connection.pid
            for connection in self.connections
            if not connection.closed and self.state.by_pid(connection.pid)
        }
        pids -= {each.pid for each in self.state.launched.values() if each.phase == "exit"}
        for pid in pids:
            processes.signal_main_thread(pid, INTERRUPT_SIGNAL)
        ranks = {pid for pid, child in self.state.children.items() if child.id.role == "rank"}
        processes.send_signal(ranks.intersection(self._slot.leftovers()), signal.SIGTERM)

        def left(*, noticed: bool) -> list[int]:
            living = pids & {connection.pid for connection in self.connections if not connection.closed}
            return [pid for pid in living if (Received(pid, Phase("exit")) in self.inbox.messages) == noticed]

        # A process that is stuck in native code is ended, which frees the peers that wait for it.
        stuck = await signals.wait_until_gone(lambda: left(noticed=False), _TO_NOTICE)
        processes.send_signal(stuck, signal.SIGTERM)
        await signals.wait_until_gone(lambda: left(noticed=True), _TO_TEAR_DOWN)

    def close(self) -> None:
        self._server.close(self.inbox)
        remove_folder(self.inbox.address.folder)

    async def _drive(self, event: Input) -> None:
        self._feed(event)
        while self._actions or self.state.stage not in (Stage.WAITING, Stage.OVER):
            if self._actions:
                await self._perform(self._actions.popleft())
                continue
            now = time.monotonic()
            # Wake at least once a second, since a template's death is reported to another inbox.
            if message := await self.inbox.next(
                min(now + 1, max(states.wake_at(self.state, now), now + 0.01))
            ):
                self._feed(message)
            else:
                self._check_templates()
                self._feed(inputs.Tick())

    def _feed(self, event: Input) -> None:
        if isinstance(event, StartRequested):
            self._slot.answer(event)
        elif isinstance(event, Received) and isinstance(said := event.event, Printed):
            (self._observer.warn_once if said.is_warning else self._observer.say)(said.text)
        elif isinstance(event, Received) and self._listener:
            self._listener(self, event)
        self._actions.extend(states.step(self.state, event, time.monotonic()))

    def _catch_up(self) -> None:
        self._server.drain(self.inbox)
        while self.inbox.messages:
            self._feed(self.inbox.messages.popleft())

    def _check_templates(self) -> None:
        if self._slot.is_broken():
            raise TemplateLost

    async def _perform(self, action: Action) -> None:
        match action:
            case inputs.Send(pid, order):
                if connection := self.inbox.connection(pid):
                    connection.send(order)
            case inputs.WarnSlow(seconds, limit):
                self._observer.warn(f"slow: {self.label} has run for {seconds:.0f} s of its {limit:g}")
            case inputs.OfferTerminal(pid):
                # What the process has printed must be shown before its prompt.
                self._server.drain(self.inbox)
                lent = self._observer.lend_terminal()
                if connection := self.inbox.connection(pid):
                    connection.send(Terminal(), [0, 1] if lent else [])
                self._feed(inputs.TerminalLent() if lent else Received(pid, ReturnsTerminal()))
            case inputs.CatchUp(pause):
                if pause:
                    await asyncio.sleep(pause)
                self._catch_up()
                if self.state.stage is Stage.ENDING or self.state.failed:
                    self._check_templates()
                self._feed(inputs.CaughtUp())
            case inputs.Examine():
                left = self._slot.leftovers()
                self._feed(await diagnosis.examine(self.state, self.inbox, left, self._catch_up))
                self._keep_captured()
                await self.interrupt()
            case inputs.CleanUp(name_leaks):
                self._keep_captured()
                self.leaks = (
                    await diagnosis.name_leaks(self.state, self._slot.leftovers) if name_leaks else ""
                )
                await signals.end_processes(self._slot.leftovers)
                self._server.drain(self.inbox)
                self._feed(inputs.CleanedUp())
            case inputs.StartOver(reason):
                raise TemplateLost(reason)

    def _keep_captured(self) -> None:
        for connection in self.connections:
            self._captured[connection.pid] = self._captured.get(connection.pid) or connection.captured()

    def _echo(self, process: str, lines: str) -> None:
        self._observer.output(self.label, process, lines)

    def output_of(self, pid: int) -> str:
        """All that the process has printed since this was last asked."""
        self._server.drain(self.inbox)
        return connection.output.take() if (connection := self.inbox.connection(pid)) else ""

    def attempt(self, settings: Settings, keep: Callable[[str, str], str | None] | None = None) -> Attempt:
        """The verdict as things stand. `keep` stores an output under a name, and returns its file."""
        connections = {each.pid: each for each in self.inbox.connections}
        self.outputs, everyone, outputs = [], [], []
        for process in self.state.processes:
            connection = connections.get(process.pid)
            if printed := connection.output.take() if connection else "":
                self.outputs.append((process.id.name, printed))
            finished = process.finished
            outputs.append(
                (finished.extras.output if finished else self._captured.get(process.pid, "")) + printed
            )
            if process.died:
                dump = diagnosis.read_dump(stack_file(self.inbox.address.folder, process.pid))
                process = replace(process, crash_dump=dump, last_output=outputs[-1][-OUTPUT_IN_REPORT:])
            everyone.append(process)
            if connection and connection.closed and not process.launched:
                self._server.dismiss(self.inbox, connection)
        attempt = judge(everyone, settings, self.state.timeout)
        ranks = []
        for position, (process, output) in enumerate(zip(everyone, outputs, strict=True)):
            if process.launched or process.id.role == "rank" or output:
                end = output[-OUTPUT_IN_REPORT:] if attempt.outcome == "failed" or keep is None else ""
                log = keep(f"{position}-{process.id.name}", output) if keep and output else None
                ranks.append(RankReport(process.id.name, process.status, end, log, process.devices))
        return replace(attempt, ranks=tuple(ranks))
