"""`configs/disttest.yaml`: what a project's commands use where no flag says otherwise."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from disttest.core.config.kinds import kind
from disttest.core.config.nodes import Node
from disttest.core.config.slurm import SlurmOptions, read_slurm_options
from disttest.core.config.yamlfile import load_yaml
from disttest.core.suite import MAX_JOBS, Jobs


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
