"""One meeting, on ranks that start in every way. It passes only if rank 1 is late for it."""

import multiprocessing
import subprocess
import sys
import tempfile
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed import all_reduce
from torch.testing._internal.common_distributed import MultiProcessTestCase

from disttest.runner.worker.compat.torch import end_gloo_without_the_gil


def meet(rank):
    began = time.monotonic()
    all_reduce(torch.ones(1))  # the meeting
    assert rank == 0 or time.monotonic() - began > 0.25


def join_and_meet(rank, file):
    dist.init_process_group("gloo", init_method=f"file://{file}", rank=rank, world_size=2)
    end_gloo_without_the_gil(dist.group.WORLD)
    meet(rank)
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_started_in_reverse(method, tmp_path):
    context = multiprocessing.get_context(method)
    ranks = [context.Process(target=join_and_meet, args=(rank, tmp_path / "group")) for rank in (1, 0)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
        assert each.exitcode == 0


def test_pool(tmp_path):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(join_and_meet, [(rank, tmp_path / "group") for rank in range(2)], 1)


class TestHarness(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_harness(self):
        join_and_meet(self.rank, self.file_name)


@pytest.mark.disttest(world_size=2, backend="gloo")
def test_launched(rank, process_group):
    meet(rank)


def test_program_beside_the_tests_process():
    with tempfile.TemporaryDirectory() as folder:
        other = subprocess.Popen([sys.executable, __file__, f"{folder}/group"])
        join_and_meet(0, f"{folder}/group")
        assert other.wait() == 0


def test_without_the_meeting():
    assert sys.getprofile() is None


if __name__ == "__main__":
    join_and_meet(1, sys.argv[1])
