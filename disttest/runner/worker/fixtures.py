"""The mark and fixtures for tests whose ranks disttest launches. pytest loads this as a plugin.

They also work under `torchrun -m pytest`. A test without the mark gets a world of one under plain pytest.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import torch

MARK = "disttest"
BACKEND_VARIABLE = "DISTTEST_BACKEND"


def mark_settings(mark: pytest.Mark) -> dict[str, Any]:
    """`disttest(4)` is short for `disttest(world_size=4)`."""
    return {"world_size": mark.args[0], **mark.kwargs} if mark.args else dict(mark.kwargs)


def takes_device(item: pytest.Item) -> bool:
    """Whether the test uses our choice of device. A `device` fixture of the project's own does not."""
    return "disttest_device" in getattr(item, "fixturenames", ())


def settings_of(node: Any) -> dict[str, Any]:
    marks = reversed(list(node.iter_markers(MARK)))
    return {name: value for mark in marks for name, value in mark_settings(mark).items()}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARK}(world_size=2, **settings): disttest runs the test on every rank"
    )


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    from disttest.runner.worker.compat.pytest import let_others_override

    let_others_override(session, __name__)


def is_launched() -> bool:
    """Whether this pytest is one of several ranks already, or belongs to a session of disttest's."""
    return "DISTTEST_RUN" in os.environ or ranks_here() > 1


def lacks_ranks(item: pytest.Item) -> bool:
    """Whether the test has our mark, and wants another number of ranks than this pytest is one of."""
    if item.get_closest_marker(MARK) is None or (settings := settings_of(item)).get("launch") == "self":
        return False
    wanted = settings.get("world_size")
    return ranks_here() != (wanted if isinstance(wanted, int) else max(ranks_here(), 2))


def ranks_here() -> int:
    """The number of ranks of which this pytest is one."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


@pytest.fixture
def rank() -> int:
    """This process's rank."""
    return int(os.environ.get("RANK", 0))


@pytest.fixture
def world_size() -> int:
    """The number of ranks."""
    return ranks_here()


def _backend(node: Any) -> str:
    if chosen := os.environ.get(BACKEND_VARIABLE) or settings_of(node).get("backend"):
        return str(chosen)
    import torch

    from disttest.core.accelerators import default_backend

    return default_backend(torch)


@pytest.fixture
def backend(request: pytest.FixtureRequest, disttest_device: "torch.device") -> str:
    """The backend of the manifest or mark; else nccl with GPUs, and gloo without."""
    return _backend(request.node)


@pytest.fixture
def disttest_device(request: pytest.FixtureRequest) -> "torch.device":
    """`device`, by a name that a project's own fixtures do not replace."""
    import torch

    from disttest.core.accelerators import backend_device_type

    device_type = backend_device_type(_backend(request.node))
    if device_type is None:
        return torch.device("cpu")
    own = torch.device(device_type, int(os.environ.get("LOCAL_RANK", 0)))
    getattr(torch, device_type).set_device(own)
    return own


@pytest.fixture
def device(disttest_device: "torch.device") -> "torch.device":
    """This rank's GPU, made current, under a GPU backend; else the CPU."""
    return disttest_device


@pytest.fixture
def process_group(request: pytest.FixtureRequest, disttest_device: "torch.device") -> Iterator[Any]:
    """The default process group, initialised for this test and destroyed after it."""
    import torch.distributed as dist

    from disttest.runner.worker.compat.torch import end_gloo_without_the_gil

    if dist.is_initialized():  # A fixture of wider scope has made the group, and will end it.
        yield dist.group.WORLD
        return
    if "RANK" in os.environ:
        store, own_rank, ranks = next(dist.rendezvous("env://"))
    else:
        store, own_rank, ranks = dist.HashStore(), 0, 1
    # torchrun's store outlives a test, and the keys of an earlier group would mislead this one.
    store = dist.PrefixStore(f"disttest/{request.node.nodeid}", store)
    store = dist.PrefixStore(str(store.add(f"uses/{own_rank}", 1)), store)
    dist.init_process_group(_backend(request.node), store=store, rank=own_rank, world_size=ranks)
    end_gloo_without_the_gil(dist.group.WORLD)
    # A rank that finishes at once must not close connections that its peers are still making.
    store.set(f"connected/{own_rank}", "")
    store.wait([f"connected/{peer}" for peer in range(ranks)])
    yield dist.group.WORLD
    if dist.is_initialized():
        dist.destroy_process_group()
