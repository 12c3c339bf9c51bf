"""The flags of `run --executor slurm`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from disttest.core.shards import MAX_SHARDS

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


def take_slurm_flags(given: dict[str, Any]) -> dict[str, Any]:
    """Take them from a command's parameters, and return those that are set, as SlurmOptions names them."""
    flags = {
        name.removeprefix("slurm_"): given.pop(name) for name in list(given) if name.startswith("slurm_")
    }
    return {name: value for name, value in flags.items() if value not in (None, ())}
