"""The loop that owns a run: which tests start when, and what happens after each attempt."""

import asyncio
import math
import os
import random
from collections import Counter
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import replace

from disttest.core.errors import CannotRun, RunStopped
from disttest.core.plan import PlannedTest
from disttest.core.result import Attempt, Result
from disttest.core.suite import Jobs
from disttest.hardware.machine import Machine
from disttest.runner.attempt.state import MAX_LOST_TEMPLATES, TemplateLost
from disttest.runner.collect.catalog import Catalog
from disttest.runner.hardware.masks import inherited_devices, mask_env
from disttest.runner.protocol.events import Extras
from disttest.runner.schedule.concurrency import Concurrency
from disttest.runner.schedule.job_run import JobRun, Review
from disttest.runner.schedule.jobs import Job, jobs_of, refuse_split_chains, scope
from disttest.runner.schedule.policy import CONFIRMED_FAILURES_A_FILE, Policy, ScheduledTest, collided
from disttest.runner.schedule.queue import Allocator, Lane, Queue, Turn
from disttest.runner.sessions import rank_env
from disttest.runner.sessions.final_reports import Reported, Seen
from disttest.runner.sessions.keys import FileSet, SessionKey, session_key
from disttest.runner.sessions.pool import Pool

_MOST_LOST_STARTS = 30
_LONG = 1.0
"""Tests that took fewer seconds keep pytest's order, in which they share the most fixtures."""


def _use_of_gpus(lane: Lane) -> FileSet | None:
    """Tests of the same files, in the same variant, are expected to use the GPUs alike."""
    return None if lane.needs.gpus == 0 else lane.key.files


class Scheduler:
    """Each test that `run` is given reaches `on_result` exactly once, unless the run is cancelled."""

    def __init__(
        self,
        pool: Pool,
        catalog: Catalog,
        jobs: Jobs,
        machine: Machine,
        policy: Policy,
        on_result: Callable[[Result], None],
    ) -> None:
        self._pool = pool
        self._catalog = catalog
        self._machine = machine
        self._policy = policy
        self._on_result = on_result
        self._observer = pool.observer
        options = [entry.files.options for entry in catalog.files.values()]
        asked = jobs or next((each.workers for each in options if each.workers), None)
        self._jobs = pool.usable_jobs(asked)
        if self._jobs != asked:
            self._observer.say_once("a GPU is in exclusive-process mode, so tests run one at a time")
        self._concurrency = Concurrency(self._jobs, pool.machine)
        maxfail = min((each.maxfail for each in options if each.maxfail), default=math.inf)
        self._failures_left = 1 if policy.fail_fast or policy.until_fail else policy.maxfail or maxfail
        self._queue = Queue(Allocator(inherited_devices(machine, os.environ)), bool(machine.gpus))
        self._running: dict[asyncio.Task[None], Turn] = {}
        self._confirmed: Counter[str] = Counter()
        self._marked_files: dict[FileSet, dict[str, None]] = {}
        self._keys: dict[Hashable, SessionKey] = {}
        self._in_attempt: dict[ScheduledTest, int | None] = {}
        """For each running test that began alone, the number of jobs started by then; for others None."""
        self._starts = 0
        self._exit: CannotRun | None = None

    def tests_at_once(self, tests: Sequence[PlannedTest]) -> int:
        """How many of these tests will at least run side by side."""
        keys = (self._scheduled(test).key for test in tests if not test.settings.alone)
        return self._concurrency.floor if any(key.at_once for key in keys) else 1

    async def run(
        self,
        tests: Sequence[PlannedTest],
        earlier: Mapping[str, Result],
        timings: Mapping[str, float],
        first: Container[str],
    ) -> CannotRun | None:
        """Run the tests to their results. Returns the error to raise if a test stopped the run."""
        everyone = list(map(self._scheduled, tests))
        files = (each.first_key.files for each in everyone if each.first_key)
        self._pool.expect_tests(files, self._concurrency.most)
        due = []
        for scheduled in everyone:
            if scheduled.first_key is None:
                self._settle(scheduled)
                continue
            if (result := earlier.get(scheduled.test.id)) and result.attempts:
                scheduled.attempts = list(result.attempts)
                scheduled.verify = self._policy.verify_cold > 0 and result.attempts[-1].outcome == "passed"
            if not scheduled.attempts or self._follow_up(scheduled):
                due.append(scheduled)
        self._enqueue(due, timings, first)
        try:
            while self._dispatch():
                done, _ = await asyncio.wait(
                    self._running, timeout=self._concurrency.interval, return_when="FIRST_COMPLETED"
                )
                for task in done:
                    del self._running[task]
                # Read every exception, or asyncio would print a traceback for each unread one.
                if errors := [error for task in done if (error := task.exception())]:
                    raise errors[0]
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)
        for scheduled in self._queue.waiting():
            if scheduled.attempts:
                self._settle(scheduled)
            else:
                test, reason = scheduled.test, self._queue.stopped
                self._on_result(Result(test.id, "not_run", test.source.suite.name, reason=reason))
        is_free = not self._jobs and not any(each.key.at_once or each.key.files.depends for each in due)
        if is_free and (gain := self._concurrency.gain_from_more_jobs(len(due))):
            self._observer.say(f"{gain}; if the tests can run at once, `-j auto` will be faster")
        return self._exit

    def _scheduled(self, test: PlannedTest) -> ScheduledTest:
        if test.decision == "skip" or test.problem:
            return ScheduledTest(test, self._policy, attempts=[test.problem] if test.problem else [])
        entry, settings = self._catalog.files[test.source], test.settings
        position, item = entry.items[test.node.partition("::")[2]]
        if (key := self._keys.get(alike := (id(entry), id(settings), test.world_size))) is None:
            at_once = self._jobs != 1 and bool(self._jobs or settings.parallel)
            key = session_key(entry.files, test.source, settings, test.world_size, self._policy.cold)
            key = self._keys[alike] = replace(key, at_once=at_once)
            if key.ranks and (lost := rank_env.overwritten(dict(settings.env), key.ranks, key.nodes)):
                self._observer.warn_once(
                    f"`env` sets {', '.join(lost)}, but disttest's values for each launched rank hold"
                )
            if key.ranks and key.isolates:
                self._marked_files.setdefault(key.files, {})[item.case.path] = None
        return ScheduledTest(test, self._policy, key, item, position)

    def _enqueue(
        self, tests: Sequence[ScheduledTest], timings: Mapping[str, float], first: Container[str]
    ) -> None:
        """Queue the longest jobs first, so that none runs alone at the end."""

        def duration(job: Job) -> float:
            seconds = sum(timings.get(each.test.id, 0.0) for each in job.tests)
            return math.inf if job.tests[0].test.id in first else seconds if seconds > _LONG else 0.0

        # Sample whole scopes, since tests that share a fork may need each other.
        if self._policy.verify_cold:
            scopes = list({scope(each) for each in tests})
            sample = set(random.sample(scopes, math.ceil(len(scopes) * self._policy.verify_cold / 100)))
            for each in tests:
                each.verify |= scope(each) in sample
        for files, count in Counter(each.key.files for each in tests).items():
            if files.depends and count < files.count:
                self._observer.warn_once(
                    f"{files.depends}, so a test may skip or fail for want of one that does not run now"
                )
        if not self._policy.splits_chains:
            refuse_split_chains(tests)
        for job in sorted(jobs_of(tests, first), key=duration, reverse=True):
            self._queue.add(job)

    def _dispatch(self) -> bool:
        """Start what may start. False when nothing is left to wait for."""
        if not self._running:
            self._pool.templates.keeper.logs.put_in_place()
        idle = self._pool.idle_keys()
        while not self._queue.stopped and self._concurrency.admits(len(self._running)):
            if (turn := self._queue.take(idle, self._may_start)) is None:
                break
            if turn.lane.key in idle:  # The pool marks the session as busy only once the job has begun.
                idle.remove(turn.lane.key)
            else:
                self._concurrency.take_core()
            self._starts += 1
            self._running[asyncio.create_task(self._run_job(turn))] = turn
        return bool(self._running)

    def _may_start(self, lane: Lane) -> bool:
        running = (_use_of_gpus(turn.lane) for turn in self._running.values())
        return self._concurrency.on_gpus.admits(_use_of_gpus(lane), running)

    async def _run_job(self, turn: Turn) -> None:
        devices, tests = turn.grant.devices, turn.job.tests
        mask = () if devices is None else tuple(mask_env(self._machine.platform, devices, os.environ).items())
        try:
            if not tests[0].is_wanted:
                self._pool.note_result(tests.popleft().key.files)
                return
            if tests[0].purpose == "confirmation" and self._has_confirmed_enough(tests[0]):
                self._settle(tests.popleft())
                return
            if tests[0].purpose == "confirmation" and collided(tests[0].attempts[-1]):
                await self._pool.close_workers()  # An idle session still holds its ports and GPUs.
            marked = self._marked_files.get(turn.lane.key.files, {})
            await JobRun(self._pool, self._queue, turn, marked, self._began, self._ended).run(mask)
        except TemplateLost as lost:
            if tests:
                self._after_lost_template(turn.job, str(lost))
        finally:
            self._queue.finish(turn)

    def _after_lost_template(self, job: Job, why: str) -> None:
        """Let the job's test start over, but fail it where it seems to kill its templates."""
        scheduled = job.tests[0]
        if scheduled in self._in_attempt:
            del self._in_attempt[scheduled]
            scheduled.templates_lost += 1
        else:
            scheduled.starts_lost += 1
        warning = f"a template died under it, so it was started over: {why}"
        scheduled.warnings.append(warning.removesuffix(": "))
        never_began = scheduled.starts_lost >= _MOST_LOST_STARTS
        if never_began or scheduled.templates_lost >= 2 * MAX_LOST_TEMPLATES:
            message = "the process that started it died every time, warm and cold"
            message += ", before it began" if never_began else "; does it kill its parent?"
            scheduled.attempts.append(Attempt("failed", 0.0, "crash", message, why, start="cold"))
            self._settle(job.tests.popleft())

    def _began(self, scheduled: ScheduledTest) -> None:
        self._in_attempt[scheduled] = self._starts if len(self._running) == 1 else None
        self._observer.started(scheduled.test.id)

    def _ended(self, turn: Turn, attempts: Sequence[Attempt], extras: Extras, review: Review | None) -> None:
        scheduled, files = turn.job.tests[0], turn.lane.key.files
        crowded = self._in_attempt.pop(scheduled) != self._starts
        if extras.stops_run and not self._exit:
            who = f"{scheduled.test.id} stopped the run: " if attempts else ""
            self._stop(who + extras.stops_run)
            self._exit = RunStopped(self._queue.stopped)
        if not attempts:
            return
        warnings = (*self._catalog.take_warnings(files), *extras.warnings)
        for attempt in attempts:
            is_crowded = crowded and attempt.outcome == "failed"
            if warnings or is_crowded:
                attempt = replace(attempt, warnings=warnings, crowded=is_crowded)
            scheduled.attempts.append(attempt)
        scheduled.warnings += extras.notices
        if review:
            scheduled.warnings += review(scheduled.attempts[-len(attempts) :])
        scheduled.properties = extras.properties
        if scheduled.purpose == "confirmation" and attempts[-1].outcome == "failed":
            self._confirmed[scheduled.test.source.file] += 1
        self._concurrency.on_gpus.note(files, attempts[-1].outcome, extras.off_gpu)
        if not self._follow_up(scheduled):
            turn.job.tests.popleft()

    def _has_confirmed_enough(self, scheduled: ScheduledTest) -> bool:
        return self._confirmed[scheduled.test.source.file] >= CONFIRMED_FAILURES_A_FILE

    def _follow_up(self, scheduled: ScheduledTest) -> bool:
        """Settle the test or plan its next attempt. True where that attempt comes at once."""
        step = None if self._exit else scheduled.next_step()
        if step is None or (step == "confirmation" and self._has_confirmed_enough(scheduled)):
            self._settle(scheduled)
            return False
        self._observer.attempted(scheduled.result())
        scheduled.purpose = None if step == "again" else step
        key = scheduled.key
        must_be_alone = step == "confirmation" and key.at_once and not key.files.depends
        needs_cold_session = step != "confirmation" and key.cold and scheduled.attempts[-1].start != "cold"
        waits = must_be_alone or needs_cold_session or self._policy.until_fail
        # Its failure may stop the run, so the other tests wait for it.
        if must_be_alone and self._failures_left < math.inf:
            self._queue.add(Job.of([scheduled]), first=True)
        elif waits:
            self._queue.later.append(scheduled)
        return not waits

    def _settle(self, scheduled: ScheduledTest) -> None:
        test, result = scheduled.test, scheduled.result()
        self._on_result(result)
        root, seen = test.source.suite.root, scheduled.seen or Seen()
        if test.problem and (primary := self._pool.primary(root)):
            seen = Seen(primary.session.inbox.address.inbox, None)
        shows_failure = result.outcome != "flaky" or result.fails_run
        reported = scheduled.reported.get(shows_failure) or scheduled.reported.get(False, Reported())
        self._pool.reports.add(root, self._catalog.nodeid(test), result, reported, seen)
        if scheduled.first_key:
            self._pool.note_result(scheduled.first_key.files)
        # The attempts are in the journal now. Drop them, so that a long run does not grow.
        scheduled.attempts, scheduled.reported = [], {}
        self._failures_left -= result.fails_run
        if self._failures_left <= 0 and not self._queue.stopped:
            option = "--fail-fast" if self._policy.fail_fast else "-x or --maxfail"
            self._stop(f"{'--until-fail' if self._policy.until_fail else option} stopped the run")

    def _stop(self, reason: str) -> None:
        self._queue.stopped = reason
        self._pool.expect_tests((), self._concurrency.most)
