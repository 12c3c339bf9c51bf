"""The facts of a machine, by the names that conditions use."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

MAX_VIRTUAL_GPUS = 16
"""torch is compiled for no more devices than this."""


@dataclass(frozen=True)
class Machine:
    """A fact that the machine lacks is None. Where its GPUs differ, the facts are those of the weakest."""

    platform: str
    gpus: int = 0
    sm: int | None = None
    arch: str | None = None
    gpu_name: str | None = None
    gpu_memory_gb: float | None = None
    bf16: bool = False
    fp8: bool = False
    torch: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    python: str | None = None
    os: str | None = None
    backends: tuple[str, ...] = ()
    virtual_gpus: bool = False
    """`gpus` counts virtual devices, and the other facts are those of the real GPUs under them."""

    name: str | None = None
    """Set where the facts come from a machine file and not from detection."""
    cost_per_hour: float | None = None
    exclusive_gpus: bool = field(default=False, compare=False)
    """A GPU takes one process at a time. That decides only how a run is scheduled, so it is no fact."""
    versions: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Those of the driver and of the backend's library, which detection finds for a run's environment."""

    @property
    def assumed(self) -> bool:
        return self.name is not None

    def facts(self) -> dict[str, Any]:
        """Every fact, ready for JSON."""
        return {**{fact: getattr(self, fact) for fact in FACTS}, "backends": list(self.backends)}

    @classmethod
    def of_platform(cls, platform: str) -> "Machine":
        """A machine of which only the platform is known, as for a report called `rocm.xml`."""
        return cls(platform, name=platform)

    def known_facts(self) -> dict[str, Any]:
        """The facts without the defaults that `of_platform` had to fill in."""
        return {"platform": self.platform} if self == self.of_platform(self.platform) else self.facts()

    def with_virtual_gpus(self, count: int | None) -> "Machine":
        """The facts that an assumed machine would have under `--virtual-gpus`."""
        return replace(self, gpus=count, virtual_gpus=True) if count else self

    def to_json(self) -> dict[str, Any]:
        return {**self.facts(), "name": self.name, "cost_per_hour": self.cost_per_hour}

    def describe(self) -> str:
        """One line, such as `cuda, 8 x NVIDIA H100 (sm_90), torch 2.13.0`."""
        parts = [self.platform]
        if self.gpus:
            kind = f"virtual GPU{'s' * (self.gpus > 1)} on" if self.virtual_gpus else "x"
            parts.append(
                f"{self.gpus} {kind} {self.gpu_name or 'GPU'}" + (f" ({self.arch})" if self.arch else "")
            )
        if self.torch:
            parts.append(f"torch {self.torch}")
        text = ", ".join(parts)
        return f"{text} (assumed from {self.name}, not detected)" if self.assumed else text


_NOT_FACTS = ("name", "cost_per_hour", "exclusive_gpus", "versions")
FACTS = tuple(each.name for each in fields(Machine) if each.name not in _NOT_FACTS)


def told_apart(machines: Sequence[Machine]) -> list[str]:
    """Each one's description. Machines that share it also get the facts in which they differ."""

    def describe(machine: Machine) -> str:
        twins = [each.facts() for each in machines if each.describe() == machine.describe()]
        own = [
            f"{fact} {value}"
            for fact, value in machine.facts().items()
            if any(twin[fact] != value for twin in twins)
        ]
        return ", ".join((machine.describe(), *own))

    return [describe(machine) for machine in machines]


def can_have_virtual_gpus(machine: Machine) -> bool:
    return machine.platform == "cuda" and machine.gpus > 0
