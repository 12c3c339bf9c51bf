"""The processes of a pytest that is not ours. Warm ones are below our hosts, and all others below pytest."""

import os
from collections.abc import Iterable

from disttest.runner.protocol.names import STACKS_VARIABLE, stack_file
from disttest.runner.system import processes


def living(roots: Iterable[int]) -> list[int]:
    """These processes and those below them, but for the helpers that will end by themselves."""
    everyone = dict.fromkeys(processes.families(roots))
    return [pid for pid in everyone if processes.is_alive(pid) and not processes.is_cleanup_helper(pid)]


def started_by(pytest: int, folder: str) -> set[int]:
    """pytest's children, and what has lost its parent: programs that name the folder, and forks."""
    names = os.listdir(folder) if os.path.isdir(folder) else ()
    writers = (int(name.rpartition("-")[2]) for name in names if name.startswith("stack-"))
    forks = (pid for pid in writers if processes.has_open(pid, stack_file(folder, pid)))
    return {*processes.children(pytest), *processes.with_variable(STACKS_VARIABLE, folder), *forks} - {pytest}
