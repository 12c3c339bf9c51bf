"""What we say to Slurm, and how we read its answers, for what one small real cluster cannot show."""

from types import SimpleNamespace

import pytest

from disttest.core.config.defaults import SlurmOptions
from disttest.runner.executors.slurm import commands, executor
from disttest.runner.executors.slurm.folder import RunFolder
from disttest.runner.executors.slurm.shards import ShardJob
from disttest.runner.spec import RunSpec

WAITING = "jobs waiting: 1 for"


class OtherCluster:
    """Slurm as it answers when jobs go to the cluster `far`: the local one knows none of them."""

    def __init__(self):
        self.calls, self.state = [], "PENDING|Priority"

    def __call__(self, *command):
        self.calls.append(command)
        if command[0] == "sbatch":
            return "77;far\n"
        return f"CLUSTER: far\n77|1|{self.state}\n" if "--clusters=far" in command else ""

    def last(self, name):
        return [call for call in self.calls if call[0] == name][-1]


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setattr(commands, "_call", other := OtherCluster())
    monkeypatch.setattr(executor, "MIN_POLL", 0)
    monkeypatch.setattr(executor, "MAX_POLL", 0)
    return other


def follow(folder, options, *, resume=False):
    if not resume:
        folder.create("ours", options, RunSpec())
    job, said = ShardJob(1, 1, folder.shard(1)), []
    jobs = executor.JobArray(folder, "ours", options, [job], SimpleNamespace(update=list), said.append)
    jobs.start(resume=resume)
    jobs.step()
    return jobs, job, said


def test_jobs_on_another_cluster_are_followed_resumed_and_cancelled_there(slurm, tmp_path):
    options = SlurmOptions(shards=1, sbatch_args=["-M", "far"])
    _, job, said = follow(RunFolder(tmp_path), options)
    assert job.task and said == ["submitted shard 1/1 as job 77 on far", f"{WAITING} Priority"]
    jobs, _, said = follow(RunFolder(tmp_path), options, resume=True)
    assert said[0] == "following job 77_1, which is still in the queue"
    jobs.stop("interrupted")
    assert slurm.last("scancel") == ("scancel", "--quiet", "--clusters=far", "77_1")


@pytest.mark.parametrize(
    "state", ["CONFIGURING", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "A_NEW_ONE"]
)
def test_every_wait_is_named_and_ends_at_the_time_limit(slurm, tmp_path, state):
    slurm.state = f"{state}|None"
    assert follow(RunFolder(tmp_path), SlurmOptions(shards=1))[2][-1] == f"{WAITING} {state}"
    _, job, _ = follow(RunFolder(tmp_path), SlurmOptions(shards=1, queue_timeout=1e-9))
    assert job.stopped.endswith(f"s: {state}") and slurm.last("scancel")[-1] == "77_1"


@pytest.mark.parametrize(
    ("shown", "is_final"),
    [
        ("InvalidAccount|main", False),
        ("PartitionTimeLimit|brief", True),
        ("PartitionTimeLimit|main,brief", False),
        ("DependencyNeverSatisfied|main,brief", True),
        ("Job's QOS not permitted to use this partition (gpu allows high not low)|gpu", True),
        ("user env retrieval failed requeued held|main", True),
        ("ReqNodeNotAvail, UnavailableNodes:n[1-4]|main", False),
    ],
)
def test_only_a_job_that_can_never_start_is_given_up(slurm, tmp_path, shown, is_final):
    slurm.state = f"PENDING|{shown}"
    _, job, _ = follow(RunFolder(tmp_path), SlurmOptions(shards=1))
    assert bool(job.stopped) == ("scancel" in [call[0] for call in slurm.calls]) == is_final


@pytest.mark.parametrize("indices", [range(1, 10_001), range(1, 10_001, 2), [3, 1, 2, 9]])
def test_any_set_of_shards_fits_slurms_array_expressions(slurm, tmp_path, indices):
    submitted = []
    for batch in commands.arrays(indices):
        commands.submit(tmp_path, "ours", batch, "log", SlurmOptions())
        (expression,) = (flag[8:] for flag in slurm.last("sbatch") if flag.startswith("--array="))
        assert len(expression) < 4096
        for part in expression.split(","):
            first, _, last = part.partition("-")
            submitted += range(int(first), int(last or first) + 1)
    assert submitted == sorted(indices)


@pytest.mark.parametrize(
    ("gpus", "promised"), [(None, 0), ("0", 0), ("4", 4), ("h100:8", 8), ("h100", 1), ("1g.10gb:2", 1)]
)
def test_a_job_is_told_how_many_gpus_it_must_find(slurm, tmp_path, gpus, promised):
    commands.submit(tmp_path, "ours", [1], "log", SlurmOptions(gpus=gpus))
    assert slurm.last("sbatch")[-2:] == (str(tmp_path), str(promised))
