"""The options of a Slurm run. Each is a flag of `run`, and a key under `slurm:` in the defaults file."""

from dataclasses import dataclass

from disttest.core.config.flags import Role, flag, flags_of
from disttest.core.config.kinds import SECONDS, TEXT, TEXTS, integer
from disttest.core.config.nodes import Node
from disttest.core.shards import MAX_SHARDS


@dataclass(frozen=True)
class SlurmOptions:
    shards: int = flag(
        Role.NEITHER,
        "Split the run into N jobs, fewer than MaxArraySize. Default: 4.",
        "N",
        integer(1, MAX_SHARDS),
        default=4,
    )
    partition: str | None = flag(Role.NEITHER, "The partition.", "NAME", TEXT)
    account: str | None = flag(Role.NEITHER, "The account to charge.", "NAME", TEXT)
    gpus: str | None = flag(
        Role.NEITHER, "GPUs for each job. One in which torch finds fewer runs no test.", "[TYPE:]N", TEXT
    )
    cpus: int | None = flag(
        Role.NEITHER, "CPUs for each job. The default of one is slow for ranks.", "N", integer(1)
    )
    memory: str | None = flag(Role.NEITHER, "Memory for each job, such as 64G.", "SIZE", TEXT)
    time: str | None = flag(Role.NEITHER, "Each job's limit, in minutes or H:MM:SS.", "TIME", TEXT)
    sbatch_args: tuple[str, ...] = flag(
        Role.NEITHER,
        "Pass ARG to sbatch, as in --sbatch-arg=--qos=ci.",
        "ARG",
        TEXTS,
        "--sbatch-arg",
        default=(),
    )
    queue_timeout: float | None = flag(
        Role.NEITHER, "Give up a job that has waited this long to start.", "SECONDS", SECONDS
    )


def read_slurm_options(node: Node) -> SlurmOptions:
    flags = flags_of(SlurmOptions)
    return SlurmOptions(**{key: flags[key].read(value) for key, value in node.fields(flags).items()})
