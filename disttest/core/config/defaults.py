"""`configs/disttest.yaml`: what a project's commands use where no flag says otherwise."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from disttest.core.config.nodes import Node
from disttest.core.config.yamlfile import load_yaml
from disttest.core.suite import MAX_JOBS, Jobs

EXECUTORS = ("local", "slurm")


@dataclass(frozen=True)
class SlurmDefaults:
    partition: str | None = None
    account: str | None = None
    gpus: str | None = None
    """As sbatch takes it: `4` or `h100:4`."""
    time: str | None = None
    shards: int | None = None
    cpus: int | None = None
    memory: str | None = None
    sbatch_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class Defaults:
    suites: tuple[str, ...] = ()
    jobs: Jobs = None
    junit: Path | None = None
    timings: Path | None = None
    executor: str | None = None
    slurm: SlurmDefaults = SlurmDefaults()
    skip_decorators: Node | None = None
    """Read by those who look for skips in the source."""
    trunk: str | None = None

    @property
    def existing_timings(self) -> Path | None:
        """A project names the file before its first run has written it."""
        return self.timings if self.timings and self.timings.exists() else None


def load_defaults(path: Path, root: Path) -> Defaults:
    """Paths in the file are taken from `root`, the project's folder."""
    given = load_yaml(path).document([field.name for field in fields(Defaults)])
    return Defaults(
        suites=given["suites"].texts() if "suites" in given else (),
        jobs=_jobs(given["jobs"]) if "jobs" in given else None,
        junit=root / given["junit"].text() if "junit" in given else None,
        timings=root / given["timings"].text() if "timings" in given else None,
        executor=given["executor"].choice(EXECUTORS) if "executor" in given else None,
        slurm=_slurm(given["slurm"]) if "slurm" in given else SlurmDefaults(),
        skip_decorators=given.get("skip_decorators"),
        trunk=given["trunk"].text() if "trunk" in given else None,
    )


def _jobs(node: Node) -> Jobs:
    return "auto" if node.text().lower() == "auto" else node.integer(1, MAX_JOBS, besides="auto or ")


def _slurm(node: Node) -> SlurmDefaults:
    values: dict[str, Any] = {}
    for key, value in node.fields([field.name for field in fields(SlurmDefaults)]).items():
        if key in ("shards", "cpus"):
            values[key] = value.integer(1)
        else:
            values[key] = value.texts() if key == "sbatch_args" else value.text()
    return SlurmDefaults(**values)
