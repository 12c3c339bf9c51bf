"""Visibility masks: which devices we inherited, and how to hand some of them to a test.

A child's mask replaces its parent's; it does not index into it. So inherited entries are opaque
tokens (indices, UUIDs, MIG slices, `card.tile`), and a test gets a subset of them.
"""

from collections.abc import Mapping, Sequence

from disttest.core.accelerators import accelerators
from disttest.hardware.machine import Machine


def inherited_devices(machine: Machine, environ: Mapping[str, str]) -> tuple[str, ...]:
    """One token for each visible GPU. Fewer only where an assumed machine has more than the mask."""
    accelerator = accelerators().get(machine.platform)
    return tuple(accelerator.inherited(environ, machine.gpus)) if accelerator else ()


def mask_env(platform: str, devices: Sequence[str], environ: Mapping[str, str]) -> dict[str, str | None]:
    """The changes to `environ` that leave just `devices` visible. None unsets a variable."""
    accelerator = accelerators().get(platform)
    return accelerator.mask(devices, environ) if accelerator else {}


def visible_device_type(machine: Machine, environ: Mapping[str, str]) -> str | None:
    """torch's name for the GPUs that a process with this environment can use. None where it sees none."""
    accelerator = accelerators().get(machine.platform)
    if accelerator is None or not machine.gpus or accelerator.hides_all(environ, 0):
        return None
    return accelerator.device_type


def node_envs(machine: Machine, nodes: int, environ: Mapping[str, str]) -> list[dict[str, str | None]]:
    """For each of several nodes on this machine, the changes that give it its own devices and host.

    With fewer devices than nodes, all see the same.
    """
    accelerator = accelerators().get(machine.platform)
    if nodes == 1 or accelerator is None or not visible_device_type(machine, environ):
        return [{} for _ in range(nodes)]
    devices = inherited_devices(machine, environ)
    each = len(devices) // nodes
    return [
        {
            **(accelerator.mask(devices[node * each : (node + 1) * each], environ) if each else {}),
            **accelerator.as_host(f"node-{node}"),
        }
        for node in range(nodes)
    ]
