"""What disttest needs to know of one kind of GPU. A plugin subclasses `Accelerator`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from disttest.hardware.cards import Card
from disttest.hardware.machine import Machine

Build = Mapping[str, Any]
"""The texts in `torch.version` by name, `torch` for its version, and `libraries`, the files of torch/lib."""
Environ = Mapping[str, str]


class Accelerator:
    """One kind of GPU. `platform`, `device_type`, `backend`, `mask_variables` and `fits` are required.

    It holds no state, and its module must not import torch, since every command loads it. A plugin with the
    `platform` of a built-in accelerator replaces it. It fills in the existing facts, and cannot add one.
    """

    platform: str
    """The name in conditions and machine files, in lower case."""
    device_type: str
    """The name for `torch.device`, and of the module in torch that has `device_count` and `set_device`."""
    backend: str
    """Its backend of torch.distributed, which needs one device for each rank."""
    mask_variables: tuple[str, ...]
    """The variables that hide devices. By default a test's devices go into the first, and -1 hides all."""
    read_at_load: tuple[str, ...] = ()
    """Prefixes of the other variables that native code reads while torch is imported."""
    out_of_memory: str = ""
    """A regular expression for torch's message when a device is full."""
    taken: str = ""
    """A regular expression for torch's message when a device refuses a second process."""
    no_device: str = ""
    """A regular expression for what torch raises on a sound machine that has no such device."""
    started_at_import: str = ""
    """A hint at what starts the driver during an import, shown when that makes tests start cold."""
    slurm_setup: str = ""
    """Shell commands that a Slurm job runs first, on a node of any platform."""

    def fits(self, build: Build) -> bool:
        """Whether this installation can drive such devices. Plugins are asked before the built-in ones.

        `build` has the values of `torch.version` by name.
        """
        raise NotImplementedError

    def software_facts(self, build: Build) -> dict[str, Any]:
        """The facts that follow from the build alone."""
        return {}

    def count(self, torch: Any) -> int:
        """The number of devices. It runs in a throwaway process, and raises where the driver is broken."""
        return int(getattr(torch, self.device_type).device_count())

    def properties(self, torch: Any, index: int) -> dict[str, Any]:
        """One device for `device_facts`, ready for JSON. It runs in the same process as `count`.

        A true `exclusive` says that the device takes one process at a time.
        """
        found = getattr(torch, self.device_type).get_device_properties(index)
        values = {name: getattr(found, name, None) for name in dir(found) if not name.startswith("_")}
        return {name: value for name, value in values.items() if isinstance(value, str | int | float)}

    def versions(self, torch: Any, root: Path) -> dict[str, str]:
        """Those of its `driver` and of its libraries, with "" for an unknown one. It runs after `count`."""
        return {}

    def device_facts(self, device: Mapping[str, Any], software: Machine) -> dict[str, Any]:
        """Any of `arch`, `bf16` and `fp8`. Name and memory are taken from `name` and `total_memory`."""
        return {}

    def implied_facts(self, machine: Machine) -> dict[str, Any]:
        """The facts that follow from those that a machine file states."""
        return {}

    def cards(self, root: Path) -> Iterable[Card]:
        """The devices that the kernel knows of. With them, a broken driver is an error and not `cpu`."""
        return ()

    def inherited(self, environ: Environ, count: int) -> Sequence[str]:
        """One name for each of the `count` visible devices, as `mask` takes them."""
        return listed_devices(environ.get(self.mask_variables[0]), count)

    def mask(self, devices: Sequence[str], environ: Environ) -> dict[str, str | None]:
        """The changes to `environ` that leave just `devices` visible. None unsets a variable."""
        return {self.mask_variables[0]: ",".join(devices) or "-1"}

    def hides_all(self, environ: Environ, cards: int) -> bool:
        """Whether the masks leave none of the machine's `cards`. 0 stands for an unknown number."""
        name = self.mask_variables[0]
        return name in environ and names_no_card(entries(environ[name]), cards)

    def as_host(self, name: str) -> dict[str, str]:
        """The variables that make its backend take a process on this machine to be on the host `name`."""
        return {}

    def mask_fault(self, environ: Environ) -> str:
        """Why the masks hide devices that they were meant to show, with the remedy; or an empty string."""
        return ""


def entries(mask: str) -> tuple[str, ...]:
    """The indices and UUIDs of a mask, which ends at its first invalid entry."""
    parts = (part.strip() for part in mask.split(","))
    return tuple(dict.fromkeys(takewhile(re.compile(r"\+?\d|GPU-|MIG-").match, parts)))


def listed_devices(mask: str | None, count: int) -> tuple[str, ...]:
    # The driver stops at an index that does not exist, which only the count reveals.
    return tuple(map(str, range(count))) if mask is None else entries(mask)[:count]


def names_no_card(listed: Sequence[str], cards: int) -> bool:
    # With no card to count, an index may name just the card that the driver lost.
    return not listed or (cards > 0 and listed[0].isdecimal() and int(listed[0]) >= cards)
