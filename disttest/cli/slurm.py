"""The flags of `run --executor slurm`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from disttest.config.defaults import Defaults
from disttest.model.result import Run
from disttest.planning.shards import MAX_SHARDS

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--shards",
        "slurm_shards",
        type=click.IntRange(1, MAX_SHARDS),
        metavar="N",
        help="Slurm: split the run into N jobs (default 4).",
    ),
    click.option("--partition", "slurm_partition", metavar="NAME", help="Slurm: the partition."),
    click.option("--account", "slurm_account", metavar="NAME", help="Slurm: the account to charge."),
    click.option("--gpus", "slurm_gpus", metavar="[TYPE:]N", help="Slurm: GPUs for each job."),
    click.option(
        "--cpus", "slurm_cpus", type=click.IntRange(1), metavar="N", help="Slurm: CPUs for each job."
    ),
    click.option("--memory", "slurm_memory", metavar="SIZE", help="Slurm: memory for each job, such as 64G."),
    click.option(
        "--time", "slurm_time", metavar="TIME", help="Slurm: each job's limit, in minutes or H:MM:SS."
    ),
    click.option(
        "--sbatch-arg",
        "slurm_sbatch_args",
        multiple=True,
        metavar="ARG",
        help="Slurm: pass ARG to sbatch, as in --sbatch-arg=--qos=ci.",
    ),
    click.option(
        "--queue-timeout",
        "slurm_queue_timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="Slurm: give up a job that has waited this long to start.",
    ),
)


def slurm_options(command: Command) -> Command:
    """Add the flags, which arrive as keyword arguments named `slurm_*`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_on_slurm(
    arguments: Sequence[str],
    reports: Sequence[str],
    folder: Path,
    slurm: Mapping[str, Any],
    defaults: Defaults,
    *,
    resume: bool,
) -> Run:
    """`slurm` holds the flags, which outrank the project's `defaults`, and on resuming the earlier flags."""
    from disttest.executors.slurm.commands import SlurmOptions
    from disttest.executors.slurm.executor import run_shards
    from disttest.render.progress import Progress

    configured = {field.name: getattr(defaults.slurm, field.name, None) for field in fields(SlurmOptions)}
    flags = {name.removeprefix("slurm_"): value for name, value in slurm.items()}
    with Progress(0) as progress:

        def say(message: str) -> None:
            progress.say(f"slurm: {message}")

        return run_shards(
            arguments,
            reports,
            folder,
            _given(flags),
            SlurmOptions(**_given(configured)),
            progress,
            say,
            resume=resume,
        )


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set; Slurm's own quantities as text."""
    return {
        name: str(value) if name in ("gpus", "cpus", "memory", "time") else value
        for name, value in values.items()
        if value not in (None, ())
    }
