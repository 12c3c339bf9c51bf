"""Who a process is."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ProcessId:
    role: Literal["main", "rank", "helper", "launcher", "other"]
    """`main` is the process of a test that starts its own ranks. A helper serves a pool or a data loader.
    A launcher is a torchrun that the test has started."""
    rank: int = 0
    """Its number. Helpers are numbered separately from ranks."""
    node: int = 0
    started_by: "ProcessId | None" = None
    """Its parent, unless that is the test's main process."""
    label: str = ""
    """The name of a process with the role `other`."""

    @property
    def name(self) -> str:
        names = {"main": "main", "launcher": "torchrun", "other": self.label}
        own = names.get(self.role, f"{self.role} {self.rank}")
        return f"{own} of {self.started_by.name}" if self.started_by else own

    @property
    def is_rank(self) -> bool:
        """One of the test's own ranks, and not a process that one of them started."""
        return self.role == "rank" and self.started_by is None

    @property
    def interpreter(self) -> int:
        """Which of the two interpreters it is a fork of: A B B A B A A B, by the parity of the rank's bits.

        So the neighbours along every axis of a mesh differ in their hash seed and their addresses.
        """
        return self.rank.bit_count() % 2

    @classmethod
    def other(cls, label: str) -> "ProcessId":
        return cls("other", label=label)


MAIN = ProcessId("main")
