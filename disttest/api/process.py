"""A run in an interpreter of its own.

A run takes over signals, limits, the current folder and an event loop, and waits for any child. None of
that may happen to the caller, who may also be in a thread or in a running loop.

One socket carries the request and the answer. When the caller closes it or dies, the run is interrupted.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from disttest.core.errors import CannotRun, DisttestError
from disttest.report.streams import guard_streams
from disttest.runner.spec import CompletedRun, Invocation, RunSpec

_CHILD = "from disttest.api.process import serve; serve()"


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
                [sys.executable, "-c", _CHILD, str(theirs.fileno())],
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        try:
            ours.sendall(pickle.dumps((spec, call)), socket.MSG_NOSIGNAL)
            with ours.makefile("rb") as file:
                answer: CompletedRun | BaseException | None = pickle.load(file)
        except (ConnectionError, EOFError, pickle.UnpicklingError):
            answer = None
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


def serve() -> None:
    """The child's whole life: it takes a request from the socket, runs it, and answers."""
    # What the calling thread blocks or ignores is inherited, and would reach the tests too.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    guard_streams()
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    channel.settimeout(None)
    with channel.makefile("rb") as file:
        spec, call = pickle.load(file)
    answered = threading.Event()
    threading.Thread(target=_stop_with_caller, args=(channel, answered), daemon=True).start()
    answer = _answer(spec, call)
    answered.set()
    with suppress(ConnectionError):
        channel.sendall(pickle.dumps(answer))


def _answer(spec: RunSpec, call: Invocation) -> CompletedRun | BaseException:
    from disttest.cli.run import run_tests  # With all of the runner, which the caller does not need.

    try:
        finished = run_tests(spec, call)
    except (DisttestError, KeyboardInterrupt) as error:
        return error
    except OSError as error:
        return CannotRun(str(error))
    except Exception:
        return RuntimeError(f"disttest failed in the process of the run:\n{traceback.format_exc()}")
    return finished._replace(folder=finished.folder.absolute())


def _stop_with_caller(channel: socket.socket, answered: threading.Event) -> None:
    with suppress(ConnectionError):
        channel.recv(1)
    if not answered.is_set():
        os.kill(os.getpid(), signal.SIGTERM)
