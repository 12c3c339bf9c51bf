"""What makes a process a template: it forks on request, and reports how each fork ended."""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from disttest.system import processes
from disttest.worker.agent import agent
from disttest.worker.exiting import flush_streams
from disttest.worker.wire import Channel, Message

Refusal = Callable[[Message], str]

# `-c` and not `-m`, which would let the current folder shadow torch.
_BOOT = (
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; import disttest; del sys.path[0]; "
    "from disttest.worker.main import main; main()"
)


def interpreter_command(request_fd: int) -> list[str]:
    """Starts a new interpreter that reads its request from `request_fd`."""
    return [sys.executable, "-c", _BOOT, str(Path(__file__).parents[2]), str(request_fd)]


def serve(listener_fd: int, refusal: Refusal = lambda request: "", **ready: Any) -> Message | None:
    """Return each request in a new fork. In the template itself, return None when the runner lets go.

    `refusal` gives the reason why a request cannot be served from here, if there is one.
    """
    assert agent.channel is not None
    listener = socket.socket(fileno=listener_fd)
    listener.settimeout(None)
    wake, into_wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeup = signal.set_wakeup_fd(into_wake, warn_on_full_buffer=False)
    callers: dict[int, Channel] = {}
    poll = select.poll()
    for fd in (listener_fd, wake, agent.channel.fileno()):
        poll.register(fd, select.POLLIN)
    flush_streams()
    # The collector would touch, and so copy, every page of every fork.
    gc.freeze()
    agent.tell("ready", residents=processes.children(os.getpid()), **ready)
    try:
        while True:
            readable = {fd for fd, _ in poll.poll()}
            if agent.channel.fileno() in readable:
                return None
            if wake in readable:
                os.read(wake, 4096)
                for pid, code in processes.reap():
                    if pid in callers:
                        _reply_and_close(callers.pop(pid), {"exit": code})
            if listener_fd in readable:
                caller = Channel(listener.accept()[0])
                if request := _fork(caller, callers, refusal):
                    return request
    finally:
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL if on_child is None else on_child)
        listener.close()
        for caller in callers.values():
            caller.close()
        os.close(wake)
        os.close(into_wake)


def _fork(caller: Channel, callers: dict[int, Channel], refusal: Refusal) -> Message | None:
    request = caller.receive()
    if request is None:
        caller.close()
        return None
    try:
        reason = refusal(request)
        pid = -1 if reason else os.fork()
    except OSError as error:
        reason, pid = f"cannot fork: {error.strerror}", -1
    if pid == 0:
        caller.close()
        return request
    for fd in request["fds"]:
        os.close(fd)
    if reason:
        _reply_and_close(caller, {"refused": reason})
    else:
        callers[pid] = caller
        with contextlib.suppress(OSError):
            caller.send({"pid": pid})
    return None


def _reply_and_close(caller: Channel, message: Message) -> None:
    with contextlib.suppress(OSError):
        caller.send(message)
    caller.close()
