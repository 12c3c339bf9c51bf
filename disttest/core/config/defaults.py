"""`configs/disttest.yaml`: what a project's commands use where no flag says otherwise."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from disttest.core.config.flags import Role, flag, flags_of
from disttest.core.config.nodes import SECONDS, TEXT, TEXTS, Node, integer, kind
from disttest.core.config.yamlfile import load_yaml
from disttest.core.shards import MAX_SHARDS
from disttest.core.suite import MAX_JOBS, Jobs


@dataclass(frozen=True)
class SlurmOptions:
    """Each is a flag of `run`, and a key under `slurm:` in the defaults file."""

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

    @property
    def existing_timings(self) -> Path | None:
        """None until the file exists, since a project names it before its first run has written it."""
        return self.timings if self.timings and self.timings.exists() else None


def load_defaults(path: Path, root: Path) -> Defaults:
    """Paths in the file are taken from `root`, the project's folder."""
    given = load_yaml(path).document([each.name for each in fields(Defaults)])
    return Defaults(
        suites=given["suites"].texts() if "suites" in given else (),
        jobs=_jobs(given["jobs"]) if "jobs" in given else None,
        junit=root / given["junit"].text() if "junit" in given else None,
        timings=root / given["timings"].text() if "timings" in given else None,
        executor=given.get("executor"),
        slurm=read_slurm_options(given["slurm"]) if "slurm" in given else SlurmOptions(),
        skip_decorators=given.get("skip_decorators"),
        trunk=given["trunk"].text() if "trunk" in given else None,
    )


def _jobs(node: Node) -> Jobs:
    return "auto" if node.text().lower() == "auto" else node.integer(1, MAX_JOBS, besides="auto or ")


JOBS = kind({}, _jobs)
