"""The templates above a test's own imports. Each function returns in every fork, with its request."""

import contextlib
import importlib
import os
import resource
import signal
import sys
from collections.abc import Iterator

from disttest.protocol.events import Imported
from disttest.protocol.identity import ProcessId
from disttest.protocol.requests import Boot, Context, HostSlot, Keeper, Libraries, Preload
from disttest.system import folders, processes
from disttest.worker.agent import agent
from disttest.worker.templates import forking, memory

_SPINS = "GOMP_SPINCOUNT"


def keep(context: Context, task: Keeper, listener: int) -> Boot:
    """Outlives the runner, however that ends, to leave no process and no temporary file behind."""
    processes.adopt_orphans()
    processes.wake_when_orphaned()
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (task.open_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    # A batch system signals the whole job at once. A handler, as an ignored signal would be inherited.
    handled = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    previous = [signal.signal(number, lambda *_: None) for number in handled]
    request = None
    with contextlib.suppress(OSError):
        agent.attach(context, ProcessId.other("keeper"))
        request = forking.serve(listener)
    if request:
        for number, handler in zip(handled, previous, strict=True):
            signal.signal(number, signal.SIG_IGN if number in task.ignored_signals else handler)
        return request
    processes.end_descendants()
    if task.logs:
        with contextlib.suppress(OSError):
            folders.move_files(*task.logs)
    folders.remove_folder(task.scratch)
    os._exit(0)


def import_libraries(context: Context, task: Libraries, listener: int) -> Boot | None:
    from disttest.hardware.accelerators import accelerators
    from disttest.worker.templates import environment

    agent.attach(context, ProcessId.other("libraries"))
    with memory.importing_for_good(), environment.watched(environment.libraries):
        for module in ("pytest.session", "launchers.spawn", "launchers.rank_template", "launchers.program"):
            importlib.import_module(f"disttest.worker.{module}")
        importlib.import_module("psutil")
        accelerators()  # For the fixtures, which would otherwise look for plugins in every rank.
        if task.torch:
            with spinning_briefly():
                importlib.import_module("torch.distributed")
            # Ahead of the tests' own import, so that their calls of `seed` can be seen.
            with contextlib.suppress(ImportError):
                importlib.import_module("numpy.random")
    if not task.torch:  # With torch, tests fork from the next layer.
        memory.gather_into_huge_pages()
    return forking.serve(listener)


@contextlib.contextmanager
def spinning_briefly() -> Iterator[None]:
    """After each operation, OpenMP's threads keep every core busy for milliseconds, at other tests' cost.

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


def import_compiler(context: Context, listener: int) -> Boot | None:
    from disttest.worker.compat import torch
    from disttest.worker.templates import environment

    agent.attach(context, ProcessId.other("libraries"))
    with memory.importing_for_good(), environment.watched(environment.libraries):
        torch.import_compiler()
    memory.gather_into_huge_pages()
    return forking.serve(listener)


def preload(context: Context, task: Preload, listener: int) -> Boot | None:
    from disttest.worker.compat.torch import import_device_types
    from disttest.worker.templates import environment, files, living, randomness

    agent.attach(context, ProcessId.other("preload"))
    sys.path.extend(task.paths)
    variables = environment.Variables()
    # Files are watched at a small cost to all later code, which torch's own modules do not warrant.
    of_project = any(not name.startswith("torch.") for name in task.modules)
    with (
        memory.importing_for_good(),
        environment.watched(variables),
        randomness.watched() as draws,
        files.watched(files.preloaded) if of_project else contextlib.nullcontext(),
    ):
        for module in task.modules:
            importlib.import_module(module)
        import_device_types()
    environment.libraries.add(variables)
    randomness.preloaded.source = draws.source
    for path in task.paths:
        sys.path.remove(path)
    if owned := living.lost_in_a_fork():
        raise RuntimeError(f"its import {owned}")
    return forking.serve(listener, imported=Imported(variables.read, drew=draws.source))


def host_slot(context: Context, task: HostSlot, listener: int) -> Boot | None:
    """The root of all that one test at a time starts, so that whatever is left below it is that test's."""
    agent.attach(context, ProcessId.other("slot"))
    processes.adopt_orphans()
    tracker = None
    if task.warm:
        from disttest.worker.launchers import children, spawn

        children.install()
        tracker = spawn.install()
    if request := forking.serve(listener):
        return request
    if tracker is not None:
        os.close(tracker)
    processes.end_descendants()
    return None
