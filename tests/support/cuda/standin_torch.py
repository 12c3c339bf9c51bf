"""As much of a CUDA build of torch as detection, the self-check and `strict_devices` use, over client.c."""

import ctypes
import os
import sys
from types import ModuleType, SimpleNamespace

from torch import version

__version__, initial_seed, set_num_threads = version.__version__, int, int
distributed = sys.modules["torch.distributed"] = ModuleType("torch.distributed")
distributed.TCPStore = lambda host, port, **options: SimpleNamespace(port=port, num_keys=int)
distributed.is_initialized = lambda: False
distributed.is_available = distributed.is_gloo_available = distributed.is_nccl_available = lambda: True

native = ctypes.CDLL(os.environ.get("STANDIN_CLIENT", "libclient.so"))
native.allocate.restype = native.segment.restype = ctypes.c_void_p
native.device_of.argtypes = native.release.argtypes = [ctypes.c_void_p]


def _init():
    if not native.count():
        raise RuntimeError("No CUDA GPUs are available")


def _set_device(device):
    if native.choose(int(str(device).partition(":")[2] or 0)):
        raise RuntimeError("CUDA error: invalid device ordinal")


class Tensor:
    def __init__(self, value, device):
        self.value = value
        if device != "cpu":
            _set_device(device)
            native.allocate(8)

    def to(self, device):
        return Tensor(self.value, device)

    def add(self, number):
        return self

    def sum(self):
        return self

    def item(self):
        return self.value


def ones(size, device):
    return Tensor(size, device)


cuda = SimpleNamespace(
    init=_init,
    is_initialized=lambda: True,
    device_count=native.count,
    get_device_properties=lambda index: SimpleNamespace(
        name="Stand-in", major=9, minor=0, total_memory=2**33
    ),
)
_C = SimpleNamespace(_cuda_hasPrimaryContext=native.has_context)
