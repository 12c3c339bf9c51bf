"""AMD's GPUs. A ROCm build of torch answers through `torch.cuda`, and calls RCCL `nccl`.

ROCm filters twice: ROCR_VISIBLE_DEVICES first, then HIP_VISIBLE_DEVICES, which numbers the survivors
from 0, and for which CUDA_VISIBLE_DEVICES stands in when it is unset. Devices are named as the
second filter names them.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from disttest.core.accelerators.cuda import CUDA, NCCL_ON_LOOPBACK, Cuda, nccl_version
from disttest.hardware.accelerators import Accelerator, Build, Environ, entries, listed_devices, names_no_card
from disttest.hardware.cards import Card, access, cards_without_driver, module_version, pci_gpus, read_value
from disttest.hardware.machine import Machine

HIP, ROCR = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"

# The architectures before gfx908, and RDNA 1 and 2, have no native bfloat16.
_WITHOUT_BF16 = re.compile(r"gfx([678]..|90[0-79c]|10..)")
# The start of an architecture's name, and the first ROCm with fp8 on it.
_WITH_FP8 = {"gfx94": (0, 0), "gfx120": (6, 3), "gfx95": (6, 5), "gfx1250": (7, 14)}


class Rocm(Accelerator):
    platform = "rocm"
    started_at_import = "PyTorch's test harness starts the driver at import unless `amdsmi` is installed"
    device_type = "cuda"
    backend = "nccl"
    mask_variables = (HIP, CUDA, ROCR)
    read_at_load = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")
    # Older builds say HIP where torch's source says CUDA, and newer ones do not.
    out_of_memory = rf"HIP( error:)? out of memory|HIP[A-Z]+_STATUS_ALLOC_FAILED|{Cuda.out_of_memory}"
    no_device = r"No (HIP|CUDA) GPUs are available"
    # By default Slurm puts the job's GPUs into both. The second alone means the same to either vendor.
    slurm_setup = f'[ "${{{ROCR}-a}}" != "${{{CUDA}-b}}" ] || unset {ROCR}'

    def fits(self, build: Build) -> bool:
        return bool(build.get("hip"))

    def software_facts(self, build: Build) -> dict[str, Any]:
        # The third part of HIP's version is a build number, not ROCm's patch level.
        return {"rocm": build.get("rocm") or ".".join(build["hip"].split(".")[:2])}

    def count(self, torch: Any) -> int:
        # Until `init`, torch counts by amdsmi, and reports a broken driver as no devices.
        torch.cuda.init()
        return super().count(torch)

    def versions(self, torch: Any, root: Path) -> dict[str, str]:
        home = root / os.environ.get("ROCM_PATH", "/opt/rocm").lstrip("/")
        return {
            "system_rocm": read_value(home / ".info/version"),
            "rccl": nccl_version(torch),
            "driver": module_version(root, "amdgpu"),
        }

    def device_facts(self, device: Mapping[str, Any], software: Machine) -> dict[str, Any]:
        # Its major and minor look like an SM level (gfx90a gives 9.0), but are none.
        arch = device["gcnArchName"].partition(":")[0]
        rocm = tuple(int(part) for part in re.findall(r"\d+", software.rocm or "")[:2])
        fp8 = any(arch.startswith(family) and rocm >= since for family, since in _WITH_FP8.items())
        return {"arch": arch, "bf16": not _WITHOUT_BF16.fullmatch(arch), "fp8": fp8}

    def cards(self, root: Path) -> Iterator[Card]:
        for node in sorted((root / "sys/class/kfd/kfd/topology/nodes").glob("*")):
            pairs = (line.partition(" ") for line in read_value(node / "properties").splitlines())
            properties = {name: value for name, _, value in pairs}
            if properties.get("simd_count", "0") == "0":  # A CPU, or a node that a cgroup hides.
                continue
            for place in ("dev/kfd", f"dev/dri/renderD{properties.get('drm_render_minor')}"):
                if (state := access(root / place)) != "usable":
                    break
            yield Card(platform=self.platform, place=f"/{place}", state=state)
        yield from cards_without_driver(self.platform, pci_gpus(root, "0x1002"), ["amdgpu"])

    def inherited(self, environ: Environ, count: int) -> Sequence[str]:
        devices = listed_devices(environ.get(_second_filter(environ)), count)
        if ROCR not in environ:
            return devices
        left = entries(environ[ROCR])
        return tuple(
            takewhile(lambda device: not names_no_card([device], len(left)), devices if left else ())
        )

    def mask(self, devices: Sequence[str], environ: Environ) -> dict[str, str | None]:
        # Some builds abort when this one disagrees with HIP's or CUDA's.
        unset: dict[str, str | None] = {"GPU_DEVICE_ORDINAL": None} if "GPU_DEVICE_ORDINAL" in environ else {}
        # HIP's variable would overrule a test that sets CUDA's, so no test with devices gets it from us.
        if HIP in environ or not devices:
            return {**dict.fromkeys((HIP, CUDA), ",".join(devices) or "-1"), **unset}
        if ROCR not in environ:
            return {CUDA: ",".join(devices), **unset}
        # Before the driver starts, new torch counts by ROCR's variable alone, and old torch by CUDA's.
        left = {str(index): entry for index, entry in enumerate(entries(environ[ROCR]))}
        chosen = ",".join(left.get(device, device) for device in devices)
        return {ROCR: chosen, CUDA: ",".join(map(str, range(len(devices)))), **unset}

    def hides_all(self, environ: Environ, cards: int) -> bool:
        for name in (ROCR, _second_filter(environ)):
            if name in environ:
                listed = entries(environ[name])
                if names_no_card(listed, cards):
                    return True
                cards = min(cards, len(listed))
        return False

    def as_host(self, name: str) -> dict[str, str]:
        return {"NCCL_HOSTID": name, **NCCL_ON_LOOPBACK}

    def mask_fault(self, environ: Environ) -> str:
        second = _second_filter(environ)
        listed = entries(environ.get(ROCR, ""))
        out_of_range = any(entry.isdecimal() and int(entry) >= len(listed) for entry in listed)
        if not out_of_range or entries(environ.get(second, "")) != listed:
            return ""
        return (
            f"{ROCR} and {second} are both {environ[ROCR]!r}, as Slurm sets them by default. ROCm applies "
            f"the second to what the first leaves, and so loses GPUs. Unset {ROCR}."
        )


def _second_filter(environ: Environ) -> str:
    return HIP if HIP in environ else CUDA
