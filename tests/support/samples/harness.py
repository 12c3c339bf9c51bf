"""Tests under PyTorch's harnesses that go wrong on purpose, most of them in ways that pytest misreports."""

import ctypes
import os
import signal
import threading
import time
import unittest

import torch
import torch.distributed as dist
from torch.testing._internal import common_distributed
from torch.testing._internal.common_distributed import MultiProcessTestCase

common_distributed.TIMEOUT_OVERRIDE["test_harness_timeout"] = 2


class Ranks(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        if self._testMethodName == "test_killed_on_purpose":
            self.skip_return_code_checks = [self.test_killed_on_purpose.__wrapped__]
        if self._testMethodName == "test_special_code":
            self.special_return_code_checks = {self.test_special_code.__wrapped__: 7}
        self._spawn_processes()

    def connect(self):
        dist.init_process_group(
            "gloo", f"file://{self.file_name}", rank=self.rank, world_size=self.world_size
        )
        dist.barrier()

    def kill_rank_1(self):
        if self.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    def test_passes(self):
        self.connect()
        print(f"hello from {self.rank}")

    def test_killed(self):
        self.kill_rank_1()

    def test_killed_but_allowed(self):
        self.kill_rank_1()

    def test_killed_on_purpose(self):
        self.kill_rank_1()

    def test_special_code(self):
        os._exit(7)

    def test_leaves(self):
        if self.rank == 1:
            os._exit(0)

    def test_skips(self):
        raise unittest.SkipTest("needs peer access")

    def test_one_skips(self):
        if self.rank == 1:
            raise unittest.SkipTest("no second device")

    def test_fails(self):
        self.connect()
        assert self.rank == 0, "the real cause"
        dist.barrier()

    def test_crashes(self):
        self.connect()
        if self.rank == 1:
            ctypes.string_at(0)
        dist.barrier()

    def test_hangs(self):
        self.connect()
        if self.rank == 1:
            ctypes.PyDLL(None).sleep(600)  # Holds the GIL.
        dist.all_reduce(torch.ones(1))  # Waits for rank 1.

    def test_harness_timeout(self):
        time.sleep(600 * self.rank)


class NoRanks(MultiProcessTestCase):
    world_size = 0

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_never_runs(self):
        raise AssertionError


# torch 2.8 misspells it.
class Kept(
    vars(common_distributed).get("MultiProcContinuousTest") or common_distributed.MultiProcContinousTest
):
    world_size = 2

    @classmethod
    def backend_str(cls):
        return "gloo"

    @classmethod
    def device_type(cls):
        return "cpu"


class Continuous(Kept):
    def test_a_first(self):
        print("pid", os.getpid())

    def test_a_skip_between(self):
        raise unittest.SkipTest("on all ranks")

    def test_b_second(self):
        print("pid", os.getpid())

    def test_c_skip_hides_failure(self):
        if self.rank == 0:
            raise SystemExit(common_distributed.TEST_SKIPS["small_worldsize"].exit_code)
        raise AssertionError("hidden by the skip")

    def test_d_after_failure(self):
        dist.barrier()

    def test_e_dies(self):
        if self.rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)


class Stuck(Kept):
    def test_rank_cannot_leave(self):
        if self.rank == 1:
            threading.Thread(target=threading.Event().wait).start()
