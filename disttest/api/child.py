"""The program that `run_in_child` starts: it takes a request from a socket, runs it, and answers."""

import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress

from disttest.cli.run import run_tests
from disttest.core.errors import CannotRun, DisttestError
from disttest.report.streams import guard_streams
from disttest.runner.spec import CompletedRun, Invocation, RunSpec


def main() -> None:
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


if __name__ == "__main__":
    main()
