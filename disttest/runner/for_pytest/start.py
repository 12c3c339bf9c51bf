"""The start of the runner's process. It imports the runner only once pytest has a use for it."""

import json
import os
import select
import socket
import sys
from typing import NamedTuple

from disttest.runner.protocol.current_test import STARTED, folder_of, pytests_in, read_current_test
from disttest.runner.system import processes
from disttest.runner.system.folders import remove_folder

POLL_SECONDS = 0.1


class Options(NamedTuple):
    """What pytest tells the runner as it starts it."""

    owner: int
    """The pid of that pytest. Under xdist it is the controller."""
    listener: int
    lifeline: int
    """A socket that the owner shuts to end the runner, and that closes once the runner has ended."""
    timeout: float | None
    pdb: bool
    streams: bool

    def is_wanted(self) -> bool:
        # A fork of a killed pytest may hold the lifeline open.
        return not select.select([self.lifeline], [], [], 0)[0] and processes.is_alive(self.owner)


def main() -> None:
    options = Options(*json.loads(sys.argv[1]))
    # Tests must not find us among pytest's children, and a signal to its group must leave us to clean up.
    if os.fork():
        os._exit(0)
    os.setpgid(0, 0)
    listener = socket.socket(fileno=options.listener)
    listener.listen(1024)  # So that those who connect find our pid, and not pytest's.
    scratch = os.path.dirname(listener.getsockname())
    while True:
        ready = select.select([options.listener, options.lifeline], [], [], POLL_SECONDS)[0]
        folders, is_over = (
            {pid: folder_of(scratch, pid) for pid in pytests_in(scratch)},
            not options.is_wanted(),
        )
        is_overdue = any(read_current_test(folder).is_overdue for folder in folders.values())
        if (
            options.listener in ready
            or is_overdue
            or (is_over and any(map(_has_left, folders, folders.values())))
        ):
            from disttest.runner.for_pytest.service import serve

            serve(listener, options)
            break
        if is_over:
            remove_folder(scratch)
            break
    os._exit(0)


def _has_left(pytest: int, folder: str) -> bool:
    """Whether processes of that pytest still run."""
    if not os.path.exists(f"{folder}/{STARTED}"):
        return False
    from disttest.runner.for_pytest import leftovers

    return bool(leftovers.living(leftovers.started_by(pytest, folder)))
