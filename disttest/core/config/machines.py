"""Machine files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttest.core.accelerators import CPU, accelerators, backend_device_type, backend_of, platforms
from disttest.core.config.conditions import check_backend, release
from disttest.core.config.nodes import BOOLEAN, NUMBER, TEXT, TEXTS, Kind, Node, integer
from disttest.core.config.yamlfile import load_yaml
from disttest.hardware.machine import FACTS, Machine


def _version(node: Node) -> str:
    if release(node.text()) is None:
        raise node.expected("a version, such as 2.10")
    return node.text()


def _backends(node: Node) -> tuple[str, ...]:
    names = tuple(name.lower() for text in node.texts() for name in re.findall(r"[^,\s]+", text))
    for name in names:
        check_backend(name, node)
    return names


_VERSION = Kind({"type": ["string", "number"]}, _version)
MACHINE_FIELDS: dict[str, tuple[Kind, str]] = {
    "platform": (Kind(TEXT.schema, lambda node: node.choice(platforms())), "The kind of GPU, or cpu."),
    "gpus": (integer(0), "The number of GPUs that torch sees under the inherited masks."),
    "sm": (integer(20), "The SM level of an NVIDIA GPU, such as 90."),
    "arch": (
        Kind(TEXT.schema, lambda node: node.text().lower().partition(":")[0]),
        "Such as sm_90 or gfx942.",
    ),
    "gpu_name": (Kind(TEXT.schema, lambda node: " ".join(node.text().split())), "The product's name."),
    "gpu_memory_gb": (NUMBER, "The GiB of one GPU as torch reports them: about 79 for an 80 GB H100."),
    "bf16": (BOOLEAN, "Whether bfloat16 is native, and not emulated."),
    "fp8": (BOOLEAN, "Whether float8 is native."),
    "torch": (_VERSION, "The version of torch."),
    "cuda": (_VERSION, "The version of CUDA that torch was built for."),
    "rocm": (_VERSION, "The version of ROCm that torch was built for."),
    "python": (_VERSION, "The version of Python."),
    "os": (Kind(TEXT.schema, lambda node: node.text().lower()), "Python's sys.platform, such as linux."),
    "backends": (Kind(TEXTS.schema, _backends), "Those of torch.distributed; nccl and xccl only with a GPU."),
    "virtual_gpus": (BOOLEAN, "Whether the GPUs are virtual ones, as under --virtual-gpus."),
    "name": (TEXT, "By default the file's name."),
    "cost_per_hour": (NUMBER, "The whole machine's price, in any one currency."),
}
"""Each field of `Machine`, with its kind and its meaning."""
MACHINE_KEYS = (*MACHINE_FIELDS, "description")


def load_machine(path: Path, installed: Machine) -> Machine:
    """Software facts that the file omits come from `installed`."""
    given = load_yaml(path).document(MACHINE_KEYS, required=["platform"])
    facts = {key: MACHINE_FIELDS[key][0].read(node) for key, node in given.items() if key in MACHINE_FIELDS}
    platform = facts["platform"]
    if platform == CPU and facts.get("gpus"):
        raise given["gpus"].error("platform cpu has no GPUs; name the GPUs' platform")
    if platform != CPU and "gpus" not in facts:
        raise given["platform"].error(f"a {platform} machine needs `gpus`, the number of its GPUs")
    machine = Machine(**{"name": path.stem, **_software(platform, installed), **facts})
    # Filled in, so that a short file does not lose the bf16 tests.
    implied = {} if platform == CPU else accelerators()[platform].implied_facts(machine)
    if "sm" in facts and "sm" not in implied:
        raise given["sm"].error("only NVIDIA GPUs have an SM level; give `arch`")
    return replace(machine, **{key: value for key, value in implied.items() if key not in facts})


def _software(platform: str, installed: Machine) -> dict[str, Any]:
    # A laptop's CPU build says nothing about the GPU backend of the machine that it plans for.
    portable = [name for name in installed.backends if not backend_device_type(name)] or [backend_of(CPU)]
    # The version of a platform's toolkit is the fact with the platform's name.
    names = ("torch", "python", "os", *([platform] if platform in FACTS else []))
    on_gpu = [] if platform == CPU else [backend_of(platform)]
    return {
        **{name: getattr(installed, name) for name in names},
        "backends": tuple(dict.fromkeys((*portable, *on_gpu))),
    }
