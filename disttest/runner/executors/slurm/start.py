"""A run as a Slurm job array."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from disttest.core.result import Run, RunInfo
from disttest.report.journal import is_run_folder, read_journal
from disttest.report.progress import ProgressDisplay
from disttest.runner.digests import digests_of
from disttest.runner.executors.slurm.commands import SlurmOptions
from disttest.runner.executors.slurm.executor import run_shards
from disttest.runner.executors.slurm.layout import RunFolder
from disttest.runner.inputs import Inputs
from disttest.runner.outputs import remove_stale_reports, write_reports
from disttest.runner.resume import refuse_changed_shard


def run_on_slurm(
    inputs: Inputs, info: RunInfo, folder: Path, flags: Mapping[str, Any], *, resume: bool
) -> Run:
    """`flags` outrank the project's defaults, and on resuming the earlier flags."""
    spec, defaults = inputs.spec, inputs.project.defaults.slurm
    if resume:
        _refuse_changes(inputs, RunFolder(folder))
    only = tuple(os.path.join(info.reruns[0].root, test_id) for test_id in spec.only)
    for_jobs = replace(spec, ids=only or spec.ids, junit=None, html=None, baseline=None, executor=None)
    configured = {field.name: getattr(defaults, field.name, None) for field in fields(SlurmOptions)}
    remove_stale_reports(spec)
    with ProgressDisplay(0) as progress:
        run = run_shards(
            for_jobs.arguments(),
            info,
            spec.to_json(),
            folder,
            _given(flags),
            SlurmOptions(**_given(configured)),
            progress,
            lambda message: progress.say(f"slurm: {message}"),
            resume=resume,
        )
    write_reports(run, spec, folder)
    return run


def _refuse_changes(inputs: Inputs, folder: RunFolder) -> None:
    """A shard that is complete gets no further job, which would notice."""
    shards = (folder.shard(index) for index in range(1, folder.load()[1].shards + 1))
    digests = digests_of(inputs)
    for shard in filter(is_run_folder, shards):
        refuse_changed_shard(inputs, read_journal(shard), digests)


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set; Slurm's own quantities as text."""
    return {
        name: str(value) if name in ("gpus", "cpus", "memory", "time") else value
        for name, value in values.items()
        if value not in (None, ())
    }
