"""Running the tests at the front of one job in one session."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

from disttest.core.result import Attempt
from disttest.core.text import first_line
from disttest.runner.attempt.driver import Driver
from disttest.runner.attempt.state import TemplateLost
from disttest.runner.protocol.events import Extras, NotCollected
from disttest.runner.protocol.names import BACKEND_VARIABLE
from disttest.runner.protocol.requests import CaseId, Leave, RunTests
from disttest.runner.schedule.jobs import scope
from disttest.runner.schedule.policy import ScheduledTest
from disttest.runner.schedule.queue import Queue, Turn
from disttest.runner.sessions.final_reports import Reported, Seen
from disttest.runner.sessions.pool import Pool
from disttest.runner.sessions.slot import Slot
from disttest.runner.templates.libraries import Env

_MOST_TESTS_AN_ORDER = 100


Review = Callable[[Sequence[Attempt]], Sequence[str]]
"""It shows the test's `Delayer` the attempts, and returns its warnings."""
Ended = Callable[[Turn, Sequence[Attempt], Extras, Review | None], None]
"""It takes the first test off the job, unless that runs again at once. A void try has no attempts."""


@dataclass
class JobRun:
    """Runs a job in one slot, until the job is empty or needs another slot, or the session ends."""

    _pool: Pool
    _queue: Queue
    _turn: Turn
    _marked_files: Collection[str]
    """Those of the session's files that have isolated tests on launched ranks in this run."""
    _began: Callable[[ScheduledTest], None]
    _ended: Ended
    _tests_run: int = 0
    """How many tests the present processes have run."""

    def __post_init__(self) -> None:
        self._key, self._tests = self._turn.lane.key, self._turn.job.tests

    async def run(self, mask: Env) -> None:
        key, first = self._key, self._tests[0]
        self._slot = slot = await self._pool.take(key, mask, self._files, first.limits, first.test.id)
        slot.select(lambda: [] if key.isolates else [x.item.case for x in self._tests if x.key == key])
        try:
            while True:
                await (self._run_isolated(slot) if key.isolates else self._run_in_place(slot))
                if not (slot.session.waiting and self._queue.goes_on(self._turn)):
                    break
        except TemplateLost:
            await self._pool.discard(slot)
            raise
        is_needed = any(each.key == key for each in chain(self._tests, self._queue.upcoming()))
        await self._pool.release(slot, is_needed=is_needed)

    def _files(self) -> Sequence[str]:
        """The files for a new session: all, as under pytest, but for isolated tests only those needed."""
        key, files = self._key, self._key.files
        if key.isolates and (key.cold or files.fallbacks.all_cold or files.fallbacks.no_forks):
            return [self._tests[0].item.case.path]
        return list(self._marked_files) if key.isolates and key.ranks else files.files

    async def _run_in_place(self, slot: Slot) -> None:
        session, depends = slot.session, self._key.files.depends
        self._tests_run = int(slot.has_tested)
        await self._attempt(session)
        while session.state.goes_on:
            await self._attempt(session)
        if session.state.stale_session:
            await self._pool.end_early(slot)
        elif depends and self._tests and not session.waiting:
            self._pool.observer.warn_once(
                f"{session.label} ended its session; tests that depend on earlier ones may now skip"
            )

    async def _run_isolated(self, slot: Slot) -> None:
        """Run the tests of one scope in forks of the session, or else in the session, which then ends."""
        files, driver, first = self._key.files, slot.session, self._tests[0]
        await slot.become_template()
        if (files.fallbacks.no_forks or slot.is_cold) and len(slot.files or files.files) > 1:
            # Tests that cannot fork get a new session, with only their own file.
            return await self._pool.end_early(slot)
        if driver.waiting and driver.connections[0].ready:
            driver = await slot.fork_tests(first.limits, first.test.id)
        self._tests_run = 0
        await self._attempt(driver)
        while driver.waiting and self._queue.goes_on(self._turn) and scope(self._tests[0]) == scope(first):
            await self._attempt(driver)
        await driver.release(Leave())
        slot.end_fork()
        if driver.state.stale_session:
            await self._pool.end_early(slot)

    def _following(self, count: int) -> CaseId | None:
        """The test that is likely to come after the first `count`, in the same processes."""
        later = islice(self._tests, count, None)
        if self._key.isolates:
            found = (each for each in islice(later, 1) if scope(each) == scope(self._tests[0]))
        else:
            found = (each for each in chain(later, self._queue.upcoming()) if each.key == self._key)
        return next((each.item.case for each in found), None)

    async def _order(self, driver: Driver, scheduled: ScheduledTest) -> RunTests:
        """The next order. It has many tests if the runner has no say in them, which saves round trips."""
        key, settings, env = self._key, scheduled.test.settings, {}
        if key.ranks:
            env[BACKEND_VARIABLE] = settings.backend
        # A new store keeps an earlier group's keys from the next one, unless that group is still in use.
        if key.ranks and self._tests_run and not self._slot.has_process_group and not key.files.options.each:
            env |= await self._slot.rendezvous(new_ranks=False)
        tests = [scheduled]
        shows_output = self._pool.observer.streams_output or not key.files.options.captures
        if not (scheduled.holds_reports or key.isolates or shows_output):
            later = islice(self._tests, _MOST_TESTS_AN_ORDER)
            tests = list(takewhile(lambda each: each.goes_with(scheduled), later))
        self._pool.reports.flush()
        cases = tuple(each.item.case for each in tests)
        reruns = min(scheduled.reruns, len(scheduled.attempts))
        checks = scheduled.test.settings.check_rank_exits
        return RunTests(cases, self._following(len(tests)), env, scheduled.holds_reports, reruns, checks)

    async def _attempt(self, driver: Driver) -> None:
        scheduled, slot = self._tests[0], self._slot
        test, is_last = scheduled.test, self._key.isolates and self._following(1) is None
        self._began(scheduled)
        driver.label, driver.leaks, slot.has_tested = test.id, "", True
        started, began = datetime.now(timezone.utc).isoformat(timespec="milliseconds"), time.monotonic()
        if delayer := scheduled.delayer:
            delayer.prepare(driver.inbox.address.folder)
        if was_run := driver.waiting:
            order = None if driver.state.goes_on else await self._order(driver, scheduled)
            driver.begin_next(scheduled.limits, test.settings.check_rank_exits)
            alive = {each.token for each in driver.state.children.values()}
            slot.starts.begin_test(alive, refuses=scheduled.has_cold_ranks)
            await driver.run(order)
            self._tests_run += 1
        if self._key.isolates and (is_last or driver.state.failed):
            await driver.release(Leave())
        if (state := driver.state).stopped:
            return self._ended(self._turn, (), Extras(stops_run=state.stopped), None)
        self._pool.ends.note(self._key.files, state.session_failure)
        logs, number = self._pool.templates.keeper.logs, len(scheduled.attempts) + len(state.tries) + 1
        attempt = driver.attempt(test.settings, partial(logs.keep, test.id, number))
        extras = self._extras(driver, scheduled, attempt)
        if was_run and (state.stale_session or state.stale_child):
            slot.note_stale_imports(state, scheduled.item.case)
            return self._ended(self._turn, (), extras, None)
        if not was_run and attempt.outcome == "passed":
            message = "its processes ended before it ran"
            attempt = Attempt("failed", 0.0, "error", message, ranks=attempt.ranks)
        own = [each.finished.seconds for each in state.launched.values() if each.finished and driver.waiting]
        start, reason = slot.how_it_started(state, scheduled.item.case, scheduled.has_cold_ranks)
        how: dict[str, Any] = {"started": started, "start": start, "start_reason": reason}
        how |= {"warm": slot.starts.started.warm or bool(slot.fork), "purpose": scheduled.purpose}
        how["devices"] = self._turn.grant.devices or ()
        tries = [Attempt("failed", 0.0, x.kind, first_line(x.message), x.details, **how) for x in state.tries]
        took = time.monotonic() - began - (driver.held_for if was_run else 0.0)
        attempt = replace(attempt, duration=max(own, default=took), **how)
        verdicts = (each.verdict for each in state.launched.values())
        failures = [each for each in verdicts if each and each.outcome == "failed"]
        scheduled.reruns = min((each.reruns for each in failures), default=scheduled.reruns)
        scheduled.tries += len(tries)
        folder = driver.inbox.address.folder
        review = partial(delayer.review, folder, failed_at=state.failed_at) if delayer else None
        self._ended(self._turn, [*tries, attempt], extras, review)
        if failures and self._tests and self._tests[0] is scheduled:
            await asyncio.sleep(failures[0].rerun_delay)

    def _extras(self, driver: Driver, scheduled: ScheduledTest, attempt: Attempt) -> Extras:
        """Combine the extras of all ranks. pytest's reports are those of a rank that failed, if any did."""
        launched = sorted(driver.state.launched.values(), key=lambda each: each.outcome != "failed")
        finished = [process.finished for process in launched if process.finished]
        parts = [each.extras for each in finished] or [Extras()]
        self._slot.has_process_group = any(each.has_process_group for each in finished)
        scheduled.seen = scheduled.seen or Seen(driver.inbox.address.inbox, parts[0].shown)
        reported = Reported(finished[0].verdict.outcome if finished else "", parts[0].reports, driver.outputs)
        scheduled.reported[attempt.outcome == "failed"] = reported
        if len(launched) == 1 and not driver.state.children and not driver.leaks and finished:
            return parts[0]
        who = "this test or an earlier one in the same processes " if self._tests_run > 1 else ""
        leaks = [who + driver.leaks] if driver.leaks else []
        refusals = [each.verdict.message for each in driver.state.collected(NotCollected) if each.stops_run]
        return replace(
            parts[0],
            warnings=tuple(dict.fromkeys(text for each in parts for text in each.warnings)),
            notices=(*(text for each in parts for text in each.notices), *leaks),
            stops_run=max(refusals + [each.stops_run for each in parts]),
            off_gpu=all(each.off_gpu for each in parts)
            and all(each.done and not each.devices for each in driver.state.processes),
        )
