"""Shards that run apart, and their merged report."""

import json

from disttest.report.timings import read_timings
from support.light_torch import light_torch


def test_shards_run_apart_and_merge(project):
    project.write("test_x.py", "\n".join(f"def test_{name}(): assert {name != 'd'}" for name in "abcd"))
    project.write(
        "times.json", json.dumps({f"test_x.py::test_{name}": 9 if name == "a" else 1 for name in "abcd"})
    )
    project.write("skip.yaml", "entries: [{reason: only here, tests: ['test_x.py::test_a']}]")
    env, same = light_torch(project), ("test_x.py", "--timings", "times.json")
    listed = project.json("list", *same, "--shard", "1/2", env=env)["tests"]
    assert [test["id"] for test in listed] == ["test_x.py::test_a"]

    project.disttest("run", *same, "--shard", "1/2", "--out", "runs/1", env=env)
    assert "2/2 is absent" in project.disttest("report", "runs", code=1).stderr
    flags = ("--shard", "2/2", "--out", "runs/2", "--skiplist", "skip.yaml", "--no-confirm")
    second = project.disttest("run", *same, *flags, env={**env, "GITHUB_ACTIONS": "true"}, code=1)
    assert "::error file=test_x.py,line=4,title=test_x.py%3A%3Atest_d::" in second.stderr

    merged = project.json("report", "runs", "--timings", "times.json", code=1)["tests"]
    assert [test["outcome"] for test in merged] == ["passed", "passed", "passed", "failed"]
    assert list(read_timings(project.path / "times.json")) == [test["id"] for test in merged]


def test_a_shard_in_the_users_own_slurm_array_is_a_run_like_any_other(project):
    project.write("test_x.py", "def test_a(): pass")
    project.write("configs/disttest.yaml", "junit: build/junit.xml")
    project.disttest("run", ".", "--shard", "1/1", env={**light_torch(project), "SLURM_ARRAY_TASK_ID": "1"})
    assert len(project.json("report", "build/junit.xml")["tests"]) == 1
    assert len(project.json("history", "runs")["runs"]) == 1
