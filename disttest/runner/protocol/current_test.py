"""The test that the user's own pytest is running, in a file that the runner can read at any time.

A test that starts no process so costs no message, and has a deadline even if it never lets go of the GIL.
Each pytest has a folder, whose name is its negated pid. That is also the key of its inbox.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from disttest.runner.system.clock import monotonic

SET_UP, BODY, TEARDOWN = 1, 2, 3
STARTED = "started"
"""The file that exists once pytest has started any process."""
DEBUGGED = "debugged"
"""The file that exists once a rank of the present test has had the debugger."""
_LAYOUT = struct.Struct("ddB??")


class CurrentTest(NamedTuple):
    began: float = 0.0
    """On the monotonic clock."""
    limit: float = float("inf")
    phase: int = 0
    """0 between tests."""
    may_fail: bool = False
    """It is expected to fail."""
    check_rank_exits: bool = True

    @property
    def is_overdue(self) -> bool:
        return monotonic() >= self.began + self.limit


def folder_of(scratch: str, pid: int) -> str:
    return f"{scratch}/{-pid}"


def pytests_in(scratch: str) -> Iterator[int]:
    return (-int(name) for name in os.listdir(scratch) if name.startswith("-"))


class CurrentTestFile:
    """pytest's side, which makes its folder."""

    def __init__(self, folder: str) -> None:
        os.mkdir(folder)
        with open(f"{folder}/test", "w+b", buffering=0) as file:
            file.write(_LAYOUT.pack(*CurrentTest()))
            self._memory = mmap.mmap(file.fileno(), 0)

    def write(self, test: tuple[float, float, int, bool, bool]) -> None:
        """It takes the fields of a `CurrentTest`, since a plain tuple is quicker to make."""
        self._memory[:] = _LAYOUT.pack(*test)


def read_current_test(folder: str) -> CurrentTest:
    try:
        with open(f"{folder}/test", "rb", buffering=0) as file:
            return CurrentTest(*_LAYOUT.unpack(file.read()))
    except (OSError, struct.error):  # It is being made.
        return CurrentTest()
