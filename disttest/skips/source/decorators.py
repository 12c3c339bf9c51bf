"""The decorators that keep a test off, and what their arguments mean.

Those that only state a need, such as `skip_if_lt_x_gpu` and `requires_nccl`, are left out on purpose.
"""

import re
from dataclasses import dataclass
from typing import Literal

from disttest.core.config.conditions import Condition, parse_condition
from disttest.core.config.nodes import Node
from disttest.core.machine import FACTS


@dataclass(frozen=True)
class Decorator:
    name: str
    parameters: tuple[str, ...] = ()
    """The names of its parameters, in order. One called `reason` or `msg` is the reason."""
    condition: str = "True"
    """When it skips, in Python, from its parameters and PyTorch's flags."""
    reason: str = ""
    """The message where a use gives none. `{arch}` stands for that argument."""
    action: Literal["skip", "xfail"] = "skip"
    device: str | None = None
    """It concerns only the tests that PyTorch generates for this type of device."""
    when: Condition | None = None
    """Takes the place of `condition` in a decorator that a project declares."""
    unliftable: str = ""
    """Why no use of it can be lifted."""


_IF = ("condition", "reason")
_ROCM_STACK = "test doesn't currently work on the ROCm stack"
_ON_ARCH = "TEST_WITH_ROCM and isRocmArchAnyOf(arch)"
_OLD_ROCM = "TEST_WITH_ROCM and ROCM_VERSION < version"
_BY_PREDICATE = "its tests are chosen while the file is imported"

STANDARD = {
    each.name: each
    for each in (
        Decorator("unittest.skip", ("reason",)),
        Decorator("unittest.skipIf", _IF, "condition"),
        Decorator("unittest.skipUnless", _IF, "not condition"),
        Decorator("unittest.expectedFailure", action="xfail"),
        Decorator("pytest.mark.skip", ("reason",)),
        Decorator("pytest.mark.skipif", ("condition",), "condition"),
        Decorator("pytest.mark.xfail", ("condition",), "condition", action="xfail"),
    )
}
"""Those of unittest and pytest, by their full names."""

_DEVICES = ("CPU", "CUDA", "XPU", "MPS", "HPU", "XLA", "Meta", "Lazy")
_FLAGS = {"Xpu": "TEST_XPU", "Hpu": "TEST_HPU", "MPS": "TEST_MPS", "Windows": "IS_WINDOWS"}
_FLAGS |= {"TorchDynamo": "TEST_WITH_TORCHDYNAMO", "TorchInductor": "TEST_WITH_TORCHINDUCTOR"}
_FLAGS |= {"CrossRef": "TEST_WITH_CROSSREF"}

PYTORCH = {
    each.name: each
    for each in (
        Decorator("skip_but_pass_in_sandcastle", ("reason",)),
        Decorator("sandcastle_skip", ("reason",)),
        Decorator("skip_but_pass_in_sandcastle_if", _IF, "condition"),
        Decorator("sandcastle_skip_if", _IF, "condition"),
        Decorator("skipIfRocm", ("msg",), "TEST_WITH_ROCM", _ROCM_STACK),
        Decorator("skip_if_rocm", (), "TEST_WITH_ROCM", "Test skipped for ROCm"),
        Decorator("skip_if_rocm_multiprocess", (), "TEST_WITH_ROCM", "Test skipped for ROCm"),
        Decorator("skipIfRocmArch", ("arch",), _ON_ARCH, "test skipped on {arch}"),
        Decorator("skip_if_rocm_arch_multiprocess", ("arch",), _ON_ARCH, "test skipped on {arch}"),
        Decorator("runOnRocmArch", ("arch",), _ON_ARCH.replace("and", "and not"), "test only runs on {arch}"),
        Decorator("skipIfRocmVersionLessThan", ("version",), _OLD_ROCM),
        Decorator("skip_if_rocm_ver_lessthan_multiprocess", ("version",), _OLD_ROCM),
        Decorator("skipRocmIfTorchInductor", ("msg",), "TEST_WITH_ROCM and TEST_WITH_TORCHINDUCTOR"),
        Decorator("skipCUDAIfRocm", ("msg",), "TEST_WITH_ROCM", _ROCM_STACK, device="cuda"),
        Decorator("skipCUDAIfMiopen", (), "torch.version.hip", "Marked as skipped for MIOpen", device="cuda"),
        Decorator("skipIfWindowsXPU", ("msg",), "IS_WINDOWS and TEST_XPU"),
        Decorator("skip_if_win32", (), "IS_WINDOWS"),
        Decorator("skip_if_pytest"),
        Decorator("xfailIf", ("condition",), "condition", action="xfail"),
        Decorator("xfailIfROCm", (), "torch.version.hip", action="xfail"),
        Decorator("xfailIfLinux", (), "IS_LINUX and not TEST_WITH_ROCM and not IS_FBCODE", action="xfail"),
        Decorator("xfailIfWindows", (), "IS_WINDOWS", action="xfail"),
        Decorator("xfailIfTorchDynamo", (), "TEST_WITH_TORCHDYNAMO", action="xfail"),
        Decorator("xfailIfPy312Plus", (), "sys.version_info >= (3, 12)", action="xfail"),
        Decorator("skipOps", (), "op", unliftable=_BY_PREDICATE),
        *(Decorator(f"skipIf{name}", ("msg",), flag) for name, flag in _FLAGS.items()),
        *(Decorator(f"skip{name}", device=name.lower()) for name in _DEVICES),
        *(Decorator(f"skip{name}If", ("dep", "reason"), "dep", device=name.lower()) for name in _DEVICES),
        *(Decorator(f"expectedFailure{name}", action="xfail", device=name.lower()) for name in _DEVICES),
    )
}
"""Those of PyTorch, by their last names, so that a port's own copy of one is known too."""

DEVICE_FLAGS = {"cuda": "TEST_CUDA", "xpu": "TEST_XPU", "mps": "TEST_MPS", "hpu": "TEST_HPU"}
"""Tests for these devices are generated only where the flag is set."""


def read_declared(node: Node | None) -> list[Decorator]:
    """A project's own decorators, from `skip_decorators` in its defaults file."""
    return [_declared(item) for item in node.items()] if node else []


def _declared(node: Node) -> Decorator:
    keys = ("name", "when", "arguments", "action")
    given = {"name": node} if isinstance(node.value, str) else node.fields(keys, required=["name"])
    name = given["name"].text().removeprefix("@")
    if not re.fullmatch(r"\w+(\.\w+)*", name):
        raise given["name"].expected("a decorator's name, such as skip_on_amd or helpers.skip_on_amd")
    arguments = given["arguments"].texts() if "arguments" in given else ("reason",)
    when = parse_condition(given["when"]) if "when" in given else None
    if when and "condition" in arguments:
        raise given["when"].error("a decorator that takes a `condition` has no `when`")
    if when and (others := when.keys() - set(FACTS)):
        raise given["when"].error(f"{min(others)} is no fact of a machine")
    condition = "condition" if "condition" in arguments else "True"
    is_xfail = "action" in given and given["action"].choice(("skip", "xfail")) == "xfail"
    return Decorator(name, arguments, condition, action="xfail" if is_xfail else "skip", when=when)
