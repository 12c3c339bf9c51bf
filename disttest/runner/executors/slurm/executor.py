"""`run --executor slurm`, from the login node's side. It imports no test and detects no hardware."""

import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from disttest.core.config.defaults import SlurmOptions
from disttest.core.errors import CannotRun, ExitCode, InputError, NothingSelected
from disttest.core.pytest_options import Wishes
from disttest.hardware.machine import told_apart
from disttest.report.journal import JournalWriter, is_run_folder, read_journal
from disttest.report.junit import write_junit
from disttest.report.progress import ProgressDisplay
from disttest.report.runs import JUNIT_NAME
from disttest.runner.executors.slurm import commands as slurm
from disttest.runner.executors.slurm.commands import Task
from disttest.runner.executors.slurm.folder import RunFolder
from disttest.runner.executors.slurm.shards import MergedJournal, ShardJob
from disttest.runner.prepare import PreparedRun, RunEnd, remove_stale_reports
from disttest.runner.resume import digests_of, refuse_changed_shard
from disttest.runner.spec import Invocation, RunSpec
from disttest.runner.suites.default_paths import pytests_junit

MAX_FRUITLESS = 3
"""Jobs in a row that may end without a new result before their shard is given up."""
MIN_POLL, MAX_POLL = 2.0, 30.0
"""Seconds between calls of squeue, longer while nothing happens. Results come from the journals."""
CANCEL_WAIT = 10.0
"""Seconds that cancelled jobs get to finish their journals."""


class SlurmExecutor:
    """Runs one `disttest run --shard` in each job of an array, and merges their journals as they grow."""

    def check(self, spec: RunSpec, call: Invocation) -> None:
        if spec.shard or call.stream or call.pdb:
            raise InputError(
                "--shard, -s and --pdb are for local runs; with Slurm, --shards N splits the run"
            )
        if call.hold:
            raise InputError("--hold is for local runs; use it with --executor local, in `srun --pty bash`")

    def execute(self, prepared: PreparedRun) -> RunEnd:
        spec, folder = prepared.inputs.spec, RunFolder(prepared.folder)
        if prepared.earlier:
            _refuse_changed_files(prepared, folder)
        remove_stale_reports(spec.junit, spec.html)
        slurm.require_slurm()
        with (
            closing(JournalWriter(prepared.folder)) as writer,
            _stop_requests() as stop_requests,
            ProgressDisplay(0, Wishes.on_terminal(spec.pytest_args).verbosity) as progress,
        ):
            name, options = (_reopen if prepared.earlier else _create)(prepared, folder)
            earlier = read_journal(prepared.folder) if prepared.earlier else None
            info = earlier.run().info if earlier else prepared.info
            settled = list(filter(earlier.is_settled, earlier.planned)) if earlier else []
            writer.begin(info, spec.to_json(), resume=bool(earlier))
            (folder.path / JUNIT_NAME).unlink(missing_ok=True)  # If we are killed, it must not pass for ours.
            count = options.shards
            jobs = [ShardJob(index, count, folder.shard(index)) for index in range(1, count + 1)]
            merged = MergedJournal(folder, writer, info, jobs, settled, progress)
            array = JobArray(folder, name, options, jobs, merged, lambda text: progress.say(f"slurm: {text}"))

            began, interrupted = time.monotonic(), True
            try:
                array.start(resume=bool(earlier))
                while array.active and not stop_requests and not (spec.fail_fast and merged.failed):
                    time.sleep(max(0.2, len(array.active) / 100))  # Spare the shared file system.
                    array.step()
                interrupted = bool(stop_requests)
            finally:
                array.stop("the run was interrupted" if interrupted else "--fail-fast stopped the run")
                merged.close()
                writer.end(time.monotonic() - began, interrupted=interrupted)

            if not interrupted and all(j.exit_code() == ExitCode.CANNOT_RUN and not j.planned for j in jobs):
                raise CannotRun(f"on the compute nodes: {jobs[0].last_message()}")
            infos = (job.journal.info for job in jobs)
            machines = sorted(told_apart(list({info.machine for info in infos if info and info.machine})))
            if len(machines) > 1:
                progress.say(
                    "slurm: warning: the shards ran on different machines, and the report names one: "
                    + "; ".join(machines)
                )
        run = read_journal(prepared.folder).run()
        prepared.write_reports(run)
        # Each shard's pytest has written such a file, and left only its own tests there.
        named = {pytests_junit(suite, spec.pytest_args) for suite in prepared.inputs.suites}
        write_junit(run, *filter(None, named))
        return RunEnd(run)


def _spec_of_jobs(prepared: PreparedRun) -> RunSpec:
    spec = prepared.inputs.spec
    only = tuple(os.path.join(prepared.info.reruns[0].root, test_id) for test_id in spec.only)
    return replace(spec, ids=only or spec.ids, junit=None, html=None, baseline=None, executor=None)


def _create(prepared: PreparedRun, folder: RunFolder) -> tuple[str, SlurmOptions]:
    """The name of a new run's jobs, and its options: the project's defaults with the flags on top."""
    if folder.used:
        earlier, clusters = folder.load()[0], folder.clusters()
        if any(not task.ended and task.state != "COMPLETING" for task in slurm.queue(earlier, clusters)):
            raise CannotRun(
                f"jobs of an earlier run still write to {folder.path}; follow them with --resume, "
                f"or cancel them: {slurm.cancel_command(earlier, clusters)}"
            )
    name = f"disttest-{os.urandom(5).hex()}"
    options = replace(prepared.inputs.project.defaults.slurm, **prepared.call.slurm)
    folder.create(name, options, _spec_of_jobs(prepared))
    return name, options


def _reopen(prepared: PreparedRun, folder: RunFolder) -> tuple[str, SlurmOptions]:
    """The name of a resumed run's jobs, and its options: the earlier ones with the flags on top."""
    name, before = folder.load()
    options = replace(before, **prepared.call.slurm)
    if options.shards != before.shards:
        raise InputError(
            f"--shards {options.shards}: this run was split into {before.shards}, which must stay"
        )
    folder.save(name, options, _spec_of_jobs(prepared))
    return name, options


def _refuse_changed_files(prepared: PreparedRun, folder: RunFolder) -> None:
    """The login node must check this, since a shard that is complete gets no job that would."""
    shards = (folder.shard(index) for index in range(1, folder.load()[1].shards + 1))
    digests = digests_of(prepared.inputs)
    for shard in filter(is_run_folder, shards):
        refuse_changed_shard(prepared.inputs, read_journal(shard), digests)


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Note signals instead of raising, so that none falls between a submission and our record of it."""
    received: list[int] = []
    # Under nohup, a closed terminal is no request to stop.
    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
