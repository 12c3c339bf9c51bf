"""A worker's connection to the runner: events, output, and stacks on demand."""

import contextlib
import faulthandler
import os
import sys
import threading
from collections.abc import Callable, Sequence

from disttest.runner.protocol.events import Captures, Event, Glimpse, Hello, Snapshot
from disttest.runner.protocol.names import (
    ANSWERING_THREAD,
    FOR_GLIMPSE,
    MAIN,
    STACK_SIGNAL,
    ProcessId,
    stack_file,
)
from disttest.runner.protocol.requests import Address, Context, Order
from disttest.runner.protocol.wire import Channel
from disttest.runner.system import processes
from disttest.runner.worker.compat import cpython


class Agent:
    """Owns the channel and the stack file of its process. A fork has no channel until it attaches."""

    def __init__(self) -> None:
        self.channel: Channel[Event, Order] | None = None
        self.context = Context(Address("", 0, ""))
        self.process = MAIN
        self.outputs: set[int] = set()
        """The inodes of our pipe, and of the files in which pytest captures."""
        self.attach_later: Callable[[], None] | None = None
        """Called before the first event, by a process that may never have one."""
        self._runner = 0
        self._stacks = -1
        self._questions = -1
        self._answering = False
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._after_fork)

    def attach(
        self,
        context: Context,
        process: ProcessId,
        *,
        streams: Sequence[int] = (1, 2),
        token: str = "",
        serves_class: bool = False,
        own_pytest: int = 0,
    ) -> None:
        """Announce this process, and send `streams` to the runner from now on. A child has a `token`.

        `own_pytest` is the pid of the user's pytest, which keeps its own handler for crashes.
        """
        self.context, self.process = context, process
        self.channel = Channel.connect(context.address.server)
        self._runner = self.channel.peer()[0]
        processes.allow_tracing_by(self._runner)
        output, into_output = os.pipe()
        self._questions, ask = os.pipe()
        self.outputs = {os.fstat(into_output).st_ino}
        if not own_pytest:
            self.watch_stacks()
        hello = Hello(context.address.inbox, process, own_pytest or os.getpid(), token, serves_class)
        self.channel.send(hello, [output, ask])
        for stream in streams:
            os.dup2(into_output, stream)
        for fd in (output, into_output, ask):
            os.close(fd)
        # A rank that is killed must not take its last lines with it.
        with contextlib.suppress(AttributeError, ValueError):
            if not own_pytest:
                sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def watch_stacks(self) -> None:
        """Have a crash or `STACK_SIGNAL` write our stack to a file, even while native code holds the GIL."""
        previous = self._stacks
        path = stack_file(self.context.address.folder, os.getpid())
        self._stacks = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.enable(self._stacks)
        faulthandler.register(STACK_SIGNAL, self._stacks)
        if previous >= 0:
            os.close(previous)

    def share_captures(self, fds: Sequence[int]) -> None:
        self.outputs.update(os.fstat(fd).st_ino for fd in fds)
        self.tell(Captures(), fds)

    def is_our_output(self, fd: int) -> bool:
        """False where the test has redirected `fd`, as `capfd` does."""
        try:
            return os.fstat(fd).st_ino in self.outputs
        except OSError:
            return True

    def tell(self, event: Event, fds: Sequence[int] = ()) -> None:
        # The runner may have given up on us already.
        with self._lock, contextlib.suppress(OSError):
            attach, self.attach_later = self.attach_later, None
            if attach is not None:
                attach()
            if self.channel is not None:
                self.channel.send(event, fds)

    def listen(self) -> Order | None:
        """The runner's next order, or None once it has hung up."""
        return self.channel.receive() if self.channel else None

    def take_fds(self) -> list[int]:
        return self.channel.take_fds() if self.channel else []

    def answer_with(self, snapshot: Callable[[bool], Snapshot]) -> None:
        """Let the runner ask while the main thread is blocked. `snapshot` hears if the test is over."""
        if self.channel is None or self._answering:
            return
        self._answering = True

        def answer() -> None:
            processes.name_this_thread(ANSWERING_THREAD)
            with contextlib.suppress(OSError):
                while question := os.read(self._questions, 1):
                    if question == FOR_GLIMPSE:
                        self.tell(Glimpse(cpython.frames_of_threads(), snapshot(False)))
                    else:
                        self.tell(snapshot(True))

        cpython.start_uncounted_thread(answer)

    def detach(self) -> None:
        """Go on as a process that the runner does not know, and whose children it does not watch."""
        self.context = Context(Address("", 0, ""))
        self._after_fork()

    def _after_fork(self) -> None:
        """Drop the connection, which belongs to the parent."""
        if self.channel is not None:
            with contextlib.suppress(OSError):
                self.channel.close()
                os.close(self._questions)
        self.channel, self._answering, self._lock = None, False, threading.RLock()
        self.attach_later = None
        # A template's forks attach by themselves; a test's own forks still get their stacks shown.
        if self.context.in_test:
            processes.allow_tracing_by(self._runner)
            with contextlib.suppress(OSError):
                self.watch_stacks()


agent = Agent()
