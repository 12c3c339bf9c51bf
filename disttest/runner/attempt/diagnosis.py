"""Looking at the processes that a test has left: where they are stuck, or that they leaked."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Mapping

from disttest.runner.attempt import native, pystack
from disttest.runner.attempt.observations import Observations
from disttest.runner.attempt.stacks import Stack, name_group, parse_stack, stack_of
from disttest.runner.processes import signals
from disttest.runner.processes.server import Inbox, Received
from disttest.runner.protocol.names import (
    ANSWERING_THREAD,
    FOR_GLIMPSE,
    MAIN,
    STACK_SIGNAL,
    ProcessId,
    is_worker_command,
    stack_file,
)
from disttest.runner.system import processes

_LEAK_GRACE = 0.5
"""Seconds that a process may take to end by itself before it counts as left behind."""
_LONGEST_COMMAND = 120
_STACK_PATIENCE = 3.0
_TO_ANSWER = 1.0
"""The seconds after which a process that has not answered is taken to hold the GIL."""
_MAX_DUMP = 1 << 20


async def examine(
    known: Observations,
    inbox: Inbox,
    alive: list[int],
    catch_up: Callable[[], None],
    *,
    unstopped: int = 0,
    native_for: float = 0.0,
) -> None:
    """Note the stack and the last collectives of every process that is still there. This may end its wait.

    `native_for` is the seconds that may be spent on native frames.
    """
    ids, frozen = _identify(known, alive)
    asked = []
    for pid in ids.keys() - frozen:
        if (connection := inbox.connection(pid)) and (process := known.by_pid(pid)):
            connection.ask()
            if process.id.role != "launcher" and (process.id != MAIN or known.children):
                asked.append(process)
    for _ in range(40):
        await asyncio.sleep(_TO_ANSWER / 40)
        catch_up()
        if all(process.collectives is not None for process in asked):
            break
    files = {pid: stack_file(inbox.address.folder, pid) for pid in ids}
    processes.send_signal(ids.keys() - {unstopped}, signal.SIGSTOP)  # None moves on while others are read.
    try:
        read = await _native_frames(known, files, native_for) if native_for else {}
    except BaseException:
        processes.send_signal(ids, signal.SIGCONT)
        raise
    stacks = await take_stacks(files, unstopped)
    for pid, identity in ids.items():
        known.note_stuck(identity, pid, _with_native(stacks[pid], pid, read), pid in frozen)


async def glance(known: Observations, inbox: Inbox, alive: list[int], *, with_native: bool) -> None:
    """Note the same as `examine`, but interrupt no thread of the test. Only native frames pause them.

    A process answers from a thread of ours. One that has none is read from outside.
    """
    ids, frozen = _identify(known, alive)
    files = {pid: stack_file(inbox.address.folder, pid) for pid in ids}
    threads = {pid: x for pid in ids.keys() - frozen if (x := processes.thread_named(pid, ANSWERING_THREAD))}
    asked = {pid: connection for pid in threads if (connection := inbox.connection(pid))}
    for connection in asked.values():
        connection.glimpse = None
        connection.ask(FOR_GLIMPSE)

    def silent() -> list[int]:
        return [pid for pid, each in asked.items() if not (each.glimpse or each.closed)]

    await signals.wait_until_gone(silent, _TO_ANSWER)
    stacks = {}
    for pid, connection in asked.items():
        if connection.glimpse:
            stacks[pid] = stack_of(connection.glimpse.threads)
            known.note(Received(pid, connection.glimpse.snapshot), time.monotonic())
    # Our thread sleeps since native code keeps the GIL. So no frame changes while a handler reads them.
    offsets = _sizes({pid: files[pid] for pid in silent() if processes.state(threads[pid]) == "S"})
    offsets = {
        pid: at for pid, at in offsets.items() if processes.signal_thread(pid, threads[pid], STACK_SIGNAL)
    }
    stacks |= {
        pid: parse_stack(dump) for pid, dump in (await _dumps(files, offsets, _TO_ANSWER)).items() if dump
    }
    unknown = [pid for pid in _worth_reading(known, files) if pid not in stacks]
    for pid, (printed, problem) in (await pystack.read(unknown, native=False)).items():
        lacking = problem and f"No stack of {{}}, since {problem}"
        stacks[pid] = stack_of(native.python_frames(printed, pid))._replace(lacking=lacking)
    read = await _native_frames(known, files, pystack.PATIENCE) if with_native else {}
    for pid, identity in ids.items():
        if processes.is_alive(pid):
            known.note_stuck(
                identity, pid, _with_native(stacks.get(pid, Stack(())), pid, read), pid in frozen
            )


async def freeze(known: Observations, inbox: Inbox, alive: list[int]) -> dict[int, str]:
    """Note where the processes are, and stop them there. Returns the name of each pid.

    If they ran on, their own limits and NCCL's watchdog would end them under the debugger.
    """
    await glance(known, inbox, alive, with_native=True)
    found = [each for each in known.processes if each.stopped and each.pid in alive]
    blank = [each for each in found if each.stack and not any(each.stack.threads)]
    processes.send_signal(alive, signal.SIGSTOP)
    stacks = await take_stacks({each.pid: stack_file(inbox.address.folder, each.pid) for each in blank})
    processes.send_signal(alive, signal.SIGSTOP)
    for each in blank:
        each.stack = each.stack and each.stack._replace(threads=stacks[each.pid].threads, lacking="")
    return {each.pid: name_group([each.id]) for each in found}


def _identify(known: Observations, alive: list[int]) -> tuple[dict[int, ProcessId], set[int]]:
    """The processes that may have a part in a hang, and those of them that a signal has stopped."""
    ids = {}
    for pid in alive:
        if process := known.by_pid(pid):
            if process.running:
                ids[pid] = process.id
        elif processes.state(pid) != "Z" and not processes.is_cleanup_helper(pid):
            ids[pid] = ProcessId.other(f"process {pid} ({_command(pid)})")
    return ids, {pid for pid in ids if processes.state(pid) == "T"}


def _worth_reading(known: Observations, files: Mapping[int, str]) -> list[int]:
    """The Python processes, ranks first. A torchrun only waits, and so does a rank that has finished."""
    pids = [pid for pid, path in files.items() if os.path.exists(path)]
    idle = {
        x.pid
        for x in known.processes
        if x.id.role == "launcher" or (x.launched and x.done and x.phase != "exit")
    }
    ranks = {each.pid for each in known.processes if each.id.role == "rank"}
    return sorted((pid for pid in pids if pid not in idle), key=lambda pid: pid not in ranks)


async def _native_frames(
    known: Observations, files: Mapping[int, str], patience: float
) -> dict[int, pystack.Reading]:
    return await pystack.read(_worth_reading(known, files), native=True, patience=patience)


def _with_native(stack: Stack, pid: int, read: Mapping[int, pystack.Reading]) -> Stack:
    printed, problem = read.get(pid, pystack.Reading())
    lacking = stack.lacking or (problem and f"No native frames of {{}}, since {problem}")
    return stack._replace(native=native.native_threads(printed, pid), lacking=lacking)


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
    offsets = _sizes(files)
    processes.send_signal(files.keys() - {unstopped}, signal.SIGSTOP)
    for pid in offsets:
        processes.signal_main_thread(pid, STACK_SIGNAL)
    processes.send_signal(files, signal.SIGCONT)
    dumps = await _dumps(files, offsets, _STACK_PATIENCE * 2 / 3)
    if silent := [pid for pid, dump in dumps.items() if not dump and processes.is_alive(pid)]:
        processes.send_signal(silent, STACK_SIGNAL)  # The main thread may have blocked the signal.
        dumps = await _dumps(files, offsets, _STACK_PATIENCE / 3)
    return {pid: parse_stack(dumps.get(pid, "")) for pid in files}


def _sizes(files: Mapping[int, str]) -> dict[int, int]:
    return {pid: os.path.getsize(path) for pid, path in files.items() if os.path.exists(path)}


async def _dumps(files: Mapping[int, str], offsets: Mapping[int, int], patience: float) -> dict[int, str]:
    """What each process writes after its offset, once all have finished."""
    deadline = time.monotonic() + patience
    dumps: dict[int, str] = {}
    while offsets and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        earlier, dumps = dumps, {pid: read_dump(files[pid], offset) for pid, offset in offsets.items()}
        if dumps == earlier and all(dump or not processes.is_alive(pid) for pid, dump in dumps.items()):
            break
    return dumps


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
    # A fork shows the variables with which its template has started.
    return f"{name}, from {test}" if test and not is_worker_command(processes.command_line(pid)) else name


def _command(pid: int) -> str:
    """A process's command line without folders, which would crowd out the script's name."""
    command = processes.command_line(pid)
    if is_worker_command(command):
        return "a fork of the test"
    return " ".join(os.path.basename(word) or word for word in command.split())[:_LONGEST_COMMAND]
