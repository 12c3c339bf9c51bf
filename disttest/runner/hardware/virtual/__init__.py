"""Virtual GPUs: several devices for torch on each real NVIDIA GPU, by a preloaded shim."""

from dataclasses import replace

from disttest.core.errors import InputError
from disttest.core.machine import Machine, can_have_virtual_gpus


def with_virtual_gpus(machine: Machine, count: int | None) -> Machine:
    """The facts that an assumed machine would have."""
    if not count:
        return machine
    if not can_have_virtual_gpus(machine):
        raise InputError(f"--virtual-gpus needs an NVIDIA GPU, which the machine {machine.name} lacks")
    return replace(machine, gpus=count, virtual_gpus=True)
