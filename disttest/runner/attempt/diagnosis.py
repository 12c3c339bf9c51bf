"""Looking at the processes that a test has left: where they are stuck, or that they leaked."""

import asyncio
import os
from collections.abc import Callable

from disttest.runner.attempt.inputs import Examined, Found
from disttest.runner.attempt.observations import Observations
from disttest.runner.processes import signals
from disttest.runner.processes.server import Inbox
from disttest.runner.protocol.identity import MAIN, ProcessId
from disttest.runner.protocol.launch import stack_file
from disttest.runner.system import processes

_LEAK_GRACE = 0.5
_LONGEST_COMMAND = 120


async def examine(
    known: Observations, inbox: Inbox, alive: list[int], catch_up: Callable[[], None]
) -> Examined:
    ids = {}
    for pid in alive:
        if process := known.by_pid(pid):
            if process.running:
                ids[pid] = process.id
        elif processes.state(pid) != "Z" and not processes.is_cleanup_helper(pid):
            ids[pid] = ProcessId.other(f"process {pid} ({_command(pid)})")
    frozen = {pid for pid in ids if processes.state(pid) == "T"}
    asked = []
    for pid in ids.keys() - frozen:
        if (connection := inbox.connection(pid)) and (process := known.by_pid(pid)):
            connection.ask_for_snapshot()
            if process.id.role != "launcher" and (process.id != MAIN or known.children):
                asked.append(process)
    for _ in range(20):
        await asyncio.sleep(0.025)
        catch_up()
        if all(process.collectives is not None for process in asked):
            break
    stacks = await signals.take_stacks({pid: stack_file(inbox.address.folder, pid) for pid in ids})
    return Examined({pid: Found(ids[pid], stacks[pid], pid in frozen) for pid in ids})


async def name_leaks(known: Observations, leftovers: Callable[[], list[int]]) -> str:
    def living() -> list[int]:
        return [pid for pid in leftovers() if not processes.is_cleanup_helper(pid)]

    if not (leaked := await signals.wait_until_gone(living, _LEAK_GRACE)):
        return ""
    shown = (f"{pid} ({_describe(pid, known)})" for pid in leaked[:5])
    return f"leaked {len(leaked)} process{'es' if len(leaked) > 1 else ''}, now ended: {', '.join(shown)}"


def _describe(pid: int, known: Observations) -> str:
    name = process.id.name if (process := known.by_pid(pid)) else _command(pid)
    test = processes.variable(pid, "PYTEST_CURRENT_TEST").rpartition(" ")[0]
    return f"{name}, from {test}" if test else name


def _command(pid: int) -> str:
    """Without the folders of its words, which would crowd out the script's name."""
    command = processes.command_line(pid)
    if "disttest.runner.worker" in command:
        return "a fork of the test"
    return " ".join(os.path.basename(word) or word for word in command.split())[:_LONGEST_COMMAND]
