"""Warm workers for pools, whose processes start before anyone knows which module they will import.

An executor starts a worker as it is given a task, so that task names the module. A `Pool` starts its
workers first. At its first task they have run nothing yet, so they are let go, and the pool replaces them.
"""

import contextlib
import functools
import itertools
import multiprocessing.connection
import multiprocessing.process
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from time import sleep
from typing import Any, Protocol

from disttest.runner.system.inheritance import Inherited
from disttest.runner.worker.compat import cpython, patches
from disttest.runner.worker.compat.multiprocessing import target_of
from disttest.runner.worker.compat.patches import Patch


class Worker(Protocol):
    sentinel: int

    def can_be_replaced(self, module: str) -> bool: ...


_first_modules: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
"""By each pool's task queue: the module of its first task."""
_leaving: "weakref.WeakKeyDictionary[Any, list[Worker]]" = weakref.WeakKeyDictionary()
"""By the same queue: the workers that were let go, until the pool has replaced them all."""
_delayed: "weakref.WeakKeyDictionary[Any, list[int]]" = weakref.WeakKeyDictionary()
"""By the same queue: the threads whose task waits for that replacement."""
_free_names: "weakref.WeakKeyDictionary[Any, list[tuple[Any, str]]]" = weakref.WeakKeyDictionary()
"""By the same queue: each old worker's `_identity`, by which tests choose a device, and its name."""
_replacing = threading.RLock()
_POLL_SECONDS = 0.001


def install() -> None:
    patches.apply(Patch.POOL_TASK, _give_to_pool)
    patches.apply(Patch.EXECUTOR_TASK, _give_to_executor)
    patches.apply(Patch.POOL_END, _end_pool)


def _after_fork() -> None:
    global _replacing
    _replacing = threading.RLock()
    _delayed.clear()


os.register_at_fork(after_in_child=_after_fork)


def surroundings() -> object:
    """What a new process would inherit. The test's phase is left out, since a fixture may make the pool."""
    return {**os.environ, "PYTEST_CURRENT_TEST": ""}, list(sys.path), os.getcwd(), Inherited.now()


def _plain_task_queue(pool: Any) -> Any:
    """The task queue of a pool or an executor. None if it has ended or has an initializer."""
    if getattr(pool, "_initializer", None) or getattr(pool, "_state", "RUN") != "RUN":
        return None
    return getattr(pool, "_inqueue", None) or getattr(pool, "_call_queue", None)


def _task_queue_of(process: BaseProcess) -> Any:
    """The queue from which the process takes its tasks. None unless it works for a pool or an executor."""
    target, args = target_of(process)
    is_worker = getattr(target, "__module__", "") in ("multiprocessing.pool", "concurrent.futures.process")
    return args[0] if is_worker and args else None


def name_like_the_replaced(process: Any) -> None:
    if (queue := _task_queue_of(process)) is not None and (names := _free_names.get(queue)):
        process._identity, process.name = names.pop(0)


def first_modules(process: BaseProcess) -> list[str]:
    """What a pool's worker will import for its first task."""
    if (queue := _task_queue_of(process)) is None:
        return []
    # Wait until the old workers have left, or a new one could take an order to exit that is meant for them.
    with _replacing:
        return [module] if (module := _first_modules.get(queue)) else []


def _module_of(task: object) -> str:
    """A module that unpickling the task is sure to import, or an empty string."""
    while isinstance(task, functools.partial):
        task = task.func
    owner = getattr(task, "__self__", task)
    module = getattr(owner if hasattr(owner, "__qualname__") else type(owner), "__module__", None)
    return module if isinstance(module, str) and module != "__main__" else ""


def _give_to_executor(give: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and (queue := _plain_task_queue(executor)):
        task = args[0]
        # An executor's `map` has wrapped the caller's own function.
        if isinstance(task, functools.partial) and getattr(task.func, "__name__", "") == "_process_chunk":
            task = task.args[0]
        _first_modules[queue] = _module_of(task)
    return give(executor, *args, **kwargs)


def _give_to_pool(give: Callable[..., Any], pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    queue = _plain_task_queue(pool)
    if not queue or (queue in _first_modules and queue not in _leaving):
        return give(pool, *args, **kwargs)
    delayed = _delayed.setdefault(queue, [])
    delayed.append(threading.get_ident())
    try:
        module = _module_of(args[0] if args else kwargs.get("func"))
        _in_another_thread(lambda: _prepare_workers(pool, queue, module))
        return give(pool, *args, **kwargs)
    finally:
        delayed.remove(threading.get_ident())


def _end_pool(end: Callable[[Any], None], pool: Any) -> None:
    """Delay `close` or `terminate` until the tasks that other threads gave earlier are in the pool."""
    if queue := _plain_task_queue(pool):
        with _replacing:  # The workers of a pool that is ending cannot be let go.
            _first_modules.setdefault(queue, "")
        while {*_delayed.get(queue, ())} - {threading.get_ident()}:
            sleep(_POLL_SECONDS)
    end(pool)


def _in_another_thread(work: Callable[[], None]) -> None:
    """Do the work in a thread, where no signal handler can raise or end the pool while it holds a lock."""
    done = threading.Lock()
    done.acquire()

    def run() -> None:
        try:
            work()
        finally:
            done.release()

    cpython.start_uncounted_thread(run)
    done.acquire()


@contextlib.contextmanager
def _not_numbering(processes: int) -> Iterator[None]:
    """Number later processes as if this many, made inside the `with`, had never been made."""
    module = vars(multiprocessing.process)
    first = next(module["_process_counter"])
    module["_process_counter"] = itertools.count(first)
    yield
    following = next(module["_process_counter"])
    module["_process_counter"] = itertools.count(first if following == first + processes else following)


def _workers_of(pool: Any) -> list[Any]:
    return [getattr(process, "_popen", None) for process in pool._pool]


def _prepare_workers(pool: Any, queue: Any, module: str) -> None:
    with contextlib.ExitStack() as until_replaced:
        with _replacing:
            if queue not in _first_modules:
                workers = _workers_of(pool)
                if _can_be_replaced(workers, module):
                    until_replaced.enter_context(_not_numbering(len(workers)))
                    _let_go(pool, queue, workers, module)
                else:
                    _first_modules[queue] = ""
        _wait_for_replacements(pool, queue)


def _can_be_replaced(workers: list[Any], module: str) -> bool:
    try:
        return bool(module) and all(
            hasattr(each, "can_be_replaced") and each.can_be_replaced(module) for each in workers
        )
    except OSError:  # The current folder is gone.
        return False


def _let_go(pool: Any, queue: Any, workers: list[Worker], module: str) -> None:
    _leaving[queue], _free_names[queue] = workers, [(each._identity, each.name) for each in pool._pool]
    _first_modules[queue] = module
    for _ in workers:
        pool._inqueue.put(None)
    for worker in workers:
        multiprocessing.connection.wait([worker.sentinel])


def _wait_for_replacements(pool: Any, queue: Any) -> None:
    """Wait until the pool is whole again, since `map` divides its work by the number of workers."""
    while old := _leaving.get(queue):
        new = [each for each in _workers_of(pool) if each not in old]
        if len(new) != len(old):
            # Never do this in the main thread, where a signal handler's error would make it seem ended.
            pool._worker_handler.join(_POLL_SECONDS)
        if len(new) == len(old) or not pool._worker_handler.is_alive():
            _leaving.pop(queue, None)
