"""A rank template: it imports what a spawned rank would, and refuses a rank for which that would differ."""

import atexit
import contextlib
import importlib
import os
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from disttest.protocol.identity import ProcessId
from disttest.protocol.requests import Context, Fork, Rank, RankTemplate
from disttest.system import processes
from disttest.worker import coverage
from disttest.worker.agent import agent
from disttest.worker.compat import cpython
from disttest.worker.compat.multiprocessing import prepare_like_a_child
from disttest.worker.exiting import leave
from disttest.worker.launchers.spawn import run_rank
from disttest.worker.templates import canary, environment, files, forking, living, memory, randomness, signals
from disttest.worker.templates.callers import is_project_code


def serve_ranks(context: Context, task: RankTemplate, listener: int) -> NoReturn:
    agent.attach(context, ProcessId.other("rank template"), socket=task.socket)
    processes.adopt_orphans()
    prepare_like_a_child(task.sys_path, task.sys_argv, task.folder)
    coverage.start()
    variables, read = environment.Variables(), files.Files()
    signals.ignore_only(task.ignored_signals)
    try:
        unfit = _import(task, variables, read)
    except BaseException as error:
        unfit = f"its import raised {type(error).__name__}"

    def refusal(fork: Fork) -> str:
        assert isinstance(fork.task, Rank)
        if changed := variables.changed(fork.task.environment, agent.slot.ignore_env):
            return f"the test changed {', '.join(changed)}, which an import read (see ignore_env)"
        if rewritten := read.changed():
            return f"{os.path.basename(rewritten)} has changed since an import read it"
        return unfit

    reading = files.being_read()
    request = forking.serve(listener, refusal)
    if request is None:
        leave(0)
    rank = request.fork.task
    assert isinstance(rank, Rank)
    files.reopen(reading)
    # Under spawn the import runs after the environment and signals are handed over, so what it sets wins.
    env = {**rank.environment, **variables.written}
    run_rank(replace(rank, environment=env, ignored_signals=processes.ignored_signals()), request.fds)


def _import(task: RankTemplate, variables: environment.Variables, read: files.Files) -> str:
    """Returns why no rank may fork from here, if there is a reason."""
    with (
        memory.collecting_seldom(),
        environment.watched(variables),
        randomness.watched() as draws,
        files.watched(read),
        _noting_exit_handlers() as exit_handlers,
        _noting_who_reads_our_name() as readers,
    ):
        for module in task.modules:
            importlib.import_module(module)
    if draws.source:
        return f"its import draws from {draws.source}, unseeded, so each rank must draw for itself"
    if owned := living.lost_in_a_fork():
        return f"its import {owned}"
    if exit_handlers:
        return f"{exit_handlers[0]} registers an exit handler, which each rank must run for itself"
    if readers:
        return f"{readers[0]} reads the name of its process, which differs in each rank"
    return _canary_once(task.socket)


@contextlib.contextmanager
def _noting_exit_handlers() -> Iterator[list[str]]:
    register, owners = atexit.register, []

    def noting(*args: Any, **kwargs: Any) -> Any:
        if is_project_code(caller := cpython.caller()):
            owners.append(os.path.basename(caller.f_code.co_filename))
        return register(*args, **kwargs)

    atexit.register = noting
    try:
        yield owners
    finally:
        atexit.register = register


@contextlib.contextmanager
def _noting_who_reads_our_name() -> Iterator[list[str]]:
    name, readers = vars(BaseProcess)["name"], []

    def noting(process: BaseProcess) -> Any:
        if is_project_code(caller := cpython.caller()):
            readers.append(os.path.basename(caller.f_code.co_filename))
        return name.fget(process)

    BaseProcess.name = name.getter(noting)
    try:
        yield readers
    finally:
        BaseProcess.name = name


def _canary_once(path: str) -> str:
    """Rank templates of other slots with the same imports share the answer."""
    slot = agent.slot
    passed = f"{slot.canary}-{os.path.basename(path)}"
    if os.path.exists(passed):
        return ""
    hidden = any(os.environ.get(name) in ("", "-1") for name in slot.masks)
    if broken := canary.why_forks_fail(None if hidden else slot.gpu):
        return broken
    os.close(os.open(passed, os.O_CREAT, 0o600))
    return ""
