"""The script of a Slurm job, run by hand in the environment that Slurm gives a job with GPUs."""

import os
import subprocess

from disttest.core.config.defaults import SlurmOptions
from disttest.runner.executors.slurm.folder import RunFolder
from disttest.runner.executors.slurm.shards import ShardJob
from disttest.runner.spec import RunSpec
from support.light_torch import light_torch


def test_a_job_gets_one_rocm_filter_and_must_find_its_gpus(project, monkeypatch):
    project.write(
        "test_masks.py",
        """
        import os

        def test_masks():
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5" and "ROCR_VISIBLE_DEVICES" not in os.environ
        """,
    )
    monkeypatch.chdir(project.path)
    folder = RunFolder(project.path / "out")
    folder.create("ours", SlurmOptions(shards=1), RunSpec(ids=("test_masks.py",)))
    job = ShardJob(1, 1, folder.shard(1))
    masks = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "4,5")
    env = {**os.environ, **light_torch(project), **masks, "SLURM_ARRAY_TASK_ID": "1"}

    subprocess.run(["sh", folder.script, "2"], env=env, timeout=120)
    assert (job.exit_code(), job.refresh()) == (3, [])
    assert "needs gpus >=2; found gpus 0" in job.last_message()

    subprocess.run(["sh", folder.script, "0"], env=env, timeout=120)
    assert (job.exit_code(), [result.outcome for result in job.refresh()]) == (0, ["passed"])
