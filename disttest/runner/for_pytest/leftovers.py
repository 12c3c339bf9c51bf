"""The processes of a pytest that is not ours. Warm ones are below our hosts, and all others below pytest."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from disttest.runner.attempt.observations import Process
from disttest.runner.protocol.current_test import EARLIER
from disttest.runner.protocol.names import STACKS_VARIABLE, stack_file
from disttest.runner.system import processes

_WAITING_FOR_A_TASK = ("/multiprocessing/queues.py", "/multiprocessing/managers.py")


def living(roots: Iterable[int]) -> list[int]:
    """These processes and those below them, but for the helpers that will end by themselves."""
    everyone = dict.fromkeys(processes.families(roots))
    return [pid for pid in everyone if processes.is_alive(pid) and not processes.is_cleanup_helper(pid)]


def started_by(pytest: int, folder: str) -> list[int]:
    """pytest's children, and what has lost its parent: programs that name the folder, and forks."""
    writers = (int(path.name.rpartition("-")[2]) for path in Path(folder).glob("stack-*"))
    forks = (pid for pid in writers if processes.has_open(pid, stack_file(folder, pid)))
    found = {*processes.children(pytest), *processes.with_variable(STACKS_VARIABLE, folder), *forks}
    return list(found - {pytest, *processes.families([os.getpid()])})


def part_of_a_hang(known: Iterable[Process], folder: str) -> list[int]:
    """Those to end. A pool would hang without its idle workers, and no fixture restarts earlier servers."""
    earlier: list[int] = []
    with contextlib.suppress(FileNotFoundError):
        earlier = processes.families(map(int, Path(folder, EARLIER).read_text().split()))

    def is_spared(process: Process) -> bool:
        if process.id.role != "helper" or process.id.started_by:
            return process.launched or process.pid in earlier
        frames = process.stack.threads[0] if process.stack and process.stack.threads else ()
        return not frames or any(frame.file.endswith(_WAITING_FOR_A_TASK) for frame in frames)

    return [process.pid for process in known if process.stopped and not is_spared(process)]
