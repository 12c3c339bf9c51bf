"""Connecting a test's state to its real processes."""

import asyncio
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from disttest.core.result import Attempt, RankReport
from disttest.core.suite import Settings
from disttest.runner.attempt import diagnosis, pystack
from disttest.runner.attempt.hangs import Sighting, describe_hang
from disttest.runner.attempt.observations import Observations
from disttest.runner.attempt.state import Limits, Stage, State, TemplateLost
from disttest.runner.attempt.verdict import OUTPUT_IN_REPORT, judge, lasting_failure
from disttest.runner.observer import Observer
from disttest.runner.processes import signals
from disttest.runner.processes.server import (
    Connection,
    Disconnected,
    Message,
    Received,
    Server,
    StartRequested,
)
from disttest.runner.protocol.events import Phase, Printed
from disttest.runner.protocol.names import INTERRUPT_SIGNAL, ProcessId, stack_file
from disttest.runner.protocol.requests import Fork, Leave, Order, RunTests, Terminal
from disttest.runner.system import processes
from disttest.runner.system.folders import remove_folder
from disttest.runner.system.hold import Hold

ANSWER_TIMEOUT = 120.0
"""Seconds for a step that runs none of the project's code. It is long, since a machine may be overloaded."""
_TO_NOTICE = 1.0
_TO_TEAR_DOWN = 10.0
"""The seconds that an interrupted session has to notice the signal, and then to tear down its fixtures."""
NATIVE_ON_INTERRUPT = 4.0
"""The seconds for native frames after Ctrl-C. A CI system kills its job some 10 seconds after the signal."""
_Event = TypeVar("_Event")
Listener = Callable[["Driver", Received], None]
"""It hears each event before the state machine does, and may answer the process."""


class SlotView(Protocol):
    """The slot in which the processes run."""

    def is_broken(self) -> bool: ...

    def leftovers(self) -> list[int]: ...

    def answer(self, requested: StartRequested) -> None: ...


Launch = tuple[str, Fork, Sequence[int]]
"""The socket of the template to ask, the request, and the descriptors that go with it."""


class Driver:
    """Owns an inbox, its folder and the processes that report to it: those of one test, or of one session.

    Each coroutine returns in WAITING or OVER, or raises TemplateLost. In OVER no process is left.
    """

    def __init__(
        self,
        server: Server,
        slot: SlotView,
        observer: Observer,
        label: str,
        listener: Listener | None = None,
        *,
        key: int | None = None,
    ) -> None:
        self.inbox = server.open(self._echo if observer.streams_output else None, key)
        self.label = label
        self.leaks = ""
        self.held_for = 0.0
        """The seconds of `--hold`, which are no part of the test's duration."""
        self.outputs: list[tuple[str, str]] = []
        """The name and output of each process of the last attempt that printed past pytest's capture."""
        self.state = State({}, effects=self, limits=Limits(0, 0, 0), stage=Stage.IMPORTING)
        self._server = server
        self._slot = slot
        self._observer = observer
        self._listener = listener
        self._file: Path | None = None
        self._looking = asyncio.Lock()
        """A process can have only one tracer."""

    @property
    def waiting(self) -> bool:
        return self.state.stage is Stage.WAITING

    @property
    def connections(self) -> list[Connection]:
        """The connections to the launched processes, in the order of their ranks."""
        return [found for each in self.state.launched.values() if (found := self.inbox.connection(each.pid))]

    def launch(self, launches: Mapping[ProcessId, Launch], limits: Limits, *, forks: bool) -> None:
        """Ask for the processes. `drive` then waits for their imports."""
        self.state = State({}, effects=self, limits=limits, forks=forks)
        self.state.begin_import(launches, time.monotonic())
        for process, (template, fork, fds) in launches.items():
            self._server.fork(template, fork, process, self.inbox, fds)

    def begin_next(self, limits: Limits, check_rank_exits: bool = True) -> None:
        """Start with a fresh state for the next test."""
        self.state = self.state.for_next_test(limits, check_rank_exits)

    def begin_file(self, file: Path, limit: float) -> None:
        """The session has said that it begins to import a file, for which it has that many seconds."""
        self.label, self._file, self.state.limit = f"the import of {file.name}", file, limit

    async def run(self, order: RunTests | None) -> None:
        self.state.begin_test(order, time.monotonic())
        await self.drive()

    async def answers(self, kind: type[_Event], connections: Sequence[Connection]) -> list[_Event]:
        """Wait for one event of that kind from each of these processes."""
        answers: list[_Event] = []
        deadline = time.monotonic() + ANSWER_TIMEOUT
        while len(answers) < len(connections):
            signals.wake(connection.pid for connection in connections)
            if message := await self.inbox.next(time.monotonic() + 0.1):
                self._feed(message)
            elif time.monotonic() > deadline or any(x.closed for x in connections) or self._slot.is_broken():
                raise TemplateLost
            if isinstance(message, Received) and isinstance(message.event, kind):
                answers.append(message.event)
        return answers

    async def release(self, order: Leave) -> None:
        # A stopped session must be woken now, since only templates are woken regularly.
        signals.wake(each.pid for each in self.connections if each.ready)
        for connection in self.connections:
            connection.ready = None
        if self.waiting:
            self.state.release(order, time.monotonic())
            await self.drive()

    @property
    def is_at_work(self) -> bool:
        return bool(self.state.launched) and self.state.stage not in (Stage.WAITING, Stage.OVER)

    async def glance(self, *, native: bool) -> Sighting | None:
        """Where the processes are, for `disttest stacks`. It changes nothing of the state."""
        async with self._looking:
            state, label = self.state, self.label
            if self._is_examined:
                return self._sighting(state)
            if self.is_at_work:
                await diagnosis.glance(
                    seen := state.copied(), self.inbox, self._slot.leftovers(), with_native=native
                )
                if self.state is state and self.label == label:  # Or these are the stacks of another test.
                    return self._sighting(seen)
        return None

    async def last_look(self) -> Sighting | None:
        """Where the processes are, once Ctrl-C has cancelled `drive`."""
        if not self._is_examined:
            await self._examine_without_verdict()
        return self._sighting(self.state)

    async def _examine_without_verdict(self) -> None:
        def catch_up() -> None:
            self._server.drain(self.inbox)
            for message in self.inbox.messages:  # They stay, since `interrupt` looks at them.
                if isinstance(message, Received | Disconnected):
                    self.state.note(message, time.monotonic())

        alive = self._slot.leftovers()
        await diagnosis.examine(self.state, self.inbox, alive, catch_up, native_for=NATIVE_ON_INTERRUPT)

    @property
    def _is_examined(self) -> bool:
        return self.state.stage is Stage.ENDING and any(each.stack for each in self.state.processes)

    def _sighting(self, known: Observations) -> Sighting | None:
        where, evidence = describe_hang(known.processes)
        file = self._file if self.state.stage is Stage.IMPORTING else None
        return Sighting(self.label, where, evidence, file) if where else None

    async def interrupt(self) -> None:
        """Interrupt the processes as Ctrl-C does, so that they tear down fixtures. Verdicts stay."""
        pids = {each.pid for each in self.connections if not each.closed}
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

    async def drive(self) -> None:
        """Pass messages and time to the state, until it comes to rest."""
        state = self.state
        while state.stage not in (Stage.WAITING, Stage.OVER):
            now = time.monotonic()
            if state.stage is Stage.SETTLING:
                self._catch_up()
                if state.failed:
                    self._check_templates()
                state.settle(time.monotonic())
            elif state.stage is Stage.ENDING:
                await self._end()
            # Wake at least once a second, since a template's death is reported to another inbox.
            elif message := await self.inbox.next(min(now + 1, max(state.wake_at(now), now + 0.01))):
                self._feed(message)
            else:
                self._tick()

    def _tick(self) -> None:
        self._check_templates()
        self.state.advance(time.monotonic())
        self._warn_of_failed_rank()

    def _warn_of_failed_rank(self) -> None:
        state, now = self.state, time.monotonic()
        is_due = state.stage is Stage.TESTING and state.check_rank_exits and not state.may_fail
        if is_due and state.terminal is None and (failure := lasting_failure(state.processes, now)):
            self._observer.warn_once(f"{self.label} still runs, although {failure}")

    def _feed(self, message: Message) -> None:
        if isinstance(message, StartRequested):
            return self._slot.answer(message)
        if isinstance(message, Received) and isinstance(said := message.event, Printed):
            (self._observer.warn_once if said.is_warning else self._observer.say)(said.text)
        elif isinstance(message, Received) and self._listener:
            self._listener(self, message)
        self.state.hear(message, time.monotonic())

    def _catch_up(self) -> None:
        self._server.drain(self.inbox)
        while self.inbox.messages:
            self._feed(self.inbox.messages.popleft())

    def _check_templates(self) -> None:
        if self._slot.is_broken():
            raise TemplateLost

    async def _end(self) -> None:
        """Look at what is left of the processes, and end it."""
        state, leftovers = self.state, self._slot.leftovers
        if any(each.exit_code in (-signal.SIGTERM, -signal.SIGKILL) for each in state.processes):
            # A batch system or the kernel may be killing our templates too. We must hear of that first.
            await asyncio.sleep(0.1)
        self._catch_up()
        self._check_templates()
        if is_stuck := any(each.exit_code is None for each in state.launched.values()):
            if self._observer.hold and state.timeout:
                await self._hold(self._observer.hold)
            else:
                await self._examine(leftovers())
            self._keep_captured()
            await self.interrupt()
        self._keep_captured()
        has_exited = not is_stuck and not any(each.died for each in state.launched.values())
        self.leaks = await diagnosis.name_leaks(state, leftovers) if has_exited else ""
        await signals.end_processes(leftovers)
        self._server.drain(self.inbox)
        state.stage = Stage.OVER
        if self._observer.hold:
            self._observer.hold.conclude()

    async def _examine(self, alive: list[int], unstopped: int = 0) -> None:
        """After a rank's failure the others only wait for it, and native frames are not worth the time."""
        seconds = pystack.PATIENCE if self.state.timeout else 0.0
        async with self._looking:
            await diagnosis.examine(
                self.state, self.inbox, alive, self._catch_up, unstopped=unstopped, native_for=seconds
            )

    async def _hold(self, hold: Hold) -> None:
        """The state hears nothing more, so what the user does to the processes leaves the verdict alone."""
        began = time.monotonic()
        try:
            async with self._looking:
                pids = await diagnosis.freeze(self.state, self.inbox, self._slot.leftovers())
            sighting = self._sighting(self.state) or Sighting(self.label, "", "")
            self._observer.say(f"\n{sighting.text(f' {self.state.timeout}')}\n")
            await hold.wait(pids, self._observer.say)
        finally:
            processes.send_signal(self._slot.leftovers(), signal.SIGCONT)
            self.held_for = time.monotonic() - began

    def _keep_captured(self) -> None:
        for process in self.state.launched.values():
            if not process.captured and (connection := self.inbox.connection(process.pid)):
                process.captured = connection.captured()

    def send(self, pid: int, order: Order, fds: Sequence[int] = ()) -> None:
        if connection := self.inbox.connection(pid):
            connection.send(order, fds)

    def warn_slow(self, seconds: float, limit: float) -> None:
        self._observer.warn_slow(f"slow: {self.label} has run for {seconds:.0f} s of its {limit:g}")

    def lend_terminal(self, pid: int) -> bool:
        self._server.drain(self.inbox)  # What the process has printed must be shown before its prompt.
        lent = self._observer.lend_terminal()
        self.send(pid, Terminal(), [0, 1] if lent else [])
        return lent

    def _echo(self, process: str, lines: str) -> None:
        self._observer.output(self.label, process, lines)

    def output_of(self, pid: int) -> str:
        """All that the process has printed since this was last asked."""
        self._server.drain(self.inbox)
        return connection.output.take() if (connection := self.inbox.connection(pid)) else ""

    def attempt(self, settings: Settings, keep: Callable[[str, str], str | None] | None = None) -> Attempt:
        """The verdict as things stand. `keep` stores an output under a name, and returns its file."""
        connections = {each.pid: each for each in self.inbox.connections}
        everyone, self.outputs = self.state.processes, []
        for process in everyone:
            connection = connections.get(process.pid)
            if printed := connection.output.take() if connection else "":
                self.outputs.append((process.id.name, printed))
            captured = process.finished.extras.output if process.finished else process.captured
            process.output = captured + printed
            if process.died:
                process.crash_dump = diagnosis.read_dump(stack_file(self.inbox.address.folder, process.pid))
            if connection and connection.closed and not process.launched:
                self._server.dismiss(self.inbox, connection)
        attempt = judge(everyone, settings, self.state.timeout)
        ranks = []
        for position, process in enumerate(everyone):
            if (output := process.output) or process.launched or process.id.role == "rank":
                end = output[-OUTPUT_IN_REPORT:] if attempt.outcome == "failed" or keep is None else ""
                log = keep(f"{position}-{process.id.name}", output) if keep and output else None
                ranks.append(RankReport(process.id.name, process.status, end, log, process.devices))
        return replace(attempt, ranks=tuple(ranks))
