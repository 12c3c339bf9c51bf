"""`run --executor slurm`, from the login node's side. It imports no test and detects no hardware."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttest.core.errors import CannotRun, ExitCode, InputError
from disttest.core.result import Run, RunInfo
from disttest.report.journal import JournalWriter, read_journal
from disttest.runner.executors.slurm import commands as slurm
from disttest.runner.executors.slurm.array import JobArray
from disttest.runner.executors.slurm.commands import SlurmOptions
from disttest.runner.executors.slurm.job import ShardJob
from disttest.runner.executors.slurm.layout import RunFolder
from disttest.runner.executors.slurm.merge import MergedJournal, Progress


def run_shards(
    arguments: Sequence[str],
    info: RunInfo,
    spec: Mapping[str, Any],
    path: Path,
    flags: Mapping[str, Any],
    defaults: SlurmOptions,
    progress: Progress,
    say: Callable[[str], None],
    *,
    resume: bool,
) -> Run:
    """Run `disttest run ARGUMENTS` as a job array.

    `info` and `spec` open the merged journal. `flags` are changes to the fields of SlurmOptions.
    """
    slurm.require_slurm()
    folder = RunFolder(path)
    with closing(JournalWriter(path)) as writer, _stop_requests() as stop_requests:
        if resume:
            name, options = _reopen(folder, flags)
            earlier = read_journal(path)
            info, settled = earlier.run().info, list(filter(earlier.is_settled, earlier.planned))
        else:
            name, options = f"disttest-{os.urandom(5).hex()}", replace(defaults, **flags)
            _refuse_if_in_use(folder)
            folder.create(name, options, arguments)
            settled = []
        writer.begin(info, spec, resume=resume)
        (path / "junit.xml").unlink(missing_ok=True)  # If we are killed, it must not pass for ours.
        jobs = [
            ShardJob(index, options.shards, folder.shard(index)) for index in range(1, options.shards + 1)
        ]
        merged = MergedJournal(folder, writer, info, jobs, settled, progress)
        array = JobArray(folder, name, options, jobs, merged, say)
        fail_fast = spec.get("fail_fast", False)

        began, interrupted, why = time.monotonic(), True, "the run was interrupted"
        try:
            array.start(resume=resume)
            while array.active and not stop_requests and not (fail_fast and merged.failed):
                time.sleep(max(0.2, len(array.active) / 100))  # Spare the shared file system.
                array.step()
            interrupted = bool(stop_requests)
            why = why if interrupted else "--fail-fast stopped the run"
        finally:
            array.stop(why)
            merged.close()
            writer.end(time.monotonic() - began, interrupted=interrupted)

    if not interrupted and all(job.exit_code() == ExitCode.CANNOT_RUN and not job.planned for job in jobs):
        raise CannotRun(f"on the compute nodes: {jobs[0].last_words()}")
    infos = (job.journal.info for job in jobs)
    machines = sorted({info.machine.describe() for info in infos if info and info.machine})
    if len(machines) > 1:
        say(f"warning: the shards ran on different machines, and the report names one: {'; '.join(machines)}")
    return read_journal(path).run()


def _reopen(folder: RunFolder, flags: Mapping[str, Any]) -> tuple[str, SlurmOptions]:
    name, before = folder.load()
    options = replace(before, **flags)
    if options.shards != before.shards:
        raise InputError(
            f"--shards {options.shards}: this run was split into {before.shards}, which must stay"
        )
    folder.save(name, options)
    return name, options


def _refuse_if_in_use(folder: RunFolder) -> None:
    if folder.used:
        name = folder.load()[0]
        if any(
            not task.ended and task.state != "COMPLETING" for task in slurm.queue(name, folder.clusters())
        ):
            raise CannotRun(
                f"jobs of an earlier run still write to {folder.path}; follow them with --resume, "
                f"or cancel them: {slurm.cancel_command(name, folder.clusters())}"
            )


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
