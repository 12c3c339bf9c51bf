"""What the installed torch was built for. It is read from files, since importing torch takes seconds."""

import ast
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from disttest.core.accelerators import CPU, CPU_BACKEND, accelerator_of
from disttest.core.machine import Machine


def torch_libraries(package: Path) -> list[str]:
    return sorted(file.name for file in package.glob("lib/*.so"))


def installed_build() -> dict[str, Any]:
    """The values of `torch.version` and the names of torch's libraries, as the probe gives them."""
    values: dict[str, Any] = {}
    spec = find_spec("torch")
    version_file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if version_file and version_file.is_file():
        values["libraries"] = torch_libraries(version_file.parent)
        for statement in ast.parse(version_file.read_bytes()).body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Constant(value)):
                    values[name] = value
                case ast.AnnAssign(ast.Name(name), _, ast.Constant(value)):
                    values[name] = value
    return {**values, "torch": values.get("__version__")}


def installed_software() -> Machine:
    """The software facts of this installation."""
    build = installed_build()
    # What the published wheels have; only an import could tell for a source build.
    on_gpu = [accelerator.backend] if (accelerator := accelerator_of(build)) else []
    return software_of({**build, "backends": dict.fromkeys([CPU_BACKEND, *on_gpu])})


def software_of(raw: Mapping[str, Any]) -> Machine:
    """A machine without GPUs, with the facts of this build of torch."""
    accelerator = accelerator_of(raw)
    return Machine(
        CPU,
        torch=raw["torch"],
        python=".".join(map(str, sys.version_info[:3])),
        os=sys.platform,
        backends=tuple(raw["backends"]),
        **(accelerator.software_facts(raw) if accelerator else {}),
    )
