"""Running the tests of one job in one set of processes."""

import asyncio
import time
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from typing import Protocol

from disttest.model.result import Attempt
from disttest.protocol.events import Aftermath
from disttest.protocol.requests import Case, Leave, RunTest
from disttest.runner import rank_env
from disttest.runner.attempt.driver import Driver
from disttest.runner.attempt.state import Limits
from disttest.runner.policy import Progress
from disttest.runner.queue import Job
from disttest.runner.templates.layers import Choice
from disttest.runner.templates.pool import Pool
from disttest.runner.templates.slot import Slot


class Referee(Protocol):
    """The scheduler, as a running job sees it."""

    @property
    def stopping(self) -> bool: ...

    @property
    def pausing(self) -> bool:
        """No test may start for now, or at all."""
        ...

    def began(self, progress: Progress) -> None: ...

    def ended(self, progress: Progress, attempt: Attempt, aftermath: Aftermath, can_stay: bool) -> bool:
        """True where the test is to run again at once, in the same processes."""
        ...


def limits_of(progress: Progress) -> Limits:
    return Limits.of(progress.test.settings.timeout, progress.test.settings.import_timeout)


def ranks_of(progress: Progress) -> int:
    return (progress.test.world_size or 1) if progress.test.settings.launch == "ranks" else 0


class JobRun:
    """Owns the job's processes. A test leaves the job when its attempt has gone to the referee."""

    def __init__(self, pool: Pool, slot: Slot, choice: Choice, job: Job, referee: Referee) -> None:
        self._pool = pool
        self._slot = slot
        self._choice = choice
        self._job = job
        self._referee = referee
        self._tests_run = 0

    async def run(self) -> None:
        """Run tests from the front of the job until it is empty, or its processes are used up."""
        slot, tests = self._slot, self._job.tests
        driver = await self._start()
        try:
            while True:
                if not await self._attempt(driver, tests[0]):
                    tests.popleft()
                if not driver.waiting or not tests or self._referee.pausing:
                    break
                if driver.state.failed and not self._job.together and tests[0].item.reruns is None:
                    break
            if tests and not driver.waiting and self._job.together and slot.key.files.depends:
                self._pool.warn_once(
                    f"{driver.label} ended its session; tests that depend on earlier ones may now skip"
                )
            if driver is slot.session and driver.waiting:
                await self._pool.end_session(slot)
            else:
                await driver.release(Leave())
                self._pool.ends.note(slot.key.files, driver.state.session_failure)
        finally:
            self._pool.dispose(slot, driver)

    async def _start(self) -> Driver:
        slot, first = self._slot, self._job.tests[0]
        if self._choice.how == "in_place" and not self._job.together and len(slot.key.files.files) > 1:
            await self._pool.end_session(slot)  # What another file's import has started is not this test's.
        if slot.session is None:
            files = dict.fromkeys(each.item.case.path for each in self._job.tests)
            return await slot.open_session(list(files), limits_of(first), first.test.id)
        if self._choice.how == "fork" and slot.session.waiting:
            return await slot.fork_tests(ranks_of(first), limits_of(first), first.test.id)
        slot.session.stop_serving()
        return slot.session

    async def _attempt(self, driver: Driver, progress: Progress) -> bool:
        """True where the test stays at the front of the job."""
        tests, test = self._job.tests, progress.test
        goes_on = len(tests) > 1 and not self._referee.stopping
        following = (*tests[1].after, tests[1].item.case)[0] if goes_on else None
        self._referee.began(progress)
        driver.label, driver.leaks, self._slot.has_tested = test.id, "", True
        started, began = datetime.now(timezone.utc).isoformat(timespec="milliseconds"), time.monotonic()
        cases = [*progress.after, progress.item.case]
        for case, then in zip(cases, [*cases[1:], following], strict=True):
            if was_run := driver.waiting:
                await self._order(driver, progress, case, then)
        may_rerun = bool(progress.item.reruns and driver.state.failed and not progress.purpose)
        if not self._job.together and not may_rerun and (following is None or driver.state.failed):
            await driver.release(self._leave(driver))
        keep = partial(self._pool.templates.logs.keep, test.id, len(progress.attempts) + 1)
        attempt = replace(
            driver.attempt(test.settings, keep), duration=time.monotonic() - began, started=started
        )
        if not was_run and (attempt.outcome == "passed" or progress.after):
            attempt = replace(
                attempt, outcome="failed", kind="error", message="its processes ended before it ran"
            )
        fell_back = driver.state.fell_back
        if fell_back and self._choice.start != "cold":
            attempt = replace(attempt, start=fell_back.start, start_reason=fell_back.reason)
        else:
            attempt = replace(attempt, start=self._choice.start, start_reason=self._choice.reason)
        can_stay = driver.waiting and (may_rerun or (self._job.together and self._slot.key.files.depends))
        if not self._referee.ended(progress, attempt, self._aftermath(driver, progress), can_stay):
            return False
        await asyncio.sleep(progress.item.reruns.delay if progress.item.reruns else 0)
        return True

    async def _order(self, driver: Driver, progress: Progress, case: Case, following: Case | None) -> None:
        settings, env = progress.test.settings, {}
        if ranks_of(progress) and settings.backend:
            env[rank_env.BACKEND] = settings.backend
        # A new store keeps an earlier group's keys from the next one, unless that group is still in use.
        in_use = any(process.has_process_group for process in driver.state.launched.values())
        if ranks_of(progress) and self._tests_run and not in_use and not self._slot.key.files.each:
            env |= await self._slot.rendezvous(new_ranks=False)
        self._tests_run += 1
        leave = self._leave(driver) if following is None else Leave()
        driver.begin_next(limits_of(progress), settings.check_rank_exits, leave)
        await driver.run(RunTest(case, following, env))

    def _leave(self, driver: Driver) -> Leave:
        return self._pool.leave_order(self._slot) if driver is self._slot.session else Leave()

    def _aftermath(self, driver: Driver, progress: Progress) -> Aftermath:
        """Of all ranks. pytest's reports are those of one that failed, if any did."""
        launched = sorted(driver.state.launched.values(), key=lambda each: each.outcome != "failed")
        parts = [process.aftermath for process in launched if process.aftermath] or [Aftermath()]
        progress.ran_in = tuple(each.pid for each in launched) if driver is self._slot.session else ()
        who = "this test or an earlier one in the same processes " if self._tests_run > 1 else ""
        notices = (
            *(text for each in parts for text in each.notices),
            *([who + driver.leaks] if driver.leaks else ()),
        )
        return replace(
            parts[0],
            warnings=tuple(dict.fromkeys(text for each in parts for text in each.warnings)),
            notices=notices,
            stops_run=max(each.stops_run for each in parts),
            off_gpu=all(each.off_gpu for each in parts)
            and all(each.done and not each.devices for each in driver.state.processes),
        )
