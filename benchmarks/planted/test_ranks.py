"""Races between ranks that seldom show. A comment marks the line and the rank that `hunt` must name."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed import rpc
from torch.testing._internal.common_distributed import MultiProcessTestCase


def work():
    """What usually hides the race."""
    time.sleep(0.05)


def join(rank, size, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/group", rank=rank, world_size=size)
    dist.barrier()


def in_group(rank, body, size, folder):
    join(rank, size, folder)
    body(rank, Path(folder))
    dist.barrier()
    dist.destroy_process_group()


def spawn(body, folder, size=2, around=in_group):
    mp.spawn(around, args=(body, size, folder), nprocs=size)


def with_rpc(rank, body, size, folder):
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{folder}/rpc", num_worker_threads=4)
    rpc.init_rpc(f"w{rank}", rank=rank, world_size=size, rpc_backend_options=options)  # unset_global: rank 1
    body(rank)
    rpc.shutdown()


class TestHarness(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_missing_barrier(self):
        dist.init_process_group("gloo", init_method=f"file://{self.file_name}", rank=self.rank, world_size=2)
        saved = Path(f"{self.file_name}.saved")
        dist.all_reduce(torch.ones(1))  # missing_barrier: rank 0
        if self.rank == 0:
            saved.write_text("7")
        work()
        self.assertEqual(saved.read_text(), "7")
        dist.barrier()
        saved.unlink(missing_ok=True)


@pytest.mark.disttest(world_size=2, backend="gloo")
def test_early_cleanup(rank, process_group):
    names = [tempfile.mkstemp()[1] if rank == 0 else None]
    dist.broadcast_object_list(names)  # early_cleanup: rank 1
    assert os.path.exists(names[0])
    if rank == 0:
        work()
        os.remove(names[0])


def unawaited_key(rank, folder):
    store = dist.FileStore(str(folder / "store"))
    if rank == 0:
        store.set("ready", "1")  # unawaited_key: rank 0
    work()
    assert store.check(["ready"])


def unawaited_all_reduce(rank, folder):
    total = torch.ones(1)
    pending = dist.all_reduce(total, async_op=True)  # unawaited_all_reduce: rank 0
    work()
    assert total.item() == 2
    pending.wait()


def reused_send_buffer(rank, folder):
    data = torch.full((4,), float(rank == 0))
    if rank == 0:
        pending = dist.isend(data, 1)
        work()
        data.zero_()
        pending.wait()
    else:
        dist.recv(data, 0)  # reused_send_buffer: rank 1
        assert data.sum() == 4


def assumed_order(rank, folder):
    data = torch.ones(1)
    if rank == 0:
        assert [dist.recv(data), dist.recv(data)] == [1, 2]
    elif rank == 1:
        dist.send(data, 0)  # assumed_order: rank 1
    else:
        work()
        dist.send(data, 0)


def lost_update(rank, folder):
    store = dist.FileStore(str(folder / "store"))
    store.add("count", 0)
    dist.barrier()
    if rank == 1:
        work()
    count = int(store.get("count"))
    store.set("count", str(count + 1))  # lost_update: rank 0
    dist.barrier()
    assert store.get("count") == b"2"


def overwritten_key(rank, folder):
    store = dist.FileStore(str(folder / "store"))
    for step in range(3):
        if rank == 0:
            store.set("step", str(step))
        dist.barrier()
        if rank == 0:
            work()
        else:
            assert int(store.get("step")) == step  # overwritten_key: rank 1


def early_store_exit(rank, folder):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True) if rank == 0 else None
    ports = [store and store.port]
    dist.broadcast_object_list(ports)
    store = store or dist.TCPStore("127.0.0.1", ports[0])
    dist.barrier()
    if rank == 0:
        work()
        del store
    else:
        store.add("done", 1)  # early_store_exit: rank 1


def sleep_for_barrier(rank, folder):
    dist.broadcast(torch.ones(1), 0)  # sleep_for_barrier: rank 0
    if rank == 0:
        (folder / "done").touch()
    else:
        time.sleep(0.5)
        assert (folder / "done").exists()


def any_of_two(rank, folder):
    dist.all_reduce(torch.ones(1))  # any_of_two: rank 1, rank 2
    if rank:
        (folder / f"{rank}.part").touch()
    else:
        work()
        assert list(folder.glob("*.part"))


def collectives_in_threads(rank, folder):
    first, second = torch.ones(1), torch.full((1,), 10.0)

    def in_background():
        dist.all_reduce(first)  # collectives_in_threads: rank 0

    (thread := threading.Thread(target=in_background)).start()
    work()
    dist.all_reduce(second)
    thread.join()
    assert (first.item(), second.item()) == (2, 20)


@pytest.mark.parametrize(
    "body",
    [
        *(unawaited_key, unawaited_all_reduce, reused_send_buffer, assumed_order, lost_update),
        *(overwritten_key, early_store_exit, sleep_for_barrier, any_of_two, collectives_in_threads),
    ],
)
def test_spawned(body, tmp_path):
    spawn(body, tmp_path, 3 if body in (assumed_order, any_of_two) else 2)


STATE = {}
WAKE = threading.Condition()


def put(value):  # unawaited_rpc: rank 1
    STATE["value"] = value


def get():
    return STATE["value"]


def wake():
    with WAKE:
        WAKE.notify()


def unawaited_rpc(rank):
    if rank == 0:
        pending = rpc.rpc_async("w1", put, (7,))
        work()
        assert rpc.rpc_sync("w1", get) == 7
        pending.wait()


def unset_global(rank):
    STATE["value"] = 7
    if rank == 0:
        work()
        assert rpc.rpc_sync("w1", get) == 7


def lost_wake_up(rank):
    if rank == 0:
        rpc.rpc_sync("w1", int)
        time.sleep(0.1)
        rpc.rpc_sync("w1", wake)
    else:
        rpc.rpc_sync("w0", int)  # lost_wake_up: rank 1
        with WAKE:
            WAKE.wait()


@pytest.mark.parametrize("body", [unawaited_rpc, unset_global, lost_wake_up])
def test_rpc(body, tmp_path):
    spawn(body, tmp_path, around=with_rpc)


def missing_folder(rank, folder):
    dist.all_gather_object([None, None], rank)  # missing_folder: rank 0
    if rank == 0:
        (folder / "logs").mkdir()
    work()
    (folder / "logs" / str(rank)).touch()


def test_missing_folder(tmp_path):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(in_group, [(rank, missing_folder, 2, tmp_path) for rank in range(2)], 1)


def test_half_written_file(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", Path(__file__).with_name("worker.py"), tmp_path], check=True
    )
