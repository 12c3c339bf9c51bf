"""Slurm's three commands that we need: sbatch, squeue and scancel. None of them needs accounting."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from disttest.core.accelerators import mask_variables
from disttest.core.config.defaults import SlurmOptions
from disttest.core.errors import CannotRun

COMMAND_TIMEOUT = 120
_SPANS_IN_AN_ARRAY = 300
"""Slurm takes 4,096 characters for an array's indices, and a span such as `9998-10000,` has at most 11."""

_ENDED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
# Any other state is a wait: there are many (CONFIGURING, REQUEUE_HOLD, SUSPENDED), and versions add more.
_AT_WORK = frozenset(("RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT", "REVOKED"))
# Reasons for waiting that only a change to the request ends. Slurm also gives PartitionNodeLimit while nodes
# are down, and 23.11 without accounting gives InvalidAccount for valid jobs.
_OVER_A_LIMIT = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|AccountNotAllowed|QOSNotAllowed"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|Job's.(account|QOS).not.permitted.*"
)
_FINAL = re.compile(r"DependencyNeverSatisfied|launch failed.*|.*requeued.held")


@dataclass(frozen=True)
class Task:
    """One job of an array, as squeue shows it."""

    array: int
    index: int
    state: str = "PENDING"
    reason: str = ""
    cluster: str = ""
    """Empty for the local one."""
    partitions: str = ""

    @property
    def id(self) -> str:
        return f"{self.array}_{self.index}"

    @property
    def ended(self) -> bool:
        return bool(_ENDED.fullmatch(self.state))

    @property
    def waiting(self) -> bool:
        return not self.ended and self.state not in _AT_WORK

    @property
    def hopeless(self) -> bool:
        """Whether it can never start. With several partitions, a limit of one of them does not show that."""
        is_over = "," not in self.partitions and _OVER_A_LIMIT.fullmatch(self.reason)
        return self.waiting and bool(is_over or _FINAL.fullmatch(self.reason))

    def describe(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def require_slurm() -> None:
    for name in ("sbatch", "squeue", "scancel"):
        if not shutil.which(name):
            raise CannotRun(f"--executor slurm needs Slurm's {name} on the PATH; start it on a login node")


def arrays(indices: Iterable[int]) -> Iterator[list[int]]:
    """The indices, in arrays whose expressions are short enough for Slurm."""
    spans = _spans(indices)
    for start in range(0, len(spans), _SPANS_IN_AN_ARRAY):
        yield [index for span in spans[start : start + _SPANS_IN_AN_ARRAY] for index in span]


def _spans(indices: Iterable[int]) -> list[list[int]]:
    """The runs of consecutive indices."""
    runs = groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0])
    return [[index for _, index in pairs] for _, pairs in runs]


def submit(script: Path, name: str, indices: Sequence[int], output: str, options: SlurmOptions) -> list[Task]:
    """Submit one array, with indices as `arrays` gives them."""
    requests = {
        "--partition=": options.partition,
        "--account=": options.account,
        # Unlike --gpus, this works under every select plugin.
        "--gres=gpu:": None if options.gpus == "0" else options.gpus,
        "--cpus-per-task=": options.cpus,
        "--mem=": options.memory,
        "--time=": options.time,
    }
    spans = (f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in _spans(indices))
    answer = _call(
        "sbatch",
        "--nodes=1",
        "--ntasks=1",
        "--export=ALL",  # A site may have made NONE the default.
        *(f"{flag}{value}" for flag, value in requests.items() if value),
        *options.sbatch_args,
        # These come last, so that they win: following the jobs depends on them.
        "--parsable",
        f"--job-name={name}",
        f"--array={','.join(spans)}",
        f"--output={output}",
        "--open-mode=append",
        str(script),
        str(_promised_gpus(options.gpus or "0")),
    )
    # A site's wrapper may print more than the id.
    ids = re.findall(r"^(\d+)(?:;(.*))?$", answer, re.MULTILINE)
    if not ids:
        raise CannotRun(f"sbatch gave no job id: {answer.strip() or 'it printed nothing'}")
    array, cluster = ids[-1]
    return [Task(int(array), index, cluster=cluster.strip()) for index in indices]


def _promised_gpus(gpus: str) -> int:
    """How many GPUs torch must find in a job."""
    count = gpus.partition(",")[0].rpartition(":")[2]
    # A process sees one MIG slice, such as `1g.10gb`, however many its job has.
    return int(count) if count.isdecimal() and not re.search(r"\dg\.\d+gb", gpus) else 1


def queue(name: str, clusters: Iterable[str]) -> list[Task]:
    """Our jobs. Slurm shows ended ones for some minutes, but not those cancelled while they waited."""
    tasks = []
    for cluster in clusters:
        ours = (f"--user={os.getuid()}", f"--name={name}", *_cluster_flags(cluster))
        answer = _call(
            "squeue", "--noheader", "--all", "--array", "--states=all", *ours, "--format=%F|%K|%T|%r|%P"
        )
        rows = re.findall(r"^(\d+)\|(\d+)\|([^|\n]+)\|([^|\n]*)\|?(.*)$", answer, re.MULTILINE)
        for array, index, state, why, partitions in rows:
            why = "" if why == "None" else why
            tasks.append(Task(int(array), int(index), state, why, cluster, partitions))
    return tasks


def cancel(tasks: Sequence[Task]) -> None:
    for cluster in dict.fromkeys(task.cluster for task in tasks):
        ids = (task.id for task in tasks if task.cluster == cluster)
        _call("scancel", "--quiet", *_cluster_flags(cluster), *ids)


def cancel_command(name: str, clusters: Iterable[str]) -> str:
    """A shell command with which the user can cancel our jobs."""
    return "; ".join(shlex.join(["scancel", *_cluster_flags(each), f"--name={name}"]) for each in clusters)


def _cluster_flags(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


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
