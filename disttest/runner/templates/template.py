"""The runner's handle on one template, or on another process that only answers."""

import time
from typing import TypeVar

from disttest.core.result import Attempt
from disttest.core.suite import Settings
from disttest.runner.attempt import diagnosis
from disttest.runner.attempt.process import Process
from disttest.runner.attempt.verdict import judge
from disttest.runner.processes.messages import Message, Received, Replied
from disttest.runner.processes.server import Connection, Server
from disttest.runner.protocol.events import Event, Hello, Ready
from disttest.runner.protocol.identity import MAIN
from disttest.runner.protocol.imports import Imported
from disttest.runner.protocol.launch import stack_file, template_socket
from disttest.runner.protocol.requests import Exited, Fork, Forked
from disttest.runner.protocol.wire import listen
from disttest.runner.system import processes

_Event = TypeVar("_Event", bound=Event)


class Template:
    """Owns an inbox, whose first connection is the process's own, and the path at which it listens."""

    def __init__(self, server: Server) -> None:
        self.inbox = server.open()
        self.address = self.inbox.address
        self.socket = template_socket(self.address.folder)
        self.pid = 0
        self.ended = False
        self.exit_code: int | None = None
        """None while it runs, and where it ended because its parent did."""
        self._server = server
        self._parent = 0
        self._earlier_children: set[int] = set()

    @property
    def connection(self) -> Connection | None:
        return self.inbox.connections[0] if self.inbox.connections else None

    @property
    def alive(self) -> bool:
        return bool(
            self.connection
            and self.connection.ready
            and not self.connection.ready.unfit
            and not self.connection.closed
        )

    @property
    def imported(self) -> Imported:
        return self.connection.ready.imported if self.connection and self.connection.ready else Imported()

    def fork_from(self, parent: "Template", fork: Fork) -> None:
        self._parent, self._earlier_children = parent.pid, set(processes.children(parent.pid))
        with listen(self.socket) as listener:
            self._server.fork(parent.socket, fork, MAIN, self.inbox, [listener.fileno()])

    def possible_pids(self) -> set[int]:
        """The pids that may be this template's. Until we are told, that is any new child of its parent."""
        if not self.connection:
            self._server.drain(self.inbox)
        if self.connection:
            return set() if self.connection.closed else {self.connection.pid}
        for message in self.inbox.messages:
            self._note(message)
        if self.ended or not self._parent:
            return set()
        return {self.pid} if self.pid else set(processes.children(self._parent)) - self._earlier_children

    async def wait_for(self, kind: type[_Event], timeout: float) -> _Event | None:
        """The next event of that kind, or None if the process ends or the time passes first."""
        deadline = time.monotonic() + timeout
        while (self.inbox.messages or not self.ended) and (message := await self.inbox.next(deadline)):
            self._note(message)
            if isinstance(message, Received) and isinstance(message.event, kind):
                return message.event
        return None

    async def becomes_ready(self, timeout: float) -> bool:
        return await self.wait_for(Ready, timeout) is not None

    def _note(self, message: Message) -> None:
        match message:
            case Replied(_, Forked(pid)) | Received(pid, Hello()):
                self.pid = self.pid or pid
            case Replied(_, reply):
                self.ended, self.exit_code = True, reply.code if isinstance(reply, Exited) else None

    async def explain(self, timeout: float) -> Attempt:
        """Why it did not become ready in that time."""
        process = Process(MAIN, self.pid, launched=True, exit_code=self.exit_code)
        dump = stack_file(self.address.folder, self.pid)
        if self.ended:
            process.crash_dump = diagnosis.read_dump(dump)
            return judge([process], Settings())
        process.stack = (await diagnosis.take_stacks({self.pid: dump})).get(self.pid) if self.pid else None
        return judge([process], Settings(), f"timed out after {timeout:g} s in import")

    def output(self) -> str:
        self._server.drain(self.inbox)
        return self.connection.output.take() if self.connection else ""
