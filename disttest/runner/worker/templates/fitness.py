"""Whether this process is fit to be a template: what its forks would lack, and whether they work."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

from disttest.core.accelerators import lacks_room
from disttest.runner.system import processes
from disttest.runner.worker.compat import cpython, hidden, patches
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.compat.torch import has_process_group

CPU_DEADLINE = 20.0
GPU_DEADLINE = 60.0
_LOOKS_ASLEEP = 12
"""A canary that is found asleep this often in a row hangs. That saves waiting for its deadline."""
_DISPENSABLE = ("tqdm",)  # Its thread only tends a progress bar.
_started_at: dict[int, str] = {}


@contextlib.contextmanager
def noting_threads() -> Iterator[None]:
    def start(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        _started_at[id(thread)] = cpython.place_of(cpython.caller(3))
        original(thread)

    with patches.during(Patch.THREAD_START, start):
        yield


def _is_helper(thread: threading.Thread, plugins: Collection[str]) -> bool:
    package = (getattr(cpython.thread_target(thread), "__module__", None) or "").partition(".")[0]
    return thread.daemon and (package in plugins or package in _DISPENSABLE)


def lost_in_a_fork(plugins: Collection[str] = ()) -> str:
    """What a fork would lack, in words that follow "its import". Helper threads of `plugins` do not count."""
    if has_process_group():
        return "initialised a process group"
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not _is_helper(thread, plugins):
            place = _started_at.get(id(thread))
            return f"started a thread at {place}" if place else f"started a thread ({thread.name})"
    children = (pid for pid in processes.children(os.getpid()) if not processes.is_cleanup_helper(pid))
    return "started other processes" if any(processes.is_alive(pid) for pid in children) else ""


def why_forks_fail(gpu: str | None) -> str:
    """Fork a canary, which uses threads and the `gpu` type of device. Returns why it failed, if it did."""
    torch = hidden.find("torch")
    if torch is None:
        return ""
    verdict, into_verdict = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            hidden.unhide("torch")
            # Large enough for the thread pool, which hangs in a fork once the parent has used it.
            torch.ones(1 << 17, device="cpu").add(1).sum()
            os.write(into_verdict, b".")
            if gpu:
                _use_gpu(torch, gpu)
            os.write(into_verdict, b".")
        except BaseException as error:
            os.write(into_verdict, f"!{error}".encode(errors="replace")[:1000])
        finally:
            os._exit(0)
    os.close(into_verdict)
    try:
        for work, deadline in (("run a threaded CPU operation", CPU_DEADLINE), ("use the GPU", GPU_DEADLINE)):
            if not _answers(verdict, pid, deadline):
                return f"a fork hung when it tried to {work}"
            if os.read(verdict, 1) != b".":
                said = os.read(verdict, 1000).decode(errors="replace").partition("\n")[0]
                return f"a fork could not {work}: {said or 'it crashed'}"
        return ""
    finally:
        os.close(verdict)
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # The project may ignore SIGCHLD.
            os.waitpid(pid, 0)


def _use_gpu(torch: Any, gpu: str) -> None:
    try:
        torch.ones(1, device=gpu).item()
    except RuntimeError as error:
        # A full GPU shows that the driver works in the fork. A new interpreter would get the same error.
        if not lacks_room(str(error)):
            raise


def _answers(fd: int, pid: int, deadline: float) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    end, asleep = time.monotonic() + deadline, 0
    while not poll.poll(25):
        # An addition never sleeps, unless it waits for threads that the fork has lost.
        asleep = asleep + 1 if deadline == CPU_DEADLINE and processes.is_asleep(pid) else 0
        if asleep == _LOOKS_ASLEEP or time.monotonic() > end:
            return False
    return True
