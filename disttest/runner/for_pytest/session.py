"""The runner's side of one pytest that runs its own tests: it starts their ranks, and judges them."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from disttest.core.errors import CannotRun, DisttestError
from disttest.core.result import Attempt
from disttest.core.suite import Settings
from disttest.hardware.machine import Machine
from disttest.runner.attempt import diagnosis
from disttest.runner.attempt.driver import Driver
from disttest.runner.attempt.hangs import Sighting
from disttest.runner.attempt.observations import Process
from disttest.runner.attempt.state import Limits, Stage, State
from disttest.runner.attempt.verdict import judge
from disttest.runner.for_pytest import leftovers
from disttest.runner.for_pytest.elsewhere import OtherSessions
from disttest.runner.for_pytest.start import POLL_SECONDS
from disttest.runner.hardware.masks import visible_device_type
from disttest.runner.processes import signals
from disttest.runner.processes.server import Message, Received, StartRequested
from disttest.runner.protocol import events
from disttest.runner.protocol.current_test import DEBUGGED, read_current_test
from disttest.runner.protocol.names import INTERRUPT_SIGNAL, MAIN, MOST_INTERRUPTS, STUCK_SIGNAL
from disttest.runner.protocol.requests import Answer, Judgement
from disttest.runner.sessions.keys import FileSet, SessionKey
from disttest.runner.sessions.starts import Starts, Templates
from disttest.runner.system import processes
from disttest.runner.templates import hints

_PHASES: tuple[events.PhaseName, ...] = ("collection", "set-up", "body", "teardown")
_AS_MARK = 'the mark `disttest(launch="self", check_rank_exits=False)`'
_TO_NOTICE = 5.0
"""The seconds in which pytest must notice a signal. It may first have to import our code."""
_WAITING_FOR_A_TASK = ("/multiprocessing/queues.py", "/multiprocessing/managers.py")


def _is_part_of_hang(process: Process, began: float, *, is_first: bool) -> bool:
    """Whether to end it. At first, what earlier tests have started is left to their fixtures."""
    if process.launched or not process.stopped:
        return False
    if process.id.role == "other":
        return processes.started_at(process.pid) >= began
    if process.id.role != "helper" or process.id.started_by:
        return process.serves_class or not (process.is_earlier and is_first)
    # A pool would hang for good if it lost a worker that waits at its queue.
    frames = process.stack.threads[0] if process.stack and process.stack.threads else ()
    return bool(frames) and not any(frame.file.endswith(_WAITING_FOR_A_TASK) for frame in frames)


def _alive(pids: list[int]) -> list[int]:
    return list(filter(processes.is_alive, pids))


class PytestSession(Driver):
    """Its state is always that of the next test that asks for a verdict. Other tests only have a deadline."""

    def __init__(
        self, templates: Templates, pid: int, machine: Callable[[], Awaitable[Machine]], timeout: float | None
    ) -> None:
        keeper = templates.keeper
        super().__init__(keeper.server, self, keeper.observer, "pytest", key=-pid)
        self._templates, self._pid, self._machine = templates, pid, machine
        self._folder = self.inbox.address.folder
        self._limits = Limits.of(Settings(timeout=timeout) if timeout else Settings())
        files = FileSet("", Path.cwd(), (), (), hints.Hints())
        self._starts = Starts(templates, SessionKey((), (), (), 0, 1, False, files, (), False), (), None)
        self._others = OtherSessions(templates, self._folder, timeout)
        self._hang: Attempt | None = None
        """How the test stood when we began to end it."""
        self._said: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self.state = State({MAIN: Process(MAIN, pid, launched=True)}, effects=self, limits=Limits(0, 0, 0))
        self._await_next_test()

    async def serve(self) -> None:
        while processes.is_alive(self._pid):
            await self._hear()
            if self.state.stage is Stage.ENDING:
                await self._end_test()
            if self._main.done:
                self._catch_up()
                self.send(self._pid, await self._judge())
            for task in [each for each in self._tasks if each.done()]:
                self._tasks.remove(task)
                task.result()
        await self.end()

    async def end(self) -> None:
        """End all that pytest has left, once it has ended or has no more use for us."""
        for task in self._tasks:
            task.cancel()
        if not processes.is_alive(self._pid):  # As by SIGTERM, which pytest does not handle.
            if read_current_test(self._folder).phase and self.state.children and not self._hang:
                await self._show_interrupted("pytest's last test")
            await self._show_others()
        await signals.end_processes(self.leftovers)
        self._starts.close()
        await self._others.kill()

    @property
    def _main(self) -> Process:
        return self.state.launched[MAIN]

    @property
    def _settings(self) -> Settings:
        return Settings(check_rank_exits=self.state.check_rank_exits)

    def leftovers(self) -> list[int]:
        hosts = (host.pid for host in self._starts.hosts if host.alive)
        warm = {pid for host in hosts for pid in processes.children(host)}
        warm -= self._templates.keeper.template_pids()
        # A template has the variables of the pytest that first needed it.
        others = leftovers.started_by(self._pid, self._folder) - {*processes.families([os.getpid()])}
        return leftovers.living([*warm, *others])

    def is_broken(self) -> bool:
        return False  # pytest goes on without its templates. The verdict takes note of their loss.

    def lend_terminal(self, pid: int) -> bool:
        Path(self._folder, DEBUGGED).touch()
        return super().lend_terminal(pid)

    def _await_next_test(self) -> None:
        for pid in [pid for pid, each in self.state.children.items() if each.id.role == "other"]:
            del self.state.children[pid]  # We would not hear of its end.
        self.begin_next(self._limits)
        self.state.begin_test(None, time.monotonic())
        self.state.limit = self.state.warn_at = math.inf
        self._starts.begin_test({each.token for each in self.state.children.values()}, refuses=False)
        self._hang = None
        Path(self._folder, DEBUGGED).unlink(missing_ok=True)

    async def _hear(self) -> None:
        message = await self.inbox.next(time.monotonic() + POLL_SECONDS)
        # The time is taken first. A test that ends after its deadline asks for a verdict, and so waits.
        now, test, state = time.monotonic(), read_current_test(self._folder), self.state
        if state.stage is Stage.TESTING:
            state.since, state.limit, state.may_fail = test.began, test.limit, test.may_fail
            if test.phase:
                state.check_rank_exits = test.check_rank_exits
            # While a debugger has pytest stopped, the ranks get no deadline either.
            self._main.phase = _PHASES[test.phase] if test.limit < math.inf else "collection"
            state.advance(now)
            self._warn_of_failed_rank()
            state.limit = math.inf
        if message:
            self._feed(message)

    def _feed(self, message: Message) -> None:
        if isinstance(message, Received) and isinstance(message.event, events.ExpectRanks):
            self._expect_ranks(message.event)
        elif isinstance(message, Received) and isinstance(message.event, events.Question):
            self._tasks.add(asyncio.create_task(self._reply(message.event)))
        else:
            super()._feed(message)

    def _expect_ranks(self, event: events.ExpectRanks) -> None:
        key = self._starts.key
        self._starts.key = replace(key, files=replace(key.files, hints=hints.of_file(Path(event.path))))
        self._starts.prepare_for_ranks(event.environment)

    def answer(self, requested: StartRequested) -> None:
        async def answer() -> None:
            starts, request = self._starts, requested.request
            if request.torch or starts.key.files.hints.heavy:
                try:  # The canary must know whether forks need a GPU.
                    starts.gpu = visible_device_type(await self._machine(), request.environment)
                except CannotRun as error:
                    starts.started.refuses, starts.started.cold = True, str(error)
            starts.answer(requested)

        self._tasks.add(asyncio.create_task(answer()))

    async def _reply(self, question: events.Question) -> None:
        try:
            match question:
                case events.AskMachine():
                    answer = Answer(machine=(await self._machine()).facts())
                case events.RunElsewhere():
                    answer = await self._others.run(question, await self._machine())
                case events.TestInterrupted(nodeid):
                    await self._show_interrupted(nodeid)
                    answer = Answer()
                case events.PytestEnding():
                    answer = await self._end_ranks()
        except DisttestError as error:
            answer = Answer(stops_run=str(error))
        self.send(self._pid, answer)

    async def _show_interrupted(self, label: str) -> None:
        """The ranks have had the signal too, and those that it has ended have said where."""
        self.label = label
        await self._examine_without_verdict()
        for each in self.state.children.values():
            each.stack = each.interrupted_at or each.stack
        self._show(self._sighting(self.state))

    async def _show_others(self) -> None:
        for sighting in await asyncio.gather(*(each.last_look() for each in self._others.at_work())):
            self._show(sighting)

    def _show(self, sighting: Sighting | None) -> None:
        if sighting:
            self._observer.warn(sighting.text(" was interrupted"))

    async def _end_ranks(self) -> Answer:
        """pytest would wait for them at its exit. Pools and programs may still be ended by exit handlers."""
        for task in self._tasks - {asyncio.current_task()}:  # Ctrl-C has cut its question short.
            task.cancel()
            await asyncio.wait([task])
            self._tasks.discard(task)
        await self._show_others()
        warnings = await self._others.close_sessions()

        def ranks() -> list[int]:
            known = self.state.children.values()
            return leftovers.living(x.pid for x in known if x.running and x.id.role in ("rank", "launcher"))

        if leaks := await diagnosis.name_leaks(self.state, ranks):
            warnings.append(f"the tests {leaks}")
            await signals.end_processes(ranks)
        for warning in warnings:
            self._observer.warn(warning)
        return Answer(has_processes=bool(self.leftovers()))

    async def _end_test(self) -> None:
        """Note where all processes are, end those of the test, and have pytest go on to the next test."""
        everyone = [self._pid, *self.leftovers()]
        await self._examine(everyone, unstopped=self._pid)
        self._hang = self.attempt(self._settings)
        began = self.state.since
        for number in range(MOST_INTERRUPTS + 1):
            self._main.phase = "body"
            processes.signal_main_thread(self._pid, INTERRUPT_SIGNAL)
            # That may be what frees pytest from a wait in native code.
            stuck = [x.pid for x in self.state.processes if _is_part_of_hang(x, began, is_first=not number)]
            await signals.end_processes(partial(_alive, stuck))
            if not await self._waits_for(lambda: self._main.phase == "exit", _TO_NOTICE):
                processes.signal_main_thread(self._pid, STUCK_SIGNAL)
            if await self._waits_for(lambda: False, self.state.limits.exiting):
                return
        self._observer.warn(f"{self._hang.details}\n\npytest's own process is stuck, and is being killed")
        processes.send_signal([self._pid], signal.SIGKILL)

    async def _waits_for(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Whether the condition comes true in time, or the test ends. Time in a debugger does not count."""
        deadline = time.monotonic() + seconds
        while not (condition() or self._main.done) and processes.is_alive(self._pid):
            if read_current_test(self._folder).limit == math.inf:
                deadline = time.monotonic() + seconds
            if time.monotonic() > deadline:
                return False
            await self._hear()
        return True

    async def _judge(self) -> Answer:
        state, started = self.state, self._starts.started
        if any(each.exit_code in (-signal.SIGKILL, 255) for each in state.processes):
            await asyncio.sleep(0.1)  # Our templates may be dying too. We must hear of that first.
        void = state.stale_child
        if self._starts.forget_dead_hosts():
            void = "a template died under it" if started.warm else void
            await signals.end_processes(self._templates.keeper.orphans)
        attempt, own = self._hang or self.attempt(self._settings), judge([self._main], self._settings)
        as_mark = attempt.message.replace("`check_rank_exits: false`", _AS_MARK)
        judgement = Judgement(attempt.outcome, as_mark, attempt.details, bool(void))
        if not self._hang and (attempt.outcome, attempt.message) == (own.outcome, own.message):
            judgement = Judgement(is_void=bool(void))
        reasons = {
            "it ran again on cold ranks, since ": void,
            "": state.fell_back,
            "a process started cold: ": started.cold,
            "ranks start slowly, since ": started.slow,
        }
        warnings = {start + reason for start, reason in reasons.items() if reason} - self._said
        self._said |= warnings
        self._await_next_test()
        return Answer((judgement,), tuple(sorted(warnings)))
