"""Exit codes, and the errors that end a command with a message instead of a traceback."""

import re
from collections.abc import Sequence
from enum import IntEnum

from disttest.core.pytest_options import USUAL
from disttest.core.text import nearest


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


class UnknownOption(InputError):
    """The message ends with the nearest of the `known` names."""

    def __init__(self, refusal: str, name: str, known: Sequence[str]) -> None:
        super().__init__(refusal, name, known)
        self.refusal, self.name, self.known = refusal, name, known

    def __str__(self) -> str:
        if self.name in USUAL:
            return f"{self.refusal}; pytest has not loaded the plugin that adds {self.name}"
        # Dashes would make all names look alike.
        names = {each.lstrip("-"): each for each in self.known if each.startswith("--")}
        close = nearest(self.name.lstrip("-"), names)
        return self.refusal + (f"; did you mean {names[close]}?" if close else "")


def refusal_by_pytest(start: str, complaint: str, known: Sequence[str]) -> InputError:
    """For pytest's complaint about its arguments. `known` has the names of its options."""
    unknown = re.match(r"unrecognized arguments: (-[^\s=]+)", complaint)
    message = f"{start}: {complaint}"
    return UnknownOption(message, unknown[1], known) if unknown else InputError(message)


class CannotRun(DisttestError):
    """The input is fine, but the machine is not: a broken driver, a full disk. The exit code is 3."""


class NothingSelected(DisttestError):
    """No test was selected. The exit code is 5."""

    exit_code = ExitCode.NOTHING_SELECTED


class RunStopped(CannotRun):
    """A test or a hook called `pytest.exit`. Every planned test has its result all the same."""
