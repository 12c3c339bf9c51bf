"""The tasks of the keeper, the libraries and the hosts. Each returns in every fork, with its request."""

import contextlib
import importlib
import os
import signal
from collections.abc import Iterator
from typing import Any

from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.requests import BeKeeper, Boot, Context, ImportAhead, ImportLibraries
from disttest.runner.system import folders, processes
from disttest.runner.worker import exiting
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython, hidden, patches
from disttest.runner.worker.compat import torch as private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.templates import environment, forking, memory, randomness, threads

_SPINS = "GOMP_SPINCOUNT"


def keep(context: Context, task: BeKeeper, listener: int) -> Boot:
    """Be the keeper, which outlives the runner in order to leave no process and no file of ours behind."""
    processes.adopt_orphans()
    processes.wake_when_orphaned()
    # A batch system signals the whole job. We catch these, since our forks would inherit an ignored signal.
    handled = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    previous = [signal.signal(number, lambda *_: None) for number in handled]
    request = None
    with contextlib.suppress(OSError):
        agent.attach(context, ProcessId.other("keeper"))
        request = forking.serve(listener)
    if request:
        for number, handler in zip(handled, previous, strict=True):
            signal.signal(number, handler)
        return request
    processes.end_descendants()
    if task.logs:
        with contextlib.suppress(OSError):
            folders.move_files(*task.logs)
    folders.remove_folder(task.scratch)
    os._exit(0)


@contextlib.contextmanager
def _importing_ahead(context: Context) -> Iterator[None]:
    def make_in_our_folder(original: Any, suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
        return original(suffix, prefix, dir or context.address.folder)

    agent.attach(context, ProcessId.other("libraries"))
    with (
        memory.importing_for_good(),
        environment.watched(),
        patches.during(Patch.TEMPORARY_FOLDER, make_in_our_folder),
        hidden.importing_ahead(),
    ):
        yield


def _serve(listener: int) -> Boot | None:
    cpython.disown_exit_handlers()
    exiting.skip_destructors_so_far()
    memory.gather_into_huge_pages()
    return forking.serve(listener, environment.imported({}))


def import_libraries(context: Context, task: ImportLibraries, listener: int) -> Boot | None:
    from disttest.core.accelerators import accelerators

    environment.note_start(task.read_at_load, task.torch)
    with _importing_ahead(context):
        # These import pytest, which the keeper must do without.
        from disttest.runner.worker.launchers import program, spawn  # noqa: F401
        from disttest.runner.worker.pytest import session  # noqa: F401

        spawn.install()
        accelerators()  # Load them now, or the fixtures would look for plugins in every rank.
        if task.torch:
            with spinning_briefly():
                importlib.import_module("torch")
            # Import it now, so that a fork can tell whether its own imports seed it.
            with contextlib.suppress(ImportError):
                importlib.import_module("numpy.random")
    return _serve(listener)


@contextlib.contextmanager
def spinning_briefly() -> Iterator[None]:
    """Shorten the spinning of OpenMP's threads after each operation, which takes cores from other tests.

    The library reads this as it loads, so no test or program sees the variable.
    """
    if os.environ.keys() & {_SPINS, "OMP_WAIT_POLICY"}:
        yield
        return
    os.putenv(_SPINS, "2000")
    try:
        yield
    finally:
        os.unsetenv(_SPINS)


def import_ahead(context: Context, task: ImportAhead, listener: int) -> Boot | None:
    with _importing_ahead(context):
        for module in task.modules:
            importlib.import_module(module)
        private.import_device_types() if task.modules else private.import_compiler()
    if task.is_preload:
        with environment.watched():
            for module in task.modules:
                importlib.import_module(module)
    if lost := threads.lost_in_a_fork():
        raise RuntimeError(f"its import {lost}")
    randomness.note_seeds()
    return _serve(listener)


def host(context: Context, listener: int) -> Boot | None:
    """Be the root of what one slot starts from a template, so that all below it is that slot's."""
    agent.attach(context, ProcessId.other("host"))
    processes.adopt_orphans()
    return forking.serve(listener) or os._exit(0)
