"""`pytest --disttest` on a real GPU. This skips elsewhere."""

import shutil

import pytest

from support.own_pytest import Pytest

pytestmark = pytest.mark.skipif(shutil.which("nvidia-smi") is None, reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("xdist", [(), ("-n", "2")], ids=["serial", "xdist"])
def test_ranks_use_the_gpu_although_pytest_has(project, xdist):
    project.write(
        "test_x.py",
        """
        import time, pytest, torch, torch.distributed as dist, torch.multiprocessing as mp

        def work(rank, shared, hangs):
            shared[rank] += 1
            torch.cuda.synchronize()
            time.sleep(600 * (hangs and rank))

        @pytest.mark.parametrize("hangs", [False, True, 0])
        def test_own(hangs):
            shared = torch.zeros(2, device="cuda")
            torch.cuda.synchronize()
            mp.spawn(work, (shared, hangs), nprocs=2)
            assert shared.tolist() == [1, 1]

        @pytest.mark.disttest(world_size=1)
        def test_marked(device, backend, process_group):
            dist.all_reduce(torch.ones(1, device=device))
            assert (device.type, backend) == ("cuda", "nccl")
        """,
    )
    run = Pytest(project, "--disttest-timeout=15", "test_x.py", *xdist, code=1)
    assert run.messages == {"test_own[True]": "timed out after 15 s in body: rank 1 is at test_x.py:6"}
    assert "3 passed" in run.output and "disttest:" not in run.output
