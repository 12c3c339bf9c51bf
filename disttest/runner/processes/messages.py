"""What the runner hears from a group of processes."""

from dataclasses import dataclass

from disttest.runner.protocol.events import Event
from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.requests import Refused, Reply, StartFrom, StartRequest
from disttest.runner.protocol.wire import Channel


@dataclass(frozen=True)
class Received:
    pid: int
    event: Event


@dataclass(frozen=True)
class Disconnected:
    """The process has closed its connection, usually by exiting."""

    pid: int


@dataclass(frozen=True)
class Replied:
    """A template's reply about a process that we asked it for. None: the template itself has died."""

    process: ProcessId
    reply: Reply | None


@dataclass(frozen=True)
class StartRequested:
    """The test asks where to start a process. Whoever takes this closes the channel."""

    request: StartRequest
    channel: Channel[StartFrom | Refused, StartRequest]


Message = Received | Disconnected | Replied | StartRequested
