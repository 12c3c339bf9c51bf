"""Exit codes, and the errors that end a command with a message instead of a traceback."""

from enum import IntEnum


class ExitCode(IntEnum):
    """The exit code of a command."""

    OK = 0
    FAILED = 1
    """A test failed or did not run, or a check found something."""
    BAD_INPUT = 2
    CANNOT_RUN = 3
    """The machine or the environment kept the command from its work."""
    NOTHING_SELECTED = 5
    INTERRUPTED = 130


class DisttestError(Exception):
    """The base of all errors that disttest reports with a message."""

    exit_code = ExitCode.CANNOT_RUN


class InputError(DisttestError):
    """A wrong flag or file, with exit code 2. The message names the place and the cause."""

    exit_code = ExitCode.BAD_INPUT


class CannotRun(DisttestError):
    """The input is fine, but the machine is not: a broken driver, a full disk. The exit code is 3."""


class NothingSelected(DisttestError):
    """No test was selected. The exit code is 5."""

    exit_code = ExitCode.NOTHING_SELECTED


class RunStopped(CannotRun):
    """A test or a hook called `pytest.exit`. Every planned test has its result all the same."""
