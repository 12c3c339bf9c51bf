"""Looking at the processes that a test has left: where they are stuck, or that they leaked."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Mapping

from disttest.runner.attempt.stacks import Stack, parse_stack
from disttest.runner.attempt.state import State
from disttest.runner.processes import signals
from disttest.runner.processes.server import Inbox
from disttest.runner.protocol.names import MAIN, STACK_SIGNAL, ProcessId, is_worker_command, stack_file
from disttest.runner.system import processes

_LEAK_GRACE = 0.5
"""Seconds that a process may take to end by itself before it counts as left behind."""
_LONGEST_COMMAND = 120
_STACK_PATIENCE = 3.0
_MAX_DUMP = 1 << 20


async def examine(
    known: State, inbox: Inbox, alive: list[int], catch_up: Callable[[], None], unstopped: int = 0
) -> None:
    """Note the stack and the last collectives of every process that is still there."""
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
    stacks = await take_stacks({pid: stack_file(inbox.address.folder, pid) for pid in ids}, unstopped)
    for pid, identity in ids.items():
        known.note_stuck(identity, pid, stacks[pid], pid in frozen)


def read_dump(path: str, offset: int = 0) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(_MAX_DUMP).decode(errors="replace")
    except OSError:
        return ""


async def take_stacks(files: Mapping[int, str], unstopped: int = 0) -> dict[int, Stack]:
    """Ask each process for its stack. `files` has the file to which each pid writes it.

    A signal can end a wait, and that process may then free its peers. So all stand still until each has the
    signal pending, which it handles before it runs on. `unstopped` is spared that: a shell would take
    its terminal back from a stopped pytest.
    """
    offsets = {pid: os.path.getsize(path) for pid, path in files.items() if os.path.exists(path)}
    processes.send_signal(files.keys() - {unstopped}, signal.SIGSTOP)
    for pid in offsets:
        processes.signal_main_thread(pid, STACK_SIGNAL)
    processes.send_signal(files, signal.SIGCONT)
    deadline = time.monotonic() + _STACK_PATIENCE
    resend_at = deadline - _STACK_PATIENCE / 3
    dumps: dict[int, str] = {}
    while offsets and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        earlier, dumps = dumps, {pid: read_dump(files[pid], offset) for pid, offset in offsets.items()}
        if dumps == earlier and all(dump or not processes.is_alive(pid) for pid, dump in dumps.items()):
            break
        if time.monotonic() > resend_at:  # The main thread may have blocked the signal.
            processes.send_signal((pid for pid, dump in dumps.items() if not dump), STACK_SIGNAL)
            resend_at = deadline
    return {pid: parse_stack(dumps.get(pid, "")) for pid in files}


async def name_leaks(known: State, leftovers: Callable[[], list[int]]) -> str:
    def living() -> list[int]:
        return [pid for pid in leftovers() if not processes.is_cleanup_helper(pid)]

    if not (leaked := await signals.wait_until_gone(living, _LEAK_GRACE)):
        return ""
    shown = (f"{pid} ({_describe(pid, known)})" for pid in leaked[:5])
    return f"leaked {len(leaked)} process{'es' if len(leaked) > 1 else ''}, now ended: {', '.join(shown)}"


def _describe(pid: int, known: State) -> str:
    name = process.id.name if (process := known.by_pid(pid)) else _command(pid)
    test = processes.variable(pid, "PYTEST_CURRENT_TEST").rpartition(" ")[0]
    # A fork shows the variables with which its template has started.
    return f"{name}, from {test}" if test and not is_worker_command(processes.command_line(pid)) else name


def _command(pid: int) -> str:
    """A process's command line without folders, which would crowd out the script's name."""
    command = processes.command_line(pid)
    if is_worker_command(command):
        return "a fork of the test"
    return " ".join(os.path.basename(word) or word for word in command.split())[:_LONGEST_COMMAND]
