"""A test's settings on one machine: its world size, backend and GPUs, and what the machine lacks."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.accelerators import CPU, CPU_BACKEND, backend_device_type, backend_of, backends
from disttest.core.ids import Variant
from disttest.core.suite import DefaultTimeout, PerGpu, Settings
from disttest.hardware.machine import Machine
from disttest.runner.suites.settings import fill_placeholders

DEFAULT_WORLD_SIZE = 2
VIRTUAL_SLOWDOWN = 3
"""How many times the default time limit a test gets whose ranks take turns on one GPU."""


class ResolvedSettings(NamedTuple):
    """A test's final settings on one machine."""

    settings: Settings
    world_size: int | None
    facts: Mapping[str, Any]
    unmet: str
    """What was needed and what was found; empty where the test can run."""


def facts_for(
    machine: Machine, variant: Variant, backend: str | None, world_size: int | None, nodes: int = 1
) -> dict[str, Any]:
    return {**machine.facts(), "backend": backend, "world_size": world_size, "nodes": nodes, **dict(variant)}


def _needs_gpus(backend: str | None) -> bool:
    return any(map(backend_device_type, _backend_names(backend)))


def resolve(
    settings: Settings, variant: Variant, machine: Machine, root: Path, takes_device: bool
) -> ResolvedSettings:
    stated = {key: value for key, value in variant if key != "nodes" or settings.launch == "ranks"}
    settings, conflict = _with_variant(settings, stated)
    if machine.virtual_gpus and isinstance(settings.timeout, DefaultTimeout):
        settings = replace(settings, timeout=settings.timeout * VIRTUAL_SLOWDOWN)
    if _runs_without_gpus(settings, variant, machine):
        settings = replace(settings, gpus=0)
    own_ranks = settings.launch == "ranks"
    backend = settings.backend
    if backend is None and own_ranks and takes_device:
        backend = backend_of(machine.platform) if machine.gpus else CPU_BACKEND
    world_size, gpus_for_size = _world_size(settings, machine)
    gpus_for_backend = (world_size or 1) if _needs_gpus(backend) else 0
    gpus = max(settings.gpus or 0, gpus_for_backend) if own_ranks and gpus_for_backend else settings.gpus

    facts = facts_for(machine, variant, backend, world_size, settings.nodes)
    values = {key: value for key, value in facts.items() if value is not None} | {"root": root}
    env = tuple((name, fill_placeholders(value, values)) for name, value in settings.env)
    unmet = (
        conflict
        or _missing_backend(backend, machine)
        or (_uneven(world_size or 1, settings.nodes) if own_ranks else "")
        or next(filter(None, (condition.unmet(facts) for condition in settings.requires)), "")
        or _too_few_gpus(gpus_for_backend, machine, f" for {backend}, one a rank")
        or _too_few_gpus(max(gpus_for_size, gpus or 0), machine, "")
    )
    return ResolvedSettings(replace(settings, backend=backend, gpus=gpus, env=env), world_size, facts, unmet)


def _with_variant(settings: Settings, variant: dict[str, str]) -> tuple[Settings, str]:
    """The settings with the variant's values, and why the test skips if it states other ones itself."""
    conflict = ""
    for key, kind in (("backend", str), ("world_size", int), ("nodes", int)):
        if key in variant:
            stated, value = getattr(settings, key), kind(variant[key])
            if isinstance(stated, kind) and stated not in (value, getattr(Settings, key)):
                conflict = f"needs {key} {stated}; found {key} {value} in this variant"
            changes: dict[str, Any] = {key: value}
            settings = replace(settings, **changes)
    return settings, conflict


def _runs_without_gpus(settings: Settings, variant: Variant, machine: Machine) -> bool:
    """Whether a test of a CPU backend has too few GPUs here, and would run on a machine with none.

    Its GPUs are then hidden: PyTorch's harness skips a test that sees some, but fewer than its ranks.
    """
    size = settings.world_size
    if not (isinstance(size, PerGpu) and size.cpu and 0 < machine.gpus < size.min):
        return False
    bare = Machine(CPU, torch=machine.torch, python=machine.python, os=machine.os, backends=machine.backends)
    facts = facts_for(bare, variant, settings.backend, size.cpu)
    wants_gpus = settings.gpus or not settings.backend or _needs_gpus(settings.backend)
    return not wants_gpus and all(condition.holds(facts) for condition in settings.requires)


def _world_size(settings: Settings, machine: Machine) -> tuple[int | None, int]:
    """The world size, and the GPUs that it takes."""
    size = settings.world_size
    if not isinstance(size, PerGpu):
        return size or (DEFAULT_WORLD_SIZE if settings.launch == "ranks" else None), 0
    available = machine.gpus if settings.gpus is None else min(machine.gpus, settings.gpus)
    if not available and size.cpu:
        return size.cpu, 0
    world_size = max(size.min, min(available, size.max or available))
    return world_size, world_size


def _backend_names(backend: str | None) -> list[str]:
    """The names in a backend, which may give one for each device type, as in `cpu:gloo,cuda:nccl`."""
    return re.findall(r"(\w+)\s*(?:,|$)", backend or "")


def _missing_backend(backend: str | None, machine: Machine) -> str:
    for name in _backend_names(backend):
        if name in backends() and name not in machine.backends:
            return f"needs backend {name}; this torch has {', '.join(machine.backends) or 'none'}"
    return ""


def _uneven(world_size: int, nodes: int) -> str:
    return f"needs a world size that {nodes} nodes divide; found {world_size}" if world_size % nodes else ""


def _too_few_gpus(needed: int, machine: Machine, purpose: str) -> str:
    if needed <= machine.gpus:
        return ""
    return f"needs {needed} GPU{'s' if needed > 1 else ''}{purpose}; found {machine.gpus}"
