"""The values that PyTorch's flags, such as `TEST_WITH_ROCM` and `torch.version.hip`, have on a machine."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from disttest.core.config.conditions import release
from disttest.core.machine import Machine

Flags = Mapping[str, Any]
"""A flag that is missing is unknown. `facts` has the machine's own facts."""

MODES = {
    **{name: f"PYTORCH_{name}" for name in ("TEST_WITH_ASAN", "TEST_WITH_DEV_DBG_ASAN", "TEST_WITH_TSAN")},
    **{name: f"PYTORCH_{name}" for name in ("TEST_WITH_UBSAN", "TEST_WITH_SLOW", "TEST_WITH_CROSSREF")},
    "TEST_WITH_TORCHDYNAMO": "PYTORCH_TEST_WITH_DYNAMO",
    "TEST_WITH_TORCHINDUCTOR": "PYTORCH_TEST_WITH_INDUCTOR",
    "IS_FBCODE": "PYTORCH_TEST_FBCODE",
    "IS_SANDCASTLE": "SANDCASTLE",
}
"""The flags that an environment variable switches on, each with that variable."""
_SYSTEMS = {"IS_LINUX": "linux", "IS_WINDOWS": "win32", "IS_MACOS": "darwin"}


class Undecided(Exception):
    """The facts do not give a condition's value."""


class _SomeVersion:
    """Stands for a version that is known only to exist: it is true and not None, and cannot be compared."""

    def __eq__(self, other: object) -> bool:
        if other is None:
            return False
        raise Undecided


@cache
def flags_on(machine: Machine, env: tuple[tuple[str, str], ...]) -> Flags:
    """Under a suite's `env`. This shell's variables say nothing about a machine that is only assumed."""
    return flags_of(machine.known_facts(), {**({} if machine.assumed else os.environ), **dict(env)})


@cache
def recorded_flags(machine: Machine | None) -> Flags:
    """On the machine of a report, which does not record variables."""
    return flags_of(machine.known_facts() if machine else {}, {})


def flags_of(facts: Mapping[str, Any], env: Mapping[str, str]) -> Flags:
    """From as many facts of a machine as are known."""
    flags: dict[str, Any] = {name: env.get(variable) == "1" for name, variable in MODES.items()}
    flags["TEST_WITH_TORCHDYNAMO"] |= flags["TEST_WITH_TORCHINDUCTOR"]
    flags["facts"] = facts
    if platform := facts.get("platform"):
        is_rocm, is_cuda = platform == "rocm", platform in ("cuda", "rocm")
        flags |= {"TEST_CUDA": is_cuda, "TEST_XPU": platform == "xpu", "TEST_HPU": platform == "hpu"}
        flags["TEST_WITH_ROCM"] = env.get("PYTORCH_TEST_WITH_ROCM", "1" if is_rocm else "") == "1"
        for name, build in (("hip", "rocm"), ("cuda", "cuda")):
            flags[f"torch.version.{name}"] = facts.get(build) or _SomeVersion() if platform == build else None
        if facts.get("gpus") is not None or not is_cuda:
            flags["torch.cuda.device_count()"] = gpus = facts["gpus"] if is_cuda else 0
            flags["TEST_MULTIGPU"] = gpus >= 2
        if facts.get("arch") or not is_rocm:
            flags["arch"] = facts["arch"] if is_rocm else ""
        if facts.get("rocm") or not is_rocm:
            flags["ROCM_VERSION"] = (release(facts["rocm"]) or ())[:2] if is_rocm else (0, 0)
        if facts.get("sm") or not is_cuda:
            flags["sm"] = facts["sm"] if is_cuda else 0
    if system := facts.get("os"):
        flags |= {name: system == value for name, value in _SYSTEMS.items()}
        flags["sys.platform"] = system
        flags["platform.system()"] = "Windows" if system == "win32" else system.title()
        flags |= {} if system == "darwin" else {"TEST_MPS": False}
    if version := release(facts.get("python") or ""):
        flags["sys.version_info"] = (*version, 0)[:3]
    return flags
