"""One shard as the login node sees it: its files, and the Slurm job that is working on it."""

import os
import time
from pathlib import Path

from disttest.core.result import Result
from disttest.report.journal import JOURNAL_NAME, JournalReader
from disttest.runner.executors.slurm.commands import Task
from disttest.runner.executors.slurm.folder import EXIT_NAME, LOG_NAME, START_MARK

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
