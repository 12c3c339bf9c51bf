"""How a worker's interpreter is started and recognised, and the signals and variables that it knows."""

import os
import signal
import sys

STACK_SIGNAL = signal.SIGRTMIN + 9
"""A real-time signal, since tests and torch use SIGUSR1 and SIGUSR2 themselves."""
INTERRUPT_SIGNAL = signal.SIGRTMIN + 10
"""Interrupts a session as Ctrl-C does pytest, even where SIGINT is ignored."""
STACKS_VARIABLE = "DISTTEST_STACKS"
"""Names the folder for the stacks of the Python programs that a test runs."""
WORKER_VARIABLE = "PYTEST_XDIST_WORKER"
RUN_VARIABLE = "DISTTEST_RUN"
BACKEND_VARIABLE = "DISTTEST_BACKEND"
PACKAGE = os.path.abspath(f"{__file__}/../../..")
WORKER = f"{PACKAGE}/runner/worker"
SITECUSTOMIZE_FOLDER = f"{WORKER}/launchers/programs"

# `-c` and not `-m`, which would let the current folder shadow torch.
_BOOT = (
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; import disttest; del sys.path[0]; "
    "from disttest.runner.worker.main import main; main()"
)


def interpreter_command(request_fd: int) -> list[str]:
    """Starts a new interpreter that reads its request from `request_fd`."""
    return [sys.executable, "-c", _BOOT, os.path.dirname(PACKAGE), str(request_fd)]


def is_worker_command(command_line: str) -> bool:
    return _BOOT in command_line


def stack_file(folder: str, pid: int) -> str:
    return f"{folder}/stack-{pid}"


def template_socket(folder: str) -> str:
    return f"{folder}/fork"
