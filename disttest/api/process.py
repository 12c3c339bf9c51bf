"""A run in an interpreter of its own.

A run takes over signals, limits, the current folder and an event loop, and waits for any child. None of
that may happen to the caller, who may also be in a thread or in a running loop.

One socket carries the request and the answer. When the caller closes it or dies, the run is interrupted.
"""

import pickle
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from disttest.core.errors import CannotRun
from disttest.runner.spec import CompletedRun, Invocation, RunSpec


def run_in_child(spec: RunSpec, call: Invocation, cwd: Path, *, quiet: bool) -> CompletedRun:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # The caller may have given all sockets a timeout.
            ours.settimeout(None)
            output = subprocess.DEVNULL if quiet else None
            child = subprocess.Popen(
                [sys.executable, "-m", "disttest.api.child", str(theirs.fileno())],
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        try:
            answer = _ask(ours, (spec, call))
        finally:
            # After an exception in the caller, this lets the run end its tests and write its report.
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)
            code = child.wait()
    if isinstance(answer, BaseException):
        raise answer
    if answer is None:
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        raise CannotRun(f"the process of the run {how} before the run had ended")
    return answer


def _ask(channel: socket.socket, request: tuple[RunSpec, Invocation]) -> CompletedRun | BaseException | None:
    try:
        channel.sendall(pickle.dumps(request), socket.MSG_NOSIGNAL)
        with channel.makefile("rb") as file:
            answer: CompletedRun | BaseException = pickle.load(file)
    except (ConnectionError, EOFError, pickle.UnpicklingError):
        return None
    return answer
