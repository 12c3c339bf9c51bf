"""The canary: a fork that shows whether forks of a template can still use threads and the GPU."""

import contextlib
import os
import select
import signal
import time
from typing import Any

from disttest.core.accelerators import lacks_room
from disttest.runner.system import processes
from disttest.runner.worker.compat import hidden

CPU_DEADLINE = 20.0
GPU_DEADLINE = 60.0
_LOOKS_ASLEEP = 12


def why_forks_fail(gpu: str | None) -> str:
    """Why forks of this process are broken, or an empty string. `gpu` is a torch device type."""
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
