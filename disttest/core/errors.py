"""Exit codes, and the errors that end a command with a message instead of a traceback."""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    CANNOT_RUN = 3
    NOTHING_SELECTED = 5
    INTERRUPTED = 130


class DisttestError(Exception):
    exit_code = ExitCode.CANNOT_RUN


class InputError(DisttestError):
    """A wrong flag or file. The message names the place and the cause."""

    exit_code = ExitCode.BAD_INPUT


class CannotRun(DisttestError):
    """The input is fine, but the machine is not: a broken driver, a full disk."""


class NothingSelected(DisttestError):
    exit_code = ExitCode.NOTHING_SELECTED


class RunStopped(CannotRun):
    """A test or a hook called `pytest.exit`. Every planned test has its result all the same."""
