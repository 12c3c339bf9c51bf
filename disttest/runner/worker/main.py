"""Where every worker starts: a request names its task, and templates hand requests on to their forks.

Imports are late, so that the keeper stays small and a cold session imports only what it asks for.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NoReturn

from disttest.runner.protocol import requests
from disttest.runner.protocol.events import CanaryResult, Probed
from disttest.runner.protocol.names import ProcessId, interpreter_command
from disttest.runner.protocol.requests import Boot, Context
from disttest.runner.protocol.wire import decode, encode
from disttest.runner.system import folders, processes
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython, hidden, patches
from disttest.runner.worker.compat import torch as private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.exiting import leave, skip_destructors_so_far
from disttest.runner.worker.templates import environment, fitness, forking, randomness

_SPINS = "GOMP_SPINCOUNT"
_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25  # Since Linux 6.1; older kernels refuse it, and forks are merely slower.


def main() -> None:
    with open(int(sys.argv.pop())) as file:
        boot: Boot = decode(file.read())
    for fd in boot.fds:
        os.set_inheritable(fd, False)
    if boot.fork.hash_seed:
        del os.environ["PYTHONHASHSEED"]
    # A cold session ends as any interpreter does.
    if request := _work(boot):
        work_in_fork(request)


def work_in_fork(request: Boot) -> NoReturn:
    next_request: Boot | None = request
    try:
        while next_request:
            forking.take_on(next_request.fork)
            if next_request.fork.new_interpreter:
                _start_interpreter(next_request)
            next_request = _work(next_request)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        leave(1)
    leave(0)


def _start_interpreter(boot: Boot) -> NoReturn:
    if boot.fork.hash_seed:
        os.environ["PYTHONHASHSEED"] = boot.fork.hash_seed
    with tempfile.TemporaryFile("w+", dir=boot.fork.context.address.folder) as file:
        file.write(encode(boot))
        file.seek(0)
        for fd in (file.fileno(), *boot.fds):
            os.set_inheritable(fd, True)
        os.execv(sys.executable, interpreter_command(file.fileno()))


def _work(request: Boot) -> Boot | None:
    """Do the task. A template returns in each of its forks, with the request for that fork."""
    context, task, fds = request.fork.context, request.fork.task, request.fds
    match task:
        case requests.BeKeeper():
            return _keep(context, task, fds[0])
        case requests.ImportLibraries():
            return _import_libraries(context, task, fds[0])
        case requests.ImportAhead():
            return _import_ahead(context, task, fds[0])
        case requests.BeHost():
            agent.attach(context, ProcessId.other("host"))
            processes.adopt_orphans()  # So all that is below this process belongs to its slot.
            return forking.serve(fds[0]) or os._exit(0)
        case requests.Probe():
            from disttest.runner.system.probe import probe

            agent.attach(context, ProcessId.other("detection"))
            agent.tell(Probed(facts := probe()))
            if facts["count"]:
                # A driver that some process keeps open is quicker to start in all others.
                agent.listen()
            os._exit(0)
        case requests.Canary():
            agent.attach(context, ProcessId.other("canary"))
            agent.tell(CanaryResult(fitness.why_forks_fail(task.gpu)))
            os._exit(0)
        case requests.HostStores():
            from disttest.runner.worker.store import host_stores

            agent.attach(context, ProcessId.other("rendezvous"))
            host_stores()
        case requests.OpenSession():
            from disttest.runner.worker.pytest.session import open_session

            open_session(request, task)
        case requests.RunRank():
            from disttest.runner.worker.launchers.spawn import run_rank

            run_rank(request, task)
        case requests.RunProgram():
            from disttest.runner.worker.launchers.program import run_program

            run_program(request, task)
        case requests.ForkTest():
            raise RuntimeError("only a session can fork a test")
    return None


def _keep(context: Context, task: requests.BeKeeper, listener: int) -> Boot:
    """Be the keeper, which outlives the runner in order to leave no process and no file of ours behind."""
    processes.adopt_orphans()
    processes.signal_when_orphaned()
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
    gc.disable()  # These imports stay and make little garbage. Looking for it would cost them a fifth.
    in_our_folder = patches.during(Patch.TEMPORARY_FOLDER, make_in_our_folder)
    with environment.watched(), in_our_folder, hidden.importing_ahead():
        yield
    gc.freeze()
    gc.enable()


def _serve(listener: int) -> Boot | None:
    cpython.disown_exit_handlers()
    skip_destructors_so_far()
    _gather_into_huge_pages()
    return forking.serve(listener, environment.imported({}))


def _gather_into_huge_pages() -> None:
    """Move the heap into huge pages, which halves the time of a fork of torch."""
    madvise = ctypes.CDLL(None).madvise
    with open("/proc/self/maps") as file:
        regions = [line.split() for line in file]
    for addresses, permissions, _, _, _, *name in regions:
        if permissions == "rw-p" and name in ([], ["[heap]"]):
            start, end = (int(address, 16) for address in addresses.split("-"))
            start, end = start + -start % _HUGE_PAGE, end - end % _HUGE_PAGE
            if end > start:
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def _import_libraries(context: Context, task: requests.ImportLibraries, listener: int) -> Boot | None:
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


def _import_ahead(context: Context, task: requests.ImportAhead, listener: int) -> Boot | None:
    with _importing_ahead(context):
        for module in task.modules:
            importlib.import_module(module)
        private.import_device_types() if task.modules else private.import_compiler()
    if task.is_preload:
        with environment.watched():
            for module in task.modules:
                importlib.import_module(module)
    if lost := fitness.lost_in_a_fork():
        raise RuntimeError(f"its import {lost}")
    randomness.note_seeds()
    return _serve(listener)
