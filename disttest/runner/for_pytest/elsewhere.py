"""Running tests of the user's own pytest in sessions of ours, which are to it what xdist's workers are."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.hardware.machine import Machine
from disttest.runner.collect.catalog import Catalog, CatalogFile, collected_test
from disttest.runner.for_pytest.locks import holding
from disttest.runner.inputs import with_flags
from disttest.runner.plan.decisions import decide, sources_of
from disttest.runner.protocol.events import Item, RunElsewhere
from disttest.runner.protocol.requests import Answer, Judgement, OpenSession
from disttest.runner.schedule.jobs import scope
from disttest.runner.schedule.policy import Policy, ScheduledTest
from disttest.runner.schedule.scheduler import Scheduler
from disttest.runner.sessions.final_reports import FinalReports, Reported, Seen, outcome_for_pytest
from disttest.runner.sessions.keys import FileSet, SessionKey
from disttest.runner.sessions.pool import Pool
from disttest.runner.sessions.slot import Slot
from disttest.runner.sessions.starts import Templates
from disttest.runner.spec import RunSpec
from disttest.runner.suites.manifest import suite_from_paths
from disttest.runner.templates import hints

_POLICY = Policy(confirm=False)


class _Judgements(FinalReports):
    """Keeps each result for the answer, since the user's pytest is the primary session."""

    def __init__(self, scratch: str) -> None:
        super().__init__(scratch)
        self.by_id: dict[str, Judgement] = {}

    def add(self, root: Path, nodeid: str, result: Result, reported: Reported, seen: Seen) -> None:
        outcome, failure = outcome_for_pytest(result), result.failure if result.fails_run else None
        is_as_reported = not failure and reported.says(outcome)
        self.by_id[result.id] = Judgement(
            "" if is_as_reported else outcome,
            failure.message if failure else result.reason,
            failure.details if failure else "",
            reports=reported.reports,
            outputs=dict(reported.outputs),
            seconds=result.duration,
            retried=tuple(each.message for each in result.attempts[:-1] if each.outcome == "failed"),
        )


class OtherSessions(Pool):
    """The sessions of one file stay open for its next tests."""

    reports: _Judgements

    def __init__(self, templates: Templates, folder: str, timeout: float | None) -> None:
        super().__init__(templates, None, definitions=False, runs=True)
        self.reports = _Judgements(folder)
        self._folder, self._spec = folder, RunSpec(timeout=timeout)
        self._files: FileSet | None = None

    async def run(self, asked: RunElsewhere, machine: Machine) -> Answer:
        self.machine, self._asked, self._worker_env = machine, asked, dict(asked.worker_env)
        try:
            tests = self._plan(asked.items, machine)
        except InputError:  # Only the test with the wrong mark is to fail.
            try:
                tests = self._plan(asked.items[:1], machine)
            except InputError as error:
                return Answer((Judgement("failed", str(error)),))
        tests = list(takewhile(lambda each: _shares(tests[0], each), tests))
        source, warnings = tests[0].source, []
        if not self._files or self._files.files != (str(source.path),):
            warnings = await self.close_sessions()
            found, paths = hints.of_files([source.path]), (str(source.path),)
            # The count is unknown, since pytest has told us of only some of the file's tests.
            self._files = FileSet(
                "", source.suite.root, (), asked.arguments, found, files=paths, count=sys.maxsize
            )
        catalog = Catalog(self, 1)
        items = {item.case.name: (place, item) for place, item in enumerate(asked.items)}
        catalog.files[source] = CatalogFile(self._files, source.file, items)
        results: list[Result] = []
        policy = replace(_POLICY, maxfail=asked.maxfail)
        async with holding({name for test in tests for name in test.settings.lock}, asked.worker_env):
            scheduler = Scheduler(self, catalog, 1, machine, policy, results.append)
            stopped = await scheduler.run(tests, {}, {}, ())
            if tests[0].settings.isolation == "session":  # Its fixtures are torn down as it ends.
                await self.close_all()
        judged = self.reports.by_id
        judgements = [judged.pop(test.id) for test in takewhile(lambda each: each.id in judged, tests)]
        for end in self.ends.take_results():
            if end.failure and judgements and judgements[-1].outcome != "failed":
                message, details = f"at the end of its session: {end.failure.message}", end.failure.details
                judgements[-1] = replace(judgements[-1], outcome="failed", message=message, details=details)
        warnings += (warning for result in results for warning in result.warnings)
        return Answer(tuple(judgements), tuple(warnings), str(stopped or ""))

    def _plan(self, items: Sequence[Item], machine: Machine) -> list[PlannedTest]:
        path = Path(items[0].case.path)
        suite = with_flags(suite_from_paths([str(path)])[0], self._spec)
        (source,) = sources_of(replace(suite, tests=("*",)), [path], machine)
        file = CollectedFile(source, tuple(collected_test(source.file, item) for item in items))
        return decide([file], machine, (), check=False).tests

    def _is_worker(self, key: SessionKey) -> bool:
        return True

    async def _as_worker(self, worker: Slot, task: OpenSession) -> OpenSession:
        asked, coverage = self._asked, f"{self._folder}/coverage"
        return replace(task, worker_input=asked.worker_input, sys_path=asked.sys_path, coverage=coverage)

    async def release(self, slot: Slot, *, is_needed: bool = True) -> None:
        await super().release(slot)  # The scheduler knows only of the tests that pytest has named so far.

    async def close_sessions(self) -> list[str]:
        """End all sessions. Returns a warning for each that ended badly."""
        await asyncio.gather(*(each.fork.interrupt() for each in self._busy if each.fork))
        await asyncio.gather(*(each.session.interrupt() for each in self._busy))
        await self.close_all()
        await self.kill()
        failures = filter(None, (result.failure for result in self.ends.take_results()))
        return [f"a session of the ranks failed as it ended: {failure.message}" for failure in failures]

    async def kill(self) -> None:
        await asyncio.gather(*map(self.discard, [*self._busy, *self._idle]))
        self._idle.clear()


def _shares(first: PlannedTest, other: PlannedTest) -> bool:
    """Whether they run in the same processes."""
    if first.settings.isolation == "session":
        return other.settings.isolation == "session"
    return scope(ScheduledTest(first, _POLICY)) == scope(ScheduledTest(other, _POLICY))
