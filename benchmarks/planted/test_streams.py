"""Races between the streams of a GPU. A comment marks the line and the rank that `hunt` must name."""

import time

import pytest
import torch
import torch.distributed as dist


def test_missing_wait_stream():
    x, side = torch.zeros(1024, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):  # missing_wait_stream: main
        x.add_(1)
    time.sleep(0.002)
    assert x.sum().item() == 1024


def test_side_stream_does_not_wait():
    x, side = torch.zeros(1024, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()  # side_stream_does_not_wait: main
    x.add_(1)
    time.sleep(0.002)
    with torch.cuda.stream(side):
        assert x.sum().item() == 1024


def test_missing_record_stream():
    x, side = torch.ones(1024, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # missing_record_stream: main
        y = x * 2
    del x
    time.sleep(0.002)
    torch.zeros(1024, device="cuda")
    torch.cuda.current_stream().wait_stream(side)
    assert y.sum().item() == 2048


@pytest.mark.disttest(world_size=2, backend="nccl")
def test_result_before_wait(device, process_group):
    total = torch.ones(1024, device=device)
    dist.all_reduce(torch.ones(1024, device=device))
    torch.cuda.synchronize()
    pending = dist.all_reduce(total, async_op=True)  # result_before_wait: rank 0
    time.sleep(0.1)
    doubled = total * 2
    pending.wait()
    assert doubled.sum().item() == 4096


def test_product_on_a_side_stream():
    torch.cuda.set_device(0)
    x, y = torch.ones(64, 64, device="cuda"), torch.zeros(64, 64, device="cuda")
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):  # product_on_a_side_stream: main
        torch.mm(x, x, out=y)
    time.sleep(0.02)
    assert y.min().item() == 64
