"""A run on this machine, from the plan to the journal."""

import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from disttest.core.ids import split_id, with_variant
from disttest.core.plan import Plan, PlannedTest
from disttest.core.result import Attempt, Result, Run, RunInfo
from disttest.core.text import counted, one_line
from disttest.report.journal import JOURNAL_NAME, Digests, JournalWriter, read_journal
from disttest.report.progress import ProgressDisplay
from disttest.report.runs import JUNIT_NAME, LOGS_NAME, remove_logs
from disttest.runner.observer import Observer
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy

_LINES_OF_A_FAILURE = 40


@dataclass(frozen=True)
class Work:
    """A plan, and what an earlier part of the run has done of it."""

    plan: Plan
    planned: Mapping[str, str]
    """Each id that must end with a result, with its suite. On resuming, the plan may lack some."""
    settled: Mapping[str, Result] = field(default_factory=dict)
    unsettled: Mapping[str, Result] = field(default_factory=dict)
    """The results that still await a retry or a confirmation."""
    outdated: Mapping[str, str] = field(default_factory=dict)
    """The ids, with their suites, whose results are those of a file that has changed."""

    @classmethod
    def whole(cls, plan: Plan) -> "Work":
        return cls(plan, {test.id: test.source.suite.name for test in plan.tests})


class LocalRun(Observer):
    """Owns the folder's journal, with its lock, and the progress display, for the length of the `with`.

    Its steps are `begin`, `record`, `execute` and `end`. The journal is true after each of its lines.
    """

    NAMES = (JOURNAL_NAME, JUNIT_NAME, LOGS_NAME)
    """Of what a run writes in its folder."""

    def __init__(self, folder: Path, *, stream: bool = False, pdb: bool = False) -> None:
        self.logs = folder / LOGS_NAME
        self.streams_output = stream or pdb
        self.post_mortem = pdb
        self.folder = folder
        self._names_tests = False
        self._first: Collection[str] = ()

    def __enter__(self) -> "LocalRun":
        self._began = time.monotonic()
        with ExitStack() as stack:
            self._journal = stack.enter_context(closing(JournalWriter(self.folder)))
            self._progress = stack.enter_context(ProgressDisplay(0, live=not self.post_mortem))
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._opened.close()

    def begin(self, info: RunInfo, spec: Mapping[str, Any], *, resume: bool) -> None:
        """Unless it resumes, this replaces the folder's earlier run."""
        self._info = info
        if not resume:
            remove_logs(self.folder)
        self._journal.begin(info, spec, resume=resume)
        (self.folder / JUNIT_NAME).unlink(missing_ok=True)

    def record(self, work: Work, digests: Digests) -> None:
        plan = work.plan
        # Before the new digests, which would vouch for these results.
        for test_id, suite in work.outdated.items():
            reason = "its file changed, and the run ended before it ran again"
            self._journal.result(Result(test_id, "not_run", suite, reason=reason))
        warnings = tuple(dict.fromkeys((*self._info.warnings, *plan.warnings)))
        info = replace(self._info, machine=plan.machine, shard=plan.shard, warnings=warnings)
        self._journal.plan(info, work.planned.items(), digests)
        for warning in warnings:
            self.warn(one_line(warning))

    def execute(self, session: Runner, work: Work, policy: Policy, timings: Mapping[str, float]) -> None:
        machine, by_id = work.plan.machine, {test.id: test for test in work.plan.tests}
        due = [test_id for test_id in work.planned if test_id not in work.settled]
        self._progress.say(f"{counted(len(due), 'test')} on {machine.describe()}")
        self._progress.set_total(len(due))
        self._names_tests = len(due) > 1
        for gone in (test_id for test_id in due if test_id not in by_id and test_id not in work.unsettled):
            reason = "it was not collected on resuming"
            self.finished(Result(gone, "not_run", work.planned[gone], reason=reason))
        tests = [by_id[test_id] for test_id in due if test_id in by_id]
        session.recall((by_id[each], work.settled[each]) for each in work.settled if each in by_id)
        session.run(
            tests, machine, policy, self.finished, earlier=work.unsettled, timings=timings, first=self._first
        )
        session.finish(self.finished)

    def end(self, *, interrupted: bool) -> Run:
        self._journal.end(time.monotonic() - self._began, interrupted=interrupted)
        return read_journal(self.folder).run()

    def discard(self) -> None:
        """Leave no trace of a run that never had a plan."""
        with suppress(OSError):
            self._journal.path.unlink()
            self.folder.rmdir()

    def finished(self, result: Result) -> None:
        self._journal.result(result)
        self._progress.finished(result)

    def attempted(self, result: Result) -> None:
        self._journal.result(result, final=False)
        if (last := result.attempts[-1]).outcome == "failed":
            self._progress.say(
                f"failed, and will run again: {one_line(result.id)}: {one_line(last.message, 200)}"
            )

    def warn(self, text: str) -> None:
        self._progress.say(f"warning: {text}")

    def say(self, text: str) -> None:
        self._progress.say(text)

    def output(self, test_id: str, process: str, lines: str) -> None:
        prefix = f"[{split_id(test_id).name} {process}]" if self._names_tests else f"[{process}]"
        self._progress.say("\n".join(f"{prefix} {line}" for line in lines.split("\n")))

    def lend_terminal(self) -> bool:
        if not self.streams_output and not (sys.stdin and sys.stdin.isatty()):
            return False
        self._progress.go_plain()
        return True


class LocalRound(LocalRun):
    """A round of `--watch`. It begins with the tests in `failed`, and keeps that set up to date."""

    def __init__(self, folder: Path, failed: set[str], *, stream: bool, pdb: bool) -> None:
        super().__init__(folder, stream=stream, pdb=pdb)
        self._failed = failed
        self._has_shown_failure = False

    def execute(self, session: Runner, work: Work, policy: Policy, timings: Mapping[str, float]) -> None:
        self._first = set(failures_first(work.plan.tests, self._failed))
        super().execute(session, work, policy, timings)

    def finished(self, result: Result) -> None:
        (self._failed.add if result.fails_run or result.failure else self._failed.discard)(result.id)
        super().finished(result)
        if result.fails_run and result.failure:
            self._show_first(result.failure)

    def attempted(self, result: Result) -> None:
        super().attempted(result)
        if result.attempts[-1].outcome == "failed":
            self._failed.add(result.id)
            self._show_first(result.attempts[-1])

    def _show_first(self, failure: Attempt) -> None:
        """Nobody should wait for the round's end. Later ones would push it off the screen."""
        if not self._has_shown_failure:
            self._has_shown_failure = True
            lines = failure.details.strip("\n").splitlines()[-_LINES_OF_A_FAILURE:]
            self.say("\n".join(["", *(f"    {line[:1000]}" for line in lines), ""]))


def failures_first(tests: Sequence[PlannedTest], failed: Collection[str]) -> list[str]:
    """The ids to begin with. Tests that share their processes keep their order, and so come all together."""

    def group(test: PlannedTest) -> object:
        return test.source if test.settings.isolation in ("class", "file", "session") else test.id

    def has_failed(test: PlannedTest) -> bool:
        return test.id in failed or with_variant(test.source.file, test.source.variant) in failed

    groups = {group(test) for test in tests if has_failed(test)}
    return [test.id for test in tests if group(test) in groups]
