"""The loop that owns a run: which tests start when, and what happens after each attempt."""

import asyncio
import math
import os
import random
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from disttest.core.errors import CannotRun, RunStopped
from disttest.core.machine import Machine
from disttest.core.plan import PlannedTest
from disttest.core.result import Attempt, Result
from disttest.core.suite import Jobs
from disttest.runner.attempt.driver import TemplateLost
from disttest.runner.collect.collection import Collection
from disttest.runner.hardware.masks import inherited_devices, mask_env
from disttest.runner.protocol.events import Aftermath
from disttest.runner.schedule.devices import Allocator
from disttest.runner.schedule.jobs import JobRun
from disttest.runner.schedule.pace import Pace, jobs_on
from disttest.runner.schedule.policy import (
    CONFIRMED_FAILURES_A_FILE,
    MAX_LOST_TEMPLATES,
    Policy,
    Progress,
    collided,
)
from disttest.runner.schedule.queue import Job, Lane, Queue, Turn, jobs_of, refuse_split_chains, scope
from disttest.runner.sessions import rank_env
from disttest.runner.sessions.keys import FileSet, SessionKey, session_key
from disttest.runner.sessions.pool import Pool
from disttest.runner.sessions.reports import Reported, Seen

_MOST_LOST_STARTS = 30
_LONG = 1.0
"""Tests that took fewer seconds keep pytest's order, in which they share the most fixtures."""


def _use_of_gpus(lane: Lane) -> FileSet | None:
    """Tests of the same files, in the same variant, are expected to use the GPUs alike."""
    return None if lane.request.gpus == 0 else lane.key.files


class Scheduler:
    """Each test that `run` is given reaches `on_result` exactly once, unless the run is cancelled."""

    def __init__(
        self,
        pool: Pool,
        collection: Collection,
        jobs: Jobs,
        machine: Machine,
        policy: Policy,
        on_result: Callable[[Result], None],
    ) -> None:
        self._pool = pool
        self._collection = collection
        self._machine = machine
        self._policy = policy
        self._on_result = on_result
        self._observer = pool.observer
        options = [entry.files.options for entry in collection.catalog.values()]
        asked = jobs or next((each.workers for each in options if each.workers), None)
        self._jobs = jobs_on(pool.machine, asked)
        if self._jobs != asked:
            self._observer.say_once("a GPU is in exclusive-process mode, so tests run one at a time")
        self._pace = Pace(self._jobs, pool.machine.gpus if pool.machine else 0)
        maxfail = min((each.maxfail for each in options if each.maxfail), default=math.inf)
        self._failures_left = 1 if policy.fail_fast else maxfail
        self._queue = Queue(Allocator(inherited_devices(machine, os.environ)), bool(machine.gpus))
        self._running: dict[asyncio.Task[None], Turn] = {}
        self._later: list[Progress] = []
        """Those whose next attempt waits for the end, since it runs alone or needs another session."""
        self._confirmed: Counter[str] = Counter()
        self._due: Counter[FileSet] = Counter()
        self._keys: dict[Hashable, SessionKey] = {}
        self._in_attempt: dict[Progress, int | None] = {}
        """The number of starts by the time that each began, if it began alone."""
        self._starts = 0
        self._stopped = ""
        self._exit: CannotRun | None = None
        pool.workers = self._pace.most
        pool.has_tests_left = lambda files: self._due[files] > 0 and not self._stopped

    async def run(
        self,
        tests: Sequence[PlannedTest],
        earlier: Mapping[str, Result],
        timings: Mapping[str, float],
        first: Container[str],
    ) -> CannotRun | None:
        """`earlier` has the attempts of an interrupted run. Returns why a test stopped this one."""
        due = []
        for test in tests:
            if test.decision == "skip" or test.problem:
                self._settle(Progress(test, self._policy, attempts=[test.problem] if test.problem else []))
                continue
            progress = self._progress(test)
            self._due[progress.key.files] += 1
            if test.id in earlier and earlier[test.id].attempts:
                progress.attempts = list(earlier[test.id].attempts)
                progress.verify = self._policy.verify_cold > 0 and progress.attempts[-1].outcome == "passed"
            if not progress.attempts or self._follow_up(progress):
                due.append(progress)
        self._enqueue(due, timings, first)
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
        for progress in (*self._later, *self._queue.waiting()):
            if progress.attempts:
                self._settle(progress)
            else:
                test = progress.test
                self._on_result(Result(test.id, "not_run", test.source.suite.name, reason=self._stopped))
        is_free = not self._jobs and not any(each.key.at_once or each.key.files.depends for each in due)
        if is_free and (gain := self._pace.gain_from_more_jobs(len(due))):
            self._observer.say(f"{gain}; if the tests can run at once, `-j auto` will be faster")
        return self._exit

    def _progress(self, test: PlannedTest) -> Progress:
        entry, settings = self._collection.catalog[test.source], test.settings
        position, item = entry.items[test.node.partition("::")[2]]
        if (key := self._keys.get(alike := (id(entry), id(settings), test.world_size))) is None:
            at_once = self._jobs != 1 and bool(self._jobs or settings.parallel)
            key = session_key(entry.files, test.source, settings, test.world_size, self._policy.cold)
            key = self._keys[alike] = replace(key, at_once=at_once)
            if key.ranks and (lost := rank_env.overwritten(dict(settings.env), key.ranks, key.nodes)):
                self._observer.warn_once(
                    f"`env` sets {', '.join(lost)}, but disttest's values for each launched rank hold"
                )
            if key.ranks and key.isolates and item.case.path not in key.files.with_marked_tests:
                key.files.with_marked_tests.append(item.case.path)
        return Progress(test, self._policy, key, item, position)

    def _enqueue(
        self, tests: Sequence[Progress], timings: Mapping[str, float], first: Container[str]
    ) -> None:
        """The longest start first, so that none runs alone at the end."""

        def duration(job: Job) -> float:
            seconds = sum(timings.get(each.test.id, 0.0) for each in job.tests)
            return math.inf if job.tests[0].test.id in first else seconds if seconds > _LONG else 0.0

        if self._policy.verify_cold:  # Tests that share a fork may need each other.
            scopes = list({scope(each) for each in tests})
            sample = set(random.sample(scopes, math.ceil(len(scopes) * self._policy.verify_cold / 100)))
            for each in tests:
                each.verify |= scope(each) in sample
        for files, count in Counter(each.key.files for each in tests).items():
            if files.depends and count < files.count:
                self._observer.warn_once(
                    f"{files.depends}, so a test may skip or fail for want of one that does not run now"
                )
        refuse_split_chains(tests)
        for job in sorted(jobs_of(tests, first), key=duration, reverse=True):
            self._queue.add(job)

    def _dispatch(self) -> bool:
        """Start what may start. False when nothing is left to wait for."""
        if not self._running:
            self._pool.templates.keeper.logs.put_in_place()
        idle = self._pool.idle_keys()
        while not self._stopped and self._pace.admits(len(self._running)):
            if self._later and not self._queue and not self._running:
                later, self._later = self._later, []
                for job in jobs_of(later):
                    self._queue.add(job)
            if (turn := self._queue.take(idle, self._may_start)) is None:
                break
            if turn.lane.key in idle:  # The pool hears of it only when the job has begun.
                idle.remove(turn.lane.key)
            else:
                self._pace.take_core()
            self._starts += 1
            self._running[asyncio.create_task(self._run_job(turn))] = turn
        return bool(self._running)

    def _may_start(self, lane: Lane) -> bool:
        running = (_use_of_gpus(turn.lane) for turn in self._running.values())
        return self._pace.on_gpus.admits(_use_of_gpus(lane), running)

    async def _run_job(self, turn: Turn) -> None:
        devices, tests = turn.grant.devices, turn.job.tests
        mask = () if devices is None else tuple(mask_env(self._machine.platform, devices, os.environ).items())
        try:
            if tests[0].purpose == "confirmation" and self._has_confirmed_enough(tests[0]):
                self._settle(tests.popleft())
                return
            if tests[0].purpose == "confirmation" and collided(tests[0].attempts[-1]):
                await self._pool.close_workers()  # An idle session still holds its ports and GPUs.
            await JobRun(self._pool, turn, self).run(mask)
        except TemplateLost as lost:
            if tests:
                self._after_lost_template(turn.job, str(lost))
        finally:
            self._queue.finish(turn)

    def _after_lost_template(self, job: Job, why: str) -> None:
        """The attempt says nothing about the test, unless it is the test that kills its templates."""
        progress = job.tests[0]
        if progress in self._in_attempt:
            del self._in_attempt[progress]
            progress.templates_lost += 1
        else:
            progress.starts_lost += 1
        progress.warnings.append(
            f"a template died under it, so it was started over: {why}".removesuffix(": ")
        )
        never_began = progress.starts_lost >= _MOST_LOST_STARTS
        if never_began or progress.templates_lost >= 2 * MAX_LOST_TEMPLATES:
            message = "the process that started it died every time, warm and cold"
            message += ", before it began" if never_began else "; does it kill its parent?"
            progress.attempts.append(Attempt("failed", 0.0, "crash", message, why, start="cold"))
            self._settle(job.tests.popleft())

    def goes_on(self, turn: Turn) -> bool:
        job, lane = turn.job, turn.lane
        return bool(job.tests) and not self._stopped and self._queue.needs(job) == (lane.key, lane.request)

    def upcoming(self) -> Iterator[Progress]:
        return chain(self._queue.firsts(), self._later)

    def began(self, progress: Progress) -> None:
        self._in_attempt[progress] = self._starts if len(self._running) == 1 else None
        self._observer.started(progress.test.id)

    def ended(self, turn: Turn, attempts: Sequence[Attempt], aftermath: Aftermath) -> None:
        progress, files = turn.job.tests[0], turn.lane.key.files
        crowded = self._in_attempt.pop(progress) != self._starts
        if aftermath.stops_run and not self._exit:
            who = f"{progress.test.id} stopped the run: " if attempts else ""
            self._stopped = who + aftermath.stops_run
            self._exit = RunStopped(self._stopped)
        if not attempts:
            return
        warnings = (*self._collection.warnings.pop(files, ()), *aftermath.warnings)
        for attempt in attempts:
            is_crowded = crowded and attempt.outcome == "failed"
            if warnings or is_crowded:
                attempt = replace(attempt, warnings=warnings, crowded=is_crowded)
            progress.attempts.append(attempt)
        progress.warnings += aftermath.notices
        progress.properties = aftermath.properties
        if progress.purpose == "confirmation" and attempts[-1].outcome == "failed":
            self._confirmed[progress.test.source.file] += 1
        self._pace.on_gpus.note(files, attempts[-1].outcome, aftermath.off_gpu)
        if not self._follow_up(progress):
            turn.job.tests.popleft()

    def _has_confirmed_enough(self, progress: Progress) -> bool:
        return self._confirmed[progress.test.source.file] >= CONFIRMED_FAILURES_A_FILE

    def _follow_up(self, progress: Progress) -> bool:
        """True where it is to run again at once."""
        step = None if self._exit else progress.next_step()
        if step is None or (step == "confirmation" and self._has_confirmed_enough(progress)):
            self._settle(progress)
            return False
        self._observer.attempted(progress.result())
        progress.purpose = None if step == "again" else step
        key = progress.key
        must_be_alone = step == "confirmation" and key.at_once and not key.files.depends
        needs_cold_session = step != "confirmation" and key.cold and progress.attempts[-1].start != "cold"
        if must_be_alone and self._failures_left < math.inf:  # It may stop the run, so the others wait.
            self._queue.add(Job.of([progress]), first=True)
        elif must_be_alone or needs_cold_session:
            self._later.append(progress)
        return not (must_be_alone or needs_cold_session)

    def _settle(self, progress: Progress) -> None:
        test, result = progress.test, progress.result()
        self._on_result(result)
        root, seen = test.source.suite.root, progress.seen or Seen()
        if test.problem and (listing := self._pool.primary(root)):
            seen = Seen(listing.session.inbox.address.inbox, None)
        shows_failure = result.outcome != "flaky" or result.fails_run
        reported = progress.reported.get(shows_failure) or progress.reported.get(False, Reported())
        self._pool.reports.add(root, self._collection.nodeid(test), result, reported, seen)
        if progress.first_key:
            self._due[progress.first_key.files] -= 1
        # They are in the journal now, and a long run must not grow.
        progress.attempts, progress.reported = [], {}
        self._failures_left -= result.fails_run
        if self._failures_left <= 0 and not self._stopped:
            self._stopped = (
                f"{'--fail-fast' if self._policy.fail_fast else '-x or --maxfail'} stopped the run"
            )
