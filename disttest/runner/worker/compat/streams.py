"""Holding a GPU's stream back, with a kernel that only waits."""

import os
import sys
from collections.abc import Callable
from typing import Any

_CYCLES_A_SECOND = 2e9
"""About the clock rate of current GPUs, so a stream's delay is about as long as asked."""
_prepared: set[int] = set()


def _torch() -> Any:
    return sys.modules["torch"]


def has_gpu() -> bool:
    return bool(_torch().cuda.is_initialized())


def is_capturing() -> bool:
    return bool(_torch().cuda.is_current_stream_capturing())


def current() -> int | None:
    """The current stream's id. None where work on it would join a CUDA graph, or open a stray context."""
    if not has_gpu():
        return None
    cuda = _torch().cuda
    is_open = cuda.device_count() == 1 or _torch()._C._cuda_hasPrimaryContext(cuda.current_device())
    return cuda.current_stream().stream_id if is_open and not is_capturing() else None


def load_kernels_ahead() -> None:
    """CUDA loads a kernel at its first use, and then waits for all streams, which would undo a delay."""
    os.putenv("CUDA_MODULE_LOADING", "EAGER")


def prepare_device() -> None:
    """So do the first kernel that has an assertion, such as a sum, and the first product of matrices."""
    torch = _torch()
    if (device := torch.cuda.current_device()) in _prepared:
        return
    _prepared.add(device)
    # A product takes much memory, and a test that measures it must not see that.
    is_unused = not torch.cuda.max_memory_allocated()
    ones = torch.ones(32, 32, device="cuda")
    (ones @ ones if is_unused else ones).sum()
    del ones
    if is_unused:
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()


def hold(seconds: float) -> None:
    prepare_device()
    _torch().cuda._sleep(int(seconds * _CYCLES_A_SECOND))


def run_late(collective: Callable[[], Any], device: Any, seconds: float) -> Any:
    """Hold back the backend's own stream, and not the caller's.

    torch does not give that stream out, but it waits for whichever is current as the collective starts.
    """
    cuda = _torch().cuda
    own, late = cuda.current_stream(device), cuda.Stream(device)
    late.wait_stream(own)
    with cuda.stream(late):
        hold(seconds)
        work = collective()
    if work is None:  # It has run on `late` itself.
        own.wait_stream(late)
    return work
