"""Opening, keeping and ending sessions.

A primary session is pytest as it runs alone, and its plugins see the results of all tests below its root.
In a serial run the tests run in it. Any session beside it is to it what a worker of xdist is to a controller.
"""

import asyncio
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.accelerators import CPU
from disttest.core.ids import session_end_id
from disttest.core.result import Attempt, Result
from disttest.core.suite import Jobs, Settings
from disttest.core.text import first_line
from disttest.hardware.machine import Machine
from disttest.runner.attempt.driver import Driver, Listener
from disttest.runner.attempt.state import Limits, TemplateLost
from disttest.runner.hardware.masks import node_envs, visible_device_type
from disttest.runner.protocol.events import Verdict, WorkerData
from disttest.runner.protocol.names import MAIN, RUN_VARIABLE
from disttest.runner.protocol.requests import ConfigureWorker, Leave, OpenSession, WorkerDown
from disttest.runner.sessions import rank_env
from disttest.runner.sessions.final_reports import FinalReports
from disttest.runner.sessions.keys import FileSet, SessionKey
from disttest.runner.sessions.slot import Place, Reopen, Slot
from disttest.runner.sessions.starts import Templates
from disttest.runner.templates.libraries import Env

_START, _END = Limits(120.0, 120.0, 30.0), Limits(0, 0, 120.0)
_IDLE_WORKER_SESSIONS = 4
"""How many sessions for isolated tests stay open beside the primary one in a serial run."""
_MOST_FAILURES = 10


class SessionEnds:
    """The sessions that ended badly, whatever their tests did."""

    def __init__(self) -> None:
        self._failures: dict[str, tuple[str, dict[str, Attempt]]] = {}

    def note(self, files: FileSet, told: Verdict | None, end: Attempt | None = None) -> None:
        """Note any failure. `told` is the session's own account, and `end` that of its process's exit."""
        failures = [end] if end and end.outcome == "failed" else []
        if told:
            ranks = tuple(replace(rank, status="failed") for rank in end.ranks) if end else ()
            own = Attempt("failed", 0.0, "error", first_line(told.message), told.details, ranks=ranks)
            failures.insert(0, own)
        for failure in failures:
            only = os.path.relpath(files.files[0], files.root) if len(files.files) == 1 else files.suite
            _, known = self._failures.setdefault(session_end_id(only), (files.suite, {}))
            if len(known) < _MOST_FAILURES:
                known.setdefault(failure.message, failure)

    def take_results(self) -> Iterator[Result]:
        """One failed result for all the sessions over the same files."""
        failures, self._failures = self._failures, {}
        for test_id, (suite, by_message) in failures.items():
            first, *others = by_message.values()
            also = (f"Also: {each.message}\n{each.details}" for each in others)
            details = "\n\n".join([first.details, *also])
            yield Result(test_id, "failed", suite, (replace(first, details=details),))


class Pool:
    """Owns all slots, busy and idle. No two have the same worker number."""

    def __init__(self, templates: Templates, machine: Machine | None, definitions: bool, runs: bool) -> None:
        self.templates = templates
        self.observer = templates.keeper.observer
        self.machine = machine
        self.reports = FinalReports(templates.keeper.scratch)
        self.ends = SessionEnds()
        self._most_at_once = 1
        self._tests_left: Counter[FileSet] | None = None
        """How many tests still lack a result. None before the run has begun."""
        self._definitions, self._runs = definitions, runs
        self._run = os.urandom(6).hex()
        self._worker_env: dict[str, str] = {}
        """Variables for all workers, which win over their own."""
        self._idle: list[Slot] = []
        self._busy: set[Slot] = set()
        self._first_keys: dict[Path, SessionKey] = {}
        """By root: the key of the first session that got as far as its tests."""
        self._controlling = asyncio.Lock()
        self._has_ended_one = False

    def usable_jobs(self, asked: Jobs) -> Jobs:
        """An idle session keeps its context, so exclusive GPUs get one session unless `-j` has a number."""
        return 1 if self.machine and self.machine.exclusive_gpus and not isinstance(asked, int) else asked

    def note_collected(self, slot: Slot, files: FileSet) -> None:
        """The session that has collected these files can now run their tests."""
        key = replace(slot.key, files=files)
        if self._first_keys[files.root] is slot.key:
            self._first_keys[files.root] = key
        slot.key = key

    def expect_tests(self, files: Iterable[FileSet], most_at_once: int) -> None:
        """`files` has an element for each test. The session that outlasts them all gives pytest's summary."""
        self._tests_left, self._most_at_once = Counter(files), most_at_once

    def note_result(self, files: FileSet) -> None:
        if self._tests_left:
            self._tests_left[files] -= 1

    def idle_keys(self) -> list[SessionKey]:
        return [slot.key for slot in self._idle]

    def primary(self, root: Path) -> Slot | None:
        primaries = (each for each in self._idle if each.place.worker is None)
        return next((each for each in primaries if each.key.files.root == root), None)

    async def take(
        self, key: SessionKey, mask: Env, files: Callable[[], Sequence[str]], limits: Limits, label: str
    ) -> Slot:
        """An idle slot, or else a new one over `files`, whose session may have failed."""
        for slot in [each for each in reversed(self._idle) if (each.key, each.place.mask) == (key, mask)]:
            if slot in self._idle and slot.is_fit_for_use() and slot.has_imported(files()):
                self._idle.remove(slot)
                self._busy.add(slot)
                return slot
            if slot in self._idle:
                await self.close(slot)
        if not (is_worker := self._is_worker(key)):
            await self.close_all()
        while True:
            try:
                return await self.open(key, mask, files(), limits, label, is_worker=is_worker)
            except Reopen:
                continue

    def _is_worker(self, key: SessionKey) -> bool:
        """Whether a session opens beside the primary one, and not in its place."""
        primary = self.primary(key.files.root)
        stays = primary and key.isolates and (key.ranks or not primary.key.isolates)
        return bool(key.at_once or key.files.options.each or stays)

    async def open(
        self,
        key: SessionKey,
        mask: Env,
        files: Sequence[str] | None,
        limits: Limits,
        label: str,
        *,
        is_worker: bool = False,
        listener: Listener | None = None,
    ) -> Slot:
        """Open a session. Without `files` it lists the tests of all that `listener` lets through."""
        keeper = self.templates.keeper
        slot = Slot(self.templates, key, self._place(key, mask, is_worker), label, listener)
        self._busy.add(slot)
        if self._runs and files != ():
            slot.prepare_for_ranks()
        try:
            for other in [each for each in self._idle if each.place.worker == slot.place.worker is not None]:
                await self.close(other)
            task = OpenSession(
                MAIN,
                key.files.paths,
                key.files.arguments,
                None if files is None else tuple(files),
                "worker" if is_worker else "primary",
                self.reports.file(key.files.root),
                f"{keeper.scratch}/coverage",
                "",
                self._has_ended_one,
                key.isolates,
                self.observer.streams_output,
                key.files.scripts,
                key.files.order,
                self._definitions,
                folder=str(key.files.folder or ""),
                has_reports=self.observer.has_reports,
            )
            await slot.open(await self._as_worker(slot, task) if is_worker else task, limits)
        except TemplateLost:
            await self.discard(slot)
            raise
        if slot.session.waiting:
            self._first_keys.setdefault(key.files.root, key)
        if files and (most := max((each.count for each in slot.collected), default=0)) > key.files.count:
            where = os.path.basename(files[0]) if len(files) == 1 else f"the suite {key.files.suite}"
            self.observer.warn_once(
                f"a later import of {where} has {most} tests, not {key.files.count}; the others do not run"
            )
        return slot

    def _place(self, key: SessionKey, mask: Env, is_worker: bool) -> Place:
        env, worker = {RUN_VARIABLE: self._run}, None
        if is_worker:
            taken = {each.place.worker for each in self._busy}
            resting = [each.place.worker for each in self._idle]
            free = (number for number in itertools.count() if number not in taken)
            count = self._most_at_once if key.at_once else _IDLE_WORKER_SESSIONS
            numbers = list(itertools.islice(free, max(1, count - len(taken - {None}))))
            # Prefer a number that no idle session has, and then that of the session idle for longest.
            worker = min(numbers, key=lambda number: resting.index(number) if number in resting else -1)
            env |= rank_env.of_worker(worker, count, self._run) | self._worker_env
        own = dict((*key.env, *mask))
        whole = self.templates.keeper.environment(own)
        gpu = visible_device_type(self.machine, whole) if self.machine else None
        return Place(worker, env | own, mask, gpu, node_envs(self.machine or Machine(CPU), key.nodes, whole))

    async def _controller(self, root: Path) -> Slot | None:
        """The primary session. Where there is none, this opens one that imports no test file."""
        if (slot := self.primary(root)) and not slot.is_fit_for_use():
            await self.close(slot)
        while not (slot := self.primary(root)):
            try:
                key = replace(self._first_keys[root], isolates=False, at_once=False)
                slot = await self.open(key, (), (), _START, "the start of pytest")
            except Reopen:
                continue
            if not slot.session.waiting:
                self.ends.note(key.files, None, slot.session.attempt(Settings()))
                await self.discard(slot)
                return None
            await self.release(slot)
        slot.select(tuple)
        return slot

    async def _as_worker(self, worker: Slot, task: OpenSession) -> OpenSession:
        return replace(task, worker_input=await self._configure(worker))

    async def _configure(self, worker: Slot) -> str:
        """Have the primary session's hooks make the worker's `workerinput`, as under xdist."""
        async with self._controlling:
            if not (primary := await self._controller(worker.key.files.root)):
                return ""
            first, count = primary.session.connections[0], worker.key.files.options.each or self._most_at_once
            first.send(ConfigureWorker(f"gw{worker.place.worker}", count))
            try:
                return (await primary.session.answers(WorkerData, [first]))[0].packed
            except TemplateLost:  # A hook has failed, which the session's end reports.
                primary.has_tested = True
                await self.close(primary)
                return ""

    async def release(self, slot: Slot, *, is_needed: bool = True) -> None:
        """Keep the slot idle if it is needed, or close it. A primary one stays for later results."""
        if slot.session.waiting and (is_needed or slot.place.worker is None):
            self._busy.discard(slot)
            self._idle.append(slot)
        else:
            await self.close(slot)

    async def close(self, slot: Slot, order: Leave | None = None) -> None:
        """Let pytest finish, as `conftest.py` may have things to stop, and note how that went."""
        self._idle = [each for each in self._idle if each is not slot]
        self._busy.add(slot)
        self.reports.flush()
        session = slot.session
        is_done = self._tests_left is not None and self._tests_left[slot.key.files] <= 0
        order = order or Leave(last=slot.place.worker is None and is_done)
        try:
            if session.waiting and not slot.is_broken():
                await self._end(slot, order)
        except TemplateLost:
            pass  # Something has killed it, which says nothing about the session.
        if slot.place.worker is None:
            self._has_ended_one = True
        elif primary := self.primary(slot.key.files.root):
            down = WorkerDown(f"gw{slot.place.worker}", session.state.worker_data)
            primary.session.connections[0].send(down)
        await self.discard(slot)

    async def end_early(self, slot: Slot) -> None:
        """End a session whose imports cannot be used. The slot must still be released."""
        if slot.session.waiting:
            await self._end(slot, Leave())

    async def _end(self, slot: Slot, order: Leave) -> None:
        session = slot.session
        for connection in session.connections:
            session.output_of(connection.pid)
        session.label = "the end of pytest's session"
        session.begin_next(_END)
        await session.release(order)
        attempt, failure = session.attempt(Settings()), session.state.session_failure
        if slot.has_tested or order.last:
            self.ends.note(slot.key.files, failure, attempt)
        if order.last and attempt.outcome != "failed" and not failure and attempt.ranks[0].output.strip():
            self.observer.say(attempt.ranks[0].output.strip("\n"))
        if session.leaks and slot.has_tested:
            self.observer.warn_once(f"a session of pytest {session.leaks}")

    async def discard(self, slot: Slot) -> None:
        await slot.close()
        self._busy.discard(slot)
        self.templates.libraries.retire_idle()

    async def close_all(self) -> None:
        await self.close_workers()
        await asyncio.gather(*map(self.close, list(self._idle)))

    async def close_workers(self) -> None:
        await asyncio.gather(*[self.close(each) for each in self._idle if each.place.worker is not None])

    async def finish(self) -> None:
        """End all sessions, each root's primary one last, so that its plugins see all the results."""
        await self.close_workers()
        roots = [root for root in self._first_keys if self.reports.has_any(root)]
        for root in roots:
            try:
                if slot := await self._controller(root):
                    await self.close(slot, Leave(last=True, last_of_root=True, last_of_run=root == roots[-1]))
            except TemplateLost:
                lost = Verdict("failed", "a template died before pytest's session could end")
                self.ends.note(self._first_keys[root].files, lost)
        await self.close_all()

    def at_work(self) -> list[Driver]:
        """What runs a test, imports or exits now."""
        drivers = (slot.fork or slot.session for slot in self._busy)
        return sorted((each for each in drivers if each.is_at_work), key=lambda each: each.label)

    async def interrupt(self) -> None:
        """After Ctrl-C: let every session tear down its fixtures."""
        slots = (*self._idle, *self._busy)
        await asyncio.gather(*(each.fork.interrupt() for each in slots if each.fork))
        await asyncio.gather(*(each.session.interrupt() for each in slots))
