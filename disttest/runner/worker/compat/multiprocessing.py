"""The private parts of `multiprocessing`, and psutil's view of parents."""

import contextlib
import io
import multiprocessing.context
import multiprocessing.process
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import popen_fork, reduction, resource_tracker, spawn, util
from multiprocessing.process import BaseProcess
from typing import Any

from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat.patches import Patch


def start_resource_tracker() -> int:
    """Start it unless it runs already, and return the pipe to it."""
    return resource_tracker.getfd() or -1


def let_interrupt_through(process: BaseProcess) -> bool:
    """torch's `spawn` swallows Ctrl-C, and with it the place. True where that is now left to the caller."""
    target = getattr(sys.modules.get("torch.multiprocessing.spawn"), "_wrap", None)
    if target is not vars(process).get("_target") or not isinstance(target, types.FunctionType):
        return False
    names = {**target.__globals__, "KeyboardInterrupt": ()}
    vars(process)["_target"] = types.FunctionType(
        target.__code__, names, None, target.__defaults__, target.__closure__
    )
    return True


class _Pickler(reduction.ForkingPickler):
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


def peek_at_exit_code(launch: Any) -> int | None:
    """As `poll`, but leaves the code for the test's own `os.wait`. After that, raises ChildProcessError."""
    if launch.returncode is not None or type(launch).poll is not popen_fork.Popen.poll:
        return launch.poll()  # type: ignore[no-any-return]
    if ended := os.waitid(os.P_PID, launch.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
    return None


def forkserver_preload(process: BaseProcess) -> list[str] | None:
    """The modules that the fork server would have imported. None for a process that is spawned."""
    if not isinstance(process, multiprocessing.context.ForkServerProcess):
        return None
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return [name for name in getattr(server, "_preload_modules", ()) if name != "__main__"]


def is_idle_feeder(thread: threading.Thread) -> bool:
    """Whether it is a queue's own thread, and has nothing to send or waits for a reader."""
    frame = sys._current_frames().get(thread.ident or 0)
    return thread.name == "QueueFeederThread" and bool(frame and frame.f_code.co_name in ("wait", "_send"))


def fork_server_pid() -> int | None:
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return getattr(server, "_forkserver_pid", None)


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

    def pickle(self, process: BaseProcess) -> tuple[bytes, list[str]]:
        """What spawn would send the child, and the modules that unpickling the process will import."""
        pickler = _Pickler(file := io.BytesIO())
        multiprocessing.context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            reduction.dump(spawn.get_preparation_data(process.name), file)
            pickler.dump(process)
        finally:
            multiprocessing.context.set_spawning_popen(None)
        return file.getvalue(), list(pickler.modules)


def show_parents_to_psutil(parents: Callable[[], Mapping[int, int]]) -> None:
    """Have psutil report, for each pid in `parents`, the parent that it would have had under spawn."""

    def parent_map(original: Callable[[], dict[int, int]]) -> dict[int, int]:
        real = original()
        return {**real, **{pid: parent for pid, parent in parents().items() if pid in real}}

    def parent(original: Callable[[Any], int], process: Any) -> int:
        real = original(process)
        return parents().get(process.pid, real)

    with contextlib.suppress(ModuleNotFoundError):  # An environment of `bisect --python` may lack psutil.
        patches.apply(Patch.PARENTS, parent_map)
        patches.apply(Patch.PARENT, parent)
