"""The `torchrun` that a test starts, and its workers: watched as ranks, and forked from the slot.

This is the side of the process that calls `Popen`. `program.py` is the side of the fork. A launcher or a
worker in a new interpreter comes here through our `sitecustomize`, so it is watched as well.
"""

import atexit
import contextlib
import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any

from disttest.protocol import events
from disttest.protocol.identity import MAIN, ProcessId
from disttest.protocol.launch import PACKAGE, STACKS_VARIABLE
from disttest.protocol.requests import Command, Declined, Fork, Forked, Launching, Program, ProgramTemplate
from disttest.protocol.wire import decode, encode
from disttest.system.processes import ignored_signals
from disttest.worker import coverage
from disttest.worker.agent import agent
from disttest.worker.compat import multiprocessing as multiprocessing_private
from disttest.worker.compat import subprocess as private
from disttest.worker.launchers import adopted, children, commands
from disttest.worker.templates.environment import read_at_load

LAUNCHER = ProcessId("launcher")

# Tests replace these with mocks, and count the calls.
_open, _write, _close, _getsid = os.open, os.write, os.close, os.getsid
_HOME = os.path.dirname(PACKAGE)

_launching: Launching | None = None
"""Set in a launcher."""
_slot_inheritance = ""
_workers: dict[int, events.Child] = {}
_installed = False
_watches_workers = False


def install(warm: bool = False) -> None:
    """Once a process; forks inherit it. `warm`: this is a slot, which will fork the programs."""
    global _installed, _slot_inheritance
    if warm:
        _slot_inheritance = _inheritance()
        multiprocessing_private.show_parents_to_psutil(adopted.parents)
    if not _installed:
        _installed = True
        private.around_start(_start_warm, _note_start)
        multiprocessing_private.replace(os, "system", _system)


def _inheritance() -> str:
    """What a real child would have from its parent, and a fork has from the slot."""
    with open("/proc/thread-self/status") as file:
        status = [line for line in file if line.startswith(("Umask", "Uid", "Gid", "SigBlk"))]
    limits = [resource.getrlimit(getattr(resource, name)) for name in dir(resource) if "RLIMIT_" in name]
    return repr((status, limits, sorted(os.sched_getaffinity(0)), os.getpriority(os.PRIO_PROCESS, 0)))


def _introduce() -> Launching | None:
    """Leave word for the new interpreters below this test. None where launches are not watched."""
    if _launching or not agent.context.in_test or agent.process != MAIN:
        return _launching
    launching = Launching(
        agent.context, agent.output_inode, _slot_inheritance, _getsid(0), tuple(read_at_load)
    )
    # Whatever the test has done to `open` or to its folder, its command must still run.
    with contextlib.suppress(OSError):
        fd = _open(f"{agent.context.address.folder}/launching", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        _write(fd, os.fsencode(f"{sys.prefix}\0{_HOME}\0{encode(launching)}"))
        _close(fd)
    return launching


def _system(system: Callable[[Any], int], command: Any) -> int:
    _introduce()
    return system(command)


def _start_warm(start: private.Start) -> int | None:
    if (launching := _introduce()) is None:
        return None
    if start.is_worker:
        _watch_workers(launching)
    try:
        if not launching.inheritance or not (start.is_worker or commands.may_be_torchrun(start.words)):
            return None
        env, folder = start.environment, start.folder
        if "\0" in "".join((*start.words, *env, *env.values())) or "=" in "".join(env):
            raise ValueError
        command = commands.read(start.words, env, folder) if os.path.isdir(folder) else None
    except (OSError, TypeError, ValueError):
        return None  # `Popen` has its own words for a bad argument.
    if command is None or not (start.is_worker or commands.is_torchrun(command, folder)):
        return None
    process = _identify(env) if start.is_worker else LAUNCHER
    obstacle = _obstacle(start, launching)
    result = Declined(obstacle) if obstacle else _fork(start, command, process, launching)
    if isinstance(result, int):
        return result
    tell_of_new_interpreter(process, result.reason)
    return None


def tell_of_new_interpreter(process: ProcessId, reason: str) -> None:
    who = "torchrun" if process == LAUNCHER else "torchrun's workers"
    # Not `cold`: the rest of the test is warm, so a failure is still to be confirmed.
    agent.tell(events.FellBack("libraries", f"{who} started in a new interpreter, since {reason}"))


def _obstacle(start: private.Start, launching: Launching) -> str:
    if option := start.unusual_option:
        return f"Popen was given `{option}`"
    if signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
        return "the test handles SIGCHLD"
    if not adopted.can_answer():
        return "the test replaced os.waitpid"
    if start.process_group is not None and os.getsid(0) != launching.session:
        return "the caller has a session of its own"
    if _inheritance() != launching.inheritance:
        return "the test changed its limits, cores, priority, user, umask or blocked signals"
    if not all(os.path.lexists(f"/proc/self/fd/{fd}") for fd in start.streams):
        return "the test closed a standard stream"
    return ""


def _fork(start: private.Start, command: Command, process: ProcessId, launching: Launching) -> int | Declined:
    """From the launcher's template, or else the slot, or else a template for the launch's variables."""
    from disttest.worker.launchers import spawn  # Late, as a worker in a new interpreter needs none of it.

    env, group = start.environment, start.process_group

    def fork_from(template: str) -> int | Declined:
        """Like `Popen`, it returns once the process has its group."""
        own = replace(launching, template=template)
        program = Program(command, env, start.folder, group, os.getpid(), process, own, ignored_signals())
        request = Fork(program, agent.context)
        answer, into_answer = os.pipe()
        with open(answer, "rb") as file:
            try:
                channel, pid = spawn.ask(template, request, [*start.streams, into_answer])
            finally:
                os.close(into_answer)
            said = decode(file.read().decode() or "null")
        if not isinstance(said, Forked):
            channel.close()
            return said or Declined("its fork failed")
        adopted.adopt(pid, channel, group or pid)
        return pid

    token = os.urandom(8).hex()
    agent.tell(events.Starting(token))
    try:
        result = fork_from(launching.template or agent.slot.socket)
        if isinstance(result, int) or result.variables is None or launching.template:
            return result
        path = spawn.template_socket([(name, env.get(name)) for name in result.variables])
        if not os.path.exists(path):
            if process.rank:  # One for each rank, in turn, would be slower than new interpreters.
                return result
            spawn.start_template(ProgramTemplate(path, _for_template(env)), True, launching.read_at_load)
        return fork_from(path)
    except spawn.NoTemplate as error:
        return Declined(str(error))
    finally:
        agent.tell(events.Running(token))


def _for_template(env: Mapping[str, str]) -> dict[str, str]:
    """It outlives the test. Its PYTHONPATH stays the slot's, to which each fork adds its own."""
    kept = {name: value for name, value in env.items() if name not in ("PYTHONPATH", STACKS_VARIABLE)}
    return {**kept, "TMPDIR": agent.slot.address.folder}


def _identify(env: Mapping[str, str]) -> ProcessId:
    rank, node = (
        int(text) if (text := env.get(name, "")).isdecimal() else 0 for name in ("RANK", "GROUP_RANK")
    )
    return ProcessId("rank", rank, node)


def _watch_workers(launching: Launching) -> None:
    """In a launcher, before it starts one."""
    global _watches_workers
    with contextlib.suppress(OSError):  # A worker in a new interpreter knows itself by this.
        os.mkdir(f"{launching.context.address.folder}/launcher-{os.getpid()}")
    if not _watches_workers:
        _watches_workers = True
        private.after_exit(_note_exit)
        multiprocessing_private.replace(os, "killpg", _killpg)


def _note_start(start: private.Start, pid: int) -> None:
    if start.is_worker and _watches_workers:
        _workers[pid] = events.Child(_identify(start.environment), pid, seen=True)
        agent.tell(events.Supervised(_workers[pid]))


def _killpg(killpg: Callable[[int, int], None], pid: int, number: int) -> None:
    if number and pid in _workers:
        _workers[pid] = replace(_workers[pid], signalled=True)
    killpg(pid, number)


def _note_exit(pid: int, code: int) -> None:
    if worker := _workers.pop(pid, None):
        agent.tell(events.Supervised(replace(worker, code=code)))


def join_from_new_interpreter(text: str, is_worker: bool) -> None:
    """Called by our `sitecustomize`, with what `_introduce` wrote."""
    by_line = sys.stdout.line_buffering
    with contextlib.suppress(OSError):  # The test may be over.
        join(decode(text), _identify(os.environ) if is_worker else LAUNCHER)
    sys.stdout.reconfigure(line_buffering=by_line)  # type: ignore[union-attr]


def join(launching: Launching, process: ProcessId) -> None:
    """In a launcher or a worker: report to the runner from now on."""
    global _launching
    # What goes to the test's own output is kept by rank. What the test or torchrun captures stays theirs.
    streams = [fd for fd in (1, 2) if process != LAUNCHER and os.fstat(fd).st_ino == launching.output_inode]
    agent.attach(launching.context, process, streams=streams, token=os.urandom(8).hex())
    if os.environ.get("PYTHONFAULTHANDLER"):
        import faulthandler

        faulthandler.enable(2)
    if process == LAUNCHER:
        _launching = launching
        install()
        return
    coverage.start()
    agent.answer_with(children.snapshot)
    show = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        children.report(error)
        show(kind, error, trace)

    sys.excepthook = report
    # The runner keeps an earlier failure, and hears of the exit code from the launcher.
    atexit.register(children.report, None)
