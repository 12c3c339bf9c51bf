"""The `torchrun` that a test starts, and its workers: watched as ranks, and forked from templates.

This is the side of the process that calls `Popen`. `program.py` is the side of the fork. A launcher or a
worker in a new interpreter comes here through our `sitecustomize`, so it is watched as well.
"""

import contextlib
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from disttest.runner.protocol import events
from disttest.runner.protocol.names import MAIN, PACKAGE, ProcessId
from disttest.runner.protocol.requests import Command, Forked, LaunchContext, RunProgram, StartRequest
from disttest.runner.protocol.wire import decode, encode
from disttest.runner.system.inheritance import Inherited
from disttest.runner.worker import coverage
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat import subprocess as private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.launchers import children, waiting, warm
from disttest.runner.worker.launchers.warm import NoTemplate
from disttest.runner.worker.templates import environment

LAUNCHER = ProcessId("launcher")
_LAUNCH_MODULES = ("torch.distributed.run", "torch.distributed.launch")
# pip writes the second form where the interpreter's path is too long for the first.
_INTERPRETER = re.compile(r"#!(?:/bin/sh\n'''exec' \"?([^\"\n]+)\"? \"\$0\" \"\$@\"|(/\S+))\n")
_PACKED = (".pyc", ".pyz", ".zip")

# These are bound now, since tests replace them with mocks and count the calls.
_open, _write, _close, _getsid, _listdir = os.open, os.write, os.close, os.getsid, os.listdir
_HOME = os.path.dirname(PACKAGE)

_launching: LaunchContext | None = None
"""In a torchrun: what it knows of the test that started it."""
_workers: dict[int, events.Child] = {}


def install() -> None:
    private.around_start(_start_warm, _note_start)
    patches.apply(Patch.SYSTEM, _system)


def _introduce() -> LaunchContext | None:
    """Write the file by which new interpreters join this test. None where launches are not watched."""
    if _launching or not agent.context.in_test or agent.process != MAIN:
        return _launching
    children.note_start()
    launching = LaunchContext(agent.context, tuple(agent.outputs), _getsid(0))
    # Whatever the test has done to `open` or to its folder, its command must still run.
    with contextlib.suppress(OSError):
        fd = _open(f"{agent.context.address.folder}/launching", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        _write(fd, os.fsencode(f"{sys.prefix}\0{_HOME}\0{encode(launching)}"))
        _close(fd)
    return launching


def _system(system: Callable[[Any], int], command: Any) -> int:
    _introduce()
    return system(command)


def _start_warm(start: private.PopenCall) -> int | None:
    if (launching := _introduce()) is None:
        return None
    if start.is_worker:
        _watch_workers(launching)
    try:
        if not launching.context.warm or not (start.is_worker or _may_be_torchrun(start.words)):
            return None
        env, folder = start.environment, start.folder
        if "\0" in "".join((*start.words, *env, *env.values())) or "=" in "".join(env):
            raise ValueError
        command = read_command(start.words, env, folder) if os.path.isdir(folder) else None
    except (OSError, TypeError, ValueError):
        return None  # Let `Popen` raise its own error for a bad argument.
    if command is None or not (start.is_worker or is_torchrun(command, folder)):
        return None
    process = _identify(env) if start.is_worker else LAUNCHER
    try:
        if obstacle := _obstacle(start, launching):
            raise NoTemplate(obstacle)
        return _fork(start, command, process, launching)
    except NoTemplate as error:
        if str(error):
            who = "torchrun" if process == LAUNCHER else "torchrun's workers"
            agent.tell(events.FellBack(f"{who} started in a new interpreter, since {error}"))
        return None


def read_command(words: Sequence[str], env: Mapping[str, str], folder: str) -> Command | None:
    """The command, or None for another program, another Python, or an option of Python's other than `-u`."""
    if not words:
        return None
    search = os.pathsep.join(os.path.join(folder, each) for each in os.get_exec_path(env))
    program = words[0] if os.sep in words[0] else shutil.which(words[0], path=search)
    if not program or not os.access(path := os.path.join(folder, program), os.X_OK):
        return None
    if _is_our_python(path):
        return _of_python(os.path.abspath(path), words, folder)
    found = _INTERPRETER.match(_beginning(path))
    if found and _is_our_python(python := found[1] or found[2]):
        return _of_python(python, [python, program, *words[1:]], folder)
    return None


def _of_python(python: str, words: Sequence[str], folder: str) -> Command | None:
    unbuffered = list(words[1:2]) == ["-u"]
    match words[1 + unbuffered :]:
        case ["-m", module, *arguments]:
            return Command(python, tuple(words), module, tuple(arguments), True, unbuffered)
        case [script, *arguments] if not script.startswith("-") and not script.endswith(_PACKED):
            path = os.path.join(folder, script)
            if os.path.isfile(path) and os.access(path, os.R_OK):
                return Command(python, tuple(words), script, tuple(arguments), False, unbuffered)
    return None


def _may_be_torchrun(words: Sequence[str]) -> bool:
    """A quick check that opens no file, since a test that runs other commands may have mocked them."""
    return any(os.path.basename(word) in ("torchrun", *_LAUNCH_MODULES) for word in words[:4])


def is_torchrun(command: Command, folder: str) -> bool:
    if command.is_module:
        return command.target in _LAUNCH_MODULES
    path = os.path.join(folder, command.target)
    return os.path.basename(path) == "torchrun" and _LAUNCH_MODULES[0] in _beginning(path)


def _beginning(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, errors="replace") as file:
        return file.read(4096)


def _is_our_python(path: str) -> bool:
    """Whether it is this Python. Virtual environments share a binary, so the folder must match too."""
    try:
        is_beside = os.path.samefile(os.path.dirname(path), os.path.dirname(sys.executable))
        return is_beside and os.path.samefile(path, sys.executable)
    except OSError:
        return False


def _obstacle(start: private.PopenCall, launching: LaunchContext) -> str:
    if option := start.unusual_option:
        return f"Popen was given `{option}`"
    if signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
        return "the test handles SIGCHLD"
    if not waiting.can_answer():
        return "the test replaced os.waitpid"
    if start.process_group is not None and os.getsid(0) != launching.session:
        return "the caller has a session of its own"
    if not all(os.path.lexists(f"/proc/self/fd/{fd}") for fd in start.streams):
        return "the test closed a standard stream"
    return ""


def _fork(start: private.PopenCall, command: Command, process: ProcessId, launching: LaunchContext) -> int:
    """Start the program from a template. Like `Popen`, this returns once the process has its group."""
    group, token = start.process_group, os.urandom(8).hex()
    interpreter = 0 if process == LAUNCHER else 1 - process.interpreter
    surroundings = start.environment, Inherited.now(), start.folder
    path = (os.path.dirname(command.target), start.environment.get("PYTHONPATH", ""))
    inbox = agent.context.address.inbox
    request = StartRequest(inbox, process, token, interpreter, *surroundings, path, places=environment.set_at)
    program = RunProgram(command, start.folder, group, os.getpid(), process, launching)
    agent.tell(events.Starting(token))
    answer, into_answer = os.pipe()
    with os.fdopen(answer, "rb") as file:
        try:
            channel, pid = warm.fork(request, program, [*start.streams, into_answer])
        finally:
            os.close(into_answer)
            agent.tell(events.Running(token))
        said = decode(file.read().decode() or "null")
    if not isinstance(said, Forked):
        channel.close()
        raise NoTemplate(said.reason if said else "its fork failed")
    waiting.treat_as_child(pid, channel, group or pid)
    return pid


def _identify(env: Mapping[str, str]) -> ProcessId:
    rank, node = (
        int(text) if (text := env.get(name, "")).isdecimal() else 0 for name in ("RANK", "GROUP_RANK")
    )
    return ProcessId("rank", rank, node)


def _watch_workers(launching: LaunchContext) -> None:
    """In torchrun, before it starts a worker: listen for the workers' signals and exits."""
    with contextlib.suppress(OSError):  # By this folder, a new interpreter knows that its parent is torchrun.
        os.mkdir(f"{launching.context.address.folder}/launcher-{os.getpid()}")
    private.after_exit(_note_exit)
    patches.apply(Patch.KILL_GROUP, _killpg)


def has_launched(folder: str) -> bool:
    """Whether any torchrun of this session has started workers."""
    return any(name.startswith("launcher-") for name in _listdir(folder))


def _note_start(start: private.PopenCall, pid: int) -> None:
    if start.is_worker and (_launching or agent.process == MAIN) and agent.context.in_test:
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
    """Called by our `sitecustomize`, with the text that `_introduce` wrote."""
    by_line = sys.stdout.line_buffering
    with contextlib.suppress(OSError):  # The test may be over.
        join(decode(text), _identify(os.environ) if is_worker else LAUNCHER)
    sys.stdout.reconfigure(line_buffering=by_line)  # type: ignore[union-attr]


def join(launching: LaunchContext, process: ProcessId) -> None:
    """In a launcher or a worker: report to the runner from now on."""
    global _launching
    # What goes to the test's own output is kept by rank. What the test or torchrun captures stays theirs.
    streams = [fd for fd in (1, 2) if process != LAUNCHER and os.fstat(fd).st_ino in launching.outputs]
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
    children.join_as_program()
