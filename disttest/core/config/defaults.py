"""`configs/disttest.yaml`: what a project's commands use where no flag says otherwise."""

from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

from disttest.core.config.flags import Role, flag, flags_of
from disttest.core.config.nodes import SECONDS, TEXT, TEXTS, Kind, Node, integer
from disttest.core.config.yamlfile import load_yaml
from disttest.core.shards import MAX_SHARDS
from disttest.core.suite import MAX_JOBS, Jobs

_option = partial(flag, Role.NEITHER)


@dataclass(frozen=True)
class SlurmOptions:
    """Each is a flag of `run`, and a key under `slurm:` in the defaults file."""

    shards: int = _option(
        "Split the run into N jobs, fewer than MaxArraySize. Default: 4.",
        "N",
        integer(1, MAX_SHARDS),
        default=4,
    )
    partition: str | None = _option("The partition.", "NAME", TEXT)
    account: str | None = _option("The account to charge.", "NAME", TEXT)
    gpus: str | None = _option(
        "GPUs for each job. One in which torch finds fewer runs no test.", "[TYPE:]N", TEXT
    )
    cpus: int | None = _option("CPUs for each job. The default of one is slow for ranks.", "N", integer(1))
    memory: str | None = _option("Memory for each job, such as 64G.", "SIZE", TEXT)
    time: str | None = _option("Each job's limit, in minutes or H:MM:SS.", "TIME", TEXT)
    sbatch_args: tuple[str, ...] = _option(
        "Pass ARG to sbatch, as in --sbatch-arg=--qos=ci.", "ARG", TEXTS, "--sbatch-arg", default=()
    )
    queue_timeout: float | None = _option(
        "Give up a job that has waited this long to start.", "SECONDS", SECONDS
    )


@dataclass(frozen=True)
class Defaults:
    suites: tuple[str, ...] = ()
    jobs: Jobs = None
    junit: Path | None = None
    timings: Path | None = None
    executor: Node | None = None
    """Read by the runner, which knows the executors."""
    slurm: SlurmOptions = field(default_factory=SlurmOptions)
    skip_decorators: Node | None = None
    """Left as YAML, for `skips.source` to read."""
    trunk: str | None = None


def load_defaults(path: Path, root: Path) -> Defaults:
    """Paths in the file are taken from `root`, the project's folder."""
    document, flags = load_yaml(path), flags_of(SlurmOptions)
    given = document.document([each.name for each in fields(Defaults)])
    slurm = {key: flags[key].read(node) for key, node in document.child("slurm").fields(flags).items()}
    return Defaults(
        suites=document.child("suites").texts(),
        jobs=_jobs(given["jobs"]) if "jobs" in given else None,
        junit=root / given["junit"].text() if "junit" in given else None,
        timings=root / given["timings"].text() if "timings" in given else None,
        executor=given.get("executor"),
        slurm=SlurmOptions(**slurm),
        skip_decorators=given.get("skip_decorators"),
        trunk=given["trunk"].text() if "trunk" in given else None,
    )


def _jobs(node: Node) -> Jobs:
    return "auto" if node.text().lower() == "auto" else node.integer(1, MAX_JOBS, besides="auto or ")


JOBS = Kind({}, _jobs)
