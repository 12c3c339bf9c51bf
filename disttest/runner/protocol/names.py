"""The names on which the runner and its workers agree: of processes, signals, variables and files."""

import os
import signal
import sys
from dataclasses import dataclass
from typing import Literal

STACK_SIGNAL = signal.SIGRTMIN + 9
"""A real-time signal, since tests and torch use SIGUSR1 and SIGUSR2 themselves."""
INTERRUPT_SIGNAL = signal.SIGRTMIN + 10
"""Interrupts a session as Ctrl-C does pytest, even where SIGINT is ignored."""
STUCK_SIGNAL = signal.SIGRTMIN + 11
"""For the user's own pytest, where native code keeps it from noticing the interrupt."""
ANSWERING_THREAD = "disttest"
"""The kernel's name for the thread that answers the runner while a worker's main thread is blocked."""
FOR_SNAPSHOT, FOR_GLIMPSE = b"?", b"!"
"""What the runner asks that thread."""
MOST_INTERRUPTS = 3
"""How often a hung test of that pytest is interrupted. At the last time, pytest gives it up."""
STACKS_VARIABLE = "DISTTEST_STACKS"
"""Names the folder for the stacks of the Python programs that a test runs."""
MOVED_VARIABLE = "DISTTEST_MOVED"
"""Under `bisect`, tells every Python from where to import the project."""
WORKER_VARIABLE = "PYTEST_XDIST_WORKER"
OPTIONS_VARIABLE = "DISTTEST_PYTHON_OPTIONS"
"""Options for the interpreters that run a suite's tests, such as `-bb`."""
RUN_VARIABLE = "DISTTEST_RUN"
BACKEND_VARIABLE = "DISTTEST_BACKEND"
SHARING_MARKS = frozenset({"dependency", "depends", "incremental"})
"""The plugins behind these marks keep each test's outcome in the process, for later tests to skip by."""
PACKAGE = os.path.abspath(f"{__file__}/../../..")
WORKER = f"{PACKAGE}/runner/worker"
SITECUSTOMIZE_FOLDER = f"{WORKER}/launchers/programs"

# `-c` and not `-m`, which would let the current folder shadow torch.
_BOOT = (
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; import disttest; del sys.path[0]; "
    "from {} import main; main()"
)
_WORKER_MAIN = "disttest.runner.worker.main"


@dataclass(frozen=True)
class ProcessId:
    role: Literal["main", "rank", "helper", "launcher", "other"]
    """`main` is the process of a test that starts its own ranks. A helper serves a pool or a data loader.
    A launcher is a torchrun that the test has started."""
    rank: int = 0
    """Its number. Helpers are numbered separately from ranks."""
    node: int = 0
    started_by: "ProcessId | None" = None
    """Its parent, unless that is the test's main process."""
    label: str = ""
    """The name of a process with the role `other`."""

    @property
    def name(self) -> str:
        names = {"main": "main", "launcher": "torchrun", "other": self.label}
        own = names.get(self.role, f"{self.role} {self.rank}")
        return f"{own} of {self.started_by.name}" if self.started_by else own

    @property
    def is_rank(self) -> bool:
        """One of the test's own ranks, and not a process that one of them started."""
        return self.role == "rank" and self.started_by is None

    @property
    def interpreter(self) -> int:
        """Which of the two interpreters it is a fork of: A B B A B A A B, by the parity of the rank's bits.

        So the neighbours along every axis of a mesh differ in their hash seed and their addresses.
        """
        return self.rank.bit_count() % 2

    @classmethod
    def other(cls, label: str) -> "ProcessId":
        return cls("other", label=label)


MAIN = ProcessId("main")


def python_calling(module: str) -> list[str]:
    """Starts a new interpreter that calls the `main` of that module of ours."""
    return [sys.executable, "-c", _BOOT.format(module), os.path.dirname(PACKAGE)]


def interpreter_command(request_fd: int) -> list[str]:
    """Starts a new interpreter that reads its request from `request_fd`."""
    python, *words = python_calling(_WORKER_MAIN)
    return [python, *os.environ.get(OPTIONS_VARIABLE, "").split(), *words, str(request_fd)]


def is_worker_command(command_line: str) -> bool:
    return _BOOT.format(_WORKER_MAIN) in command_line


def stack_file(folder: str, pid: int) -> str:
    return f"{folder}/stack-{pid}"


def trial_file(folder: str) -> str:
    """It exists while an attempt has delays, or learns where they can go."""
    return f"{folder}/trial"


def server_socket(scratch: str) -> str:
    return f"{scratch}/socket"


def template_socket(folder: str) -> str:
    return f"{folder}/fork"
