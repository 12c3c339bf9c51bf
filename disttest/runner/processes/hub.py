"""The runner's end of every worker's line. It never blocks on a worker, which may be stopped or stuck."""

import asyncio
import contextlib
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from disttest.runner.attempt.inputs import Gone, News, Replied, Told, Wanted
from disttest.runner.processes.output import KEPT_BYTES, Output
from disttest.runner.protocol.events import Captures, Event, Hello, Ready
from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.requests import Address, Fork, Forked, Order, Reply, Want
from disttest.runner.protocol.wire import Channel, listen

_CHUNK = 1 << 18


class Line:
    """The connection to one worker. It owns the channel and two pipes: for output, and for questions."""

    def __init__(
        self, channel: Channel[Order, Event], hello: Hello, output_fd: int, question_fd: int
    ) -> None:
        self.channel = channel
        self.hello = hello
        self.pid = hello.pid
        self.output = Output()
        self.output_fd: int | None = output_fd
        self.question_fd: int | None = question_fd
        self.ready: Ready | None = None
        """Set while it serves as a template."""
        self.captures: list[int] = []
        """The files in which its pytest captures output."""
        os.set_blocking(output_fd, False)
        os.set_blocking(question_fd, False)

    @property
    def gone(self) -> bool:
        return self.channel.ended

    def send(self, order: Order, fds: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # Its end is reported as news.
            self.channel.send(order, fds)

    def captured(self) -> str:
        """What pytest has captured and not yet read."""
        ends = (os.pread(fd, KEPT_BYTES, max(0, os.fstat(fd).st_size - KEPT_BYTES)) for fd in self.captures)
        return b"".join(ends).decode(errors="replace")

    def ask_for_snapshot(self) -> None:
        if self.question_fd is not None:
            with contextlib.suppress(OSError):
                os.write(self.question_fd, b"?")

    def stop_asking(self) -> None:
        if self.question_fd is not None:
            os.close(self.question_fd)
            self.question_fd = None


class Inbox:
    """The lines of a group of processes, and their news in order. All that one said precedes its exit."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.lines: list[Line] = []
        self.news: deque[News] = deque()
        self.forks: list[Channel[Fork, Reply]] = []
        self.on_hello: Callable[[Line], None] = lambda line: None
        self.on_gone: Callable[[], object] = lambda: None
        self._waiter: asyncio.Future[None] | None = None

    def line(self, pid: int) -> Line | None:
        return next((line for line in reversed(self.lines) if line.pid == pid), None)

    def post(self, news: News) -> None:
        self.news.append(news)
        self._wake()

    async def next(self, deadline: float) -> News | None:
        """None once the monotonic clock passes `deadline`."""
        if not self.news:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(deadline - time.monotonic(), self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self.news.popleft() if self.news else None

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Hub:
    """Owns the listening socket and every open inbox. A worker whose inbox has closed is hung up on."""

    def __init__(self, loop: asyncio.AbstractEventLoop, scratch: str) -> None:
        self._scratch = scratch
        self._path = f"{scratch}/hub"
        self._loop = loop
        self._listener = listen(self._path)
        self._listener.setblocking(False)
        self._inboxes: dict[int, Inbox] = {}
        self._strangers: set[Channel[Any, Any]] = set()
        self._keys = itertools.count()
        loop.add_reader(self._listener, self._accept)

    def open(self) -> Inbox:
        """With a new folder, which is the caller's to remove."""
        key = next(self._keys)
        inbox = self._inboxes[key] = Inbox(Address(self._path, key, f"{self._scratch}/{key}"))
        os.mkdir(inbox.address.folder)
        return inbox

    def templates(self) -> list[int]:
        lines = (line for inbox in self._inboxes.values() for line in inbox.lines)
        return [line.pid for line in lines if line.ready and not line.gone]

    def fork(
        self, template: str, fork: Fork, process: ProcessId, inbox: Inbox, fds: Sequence[int] = ()
    ) -> None:
        """Ask the template that listens at that path. Its replies come as news."""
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
        """Take in all that the group has sent, since news on different lines can overtake each other."""
        self._accept()
        for channel in list(self._strangers):
            self._greet(channel)
        for line in inbox.lines:
            self._read_events(line, inbox)
            for _ in range(8):  # More than a pipe holds; a flood never ends.
                if not self._read_output(line):
                    break

    def dismiss(self, inbox: Inbox, line: Line) -> None:
        inbox.lines.remove(line)
        self._hang_up(line.channel)
        self._close_output(line)
        line.stop_asking()
        while line.captures:
            os.close(line.captures.pop())

    def close(self, inbox: Inbox) -> None:
        """A template takes this as the word to leave."""
        self._inboxes.pop(inbox.address.inbox, None)
        for line in list(inbox.lines):
            self.dismiss(inbox, line)
        while inbox.forks:
            self._hang_up(inbox.forks.pop())
        for news in inbox.news:
            if isinstance(news, Wanted):
                news.channel.close()

    def close_all(self, but: Collection[Inbox] = ()) -> None:
        for inbox in [each for each in self._inboxes.values() if each not in but]:
            self.close(inbox)

    def shut(self) -> None:
        self.close_all()
        while self._strangers:
            self._hang_up(self._strangers.pop())
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()

    def _hang_up(self, channel: Channel[Any, Any]) -> None:
        if channel.fileno() >= 0:
            self._loop.remove_reader(channel)
            channel.close()

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                channel: Channel[Any, Any] = Channel(self._listener.accept()[0])
                self._strangers.add(channel)
                self._loop.add_reader(channel, self._greet, channel)

    def _greet(self, channel: Channel[Any, Any]) -> None:
        hello = channel.receive(wait=False)
        if hello is None and not channel.ended:
            return
        self._strangers.discard(channel)
        if not isinstance(hello, Hello | Want) or (inbox := self._inboxes.get(hello.inbox)) is None:
            self._hang_up(channel)
            return
        for earlier in inbox.lines:  # They may have ended a test before the next one started this process.
            self._read_events(earlier, inbox)
        if isinstance(hello, Want):
            self._loop.remove_reader(channel)
            inbox.post(Wanted(hello, channel))
            return
        output_fd, question_fd = channel.take_fds()
        line = Line(channel, hello, output_fd, question_fd)
        inbox.lines.append(line)
        inbox.on_hello(line)
        inbox.post(Told(line.pid, hello))
        self._loop.add_reader(channel, self._read_events, line, inbox)
        self._loop.add_reader(output_fd, self._read_output, line)

    def _read_events(self, line: Line, inbox: Inbox) -> None:
        if line.gone:
            return
        while event := line.channel.receive(wait=False):
            if isinstance(event, Ready):
                line.ready = event
            elif isinstance(event, Captures):
                line.captures += line.channel.take_fds()
            inbox.post(Told(line.pid, event))
        if line.gone:
            self._hang_up(line.channel)
            line.stop_asking()  # A test may start thousands of processes, one after another.
            inbox.post(Gone(line.pid))
            inbox.on_gone()

    def _read_output(self, line: Line) -> bool:
        if line.output_fd is None:
            return False
        try:
            data = os.read(line.output_fd, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            line.output.add(data)
        else:
            self._close_output(line)
        return bool(data)

    def _close_output(self, line: Line) -> None:
        if line.output_fd is not None:
            self._loop.remove_reader(line.output_fd)
            os.close(line.output_fd)
            line.output_fd = None

    def _read_reply(self, channel: Channel[Fork, Reply], inbox: Inbox, process: ProcessId) -> None:
        reply = channel.receive(wait=False)
        if reply is None and not channel.ended:
            return
        if not isinstance(reply, Forked):
            self._hang_up(channel)
            inbox.forks.remove(channel)
            self.drain(inbox)
        inbox.post(Replied(process, reply))
