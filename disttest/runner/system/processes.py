"""The tree of our own processes.

A process that calls `setsid` or forks twice leaves its process group, but never its ancestry: the kernel
hands an orphan to the nearest ancestor that is a *subreaper*. So ownership is read from the tree below a
subreaper, just before a signal is sent, and no process outside that tree is ever touched.

The user's own pytest is no subreaper, and may be killed. Its orphans are known by a folder of ours, which
they name in a variable or in which they hold a file.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Collection, Iterable
from io import FileIO  # These two are bound now, since tests mock `open` and `os.kill`.
from os import kill

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61
_PATIENCE = 60.0
_prctl = ctypes.CDLL(None).prctl
_KERNEL_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def adopt_orphans(adopt: bool = True) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def signal_when_orphaned(number: int = signal.SIGCONT) -> None:
    """Have the kernel send that when this process's parent dies. SIGCONT wakes one that is stopped."""
    _prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def allow_tracing_by(pid: int) -> None:
    """Under Yama, let that process and those that it starts read this one. A fork must say so again."""
    _prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


def name_this_thread(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def _read(path: str) -> bytes:
    try:
        with FileIO(path) as file:
            return file.readall()
    except OSError:
        return b""


def children(pid: int) -> list[int]:
    if not _KERNEL_LISTS_CHILDREN:
        everyone = map(int, filter(str.isdigit, os.listdir("/proc")))
        return [each for each in everyone if _stat(each)[1:2] == [b"%d" % pid]]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    listed = (int(child) for tid in threads for child in _read(f"/proc/{pid}/task/{tid}/children").split())
    return [child for child in dict.fromkeys(listed) if not _is_thread(child)]


def _is_thread(number: int) -> bool:
    """Whether this id is only a thread's. gVisor lists those among a process's children."""
    group = _read(f"/proc/{number}/status").partition(b"\nTgid:")[2].split(maxsplit=1)
    return bool(group) and int(group[0]) != number


def families(pids: Iterable[int]) -> list[int]:
    """These processes and all below them. Parents come before their children."""
    found = list(pids)
    for member in found:
        found.extend(children(member))
    return found


def _stat(pid: int) -> list[bytes]:
    """The kernel's fields after the process's name."""
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def state(pid: int) -> str:
    """The letter that `ps` shows, such as T for stopped; empty where the process is gone."""
    return b"".join(_stat(pid)[:1]).decode()


def started_at(pid: int) -> float:
    """On the monotonic clock, rounded up to the kernel's tick. It is long ago where that is not known."""
    fields = _stat(pid)
    since_boot = (int(fields[19]) + 1) / os.sysconf("SC_CLK_TCK") if fields else 0.0
    return since_boot - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()


def is_alive(pid: int) -> bool:
    """False once its parent could have its exit code. The first thread is a zombie while others still end."""
    if fields := _stat(pid):
        return fields[0] not in (b"Z", b"X") or int(fields[17]) > 1
    try:
        kill(pid, 0)  # A process that is out of descriptors can read no file.
    except OSError:
        return False
    return True


def command_line(pid: int) -> str:
    return _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace").strip()


def variable(pid: int, name: str) -> str:
    """A variable of a process, as it was when its program started."""
    found = _read(f"/proc/{pid}/environ").decode(errors="replace").split("\0")
    return next((each.partition("=")[2] for each in found if each.startswith(f"{name}=")), "")


def with_variable(name: str, value: str) -> list[int]:
    """The processes whose program started with that variable."""
    pids = (int(entry) for entry in os.listdir("/proc") if entry.isdecimal())
    return [pid for pid in pids if variable(pid, name) == value]


def has_open(pid: int, path: str) -> bool:
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/fd/{fd}", path):
                    return True
    return False


def is_cleanup_helper(pid: int) -> bool:
    """Whether it is a helper that removes the shared memory of dead processes, and then exits by itself."""
    command = command_line(pid)
    return "multiprocessing.resource_tracker" in command or command.endswith("torch_shm_manager")


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def signal_main_thread(pid: int, number: int) -> None:
    """Signal the main thread, which handles that before it runs on. Another thread might be too late."""
    if not signal_thread(pid, pid, number):
        send_signal([pid], number)


def thread_named(pid: int, name: str) -> int | None:
    with contextlib.suppress(OSError):
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            if thread != pid and _read(f"/proc/{pid}/task/{thread}/comm") == f"{name}\n".encode():
                return thread
    return None


def signal_thread(pid: int, thread: int, number: int) -> bool:
    """Signal that thread and no other. False where that cannot be done."""
    tgkill = getattr(ctypes.CDLL(None), "tgkill", None)
    return tgkill is not None and not tgkill(pid, thread, int(number))


def is_asleep(pid: int) -> bool:
    """Whether all its threads wait for something other than a core or the disk."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return False
    return all(state(int(thread)) == "S" for thread in threads)


def reap() -> list[tuple[int, int]]:
    """Each child that has ended, with its exit code or negated signal."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while (waited := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((waited[0], os.waitstatus_to_exitcode(waited[1])))
    return ended


def end_descendants(spared: Collection[int] = ()) -> None:
    """Kill everything below this process, which must be a subreaper, but the `spared` and theirs."""
    began = time.monotonic()
    while left := families(pid for pid in children(os.getpid()) if pid not in spared):
        if (waited := time.monotonic() - began) > _PATIENCE:
            return
        send_signal((pid for pid in left if waited > 1 or not is_cleanup_helper(pid)), signal.SIGKILL)
        time.sleep(0.002 + waited / 20)
        reap()
