"""Tests for `launch: ranks`, many of which go wrong on purpose."""

import ctypes
import os
import signal
import threading
import time

import psutil
import pytest
import torch
import torch.distributed as dist

pytestmark = pytest.mark.disttest(world_size=2)
OPEN_FILE = open(__file__)  # noqa: SIM115


def test_reads_a_file_that_the_import_opened():
    assert OPEN_FILE.read().startswith(f'"""{__doc__}')


@pytest.mark.xfail(raises=ValueError)
def test_expected_failure_on_one_rank(rank, process_group):
    if rank == 1:
        raise ValueError
    dist.barrier()


@pytest.mark.disttest(timeout=999)
def test_skips_while_peer_waits(rank, process_group):
    if rank == 1:
        pytest.skip("only here")
    time.sleep(600)


@pytest.mark.disttest(world_size=3)
def test_all_reduce(rank, world_size, device, backend, process_group):
    total = torch.tensor([rank + 1.0], device=device)
    dist.all_reduce(total, group=process_group)
    assert (total.item(), world_size, backend) == (6, 3, "gloo")
    print(f"hello from {rank}")


def test_leaves_a_collective_unawaited(rank, process_group):
    time.sleep(rank)
    dist.all_reduce(torch.ones(1), async_op=not rank)


def test_as_under_torchrun():
    dist.init_process_group("gloo")
    seen = [None, None]
    dist.all_gather_object(seen, (hash("text"), os.environ["LOCAL_RANK"], torch.rand(1).item()))
    hashes, local_ranks, draws = zip(*seen, strict=True)
    assert (len(set(hashes)), local_ranks, len(set(draws))) == (2, ("0", "1"), 2)
    assert torch.get_num_threads() == 1
    port = int(os.environ["MASTER_PORT"])
    listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}


@pytest.mark.disttest(requires={"gpus": ">=2"})
def test_needs_gpus():
    raise AssertionError


def test_fails(rank, process_group):
    assert rank == 0, "the real cause"
    dist.barrier()


def test_fails_while_peer_sleeps(rank):
    assert rank == 0
    time.sleep(600)


def test_one_skips(rank):
    if rank == 1:
        pytest.skip("no second device")


def test_skip_and_failure(rank):
    if rank == 0:
        pytest.skip("not here")
    raise ValueError("outranks the skip")


def test_leaves(rank):
    if rank == 1:
        os._exit(0)


def test_killed(rank):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def test_crashes(rank, process_group):
    if rank == 1:
        ctypes.string_at(0)
    dist.barrier()


@pytest.mark.disttest(world_size=3, timeout=999)
def test_hangs(rank, process_group):
    if rank == 1:
        ctypes.PyDLL(None).sleep(600)  # Holds the GIL.
    dist.all_reduce(torch.ones(1))  # Waits for rank 1.


@pytest.mark.disttest(timeout=999)
def test_stopped(rank, process_group):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.barrier()


@pytest.mark.disttest(timeout=999)
def test_mismatch(rank, process_group):
    if rank == 0:
        dist.all_reduce(torch.ones(4))
    else:
        dist.broadcast(torch.ones(4), 0)


@pytest.mark.disttest(world_size=3, timeout=999)
def test_peers(rank, process_group):
    pair, value = dist.new_group([1, 2]), torch.ones(1)
    if rank == 0:
        dist.recv(value)
    elif rank == 1:
        dist.all_reduce(value, group=dist.new_group([1, 2], use_local_synchronization=True, group_desc="tp"))
    else:
        dist.new_group([1, 2], use_local_synchronization=True, group_desc="tp")
        dist.send(value, 1, group=pair, tag=7)


@pytest.mark.disttest(timeout=999)
def test_hangs_at_exit(rank):
    if rank == 1:
        threading.Thread(target=time.sleep, args=(600,)).start()


@pytest.mark.disttest(strict_devices=True)
@pytest.mark.parametrize("stray", [False, True])
def test_contexts(rank, stray):
    # Stands in for the driver, as there is no second GPU to open a context on.
    torch.cuda.is_initialized, torch.cuda.device_count = lambda: True, lambda: 2
    torch._C._cuda_hasPrimaryContext = lambda index: index == rank or (stray and index == 0)
