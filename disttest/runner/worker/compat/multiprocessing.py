"""The private parts of `multiprocessing`, and psutil's view of parents."""

import contextlib
import functools
import io
import itertools
import multiprocessing.context
import multiprocessing.pool
import multiprocessing.process
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing import popen_fork, reduction, resource_tracker, spawn, util
from multiprocessing.process import BaseProcess
from typing import Any

from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat.patches import Patch


def mapped_function(task: Any) -> Any:
    """The caller's own function, out of the task that an executor's `map` makes of it."""
    is_chunk = isinstance(task, functools.partial) and getattr(task.func, "__name__", "") == "_process_chunk"
    return task.args[0] if is_chunk else task


def plain_task_queue(pool: Any) -> Any:
    """The task queue of a pool or an executor. None if it has ended or has an initializer."""
    if getattr(pool, "_initializer", None) or getattr(pool, "_state", "RUN") != "RUN":
        return None
    return getattr(pool, "_inqueue", None) or getattr(pool, "_call_queue", None)


def task_queue_of(process: BaseProcess) -> Any:
    """The queue from which the process takes its tasks. None unless it works for a pool or an executor."""
    target, args = target_of(process)
    is_worker = getattr(target, "__module__", "") in ("multiprocessing.pool", "concurrent.futures.process")
    return args[0] if is_worker and args else None


def workers_of(pool: Any) -> list[Any]:
    return [getattr(process, "_popen", None) for process in pool._pool]


Name = tuple[tuple[int, ...], str]
"""A process's `_identity`, by which tests choose a device, and its name."""


def names_of_workers(pool: Any) -> list[Name]:
    return [(process._identity, process.name) for process in pool._pool]


def rename(process: Any, name: Name) -> None:
    process._identity, process.name = name


@contextlib.contextmanager
def not_numbering(processes: int) -> Iterator[None]:
    """Number later processes as if this many, made inside the `with`, had never been made."""
    module = vars(multiprocessing.process)
    first = next(module["_process_counter"])
    module["_process_counter"] = itertools.count(first)
    yield
    following = next(module["_process_counter"])
    module["_process_counter"] = itertools.count(first if following == first + processes else following)


def dismiss_a_worker(pool: Any) -> None:
    pool._inqueue.put(None)


def still_replaces_workers(pool: Any, after: float) -> bool:
    """Wait up to `after` seconds, and say whether the pool's thread that replaces workers still runs.

    Never call this in the main thread, where a signal handler's error makes `join` take the thread for ended.
    """
    pool._worker_handler.join(after)
    return bool(pool._worker_handler.is_alive())


def start_resource_tracker() -> int:
    """Start it unless it runs already, and return the pipe to it."""
    return resource_tracker.getfd() or -1


class Pickler(reduction.ForkingPickler):
    """Notes the modules that unpickling will import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            self.modules[value.__module__] = None
        return NotImplemented


_inherited_fds: list[int] = []


def inherit(tracker: int, passed: Sequence[int]) -> None:
    """In a child: take over the descriptors that its parent's `ChildHandle` has sent."""
    vars(resource_tracker._resource_tracker).update(_fd=tracker, _pid=None)
    _inherited_fds[:] = passed


class _InheritedFd:
    def __init__(self, index: int) -> None:
        self.index = index

    def detach(self) -> int:
        return _inherited_fds[self.index]


def target_of(process: BaseProcess) -> tuple[Any, tuple[Any, ...]]:
    return getattr(process, "_target", None), getattr(process, "_args", ())


def launch_of(process: BaseProcess) -> Any:
    return process._popen  # type: ignore[attr-defined]


def forkserver_preload(process: BaseProcess) -> list[str] | None:
    """The modules that the fork server would have imported. None for a process that is spawned."""
    if not isinstance(process, multiprocessing.context.ForkServerProcess):
        return None
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return [name for name in getattr(server, "_preload_modules", ()) if name != "__main__"]


def abandon_children() -> None:
    """Keep multiprocessing from joining, at exit, the processes that still run. The runner ends them."""
    running = vars(multiprocessing.process)["_children"]
    running.difference_update([process for process in running if not process.daemon])


def run_child(data_fd: int, import_first: Callable[[], None]) -> int:
    """Unpickle a process from the descriptor and run it, as a spawned interpreter does."""
    with os.fdopen(data_fd, "rb", closefd=False) as data:
        marks = vars(multiprocessing.process.current_process())
        marks["_inheriting"] = True  # An import that starts a process is then refused.
        try:
            spawn.prepare(pickle.load(data))
            import_first()
            process = pickle.load(data)
        finally:
            del marks["_inheriting"]
    return int(process._bootstrap(data_fd))


class ChildHandle(popen_fork.Popen):
    """A child's handle in its parent. A subclass gives `launch`, `send_signal` and `poll`."""

    method = "spawn"
    DupFd = _InheritedFd

    def __init__(self, process: BaseProcess) -> None:
        self.passed_fds: list[int] = []
        super().__init__(process)

    def duplicate_for_child(self, fd: int) -> int:
        self.passed_fds.append(fd)
        return len(self.passed_fds) - 1

    def on_close(self, clean_up: Callable[..., None], *args: object) -> None:
        self.finalizer = util.Finalize(self, clean_up, args)

    def launch(self, process: BaseProcess) -> None:
        raise NotImplementedError

    def send_signal(self, number: int) -> None:
        raise NotImplementedError

    def _launch(self, process: BaseProcess) -> None:
        self.launch(process)

    def _send_signal(self, number: int) -> None:
        self.send_signal(number)

    @contextlib.contextmanager
    def pickling(self, process: BaseProcess, file: io.BytesIO) -> Iterator[None]:
        """Write what spawn sends ahead of the process, and let locks and pipes be pickled."""
        multiprocessing.context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            reduction.dump(spawn.get_preparation_data(process.name), file)
            yield
        finally:
            multiprocessing.context.set_spawning_popen(None)


def show_parents_to_psutil(parents: Callable[[], Mapping[int, int]]) -> None:
    """Have psutil report, for each pid in `parents`, the parent that it would have had under spawn."""

    def parent_map(original: Callable[[], dict[int, int]]) -> dict[int, int]:
        real = original()
        return {**real, **{pid: parent for pid, parent in parents().items() if pid in real}}

    def parent(original: Callable[[Any], int], process: Any) -> int:
        real = original(process)
        return parents().get(process.pid, real)

    patches.apply(Patch.PARENTS, parent_map)
    patches.apply(Patch.PARENT, parent)
