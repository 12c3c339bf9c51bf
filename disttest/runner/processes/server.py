"""The socket to which all workers connect. It never blocks on a worker, which may be stopped or stuck."""

import asyncio
import contextlib
import itertools
import os
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from disttest.runner.processes.output import KEPT_BYTES, Output
from disttest.runner.protocol.events import Captures, Event, Glimpse, Hello, Ready
from disttest.runner.protocol.names import FOR_SNAPSHOT, ProcessId
from disttest.runner.protocol.requests import (
    Address,
    Fork,
    Forked,
    Order,
    Refused,
    Reply,
    ShowStacks,
    StartFrom,
    StartRequest,
)
from disttest.runner.protocol.wire import AnyChannel, Channel

_CHUNK = 1 << 18
Echo = Callable[[str, str], None]
"""It is called with the name of a process and the lines that it has just printed."""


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


class Connection:
    """The connection to one worker: a channel, a pipe for its output, and one to ask for a snapshot."""

    def __init__(self, channel: Channel[Order, Event], pid: int, output: Output) -> None:
        output_fd, question_fd = channel.take_fds()
        self.channel = channel
        self.pid = pid
        self.output = output
        self.output_fd = output_fd
        self.question_fd = question_fd
        """Each of the two is -1 once it has been closed."""
        self.ready: Ready | None = None
        """Set while it serves as a template."""
        self.captures: list[int] = []
        """The files in which its pytest captures output."""
        self.glimpse: Glimpse | None = None
        os.set_blocking(output_fd, False)
        os.set_blocking(question_fd, False)

    @property
    def closed(self) -> bool:
        return self.channel.ended

    def send(self, order: Order, fds: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # If the worker has died, a `Disconnected` will say so.
            self.channel.send(order, fds)

    def captured(self) -> str:
        """What pytest has captured and not yet read."""
        ends = (os.pread(fd, KEPT_BYTES, max(0, os.fstat(fd).st_size - KEPT_BYTES)) for fd in self.captures)
        return b"".join(ends).decode(errors="replace")

    def ask(self, question: bytes = FOR_SNAPSHOT) -> None:
        if self.question_fd >= 0:
            with contextlib.suppress(OSError):
                os.write(self.question_fd, question)

    def stop_asking(self) -> None:
        if self.question_fd >= 0:
            os.close(self.question_fd)
            self.question_fd = -1


class Inbox:
    """The connections to a group of processes, and their messages. An exit comes after its events."""

    def __init__(self, address: Address, echo: Echo | None) -> None:
        self.echo = echo
        self.address = address
        self.connections: list[Connection] = []
        self.messages: deque[Message] = deque()
        self.forks: list[Channel[Fork, Reply]] = []
        self.on_close: Callable[[], object] = lambda: None
        self._waiter: asyncio.Future[None] | None = None

    def connection(self, pid: int) -> Connection | None:
        return next((connection for connection in reversed(self.connections) if connection.pid == pid), None)

    def post(self, message: Message) -> None:
        self.messages.append(message)
        self._wake()

    async def next(self, deadline: float) -> Message | None:
        """The next message, or None once the monotonic clock passes `deadline`."""
        if not self.messages:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(deadline - time.monotonic(), self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self.messages.popleft() if self.messages else None

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Server:
    """Owns the listening socket and every open inbox. A worker whose inbox has closed is hung up on."""

    def __init__(self, loop: asyncio.AbstractEventLoop, listener: socket.socket) -> None:
        self.on_unknown_inbox: Callable[[], None] = lambda: None
        """Called before a worker is hung up on for want of its inbox. It may still open that."""
        self.show_stacks: Callable[[bool], Awaitable[str]] | None = None
        """Answers `disttest stacks`. It is told whether to add native frames."""
        self._answering: set[asyncio.Task[None]] = set()
        self._path: str = listener.getsockname()
        self._loop = loop
        self._listener = listener
        self._listener.setblocking(False)
        self._inboxes: dict[int, Inbox] = {}
        self._unidentified: set[AnyChannel] = set()
        self._keys = itertools.count()
        loop.add_reader(self._listener, self._accept)

    def open(self, echo: Echo | None = None, key: int | None = None) -> Inbox:
        """Open an inbox with a folder, which is the caller's to remove. Our own keys count up from 0."""
        key = next(self._keys) if key is None else key
        address = Address(self._path, key, f"{os.path.dirname(self._path)}/{key}")
        inbox = self._inboxes[key] = Inbox(address, echo)
        os.makedirs(address.folder, exist_ok=True)
        return inbox

    def templates(self) -> list[int]:
        connections = (connection for inbox in self._inboxes.values() for connection in inbox.connections)
        return [connection.pid for connection in connections if connection.ready and not connection.closed]

    def fork(
        self, template: str, fork: Fork, process: ProcessId, inbox: Inbox, fds: Sequence[int] = ()
    ) -> None:
        """Ask the template that listens at that path for a fork. Its replies come to `inbox`."""
        try:
            channel: Channel[Fork, Reply] = Channel.connect(template)
        except (FileNotFoundError, ConnectionError):
            inbox.post(Replied(process, None))
            return
        inbox.forks.append(channel)
        with contextlib.suppress(ConnectionError):
            channel.send(fork, fds)
        self._loop.add_reader(channel, self._read_reply, channel, inbox, process)

    def drain(self, inbox: Inbox) -> None:
        """Read all that the group has sent so far, since one connection can overtake another."""
        self._accept()
        for channel in list(self._unidentified):
            self._greet(channel)
        for connection in inbox.connections:
            self._read_events(connection, inbox)
            # Eight chunks are more than a pipe holds. Without a bound, a flood would never end.
            for _ in range(8):
                if not self._read_output(connection):
                    break

    def dismiss(self, inbox: Inbox, connection: Connection) -> None:
        inbox.connections.remove(connection)
        self._hang_up(connection.channel)
        self._close_output(connection)
        connection.stop_asking()
        while connection.captures:
            os.close(connection.captures.pop())

    def close(self, inbox: Inbox) -> None:
        """Hang up on the inbox's processes. A template then exits."""
        self._inboxes.pop(inbox.address.inbox, None)
        for connection in list(inbox.connections):
            self.dismiss(inbox, connection)
        while inbox.forks:
            self._hang_up(inbox.forks.pop())
        for message in inbox.messages:
            if isinstance(message, StartRequested):
                message.channel.close()

    def close_all(self, but: Collection[Inbox] = ()) -> None:
        for inbox in [each for each in self._inboxes.values() if each not in but]:
            self.close(inbox)

    def shut(self) -> None:
        self.close_all()
        while self._unidentified:
            self._hang_up(self._unidentified.pop())
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()

    def _hang_up(self, channel: AnyChannel) -> None:
        if channel.fileno() >= 0:
            self._loop.remove_reader(channel)
            channel.close()

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                channel: AnyChannel = Channel(self._listener.accept()[0])
                self._unidentified.add(channel)
                self._loop.add_reader(channel, self._greet, channel)

    def _greet(self, channel: AnyChannel) -> None:
        hello = channel.receive(wait=False)
        if hello is None and not channel.ended:
            return
        self._unidentified.discard(channel)
        if isinstance(hello, ShowStacks) and self.show_stacks and channel.peer()[1] == os.geteuid():
            self._loop.remove_reader(channel)
            task = self._loop.create_task(self._answer(channel, self.show_stacks, hello))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
            return
        if isinstance(hello, Hello) and hello.inbox not in self._inboxes:
            self.on_unknown_inbox()
        if not isinstance(hello, Hello | StartRequest) or (inbox := self._inboxes.get(hello.inbox)) is None:
            self._hang_up(channel)
            return
        # Read the others first: they may have ended a test before the next started this process.
        for earlier in inbox.connections:
            self._read_events(earlier, inbox)
        if isinstance(hello, StartRequest):
            self._loop.remove_reader(channel)
            inbox.post(StartRequested(hello, channel))
            return
        echo = partial(inbox.echo, hello.process.name) if inbox.echo else None
        connection = Connection(channel, hello.pid, Output(echo))
        inbox.connections.append(connection)
        inbox.post(Received(connection.pid, hello))
        self._loop.add_reader(channel, self._read_events, connection, inbox)
        self._loop.add_reader(connection.output_fd, self._read_output, connection)

    async def _answer(
        self, channel: AnyChannel, show: Callable[[bool], Awaitable[str]], asked: ShowStacks
    ) -> None:
        with contextlib.closing(channel), contextlib.suppress(OSError):
            try:
                text = await show(asked.native)
            except Exception as error:  # A look that fails must not end the run.
                text = f"The stacks could not be taken: {error!r}"
            channel.socket.setblocking(False)
            await self._loop.sock_sendall(channel.socket, text.encode(errors="replace"))  # type: ignore[arg-type]

    def _read_events(self, connection: Connection, inbox: Inbox) -> None:
        if connection.closed:
            return
        while event := connection.channel.receive(wait=False):
            if isinstance(event, Glimpse):
                connection.glimpse = event
                continue
            if isinstance(event, Ready):
                connection.ready = event
            elif isinstance(event, Captures):
                connection.captures += connection.channel.take_fds()
            inbox.post(Received(connection.pid, event))
        if connection.closed:
            self._hang_up(connection.channel)
            connection.stop_asking()  # Free the pipe now, since a test may start thousands of processes.
            inbox.post(Disconnected(connection.pid))
            inbox.on_close()

    def _read_output(self, connection: Connection) -> bool:
        if connection.output_fd < 0:
            return False
        try:
            data = os.read(connection.output_fd, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            connection.output.add(data)
        else:
            self._close_output(connection)
        return bool(data)

    def _close_output(self, connection: Connection) -> None:
        if connection.output_fd >= 0:
            self._loop.remove_reader(connection.output_fd)
            os.close(connection.output_fd)
            connection.output_fd = -1

    def _read_reply(self, channel: Channel[Fork, Reply], inbox: Inbox, process: ProcessId) -> None:
        reply = channel.receive(wait=False)
        if reply is None and not channel.ended:
            return
        if not isinstance(reply, Forked):
            self._hang_up(channel)
            inbox.forks.remove(channel)
            self.drain(inbox)
        inbox.post(Replied(process, reply))
