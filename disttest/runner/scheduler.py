"""The loop that owns a run: which tests start when, and what happens after each attempt."""

import asyncio
import math
import os
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.hardware.masks import inherited_devices, mask_env
from disttest.model.errors import CannotRun, RunStopped
from disttest.model.machine import Machine
from disttest.model.plan import PlannedTest
from disttest.model.result import Attempt, Result
from disttest.planning.devices import Allocator
from disttest.protocol.events import Aftermath
from disttest.runner import rank_env
from disttest.runner.attempt.driver import TemplateLost
from disttest.runner.collection import Collection, session_key
from disttest.runner.confirmations import Confirmations
from disttest.runner.jobs import JobRun, limits_of, ranks_of
from disttest.runner.pace import Pace
from disttest.runner.policy import MAX_LOST_TEMPLATES, Policy, Progress
from disttest.runner.queue import Job, Lane, Outlook, Queue, Turn, in_sessions, in_stretches, jobs_of, sharing
from disttest.runner.templates.layers import FileSet, Needs, SessionKey
from disttest.runner.templates.pool import IdleSessions, Pool

_TESTS_A_SESSION = 10
_MOST_LOST_STARTS = 30


def _use_of_gpus(lane: Lane) -> FileSet | None:
    """Tests of the same files, in the same variant, are expected to use the GPUs alike."""
    return None if lane.request.gpus == 0 else lane.key.files


class Scheduler:
    """Each test that `run` is given reaches `on_result` exactly once, unless the run is cancelled."""

    def __init__(
        self,
        pool: Pool,
        collection: Collection,
        pace: Pace,
        machine: Machine,
        policy: Policy,
        on_result: Callable[[Result], None],
    ) -> None:
        self._pool = pool
        self._collection = collection
        self._pace = pace
        self._machine = machine
        self._policy = policy
        self._on_result = on_result
        self._observer = pool.templates.observer
        self._queue = Queue(Allocator(inherited_devices(machine, os.environ)), self._key, bool(machine.gpus))
        self._running: dict[asyncio.Task[None], Turn] = {}
        self._unconfirmed = Confirmations()
        self._unverified: list[Progress] = []
        self._due: Counter[FileSet] = Counter()
        """The tests that still need an attempt, and are not in one."""
        self._in_attempt: dict[Progress, tuple[float, int | None]] = {}
        """When each began, and the number of starts by then if it began alone."""
        self._seconds: dict[FileSet, tuple[float, int]] = {}
        self._devices: dict[Progress, tuple[str, ...]] = {}
        self._starts = 0
        self._stopped = ""
        self._exit: CannotRun | None = None
        pool.has_tests_left = lambda files: self._due[files] > 0 and not self.stopping

    @property
    def stopping(self) -> bool:
        return bool(self._stopped)

    @property
    def pausing(self) -> bool:
        return self.stopping or (self._policy.fail_fast and bool(self._unconfirmed))

    async def run(
        self, tests: Sequence[PlannedTest], earlier: Mapping[str, Result], timings: Mapping[str, float]
    ) -> CannotRun | None:
        """`earlier` has the attempts of an interrupted run. Returns why a test stopped this one."""
        fresh = []
        for test in tests:
            if test.decision == "skip" or test.problem:
                self._settle(Progress(test, self._policy, attempts=[test.problem] if test.problem else []))
            elif (progress := self._progress(test)) and test.id in earlier and earlier[test.id].attempts:
                progress.attempts = list(earlier[test.id].attempts)
                progress.verify = self._policy.verify_cold > 0 and progress.attempts[-1].outcome == "passed"
                self._follow_up(progress)
            else:
                self._due[self._files(progress)] += 1
                fresh.append(progress)
        self._enqueue(fresh, timings)
        try:
            while self._dispatch():
                done, _ = await asyncio.wait(
                    self._running, timeout=self._pace.interval, return_when="FIRST_COMPLETED"
                )
                for task in done:
                    del self._running[task]
                # All are read, or asyncio would print a traceback for each of the others.
                if errors := [error for task in done if (error := task.exception())]:
                    raise errors[0]
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)
        for progress in (*self._unconfirmed.waiting(), *self._unverified, *self._queue.waiting()):
            if progress.attempts:
                self._settle(progress)
            else:
                self._on_result(
                    Result(progress.test.id, "not_run", progress.test.source.suite.name, reason=self._stopped)
                )
        return self._exit

    def _progress(self, test: PlannedTest) -> Progress:
        position, item = self._collection.catalog[test.source].items[test.node.partition("::")[2]]
        progress = Progress(test, self._policy, item, position)
        ranks, settings = ranks_of(progress), test.settings
        if ranks and (lost := rank_env.overwritten(dict(settings.env), ranks, settings.nodes)):
            self._pool.warn_once(
                f"`env` sets {', '.join(lost)}, but disttest's values for each launched rank hold"
            )
        return progress

    def _files(self, progress: Progress) -> FileSet:
        return self._collection.catalog[progress.test.source].files

    def _key(self, progress: Progress) -> SessionKey:
        test = progress.test
        key = session_key(self._files(progress), test.source, test.settings, test.world_size)
        return replace(key, cold=True) if progress.starts_cold else key

    def _needs(self, key: SessionKey, job: Job) -> Needs:
        first = job.tests[0]
        session = first.test.settings.isolation == "session" and first.purpose != "confirmation"
        return self._pool.needs(key, ranks_of(first), session=session, may_share=self._may_share(first))

    def _may_share(self, progress: Progress) -> bool:
        """PyTorch's own tests expect little of each other, and gain the most from running at once."""
        unasked = not progress.test.isolation_asked and progress.purpose != "confirmation"
        return unasked and not self._files(progress).harness

    def _enqueue(self, tests: Sequence[Progress], timings: Mapping[str, float]) -> None:
        """The longest start first, so that none runs alone at the end. Serial tests keep their order."""

        def duration(job: Job) -> float:
            return 0.0 if job.serial_file else sum(timings.get(each.test.id, 0.0) for each in job.tests)

        dependent: dict[FileSet, list[Progress]] = {}
        for each in tests:
            if self._files(each).depends:
                dependent.setdefault(self._files(each), []).append(each)
        jobs = jobs_of((each for each in tests if not self._files(each).depends), self._key)
        for files, own in dependent.items():
            jobs += self._in_pytests_order(files, own)
        for job in random.sample(jobs, math.ceil(len(jobs) * self._policy.verify_cold / 100)):
            for each in job.tests:
                each.verify = True
        for job in sorted(jobs, key=duration, reverse=True):
            is_split = job.together and self._pace.chosen and not self._files(job.tests[0]).exclusive
            for part in in_sessions(job.tests, self._pace.most) if is_split else [job]:
                self._queue.add(part)

    def _in_pytests_order(self, files: FileSet, tests: list[Progress]) -> list[Job]:
        for each in tests:
            each.together = self._may_share(each)
        jobs = in_stretches(tests, self._key, Path(files.files[0]))
        if sum(job.together for job in jobs) > 1:
            self._pool.warn_once(f"{files.together}, but tests with other settings cannot share one process")
        if len(tests) < files.count:
            self._pool.warn_once(
                f"{files.together}, so a test may skip or fail for want of one that does not run now"
            )
        return jobs

    def _dispatch(self) -> bool:
        """Start what may start. False when nothing is left to wait for."""
        if not self._running:
            self._pool.templates.logs.put_in_place()
        idle = self._pool.idle_sessions()
        while not self.stopping and self._pace.admits(len(self._running)):
            if (
                self._unverified
                and not self._queue
                and not any(turn.job.together for turn in self._running.values())
            ):
                waiting, self._unverified = sorted(self._unverified, key=lambda each: each.position), []
                for job in jobs_of(waiting, self._key):
                    self._queue.add(job)
            # Confirmations run alone, so they wait for the end, unless the first failure is to stop the run.
            if self._unconfirmed and (self._policy.fail_fast or not self._queue):
                if self._running:
                    break
                if not self._begin_confirmation():
                    continue
            if (turn := self._next_turn(idle)) is None:
                break
            self._starts += 1
            self._running[asyncio.create_task(self._run_job(turn))] = turn
        return bool(self._running)

    def _next_turn(self, idle: IdleSessions) -> Turn | None:
        """It takes its session out of `idle`, since the pool hears of that only when the job has begun."""
        turn = self._queue.take(
            lambda lane: self._is_warm(lane, idle), lambda lane: self._may_start(lane, idle)
        )
        if turn and self._is_warm(turn.lane, idle):
            idle[turn.lane.key.files, turn.lane.key.world_size] -= 1
        elif turn:
            self._pace.take_core()
        return turn

    def _may_start(self, lane: Lane, idle: IdleSessions) -> bool:
        """A session waits for the single tests of its files, which come before it or will join it."""
        single = (turn.lane.key.files for turn in self._running.values() if not turn.job.together)
        if lane.jobs[0].together and lane.key.files in single:
            return False
        running = (_use_of_gpus(turn.lane) for turn in self._running.values())
        return self._pace.on_gpus.admits(_use_of_gpus(lane), running) and self._repays(lane, idle)

    def _is_warm(self, lane: Lane, idle: IdleSessions) -> bool:
        return not lane.key.cold and idle[lane.key.files, lane.key.world_size] > 0

    def _repays(self, lane: Lane, idle: IdleSessions) -> bool:
        """Whether the work that is left is worth another import of the files. `-j` says that it is."""
        files = lane.key.files
        if not lane.running or self._pace.chosen or lane.key.cold or self._is_warm(lane, idle):
            return True
        total, count = self._seconds.get(files, (0.0, 0))
        now = time.monotonic()
        ongoing = (now - began for each, (began, _) in self._in_attempt.items() if self._files(each) is files)
        starts_ranks = self._pool.starts_ranks(files)
        outlook = Outlook(
            sessions=lane.running,
            due=self._due[files],
            finished=count,
            spent=total,
            ongoing=tuple(ongoing),
            import_seconds=files.import_seconds,
            starts_ranks=starts_ranks,
            most_when_busy=math.inf if starts_ranks or lane.key.world_size else self._pace.cores,
        )
        return outlook.repays_a_session(self._pace.has_spare_core(len(self._running)))

    def _begin_confirmation(self) -> bool:
        if isinstance(taken := self._unconfirmed.take(), Job):
            self._queue.add(taken, first=True)
            return True
        self._due[self._files(taken)] -= 1
        self._settle(taken)
        return False

    async def _run_job(self, turn: Turn) -> None:
        job, key, first = turn.job, turn.lane.key, turn.job.tests[0]
        devices = turn.grant.devices
        mask = () if devices is None else tuple(mask_env(self._machine.platform, devices, os.environ).items())
        self._devices.update(dict.fromkeys(job.tests, devices or ()))
        slot = None
        try:
            slot, choice = await self._pool.prepare(
                key, self._needs(key, job), mask, limits_of(first), first.test.id
            )
            if choice.together and not job.together:
                self._bring_together(job, key)
            else:
                await JobRun(self._pool, slot, choice, job, self).run()
            await self._pool.release(slot)
        except TemplateLost as lost:
            if slot:
                await self._pool.discard(slot)
            if job.tests:
                self._after_lost_template(job, str(lost))
        finally:
            self._queue.finish(turn)

    def _bring_together(self, job: Job, key: SessionKey) -> None:
        """`isolation: session` has been chosen for the files. Their waiting tests move into a few jobs."""
        first = job.tests[0]

        def joins(other: Progress) -> bool:
            is_alike = (
                self._files(other) is key.files
                and self._key(other) == key
                and sharing(other) == sharing(first)
            )
            return is_alike and self._may_share(other) and not (other.together and other.attempts)

        tests = [*job.tests, *self._queue.remove(joins)]
        job.tests.clear()
        verify = any(each.verify for each in tests)  # Any of them may need the others.
        for each in tests:
            each.together, each.verify = True, verify
        is_split = first.test.settings.parallel and not key.files.exclusive
        count = min(self._pace.floor, math.ceil(len(tests) / _TESTS_A_SESSION)) if is_split else 1
        for part in reversed(in_sessions(tests, count)):
            self._queue.add(part, first=True)

    def _after_lost_template(self, job: Job, why: str) -> None:
        """The attempt says nothing about the test, unless it is the test that kills its templates."""
        progress = job.tests[0]
        if self._in_attempt.pop(progress, None):
            self._due[self._files(progress)] += 1
            progress.templates_lost += 1
        else:
            progress.starts_lost += 1
        progress.warnings.append(
            "a template died under it, so it was started over" + (f": {why}" if why else "")
        )
        if progress.templates_lost >= 2 * MAX_LOST_TEMPLATES or progress.starts_lost >= _MOST_LOST_STARTS:
            cause = (
                "; does it kill its parent?"
                if progress.starts_lost < _MOST_LOST_STARTS
                else ", before it began"
            )
            message = f"the process that started it died every time, warm and cold{cause}"
            progress.attempts.append(
                Attempt("failed", kind="crash", message=message, details=why, start="cold")
            )
            self._due[self._files(progress)] -= 1
            self._settle(job.tests.popleft())

    def began(self, progress: Progress) -> None:
        self._due[self._files(progress)] -= 1
        self._in_attempt[progress] = time.monotonic(), self._starts if len(self._running) == 1 else None
        self._observer.started(progress.test.id)

    def ended(self, progress: Progress, attempt: Attempt, aftermath: Aftermath, can_stay: bool) -> bool:
        files, (_, starts) = self._files(progress), self._in_attempt.pop(progress)
        total, count = self._seconds.get(files, (0.0, 0))
        self._seconds[files] = total + attempt.duration, count + 1
        progress.attempts.append(
            replace(
                attempt,
                devices=self._devices[progress],
                purpose=progress.purpose,
                crowded=attempt.outcome == "failed" and starts != self._starts,
                warnings=(*self._collection.warnings.pop(files, ()), *aftermath.warnings),
            )
        )
        progress.warnings += aftermath.notices
        progress.reports = aftermath.reports
        self._learn(progress, files, aftermath)
        self._pace.on_gpus.note(files, attempt.outcome, aftermath.off_gpu)
        if aftermath.stops_run and not self._exit:
            self._stopped = f"{progress.test.id} stopped the run: {aftermath.stops_run}"
            self._exit = RunStopped(self._stopped)
        return self._follow_up(progress, can_stay)

    def _learn(self, progress: Progress, files: FileSet, aftermath: Aftermath) -> None:
        progress.can_run_alone = not (progress.together and files.depends)
        if self._may_share(progress):
            files.together = files.together or aftermath.shared
            files.exclusive |= aftermath.exclusive
            if len(progress.attempts) == 1 and not progress.together:
                self._unconfirmed.note_run(progress, aftermath.changed)

    def _follow_up(self, progress: Progress, can_stay: bool = False) -> bool:
        """True where its next attempt is to be in the same processes."""
        was_cold = progress.attempts[-1].start == "cold"
        step = None if self._exit else progress.next_step()
        if step is None:
            self._unconfirmed.note_settled(progress)
            self._settle(progress)
            return False
        self._observer.attempted(progress.result())
        self._due[self._files(progress)] += 1
        progress.purpose = None if step == "again" else step
        if step == "confirmation":
            self._unconfirmed.add(progress)
        elif step == "verification":
            self._unverified.append(progress)
        elif can_stay and (was_cold or not progress.starts_cold):
            return True
        else:
            self._queue.add(Job(deque([progress]), progress.together), first=True)
        return False

    def _settle(self, progress: Progress) -> None:
        test, result = progress.test, progress.result()
        self._on_result(result)
        if progress.attempts and not test.problem:
            self._pool.ends.add_reports(
                self._files(progress), test.node, result, progress.reports, progress.ran_in
            )
        # They are in the journal now, and a long run must not grow.
        progress.attempts, progress.reports = [], ""
        self._devices.pop(progress, None)
        if self._policy.fail_fast and result.fails_run:
            self._stopped = self._stopped or "--fail-fast stopped the run"
