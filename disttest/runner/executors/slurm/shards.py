"""A Slurm run's shards as the login node sees them, and the one journal into which their results go."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.environment import merged
from disttest.core.ids import is_session_end
from disttest.core.result import Result, RunInfo
from disttest.core.shards import check_shards
from disttest.report.journal import JOURNAL_NAME, JournalReader, JournalWriter
from disttest.report.progress import ProgressDisplay
from disttest.runner.executors.slurm.commands import Task
from disttest.runner.executors.slurm.folder import EXIT_NAME, LOG_NAME, START_MARK, RunFolder
from disttest.runner.plan.shards import read_split

_LOG_TAIL = 4096


class ShardJob:
    def __init__(self, index: int, count: int, folder: Path) -> None:
        self.index = index
        self.name = f"shard {index}/{count}"
        self.log = folder / LOG_NAME
        self.journal = JournalReader(folder / JOURNAL_NAME)
        self.task: Task | None = None
        """None while Slurm has no job for it."""
        self.waiting_since = 0.0
        self.fruitless = 0
        """How many of its jobs in a row ended without a new result."""
        self.stopped = ""
        """Why it was given up."""
        self._exit_file = folder / EXIT_NAME
        self._log_start = 0
        self._settled_before = 0

    @property
    def planned(self) -> bool:
        return self.journal.info is not None and self.journal.info.shard is not None

    @property
    def complete(self) -> bool:
        return self.planned and self._settled() == len(self.journal.planned)

    @property
    def advanced(self) -> bool:
        """Whether the present job has added a result."""
        return self._settled() > self._settled_before

    def refresh(self) -> list[Result]:
        if not self.planned:
            # A job that ended before its plan starts the journal afresh.
            self.journal = JournalReader(self.journal.path)
        return self.journal.refresh()

    def prepare(self) -> None:
        """Note how far the earlier jobs got, so that the next one is judged by its own output."""
        self._exit_file.write_bytes(b"")
        self._log_start = self.log.stat().st_size
        self._settled_before = self._settled()

    def follow(self, task: Task) -> None:
        if self.task is None or not self.task.waiting:
            self.waiting_since = time.monotonic()
        self.task = task

    def exit_code(self) -> int | None:
        """How disttest ended in the present job. None while it runs, or where the job was killed."""
        text = self._exit_file.read_text().strip()
        return int(text) if text.isdecimal() else None

    def started(self) -> bool:
        """Whether the present job has written to its log."""
        return bool(self._log_tail())

    def last_message(self) -> str:
        """The error with which the present job ended, else its last line."""
        text = "\n" + self._log_tail().rpartition(START_MARK)[2].partition("\n")[2].strip()
        _, found, error = text.rpartition("\nerror: ")
        return error if found else text.rpartition("\n")[2]

    def _log_tail(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(self._log_start, os.fstat(file.fileno()).st_size - _LOG_TAIL))
            return file.read().decode(errors="replace")

    def _settled(self) -> int:
        return sum(map(self.journal.is_settled, self.journal.planned))


class MergedJournal:
    def __init__(
        self,
        folder: RunFolder,
        writer: JournalWriter,
        info: RunInfo,
        jobs: Sequence[ShardJob],
        settled: Iterable[str],
        progress: ProgressDisplay,
    ) -> None:
        self._folder, self._writer, self._info = folder, writer, info
        self._jobs, self._progress = jobs, progress
        self._settled = set(settled)
        self._earlier = frozenset(self._settled)
        """The ids that were settled before this resumption."""
        self._shard_of: dict[str, tuple[str, int]] = {}
        """Each id with its suite and its shard."""
        self._seen: set[int] = set()
        """The shards whose own plans have been read."""
        self._shard_infos: list[RunInfo] = []
        self._has_split = False
        self._written: list[tuple[str, str]] | None = None
        self.failed = False
        """Whether a result that fails the run has arrived."""

    def update(self, jobs: Iterable[ShardJob]) -> None:
        arrived = [(job, job.refresh()) for job in jobs]
        self._update_plan([job for job, _ in arrived if job.planned and job.index not in self._seen])
        for job, results in arrived:
            for result in results:
                if is_session_end(result.id):  # It is in no plan, and must stay in ours.
                    self._shard_of.setdefault(result.id, (result.suite, job.index))
                # What an interrupted job did not run is left for the next one.
                if result.outcome != "not_run" and result.id not in self._settled:
                    self._add(job, result)
                    self._progress.finished(result)

    def close(self) -> None:
        """Give every test that still lacks a result the reason why."""
        self.update(self._jobs)
        for test_id, (suite, index) in self._shard_of.items():
            if test_id in self._settled:
                continue
            job = self._jobs[index - 1]
            result = job.journal.results.get(test_id)
            if result and (result.outcome != "not_run" or not job.stopped):
                self._add(job, result, final=test_id not in job.journal.provisional)
            else:
                why = job.stopped or f"{job.name} made a different plan, without this test"
                self._add(job, Result(test_id, "not_run", suite, result.attempts if result else (), why))
        for job in self._unknown():
            self._add(job, Result(job.name, "not_run", reason=job.stopped))

        infos = [job.journal.info for job in self._jobs if job.planned and job.journal.info]
        if len({info.shard.plan for info in infos if info.shard}) > 1:
            self._writer.plan(self._info, [*self._plan(), ("shards", "")])
            self._writer.result(Result("shards", "not_run", reason=check_shards(infos)[0]))

    def _update_plan(self, newly_planned: Sequence[ShardJob]) -> None:
        self._update_environment()
        if self._written is not None and not newly_planned:
            return
        if not self._has_split and (split := read_split(self._folder.split)) is not None:
            self._shard_of, self._has_split = {**split, **self._shard_of}, True
        for job in newly_planned:
            if not self._seen and (info := job.journal.info):
                self._info = replace(
                    self._info,
                    machine=info.machine,
                    suites=info.suites,
                    only_listed=info.only_listed,
                    lift=info.lift,
                    surveys=info.surveys,
                    warnings=info.warnings,
                )
                self._written = None
            self._seen.add(job.index)
            for test_id, suite in job.journal.planned.items():
                self._shard_of[test_id] = (suite, job.index)
        if (plan := self._plan()) != self._written:
            self._writer.plan(self._info, plan)
            self._written = plan
            if self._shard_of:
                due = self._shard_of.keys() - self._earlier
                self._progress.set_total(sum(not is_session_end(test_id) for test_id in due))

    def _update_environment(self) -> None:
        """It is that of the compute nodes. A shard that resumes may bring another."""
        infos = [job.journal.info for job in self._jobs if job.planned and job.journal.info]
        if infos != self._shard_infos:
            self._info = replace(self._info, environment=merged(each.known_environment for each in infos))
            self._shard_infos, self._written = infos, None

    def _plan(self) -> list[tuple[str, str]]:
        """The ids with their suites. A shard stands for its unknown tests, so no cut-off run looks whole."""
        tests = [(test_id, suite) for test_id, (suite, _) in self._shard_of.items()]
        return tests + [(job.name, "") for job in self._unknown()]

    def _unknown(self) -> list[ShardJob]:
        return [] if self._has_split else [job for job in self._jobs if job.index not in self._seen]

    def _add(self, job: ShardJob, result: Result, *, final: bool = True) -> None:
        prefix = self._folder.shard(job.index).relative_to(self._folder.path)
        attempts = []
        for attempt in result.attempts:
            ranks = tuple(replace(rank, log=rank.log and str(prefix / rank.log)) for rank in attempt.ranks)
            attempts.append(replace(attempt, ranks=ranks))
        self._writer.result(replace(result, attempts=tuple(attempts)), final=final)
        self._settled.add(result.id)
        self.failed |= result.fails_run
