"""What makes a process a template: it forks on request, and reports how each fork ended."""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable
from time import sleep

from disttest.runner.protocol.events import Ready
from disttest.runner.protocol.imports import Imported
from disttest.runner.protocol.requests import Boot, Exited, Fork, Forked, Refused, Reply
from disttest.runner.protocol.wire import Channel
from disttest.runner.system import processes
from disttest.runner.system.inheritance import Inherited
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat.torch import renew_thread_pool
from disttest.runner.worker.exiting import freeze
from disttest.runner.worker.templates import environment, files, randomness

_Caller = Channel[Reply, Fork]
_inherited: list[Inherited] = []
"""What this process has last taken on. An import may have changed it since, as it would in a new one."""


def serve(
    listener_fd: int, imported: Imported | None = None, when_ready: Callable[[], None] = lambda: None
) -> Boot | None:
    """Fork for each request, and return it in the fork. The template returns None when it is to stop."""
    assert agent.channel is not None
    # Otherwise a template that a signal has stopped would never see that the runner has gone.
    processes.signal_when_orphaned()
    listener = socket.socket(fileno=listener_fd)
    listener.settimeout(None)
    wake, into_wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeup = signal.set_wakeup_fd(into_wake, warn_on_full_buffer=False)
    callers: dict[int, _Caller] = {}
    poll = select.poll()
    for fd in (listener_fd, wake, agent.channel.fileno()):
        poll.register(fd, select.POLLIN)
    freeze()
    agent.tell(Ready(tuple(processes.children(os.getpid())), imported or Imported()))
    when_ready()
    try:
        while True:
            readable = {fd for fd, _ in poll.poll()}
            if agent.channel.fileno() in readable:
                return None
            if wake in readable:
                os.read(wake, 4096)
                for pid, code in processes.reap():
                    if pid in callers:
                        _reply_and_close(callers.pop(pid), Exited(code))
            if listener_fd in readable and (request := _fork(Channel(listener.accept()[0]), callers)):
                return request
    finally:
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL if on_child is None else on_child)
        listener.close()
        for caller in callers.values():
            caller.close()
        os.close(wake)
        os.close(into_wake)


def take_on(fork: Fork) -> None:
    """Give a fork what a new interpreter would have from its caller, and what it would have for itself."""
    if fork.environment is not None:
        environment.start_with(fork.environment)
    environment.change(fork.changes)
    if fork.inherited and [fork.inherited] != _inherited:
        _inherited[:] = [fork.inherited]
        fork.inherited.apply()
    files.reopen()
    randomness.reseed()
    renew_thread_pool()


def reported_exit(channel: Channel[Fork, Reply], pid: int) -> int | None:
    """For the caller of a fork: its exit code. Like a real child, it has one as soon as it has ended.

    It only peeks, and so needs no lock, on which a test's signal handler could wait for its own thread.
    """
    try:
        while (reply := channel.peek()) is None and not processes.is_alive(pid):
            sleep(0.001)  # Its template is about to tell.
        return reply.code if isinstance(reply, Exited) else None
    except EOFError:
        return 255  # The template died; the runner sees that too, and starts over.


def _fork(caller: _Caller, callers: dict[int, _Caller]) -> Boot | None:
    try:
        fork = caller.receive()
        reason = "" if fork else "no request came"
        pid = -1 if reason else os.fork()
    except OSError as error:
        fork, reason, pid = None, f"cannot fork: {error.strerror}", -1
    fds = tuple(caller.take_fds())
    if fork and pid == 0:
        caller.close()
        return Boot(fork, fds)
    for fd in fds:
        os.close(fd)
    if reason:
        _reply_and_close(caller, Refused(reason))
    else:
        callers[pid] = caller
        with contextlib.suppress(OSError):
            caller.send(Forked(pid))
    return None


def _reply_and_close(caller: _Caller, reply: Reply) -> None:
    with contextlib.suppress(OSError):
        caller.send(reply)
    caller.close()
