"""The GPUs that the kernel knows of, which tell a broken driver from a machine without a GPU.

Sysfs shows a host's cards inside every container and Slurm job, so a card's presence proves
nothing: its state says whether this process was meant to have it.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, TypedDict

State = Literal["usable", "forbidden", "withheld", "no driver"]


class Card(TypedDict):
    platform: str
    place: str
    state: State
    """`forbidden`: by file permissions. `withheld`: by a container or a cgroup, on purpose."""


_PASSED_TO_A_GUEST = ("vfio-pci", "pci-stub")
_DISPLAY, _ACCELERATOR = "0x03", "0x12"


def pci_gpus(root: Path, vendor: str) -> list[Path]:
    """The folders in sysfs of a vendor's GPUs. `vendor` is written as there, such as `0x10de`."""
    return [
        device
        for device in sorted((root / "sys/bus/pci/devices").glob("*"))
        if read_value(device / "vendor") == vendor
        and read_value(device / "class").startswith((_DISPLAY, _ACCELERATOR))
    ]


def driver_of(device: Path) -> str:
    return (device / "driver").resolve().name


def cards_without_driver(platform: str, devices: Iterable[Path], drivers: Iterable[str]) -> Iterator[Card]:
    for device in devices:
        if driver_of(device) not in (*drivers, *_PASSED_TO_A_GUEST):
            yield Card(platform=platform, place=f"PCI device {device.name}", state="no driver")


def access(node: Path) -> State:
    try:
        os.close(os.open(node, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EPERM):
            return "withheld"
        return "forbidden" if error.errno == errno.EACCES else "no driver"
    return "usable"


def read_value(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def module_version(root: Path, name: str) -> str:
    """A module that came with the kernel has no version but the kernel's."""
    return read_value(root / "sys/module" / name / "version") or read_value(
        root / "proc/sys/kernel/osrelease"
    )
