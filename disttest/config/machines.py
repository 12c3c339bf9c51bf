"""Machine files."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttest.config.conditions import check_backend, release
from disttest.config.nodes import Node
from disttest.config.yamlfile import load_yaml
from disttest.hardware.accelerators import (
    CPU,
    CPU_BACKEND,
    accelerators,
    backend_device_type,
    backend_of,
    platforms,
)
from disttest.model.machine import FACTS, Machine


def _version(node: Node) -> str:
    if release(node.text()) is None:
        raise node.expected("a version, such as 2.10")
    return node.text()


def _backends(node: Node) -> tuple[str, ...]:
    names = tuple(name.lower() for text in node.texts() for name in re.findall(r"[^,\s]+", text))
    for name in names:
        check_backend(name, node)
    return names


_READERS: dict[str, Callable[[Node], Any]] = {
    "platform": lambda node: node.choice(platforms()),
    "gpus": lambda node: node.integer(0),
    "sm": lambda node: node.integer(20),
    "arch": lambda node: node.text().lower().partition(":")[0],
    "gpu_name": lambda node: " ".join(node.text().split()),
    "gpu_memory_gb": Node.number,
    "bf16": Node.boolean,
    "fp8": Node.boolean,
    "torch": _version,
    "cuda": _version,
    "rocm": _version,
    "python": _version,
    "os": lambda node: node.text().lower(),
    "backends": _backends,
    "name": Node.text,
    "cost_per_hour": Node.number,
}
MACHINE_KEYS = (*_READERS, "description")


def load_machine(path: Path, installed: Machine) -> Machine:
    """Software facts that the file omits come from `installed`."""
    document = load_yaml(path)
    given = document.document(MACHINE_KEYS, required=["platform"])
    facts = {key: _READERS[key](node) for key, node in given.items() if key in _READERS}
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
    portable = [name for name in installed.backends if not backend_device_type(name)] or [CPU_BACKEND]
    # The version of a platform's toolkit is the fact with the platform's name.
    names = ("torch", "python", "os", *([platform] if platform in FACTS else []))
    on_gpu = [] if platform == CPU else [backend_of(platform)]
    return {
        **{name: getattr(installed, name) for name in names},
        "backends": tuple(dict.fromkeys((*portable, *on_gpu))),
    }
