"""The imports of a process that has started warm. After each step it may leave a template behind.

So no import is done only for a template, and the first ranks import side by side, as under spawn.
"""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from disttest.runner.protocol.events import Printed, Ready
from disttest.runner.protocol.names import ProcessId, template_socket
from disttest.runner.protocol.requests import Address, Boot, Context, StartFrom, Step
from disttest.runner.protocol.wire import listen
from disttest.runner.worker.agent import agent
from disttest.runner.worker.exiting import freeze
from disttest.runner.worker.templates import environment, files, fitness, forking, randomness

_SELDOM = 200_003
"""A threshold for the garbage collector. It is odd, so that a project is unlikely to set the same."""
_after_imports: list[tuple[list[str], str]] = []
"""In a template: `sys.path` and the current folder, as its imports have left them."""


def import_steps(request: Boot) -> None:
    """Do the imports that the process's template lacks, and leave the templates that the runner asked for."""
    if (start_from := request.fork.start_from) is None:
        return
    if _after_imports:
        sys.path[:], folder = _after_imports[0]
        os.chdir(folder)
    unfit = ""
    try:
        for step in start_from.steps:
            if step.template and not unfit:
                unfit = _import_watched(step, start_from)
                _leave_template(step.template, unfit, request.fds)
            else:
                _import(step, start_from)
    finally:
        os.close(request.fds[-1])


def _import(step: Step, start_from: StartFrom) -> bool:
    """Import a step. False where a module of `preload` cannot be imported, which only costs time."""
    with _searching(start_from.paths if step.is_preload else ()):
        for module in step.modules:
            try:
                importlib.import_module(module)
            except Exception as error:
                if not step.is_preload:
                    raise
                agent.tell(Printed(f"going on without `preload`: {type(error).__name__}: {error}", True))
                return False
    return True


@contextlib.contextmanager
def _searching(paths: Sequence[str]) -> Iterator[None]:
    sys.path.extend(added := [path for path in dict.fromkeys(paths) if path not in sys.path])
    try:
        yield
    finally:
        sys.path[:] = [path for path in sys.path if path not in added]


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Collect garbage seldom during a project's imports, but keep any thresholds that they set."""
    usual = gc.get_threshold()
    gc.set_threshold(_SELDOM)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _SELDOM:
            gc.set_threshold(usual[0])


def _import_watched(step: Step, start_from: StartFrom) -> str:
    """Import a step. Returns why a fork from here would differ from a new interpreter, if it would."""
    with _collecting_seldom(), environment.watched(), files.watched() as made, fitness.noting_threads():
        is_whole = _import(step, start_from)
    if not is_whole:
        return "failed"
    if environment.is_stale:
        return "changed a variable before it imported torch"
    kept = (f"made a temporary file or folder at {place}" for path, place in made if os.path.lexists(path))
    return fitness.lost_in_a_fork() or next(kept, "")


def _leave_template(address: Address, unfit: str, fds: Sequence[int]) -> None:
    """Leave a template, forked twice so that it is not our child. Returns once it has told the runner."""
    freeze()
    randomness.note_seeds()
    files.note_positions(but=fds)
    done, into_done = os.pipe()
    foreign = {fd: os.fstat(fd).st_ino for fd in (done, *fds)}
    if (pid := os.fork()) == 0:
        try:
            if os.fork() == 0:
                _become_template(address, unfit, foreign, into_done)
        finally:
            os._exit(0)
    os.close(into_done)
    os.read(done, 1)
    os.close(done)
    with contextlib.suppress(ChildProcessError):  # The import may ignore SIGCHLD.
        os.waitpid(pid, 0)
    files.reopen()


def _become_template(address: Address, unfit: str, foreign: Mapping[int, int], done: int) -> NoReturn:
    from disttest.runner.worker.main import work_in_fork

    for fd, inode in foreign.items():
        with contextlib.suppress(OSError):  # Python 3.14 has closed the resource tracker's itself.
            if os.fstat(fd).st_ino == inode:
                os.close(fd)
    os.setpgid(0, 0)
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    listener = listen(template_socket(address.folder)).detach()
    agent.attach(Context(address), ProcessId.other("template"))
    if unfit:
        agent.tell(Ready(unfit=unfit))
        os._exit(0)
    os.close(null)
    _after_imports[:] = [(list(sys.path), os.getcwd())]
    request = forking.serve(listener, environment.imported(files.versions), lambda: os.close(done))
    if request is None:
        os._exit(0)
    work_in_fork(request)
