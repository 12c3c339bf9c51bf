"""Slurm's three commands that we need: sbatch, squeue and scancel. None of them needs accounting."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from disttest.hardware.accelerators import mask_variables
from disttest.model.errors import CannotRun

COMMAND_TIMEOUT = 120

_ENDED = frozenset(
    (
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    )
)
# Reasons for waiting that only a change to the request ends. PartitionNodeLimit is not one: Slurm
# also gives it while nodes are down.
_HOPELESS = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|InvalidAccount|InvalidQOS|AccountNotAllowed"
    r"|QOSNotAllowed|DependencyNeverSatisfied|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|launch failed.*"
)


@dataclass(frozen=True)
class SlurmOptions:
    shards: int = 4
    partition: str | None = None
    account: str | None = None
    gpus: str | None = None
    cpus: str | None = None
    memory: str | None = None
    time: str | None = None
    sbatch_args: Sequence[str] = ()
    queue_timeout: float | None = None

    def for_sbatch(self) -> list[str]:
        flags = {
            "--partition=": self.partition,
            "--account=": self.account,
            # Unlike --gpus, this works under every select plugin.
            "--gres=gpu:": None if self.gpus == "0" else self.gpus,
            "--cpus-per-task=": self.cpus,
            "--mem=": self.memory,
            "--time=": self.time,
        }
        return [*(flag + value for flag, value in flags.items() if value), *self.sbatch_args]


@dataclass(frozen=True)
class Task:
    """One job of an array, as squeue shows it."""

    array: int
    index: int
    state: str = "PENDING"
    reason: str = ""

    @property
    def id(self) -> str:
        return f"{self.array}_{self.index}"

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def waiting(self) -> bool:
        return self.state == "PENDING"

    @property
    def hopeless(self) -> bool:
        return self.waiting and bool(_HOPELESS.fullmatch(self.reason))

    def describe(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def require_slurm() -> None:
    for name in ("sbatch", "squeue", "scancel"):
        if not shutil.which(name):
            raise CannotRun(f"--executor slurm needs Slurm's {name} on the PATH; start it on a login node")


def submit(script: Path, name: str, indices: Iterable[int], output: str, options: SlurmOptions) -> int:
    """Submit an array, and return its id."""
    answer = _call(
        "sbatch",
        "--nodes=1",
        "--ntasks=1",
        *options.for_sbatch(),
        # These come last, so that they win: following the jobs depends on them.
        "--parsable",
        f"--job-name={name}",
        f"--array={','.join(map(str, indices))}",
        f"--output={output}",
        "--open-mode=append",
        str(script),
    )
    # A site's wrapper may print more than the id.
    ids = re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)
    if not ids:
        raise CannotRun(f"sbatch gave no job id: {answer.strip() or 'it printed nothing'}")
    return int(ids[-1])


def queue(name: str) -> list[Task]:
    """Our jobs. Slurm shows ended ones for some minutes, but not those cancelled while they waited."""
    ours = (f"--user={os.getuid()}", f"--name={name}")
    answer = _call("squeue", "--noheader", "--all", "--array", "--states=all", *ours, "--format=%F|%K|%T|%r")
    rows = re.findall(r"^(\d+)\|(\d+)\|(\w+)\|(.*)$", answer, re.MULTILINE)
    return [
        Task(int(array), int(index), state, "" if why == "None" else why) for array, index, state, why in rows
    ]


def cancel(tasks: Iterable[Task]) -> None:
    if ids := [task.id for task in tasks]:
        _call("scancel", "--quiet", *ids)


def _call(*command: str) -> str:
    # A user's default filters would hide our jobs, and the login node's masks mean nothing elsewhere.
    dropped = ("SQUEUE_", "SCANCEL_", "SBATCH_WAIT", "GITHUB_STEP_SUMMARY", *mask_variables())
    try:
        done = subprocess.run(
            command,
            env={name: value for name, value in os.environ.items() if not name.startswith(dropped)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_TIMEOUT,
            start_new_session=True,  # Ctrl-C must not end sbatch before it tells us what to cancel.
        )
    except subprocess.TimeoutExpired:
        raise CannotRun(f"{command[0]} did not answer in {COMMAND_TIMEOUT} s") from None
    if done.returncode:
        said = "; ".join(done.stderr.strip().splitlines())
        raise CannotRun(f"{command[0]} failed: {said or f'exit code {done.returncode}'}")
    return done.stdout
