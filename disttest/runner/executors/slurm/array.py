"""A run's Slurm jobs: submit them, follow them, and resubmit those that were cut short."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from disttest.core.config.defaults import SlurmOptions
from disttest.core.errors import CannotRun, ExitCode, InputError, NothingSelected
from disttest.runner.executors.slurm import commands as slurm
from disttest.runner.executors.slurm.commands import Task
from disttest.runner.executors.slurm.folder import RunFolder
from disttest.runner.executors.slurm.job import ShardJob
from disttest.runner.executors.slurm.merge import MergedJournal

MAX_FRUITLESS = 3
"""Jobs in a row that may end without a new result before their shard is given up."""
MIN_POLL, MAX_POLL = 2.0, 30.0
"""Seconds between calls of squeue, longer while nothing happens. Results come from the journals."""
CANCEL_WAIT = 10.0
"""Seconds that cancelled jobs get to finish their journals."""


class JobArray:
    """Owns the Slurm jobs of a run. A shard has at most one at a time, and `stop` cancels all."""

    def __init__(
        self,
        folder: RunFolder,
        name: str,
        options: SlurmOptions,
        jobs: Sequence[ShardJob],
        merged: MergedJournal,
        say: Callable[[str], None],
    ) -> None:
        self._folder, self._name, self._options = folder, name, options
        self._jobs, self._merged, self._say = jobs, merged, say
        self._last_event = self._polled = time.monotonic()
        self._cut_short: set[str] = set()
        self._said_of_queue = ""

    @property
    def active(self) -> list[ShardJob]:
        return [job for job in self._jobs if job.task]

    def start(self, *, resume: bool) -> None:
        self._merged.update(self._jobs)
        if resume:
            # Jobs outlive a login process that was killed.
            for task in slurm.queue(self._name, self._folder.clusters()):
                if not task.ended and 1 <= task.index <= len(self._jobs):
                    self._jobs[task.index - 1].follow(task)
                    self._say(f"following job {task.id}, which is still in the queue")
        self._submit([job for job in self._jobs if not job.task and not job.complete])

    def step(self) -> None:
        """Take in new results, and ask Slurm if that is due."""
        self._merged.update(self.active)
        exited = [job for job in self.active if job.exit_code() is not None]
        self._merged.update(exited)
        for job in exited:
            self._raise_if_refused(job)
            if job.complete:
                job.task = None
            elif job.task and job.task.id not in self._cut_short:
                self._cut_short.add(job.task.id)
                self._last_event = time.monotonic()
        now = time.monotonic()
        overdue = any(map(self._waited_too_long, self.active))
        pause = MIN_POLL if overdue else min(MAX_POLL, max(MIN_POLL, (now - self._last_event) / 5))
        if self.active and now - self._polled >= pause:
            self._poll()

    def stop(self, why: str) -> None:
        """Cancel our jobs, and give those that run a moment to finish their journals."""
        jobs = self.active
        self._cancel(jobs)
        for job in jobs:
            job.task, job.stopped = None, why
        deadline = time.monotonic() + CANCEL_WAIT
        while time.monotonic() < deadline and any(job.started() and job.exit_code() is None for job in jobs):
            time.sleep(0.1)

    def _submit(self, jobs: Sequence[ShardJob]) -> None:
        folder, by_index = self._folder, {job.index: job for job in jobs}
        for indices in slurm.arrays(by_index):
            for index in indices:
                by_index[index].prepare()
            tasks = slurm.submit(folder.script, self._name, indices, folder.slurm_output, self._options)
            for task in tasks:
                by_index[task.index].follow(task)
            folder.add_cluster(tasks[0].cluster)
            self._last_event = self._polled = time.monotonic()
            what = by_index[indices[0]].name if len(indices) == 1 else f"{len(indices)} shards"
            where = f" on {tasks[0].cluster}" if tasks[0].cluster else ""
            self._say(f"submitted {what} as job {tasks[0].array}{where}")

    def _poll(self) -> None:
        try:
            tasks = {
                (task.cluster, task.id): task
                for task in slurm.queue(self._name, self._clusters_of(self.active))
            }
        except CannotRun as error:
            # The jobs carry on while the controller is away, and so do we.
            self._say_of_queue(f"still following the jobs, although {error}")
            return
        finally:
            self._polled = time.monotonic()
        again, stuck = [], []
        for job in self.active:
            assert job.task
            listed = tasks.get((job.task.cluster, job.task.id))
            task = listed or replace(job.task, state="gone from the queue")
            if task.ended or not listed:
                if self._wind_up(job, task):
                    again.append(job)
                continue
            job.follow(task)
            if task.hopeless or self._waited_too_long(job):
                stuck.append((job, task))
        self._cancel([job for job, _ in stuck])
        for job, task in stuck:
            waited = "" if task.hopeless else f" within {self._options.queue_timeout:g} s"
            self._give_up(job, f"Slurm job {task.id} did not start{waited}: {task.describe()}")
        try:
            self._submit(again)
        except CannotRun as error:
            for job in (job for job in again if not job.task):
                self._give_up(job, f"its job was cut short, and then {error}")
        waits = (job.task for job in self.active if job.task and job.task.waiting)
        reasons = Counter(task.reason if task.state == "PENDING" else task.describe() for task in waits)
        if waiting := ", ".join(
            f"{count} for {reason}" for reason, count in sorted(reasons.items()) if reason
        ):
            self._say_of_queue(f"jobs waiting: {waiting}")

    def _wind_up(self, job: ShardJob, task: Task) -> bool:
        """Deal with a job that has ended, and tell whether its shard needs another."""
        job.task = None
        code = job.exit_code()
        self._merged.update([job])
        self._raise_if_refused(job)
        # --fail-fast or pytest.exit has stopped it on purpose.
        is_stopped = code in (ExitCode.FAILED, ExitCode.CANNOT_RUN) and job.journal.ended == "finished"
        if job.complete or is_stopped:
            return False
        if not job.started():
            self._give_up(job, f"Slurm job {task.id} did not start: {task.describe()}")
            return False
        job.fruitless = 0 if job.advanced else job.fruitless + 1
        if job.fruitless < MAX_FRUITLESS:
            self._say(f"{job.name} was cut short, and will resume: job {task.id} is {task.describe()}")
            return True
        self._give_up(
            job,
            f"{MAX_FRUITLESS} Slurm jobs in a row ended without a result, the last ({task.id}) as "
            f"{task.describe()}: {job.last_message() or 'it printed nothing'} (see {job.log})",
        )
        return False

    def _raise_if_refused(self, job: ShardJob) -> None:
        """End the run if a job found the input wrong, since every other job would find the same."""
        code = job.exit_code()
        if code == ExitCode.BAD_INPUT:
            raise InputError(job.last_message())
        if code == ExitCode.NOTHING_SELECTED and not job.planned:
            raise NothingSelected(job.last_message())

    def _waited_too_long(self, job: ShardJob) -> bool:
        limit = self._options.queue_timeout
        waiting = job.task is not None and job.task.waiting
        return waiting and limit is not None and time.monotonic() - job.waiting_since > limit

    def _cancel(self, jobs: Sequence[ShardJob]) -> None:
        try:
            slurm.cancel([job.task for job in jobs if job.task])
        except CannotRun as error:
            command = slurm.cancel_command(self._name, self._clusters_of(jobs))
            self._say(f"{error}; cancel the jobs yourself: {command}")

    @staticmethod
    def _clusters_of(jobs: Sequence[ShardJob]) -> list[str]:
        return sorted({job.task.cluster for job in jobs if job.task})

    def _give_up(self, job: ShardJob, why: str) -> None:
        job.task, job.stopped = None, why
        self._say(f"gave up {job.name}: {why}")

    def _say_of_queue(self, message: str) -> None:
        if message != self._said_of_queue:
            self._said_of_queue = message
            self._say(message)
