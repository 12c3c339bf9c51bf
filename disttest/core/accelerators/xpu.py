"""Intel's GPUs.

They are filtered twice: ZE_AFFINITY_MASK first, then ONEAPI_DEVICE_SELECTOR, which numbers the survivors
from 0. Devices are named as the selector names them, where it names indices. An empty mask shows all
devices, and neither variable reorders them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from disttest.hardware.accelerators import Accelerator, Build, Environ, names_no_card
from disttest.hardware.cards import Card, access, cards_without_driver, driver_of, pci_gpus
from disttest.hardware.machine import Machine

ZE, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"

_NO_SUCH_DEVICE = "9999"
_DRIVERS = ("i915", "xe")
_TILES = 2
"""The most tiles that a card has. A mask counts each as a device."""


class Xpu(Accelerator):
    platform = "xpu"
    started_at_import = "PyTorch's test harness starts the driver at import without `pyzes`, and before 2.13"
    device_type = "xpu"
    backend = "xccl"
    mask_variables = (ZE, SELECTOR)
    read_at_load = ("ZE_FLAT_DEVICE_HIERARCHY",)
    out_of_memory = r"XPU( error:)? out of memory"
    no_device = r"No XPU devices are available"

    def fits(self, build: Build) -> bool:
        # torch 2.4 has no `torch.version.xpu`.
        return bool(build.get("xpu")) or "libtorch_xpu.so" in build.get("libraries", ())

    def count(self, torch: Any) -> int:
        # Until `init`, torch 2.13 counts by the mask alone, and ignores the selector.
        torch.xpu.init()
        return super().count(torch)

    def versions(self, torch: Any, root: Path) -> dict[str, str]:
        return {"driver": str(self.properties(torch, 0).get("driver_version", ""))}

    def device_facts(self, device: Mapping[str, Any], software: Machine) -> dict[str, Any]:
        return {"bf16": bool(device.get("has_bfloat16_conversions"))}

    def cards(self, root: Path) -> Iterator[Card]:
        # Bus 0 holds Intel's integrated graphics and NPU, most of which torch does not support.
        devices = [device for device in pci_gpus(root, "0x8086") if ":00:" not in device.name]
        yield from cards_without_driver(self.platform, devices, _DRIVERS)
        for device in devices:
            for node in device.glob("drm/renderD*") if driver_of(device) in _DRIVERS else ():
                place = f"dev/dri/{node.name}"
                yield Card(platform=self.platform, place=f"/{place}", state=access(root / place))

    def inherited(self, environ: Environ, count: int) -> Sequence[str]:
        selection, masked = _selection(environ), _masked(environ)
        if selection.names_indices:
            every = tuple(map(str, range(count + len(selection.discarded))))
            offered = every if selection.chosen is None else selection.chosen
            left = (index for index in offered if index not in selection.discarded)
            return tuple(index for index in left if masked is None or _root(index) < len(masked))[:count]
        return tuple(map(str, range(count))) if masked is None else masked[:count]

    def mask(self, devices: Sequence[str], environ: Environ) -> dict[str, str | None]:
        selection, masked = _selection(environ), _masked(environ)
        if not (devices and selection.names_indices):
            return {ZE: ",".join(devices) or _NO_SUCH_DEVICE}
        # torch counts by the mask, so that is narrowed too, and the selector then numbers from 0.
        roots = sorted(set(map(_root, devices)))
        renumbered = (re.sub(r"^\d+", str(roots.index(_root(device))), device) for device in devices)
        return {
            ZE: ",".join(masked[root] if masked else str(root) for root in roots),
            SELECTOR: ";".join((f"level_zero:{','.join(renumbered)}", *selection.other_terms)),
        }

    def hides_all(self, environ: Environ, cards: int) -> bool:
        masked, chosen, devices = _masked(environ), _selection(environ).chosen, cards * _TILES
        if masked is not None:
            if masked == (_NO_SUCH_DEVICE,) or names_no_card(masked, devices):
                return True
            devices = min(devices, len(masked))
        return chosen is not None and names_no_card(chosen, devices)


class _Selection(NamedTuple):
    chosen: tuple[str, ...] | None
    """None: every GPU."""
    discarded: tuple[str, ...]
    other_terms: tuple[str, ...]
    """Those for backends that torch does not take its devices from."""

    @property
    def names_indices(self) -> bool:
        return bool(self.chosen or self.discarded)


def _selection(environ: Environ) -> _Selection:
    """The selector is a list of terms such as `level_zero:2,3;opencl:cpu;!level_zero:2`."""
    terms = [term for term in environ.get(SELECTOR, "").lower().replace(" ", "").split(";") if term]
    ours = [term for term in terms if term.lstrip("!").startswith(("level_zero:", "*:"))]
    chosen: list[str] = []
    discarded: list[str] = []
    for term in ours:
        for device in term.partition(":")[2].split(","):
            tiles = [f"{device[:-1]}{tile}" for tile in range(_TILES)] if device.endswith(".*") else [device]
            (discarded if term.startswith("!") else chosen).extend(tiles)
    only_discards = all(term.startswith("!") for term in terms)
    every = only_discards or any(device.startswith(("*", "gpu")) for device in chosen)
    others = tuple(term for term in terms if term not in ours)
    if {"*", "gpu"} & set(discarded):
        return _Selection((), (), others)
    return _Selection(None if every else _indices(chosen), _indices(discarded), others)


def _root(device: str) -> int:
    """The device of which `1.0` names a tile."""
    return int(device.partition(".")[0])


def _masked(environ: Environ) -> tuple[str, ...] | None:
    mask = environ.get(ZE, "").strip()
    return None if mask in ("", "default") else _indices(mask.split(","))


def _indices(texts: Iterable[str]) -> tuple[str, ...]:
    valid = {text for text in map(str.strip, texts) if re.fullmatch(r"\d+(\.\d+)?", text)}
    return tuple(sorted(valid, key=lambda text: [int(part) for part in text.split(".")]))
