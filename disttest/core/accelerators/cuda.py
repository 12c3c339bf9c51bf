"""NVIDIA's GPUs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from disttest.hardware.accelerators import Accelerator, Build
from disttest.hardware.cards import Card, access, cards_without_driver, pci_gpus, read_value
from disttest.hardware.machine import Machine

CUDA = "CUDA_VISIBLE_DEVICES"
VIRTUAL_GPUS, REAL_GPUS = "DISTTEST_VIRTUAL_GPUS", "DISTTEST_REAL_GPUS"
"""The shim for virtual GPUs reads these in every process: their number, and the real ones as a mask."""
NCCL_ON_LOOPBACK = {
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
}
"""For ranks that NCCL takes to be on different hosts, and that would else talk over the network."""
_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3
"""The driver's numbers for an attribute of a device, and for one of its values."""


def is_exclusive(index: int) -> bool:
    """Whether it is in exclusive-process mode, which torch does not tell. The driver must have started."""
    import ctypes  # Every command imports this module.

    device, mode = ctypes.c_int(), ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:  # A port that looks like a CUDA build has no such library.
        return False
    if not driver.cuDeviceGet(ctypes.byref(device), index):
        driver.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, device)
    return mode.value == _EXCLUSIVE_PROCESS


def nccl_version(torch: Any) -> str:
    """That of the NCCL or RCCL which this process has loaded. torch only knows what it was built with."""
    import ctypes

    with suppress(OSError, AttributeError):
        for library in re.findall(r"/.*/lib[nr]ccl\.so[.\d]*$", read_value(Path("/proc/self/maps")), re.M):
            if not ctypes.CDLL(library).ncclGetVersion(ctypes.byref(code := ctypes.c_int())):
                return f"{code.value // 10_000}.{code.value // 100 % 100}.{code.value % 100}"
    with suppress(Exception):  # A build without NCCL fails in several ways.
        return ".".join(map(str, torch.cuda.nccl.version()))
    return ""


class Cuda(Accelerator):
    platform = "cuda"
    started_at_import = "PyTorch's test harness starts the driver at import under a mask of MIG devices"
    device_type = "cuda"
    backend = "nccl"
    mask_variables = (CUDA,)
    read_at_load = ("PYTORCH_CUDA_ALLOC_CONF",)
    out_of_memory = (
        r"CUDA( error:)? out of memory|Cuda failure (2 )?'out of memory'"
        r"|CU[A-Z]+_(STATUS_)?ALLOC_FAILED|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
    )
    taken = r"CUDA-capable device\S* (is/)?are busy or unavailable"
    no_device = r"Found no NVIDIA driver|No CUDA GPUs are available"

    def fits(self, build: Build) -> bool:
        return bool(build.get("cuda")) and not build.get("hip")

    def software_facts(self, build: Build) -> dict[str, Any]:
        return {"cuda": build["cuda"]}

    def count(self, torch: Any) -> int:
        # Until `init`, torch counts by NVML, and reports a broken driver as no devices.
        torch.cuda.init()
        return super().count(torch)

    def properties(self, torch: Any, index: int) -> dict[str, Any]:
        return {**super().properties(torch, index), "exclusive": is_exclusive(index)}

    def versions(self, torch: Any, root: Path) -> dict[str, str]:
        driver = re.search(r"\s(\d+\.[\d.]+)\s", read_value(root / "proc/driver/nvidia/version"))
        return {"nccl": nccl_version(torch), "driver": driver[1] if driver else ""}

    def device_facts(self, device: Mapping[str, Any], software: Machine) -> dict[str, Any]:
        return _facts_of(device["major"] * 10 + device["minor"])

    def implied_facts(self, machine: Machine) -> dict[str, Any]:
        match = re.fullmatch(r"sm_(\d{2,3})[a-z]?", machine.arch or "")
        sm = machine.sm or (int(match[1]) if match else None)
        return _facts_of(sm) if sm else {}

    def as_host(self, name: str) -> dict[str, str]:
        return {"NCCL_HOSTID": name, **NCCL_ON_LOOPBACK}

    def cards(self, root: Path) -> Iterator[Card]:
        for node in sorted((root / "dev").glob("nvidia[0-9]*")):
            yield Card(platform=self.platform, place=f"/dev/{node.name}", state=access(node))
        if (root / "dev/dxg").exists():  # WSL has this one node, whatever the vendor.
            yield Card(platform=self.platform, place="/dev/dxg", state="withheld")
        yield from cards_without_driver(self.platform, pci_gpus(root, "0x10de"), ["nvidia"])


def _facts_of(sm: int) -> dict[str, Any]:
    """bfloat16 is native from Ampere on, and float8 from Ada on."""
    return {"sm": sm, "arch": f"sm_{sm}", "bf16": sm >= 80, "fp8": sm >= 89}
