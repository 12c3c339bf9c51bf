"""Handing out slots: with the session that `choose_start` calls for, and with what opening it has taught."""

import asyncio
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from disttest.hardware.accelerators import CPU, accelerators
from disttest.hardware.masks import node_envs, visible_device_type
from disttest.model.machine import Machine
from disttest.model.result import Attempt
from disttest.model.suite import Settings
from disttest.protocol.events import Collected, Imported, NeedsRanks, Verdict
from disttest.protocol.requests import Leave
from disttest.runner import rank_env
from disttest.runner.attempt.driver import Driver, TemplateLost
from disttest.runner.attempt.state import Limits
from disttest.runner.session_ends import SessionEnds
from disttest.runner.templates.cache import Templates
from disttest.runner.templates.layers import Choice, Env, FileSet, Layer, Needs, SessionKey, choose_start
from disttest.runner.templates.slot import Place, Slot

_SESSION_END = 120.0
IdleSessions = Counter[tuple[FileSet, int | None]]
"""By their files and world size."""


class Pool:
    """Owns all slots, busy and idle, and `known`, the layers of the sessions that they have opened.

    No two busy slots have the same worker number.
    """

    def __init__(self, templates: Templates, workers: int) -> None:
        self.templates = templates
        self.workers = workers
        self.machine: Machine | None = None
        self.known: dict[SessionKey, Layer] = {}
        self.ends = SessionEnds(templates.scratch)
        self.has_tests_left: Callable[[FileSet], bool] = lambda files: True
        self._run = os.urandom(6).hex()
        self._idle: list[Slot] = []
        self._busy: set[Slot] = set()
        self._unfinished: dict[FileSet, SessionKey] = {}
        """The files that have been tested, and whose last session is still to end."""
        self._warned: set[str] = set()

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.templates.observer.warn(text)

    def needs(self, key: SessionKey, ranks: int, *, session: bool, may_share: bool) -> Needs:
        env = rank_env.shared(ranks, key.nodes, dict(key.env), self.templates.hash_seed) if ranks else {}
        own = (*rank_env.per_rank(key.nodes), *self._node_envs(key, os.environ)[0])
        return Needs(ranks, env, session, may_share, own)

    def _node_envs(self, key: SessionKey, environ: Mapping[str, str]) -> list[dict[str, str | None]]:
        return node_envs(self.machine or Machine(CPU), key.nodes, environ)

    def choose(self, key: SessionKey, needs: Needs) -> Choice:
        return choose_start(key, needs, self.known)

    def idle_sessions(self) -> IdleSessions:
        taken = {slot.place.worker for slot in self._busy}
        return Counter(
            (slot.key.files, slot.key.world_size)
            for slot in self._idle
            if slot.session and slot.place.worker not in taken
        )

    def starts_ranks(self, files: FileSet) -> bool:
        return any(slot.has_rank_templates for slot in self._busy if slot.key.files is files)

    async def acquire(self, key: SessionKey, mask: Env = ()) -> Slot:
        """An idle slot, with its session if it has one, or else a new one."""
        while slot := self._take_idle(key, mask):
            if slot.is_fit_for_use():
                break
            await self.discard(slot)
        else:
            slot = Slot(self.templates, key, self._place(key, mask), self._run)
            self._busy.add(slot)
            try:
                await slot.open()
            except TemplateLost:
                await self.discard(slot)
                raise
        if slot.session is None and key.files.exclusive:
            await self.close_exclusive()
        return slot

    def _take_idle(self, key: SessionKey, mask: Env) -> Slot | None:
        taken = {slot.place.worker for slot in self._busy}
        fitting = [
            each
            for each in self._idle
            if (each.key, each.place.mask) == (key, mask) and each.place.worker not in taken
        ]
        if not fitting:
            return None
        slot = max(reversed(fitting), key=lambda each: each.session is not None)
        self._idle.remove(slot)
        self._busy.add(slot)
        return slot

    def _place(self, key: SessionKey, mask: Env) -> Place:
        taken = {slot.place.worker for slot in self._busy}
        resting = [slot.place.worker for slot in self._idle]
        # One that an idle slot has would keep that slot from being used meanwhile.
        worker = min(
            set(range(max(self.workers, len(taken) + 1))) - taken, key=lambda n: (resting.count(n), n)
        )
        env = {
            name: value
            for name, value in {**os.environ, **dict(key.env), **dict(mask)}.items()
            if value is not None
        }
        gpu = visible_device_type(self.machine, env) if self.machine else None
        worker_env = rank_env.of_worker(worker, self.workers, self._run) if self.workers > 1 else {}
        return Place(worker, worker_env, mask, gpu, self._node_envs(key, env))

    async def prepare(
        self, key: SessionKey, needs: Needs, mask: Env, limits: Limits, label: str
    ) -> tuple[Slot, Choice]:
        """A slot from which the test can start as chosen. For a fork, its session is open or has failed."""
        while True:
            choice = self.choose(key, needs)
            slot = await self.acquire(choice.key, mask)
            try:
                if slot.session is None and choice.how == "fork":
                    began = time.monotonic()
                    self.learn(slot, await slot.open_session(key.files.files, limits, label))
                    key.files.import_seconds = time.monotonic() - began
                elif slot.key not in self.known and not slot.key.cold and slot.session is None:
                    self.known[slot.key] = Layer("session", slot.key, slot.below)
                await self._try_forks(slot, self.choose(key, needs))
                if (settled := self.choose(key, needs)).key == slot.key:
                    self._unfinished[key.files] = slot.key
                    return slot, settled
                await self.end_session(slot)
            except TemplateLost:
                await self.discard(slot)
                raise
            await self.discard(slot)

    def learn(self, slot: Slot, session: Driver) -> None:
        """Note what a session's imports did, on any of its ranks."""
        found = [process.collected for process in session.state.launched.values()]
        imports = [each.imported for each in found if isinstance(each, Collected)]
        for each in found:
            if isinstance(each, NeedsRanks):
                slot.key.files.each = each.each or slot.key.files.each
                imports.append(Imported({each.variable: None}))
        if earlier := self.known.get(slot.key):  # Imports of the same files need not all do the same.
            imports.append(earlier.imported)
        merged = Imported(
            {name: value for each in imports for name, value in each.read.items()},
            stale=tuple({name for each in imports for name in each.stale}),
            drew=max((each.drew for each in imports), default=""),
            owns=max((each.owns for each in imports), default=""),
            exclusive=any(each.exclusive for each in imports),
        )
        if not slot.key.cold:
            self.known[slot.key] = replace(earlier or Layer("session", slot.key, slot.below), imported=merged)
        files = slot.key.files
        files.exclusive |= merged.exclusive
        if (
            most := max((each.count for each in found if isinstance(each, Collected)), default=0)
        ) > files.count:
            where = os.path.basename(files.files[0]) if len(files.files) == 1 else f"the suite {files.suite}"
            self.warn_once(
                f"a later import of {where} has {most} tests, not {files.count}; the others do not run"
            )

    async def _try_forks(self, slot: Slot, choice: Choice) -> None:
        """Only a canary proves a template sound. One is sent for each key, to the layer that is forked."""
        if choice.key != slot.key or slot.key.cold:
            return
        layer = self.known[slot.key]
        if choice.how == "fork" and layer.broken is None and slot.session and slot.session.waiting:
            layer = self.known[slot.key] = replace(layer, broken=await slot.why_session_forks_fail())
        if (choice.how == "in_place" or layer.broken) and layer.parent and layer.parent.broken is None:
            broken = await slot.why_host_forks_fail()
            accelerator = accelerators().get(self.machine.platform) if self.machine else None
            if "the GPU" in broken and accelerator and accelerator.started_at_import:
                broken += f" ({accelerator.started_at_import})"
            self.known[slot.key] = replace(layer, parent=replace(layer.parent, broken=broken))

    def leave_order(self, slot: Slot) -> Leave:
        files = slot.key.files
        others = any(
            each.session and each.key.files is files
            for each in (*self._idle, *self._busy)
            if each is not slot
        )
        return (
            Leave()
            if others or self.has_tests_left(files)
            else Leave(self.ends.reports_file(files), last=True)
        )

    async def end_session(self, slot: Slot) -> None:
        """Let pytest finish, as `conftest.py` may have things to stop, and note how that went."""
        if (session := slot.session) is None:
            return
        if session.waiting:
            order = self.leave_order(slot)
            for line in session.lines:
                session.output_of(line.pid)
            session.label = "the end of pytest's session"
            session.begin_next(Limits(0, 0, _SESSION_END), True, order)
            await session.release(order)
            killed = (each.exit_code == -signal.SIGKILL for each in session.state.launched.values())
            if any(killed) and any(line.leaves_as_template for line in session.lines):
                raise TemplateLost  # Another session will end in its place.
            self.note_end(slot, session, session.attempt(Settings()), order.last)
        self.dispose(slot, session)

    def dispose(self, slot: Slot, driver: Driver) -> None:
        if driver.state.leave.last and all(each.phase == "exit" for each in driver.state.launched.values()):
            self._unfinished.pop(slot.key.files, None)
        slot.dispose(driver)

    async def finish_sessions(self, with_coverage: SessionKey | None) -> None:
        """Where none was the last, as after a crash, one is opened so that hooks see all the results."""
        await self.close_all()
        for key in list(self._unfinished.values()):
            await self._closing_session(key, report_coverage=False)
        if with_coverage:
            await self._closing_session(with_coverage, report_coverage=True)

    async def _closing_session(self, key: SessionKey, *, report_coverage: bool) -> None:
        key = replace(key, per_rank=bool(key.world_size))
        try:
            slot = await self.acquire(key)
            limits, label = Limits.of(_SESSION_END, None), "the end of pytest's session"
            session = await slot.open_session([], limits, label, report_coverage=report_coverage)
        except TemplateLost:
            self.ends.note(key.files, Verdict("failed", "a template died before pytest's session could end"))
            return
        if not session.waiting and (failure := session.attempt(Settings())).outcome == "failed":
            self.ends.note(key.files, None, failure)
        await self.close(slot)

    def note_end(self, slot: Slot, session: Driver, attempt: Attempt, last: bool) -> None:
        if slot.has_tested or last:
            self.ends.note(slot.key.files, session.state.session_failure, attempt)
        is_sound = attempt.outcome != "failed" and session.state.session_failure is None
        if last and is_sound and (said := attempt.ranks[0].output.strip("\n")).strip():
            self.templates.observer.say(said)
        if session.leaks and slot.has_tested:
            self.warn_once(f"a session of pytest {session.leaks}")

    async def release(self, slot: Slot) -> None:
        if slot.session and not slot.session.waiting:
            slot.dispose(slot.session)
        if not slot.is_fit_for_use():
            await self.discard(slot)
            return
        slot.tidy()
        self._busy.discard(slot)
        self._idle.append(slot)
        if len(self._idle) > self.workers + 4:
            await self.close(self._idle.pop(0))
            self.templates.retire_idle()

    async def discard(self, slot: Slot) -> None:
        await slot.close()
        self._busy.discard(slot)

    async def close(self, slot: Slot) -> None:
        try:
            if slot.is_fit_for_use():
                await self.end_session(slot)
        except TemplateLost:
            pass  # Something has killed it, which says nothing about the session.
        await self.discard(slot)

    async def close_exclusive(self) -> None:
        """The sessions that hold a port or the like, before another one wants it."""
        for slot in [each for each in self._idle if each.session and each.key.files.exclusive]:
            if slot in self._idle:
                self._idle.remove(slot)
                await self.close(slot)

    async def close_all(self) -> None:
        """Of each set of files, the first session ends after the others, and sees all the results."""
        firsts = {slot.key.files: slot for slot in reversed(self._idle) if slot.session}
        others, self._idle = (
            [each for each in self._idle if each not in firsts.values()],
            list(firsts.values()),
        )
        await asyncio.gather(*map(self.close, others))
        last, self._idle = self._idle, []
        await asyncio.gather(*map(self.close, last))
