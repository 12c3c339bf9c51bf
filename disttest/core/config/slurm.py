"""The options of a Slurm run. Each is a flag of `run`, and a key under `slurm:` in the defaults file."""

from dataclasses import dataclass
from typing import Annotated

from disttest.core.config.flags import Flag, flags_of
from disttest.core.config.kinds import SECONDS, TEXT, TEXTS, integer
from disttest.core.config.nodes import Node
from disttest.core.shards import MAX_SHARDS


@dataclass(frozen=True)
class SlurmOptions:
    shards: Annotated[
        int,
        Flag("Split the run into N jobs, fewer than MaxArraySize. Default: 4.", "N", integer(1, MAX_SHARDS)),
    ] = 4
    partition: Annotated[str | None, Flag("The partition.", "NAME", TEXT)] = None
    account: Annotated[str | None, Flag("The account to charge.", "NAME", TEXT)] = None
    gpus: Annotated[
        str | None, Flag("GPUs for each job. One in which torch finds fewer runs no test.", "[TYPE:]N", TEXT)
    ] = None
    cpus: Annotated[
        int | None, Flag("CPUs for each job. The default of one is slow for ranks.", "N", integer(1))
    ] = None
    memory: Annotated[str | None, Flag("Memory for each job, such as 64G.", "SIZE", TEXT)] = None
    time: Annotated[str | None, Flag("Each job's limit, in minutes or H:MM:SS.", "TIME", TEXT)] = None
    sbatch_args: Annotated[
        tuple[str, ...],
        Flag("Pass ARG to sbatch, as in --sbatch-arg=--qos=ci.", "ARG", TEXTS, "--sbatch-arg"),
    ] = ()
    queue_timeout: Annotated[
        float | None, Flag("Give up a job that has waited this long to start.", "SECONDS", SECONDS)
    ] = None


def read_slurm_options(node: Node) -> SlurmOptions:
    flags = flags_of(SlurmOptions)
    return SlurmOptions(**{key: flags[key].read(value) for key, value in node.fields(flags).items()})
