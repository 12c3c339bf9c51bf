"""How many tests may run at once on GPUs."""

import os
import time

import pytest

from disttest.hardware.machine import Machine
from disttest.runner.schedule.concurrency import Concurrency, GpuLimit
from disttest.runner.system.cgroups import Cgroups


@pytest.mark.parametrize(("jobs", "is_virtual", "most"), [(None, False, 8), (None, True, 3), (5, True, 5)])
def test_fewer_tests_share_virtual_gpus_unless_asked_for(monkeypatch, jobs, is_virtual, most):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(Cgroups, "cores", lambda self: None)
    concurrency = Concurrency(jobs, Machine("cuda", gpus=8, virtual_gpus=is_virtual))
    assert concurrency.on_gpus.admits("a", ["a"] * (most - 1)) and not concurrency.on_gpus.admits(
        "a", ["a"] * most
    )


def test_the_limit_goes_after_passes_without_a_context_and_is_back_with_the_first():
    limit, full = GpuLimit(2), ["cpu", "cpu"]
    for outcome in ("passed", "skipped", "failed"):
        limit.note("cpu", outcome, off_gpu=True)
        assert not limit.admits("cpu", full)
    limit.note("cpu", "passed", off_gpu=True)
    assert limit.admits("cpu", full * 9)
    limit.note("cpu", "skipped", off_gpu=False)
    assert not limit.admits("cpu", full)


def test_tests_without_a_gpu_neither_wait_for_those_with_one_nor_take_their_room():
    limit = GpuLimit(1)
    limit.note("cpu", "passed", off_gpu=True)
    assert limit.admits("cpu", ["gpu"]) and limit.admits(None, ["gpu"])
    assert limit.admits("gpu", ["cpu", None]) and not limit.admits("gpu", ["cpu", "gpu"])


@pytest.mark.parametrize(
    ("seconds", "idle", "tests", "hint"),
    [(60, 0.75, 2, "75%"), (60, 0.25, 2, ""), (5, 0.75, 2, ""), (60, 0.75, 1, "")],
)
def test_only_a_long_run_on_idle_cores_is_told_to_use_more_jobs(monkeypatch, seconds, idle, tests, hint):
    now = 0
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(4)))
    monkeypatch.setattr(Cgroups, "cores", lambda self: None)
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr(Concurrency, "_idle_seconds", lambda self: 4 * idle * now)
    concurrency, now = Concurrency(None), seconds
    assert concurrency.gain_from_more_jobs(tests) == (hint and f"The cores were idle for {hint} of this run")
