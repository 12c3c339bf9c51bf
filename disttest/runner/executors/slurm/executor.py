"""`run --executor slurm`, from the login node's side. It imports no test and detects no hardware."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from disttest.core.config.defaults import SlurmOptions
from disttest.core.errors import CannotRun, ExitCode, InputError
from disttest.report.journal import JournalWriter, is_run_folder, read_journal
from disttest.report.progress import ProgressDisplay
from disttest.report.runs import JUNIT_NAME
from disttest.runner.digests import digests_of
from disttest.runner.executors.slurm import commands as slurm
from disttest.runner.executors.slurm.array import JobArray
from disttest.runner.executors.slurm.folder import RunFolder
from disttest.runner.executors.slurm.job import ShardJob
from disttest.runner.executors.slurm.merge import MergedJournal
from disttest.runner.prepare import PreparedRun, RunEnd, remove_stale_reports
from disttest.runner.resume import refuse_changed_shard
from disttest.runner.spec import Invocation, RunSpec


class SlurmExecutor:
    """Runs one `disttest run --shard` in each job of an array, and merges their journals as they grow."""

    def check(self, spec: RunSpec, call: Invocation) -> None:
        if spec.shard or call.stream or call.pdb:
            raise InputError(
                "--shard, -s and --pdb are for local runs; with Slurm, --shards N splits the run"
            )

    def execute(self, prepared: PreparedRun) -> RunEnd:
        spec, folder = prepared.inputs.spec, RunFolder(prepared.folder)
        if prepared.earlier:
            _refuse_changed_files(prepared, folder)
        remove_stale_reports(spec.junit, spec.html)
        slurm.require_slurm()
        with (
            closing(JournalWriter(prepared.folder)) as writer,
            _stop_requests() as stop_requests,
            ProgressDisplay(0) as progress,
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
            machines = sorted({info.machine.describe() for info in infos if info and info.machine})
            if len(machines) > 1:
                progress.say(
                    "slurm: warning: the shards ran on different machines, and the report names one: "
                    + "; ".join(machines)
                )
        run = read_journal(prepared.folder).run()
        prepared.write_reports(run)
        return RunEnd(run)


def _job_arguments(prepared: PreparedRun) -> list[str]:
    spec = prepared.inputs.spec
    only = tuple(os.path.join(prepared.info.reruns[0].root, test_id) for test_id in spec.only)
    return replace(
        spec, ids=only or spec.ids, junit=None, html=None, baseline=None, executor=None
    ).arguments()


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
    folder.create(name, options, _job_arguments(prepared))
    return name, options


def _reopen(prepared: PreparedRun, folder: RunFolder) -> tuple[str, SlurmOptions]:
    """The name of a resumed run's jobs, and its options: the earlier ones with the flags on top."""
    name, before = folder.load()
    options = replace(before, **prepared.call.slurm)
    if options.shards != before.shards:
        raise InputError(
            f"--shards {options.shards}: this run was split into {before.shards}, which must stay"
        )
    folder.save(name, options)
    if folder.has_old_script:
        folder.write_script(options.shards, _job_arguments(prepared))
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
