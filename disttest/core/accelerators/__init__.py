"""The kinds of GPU that disttest knows: its own three, and those of the entry point `disttest.accelerators`.

Other modules ask here, and name no platform or backend themselves.
"""

import ast
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from disttest.core.accelerators.cuda import Cuda
from disttest.core.accelerators.rocm import Rocm
from disttest.core.accelerators.xpu import Xpu
from disttest.core.errors import CannotRun
from disttest.hardware.accelerators import Accelerator, Build
from disttest.hardware.machine import Machine

ENTRY_POINT = "disttest.accelerators"
CPU, CPU_BACKEND = "cpu", "gloo"
_PORTABLE_BACKENDS = ("mpi", "ucc")


@cache
def accelerators() -> Mapping[str, Accelerator]:
    """By platform. A plugin with the platform of a built-in one replaces it."""
    from importlib.metadata import entry_points

    found = [Cuda(), Rocm(), Xpu(), *map(_load, sorted(entry_points(group=ENTRY_POINT), key=str))]
    return {each.platform: each for each in found}


def _load(entry: Any) -> Accelerator:
    try:
        plugin = entry.load()()
        if not isinstance(plugin, Accelerator):
            raise TypeError("it is not a subclass of Accelerator")
        if not re.fullmatch(r"[a-z][a-z0-9_]*", plugin.platform) or plugin.platform == CPU:
            raise ValueError(f"its platform must be a word in lower case, other than {CPU}")
        if not (plugin.device_type and plugin.backend and plugin.mask_variables):
            raise ValueError("it needs a device_type, a backend and mask_variables")
        if type(plugin).fits is Accelerator.fits:
            raise TypeError("it lacks the method fits")
    except Exception as error:
        raise CannotRun(
            f"the accelerator plugin {entry.name} ({entry.value}) cannot be used: "
            f"{type(error).__name__}: {error}. Mend or uninstall its package."
        ) from None
    return plugin


def accelerator_of(build: Build) -> Accelerator | None:
    """The one that this torch is built for. Plugins go first, since a port may look like a CUDA build."""
    return next((each for each in reversed(list(accelerators().values())) if each.fits(build)), None)


def platforms() -> tuple[str, ...]:
    return (CPU, *accelerators())


def device_type(platform: str) -> str | None:
    """torch's name for the platform's devices. None for `cpu`."""
    accelerator = accelerators().get(platform)
    return accelerator.device_type if accelerator else None


def backend_of(platform: str) -> str:
    accelerator = accelerators().get(platform)
    return accelerator.backend if accelerator else CPU_BACKEND


def backends() -> tuple[str, ...]:
    """The backends that detection looks for. torch lets a package register others."""
    return tuple(dict.fromkeys((CPU_BACKEND, *map(backend_of, accelerators()), *_PORTABLE_BACKENDS)))


def backend_device_type(backend: str) -> str | None:
    """The type of device that each rank of the backend needs. None where it runs on the CPU too."""
    if backend in (CPU_BACKEND, *_PORTABLE_BACKENDS):
        return None
    return next((each.device_type for each in accelerators().values() if each.backend == backend), None)


def default_backend(torch: Any) -> str:
    """The backend of the GPUs that this process sees, or else the CPU's."""
    for each in reversed(list(accelerators().values())):
        module = getattr(torch, each.device_type, None)
        if module and module.is_available():
            return each.backend
    return CPU_BACKEND


def mask_variables() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in accelerators().values() for name in each.mask_variables))


def read_at_load() -> tuple[str, ...]:
    """Prefixes of the variables that have no effect once torch is imported, the masks among them."""
    starts = (start for each in accelerators().values() for start in each.read_at_load)
    return tuple(dict.fromkeys((*mask_variables(), *starts)))


def lacks_room(message: str) -> bool:
    """Whether the error says that a device of any platform is full, or is taken by another process."""
    patterns = (pattern for each in accelerators().values() for pattern in (each.out_of_memory, each.taken))
    return any(re.search(pattern, message, re.IGNORECASE) for pattern in patterns if pattern)


def torch_libraries(package: Path) -> list[str]:
    return sorted(file.name for file in package.glob("lib/*.so"))


def installed_build() -> dict[str, Any]:
    """`torch.version` and the names of torch's libraries, from files, since an import takes seconds."""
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
