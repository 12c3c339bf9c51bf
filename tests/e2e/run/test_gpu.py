"""What only a real GPU can show. These skip elsewhere."""

import os
import shutil
import subprocess

import pytest

from support.runs import Finished

pytestmark = pytest.mark.skipif(shutil.which("nvidia-smi") is None, reason="needs an NVIDIA GPU")


def memory_in_use():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


@pytest.fixture(scope="module")
def memory_before():
    return memory_in_use()


@pytest.fixture(scope="module")
def run(module_project, memory_before):
    module_project.write(
        "test_memory.py",
        """
        import os, signal, time, pytest, torch, torch.distributed as dist, torch.multiprocessing as mp

        def hold(rank, fate):
            block = torch.ones(1 << 29, device="cuda")
            torch.cuda.synchronize()
            time.sleep(600) if fate == "hung" else os.kill(os.getpid(), signal.SIGKILL)

        @pytest.mark.disttest(world_size=1, timeout=10)
        @pytest.mark.parametrize("fate", ["killed", "hung"])
        def test_launched(fate, device, process_group):
            dist.all_reduce(torch.ones(1, device=device))
            hold(0, fate)

        @pytest.mark.disttest(launch="self", timeout=10)
        @pytest.mark.parametrize("fate", ["killed", "hung"])
        def test_own(fate):
            mp.spawn(hold, (fate,), nprocs=2)

        @pytest.mark.disttest(world_size=1, strict_devices=True)
        def test_context(device, backend):
            assert backend == "nccl"
            assert torch.ones(1, device=device).is_cuda
        """,
    )
    module_project.write(
        "test_poison.py",
        """
        import torch

        ON_GPU = torch.ones(1, device="cuda")

        def test_poisoned():
            assert (ON_GPU + 1).item() == 2
        """,
    )
    return Finished(module_project, ".", "-j", 4, "--no-confirm", code=1)


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU to itself: run it without -n")
def test_killed_and_hung_tests_leave_no_gpu_memory(run, memory_before):
    assert memory_in_use() <= memory_before


def test_killed_and_hung_tests_fail_with_their_cause(run):
    for test in ("test_launched", "test_own"):
        assert [run[f"{test}[{fate}]"].failure.kind for fate in ("killed", "hung")] == ["crash", "timeout"]
    assert "nccl:all_reduce" in run["test_launched[hung]"].failure.details


def test_a_context_is_recorded(run):
    assert (run["test_context"].outcome, run["test_context"].attempts[0].ranks[0].devices) == ("passed", (0,))


def test_a_template_that_opened_a_context_is_passed_over(run):
    assert (run["test_poisoned"].outcome, run["test_poisoned"].attempts[0].start) == ("passed", "libraries")
