"""Tests for `hunt`, of which only one has a race."""

import time
from pathlib import Path

import pytest
import torch.distributed as dist

on_two_ranks = pytest.mark.disttest(world_size=2, backend="gloo")


@on_two_ranks
def test_racy(rank, process_group):
    (saved := Path("saved")).unlink(missing_ok=True)
    dist.barrier()  # the race
    if rank == 0:
        saved.touch()
    else:
        time.sleep(0.12)
        assert saved.exists()


@on_two_ranks
def test_steady(process_group):
    dist.barrier()


def test_broken():
    raise ValueError("by itself")


def test_without_ranks():
    assert not dist.is_initialized()


@pytest.mark.skip(reason="not today")
def test_skipped():
    raise AssertionError
