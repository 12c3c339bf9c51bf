"""What can happen to a test, and what its state machine can ask for in return."""

from collections.abc import Mapping
from dataclasses import dataclass

from disttest.runner.attempt.stacks import Stack
from disttest.runner.processes.messages import Message
from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.requests import Leave, Order, RunTests


@dataclass(frozen=True)
class Tick:
    """Only time has passed."""


@dataclass(frozen=True)
class NextFile:
    """A session begins to import a file that has a time limit of its own."""

    limit: float


@dataclass(frozen=True)
class Begin:
    order: RunTests | None
    """None where the session has begun the test by itself, as the next of an earlier order."""


@dataclass(frozen=True)
class Release:
    """No test follows in these processes."""

    order: Leave


@dataclass(frozen=True)
class CaughtUp:
    """All that the processes had sent has been taken in."""


@dataclass(frozen=True)
class TerminalLent:
    pass


@dataclass(frozen=True)
class Found:
    """A process that was still there when the test was ended."""

    id: ProcessId
    stack: Stack
    frozen: bool


@dataclass(frozen=True)
class Examined:
    found: Mapping[int, Found]


@dataclass(frozen=True)
class CleanedUp:
    """No process of the test is left."""


Input = Message | Tick | NextFile | Begin | Release | CaughtUp | TerminalLent | Examined | CleanedUp


@dataclass(frozen=True)
class Send:
    pid: int
    order: Order


@dataclass(frozen=True)
class WarnSlow:
    seconds: float
    limit: float


@dataclass(frozen=True)
class OfferTerminal:
    """Answered by `TerminalLent`, or by the process's `ReturnsTerminal` where there is none."""

    pid: int


@dataclass(frozen=True)
class CatchUp:
    """Take in all that the processes have sent, after a pause. Answered by `CaughtUp`."""

    pause: float = 0.0


@dataclass(frozen=True)
class Examine:
    """Take the stacks of all that still runs. Answered by `Examined`."""


@dataclass(frozen=True)
class CleanUp:
    """End every process that is left. Answered by `CleanedUp`."""

    name_leaks: bool


@dataclass(frozen=True)
class StartOver:
    """A template has died or would differ from a new interpreter, so the attempt says nothing."""

    reason: str


Action = Send | WarnSlow | OfferTerminal | CatchUp | Examine | CleanUp | StartOver
