"""The living things that this process owns: threads, a process group, children and ports."""

import multiprocessing
import os
import socket
import threading
from collections.abc import Collection

from disttest.system import processes
from disttest.system.sockets import tcp_sockets
from disttest.worker.compat import cpython
from disttest.worker.compat.torch import has_process_group
from disttest.worker.launchers import adopted

# These threads only tend a progress bar.
_DISPENSABLE = ("tqdm",)


def _is_helper(thread: threading.Thread, plugins: Collection[str]) -> bool:
    package = (getattr(cpython.thread_target(thread), "__module__", None) or "").partition(".")[0]
    return thread.daemon and (package in plugins or package in _DISPENSABLE)


def lost_in_a_fork(plugins: Collection[str] = ()) -> str:
    """What a fork of this process would lack. The helper threads of those packages do not count."""
    if has_process_group():
        return "initialised a process group"
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not _is_helper(thread, plugins):
            return f"started a thread ({thread.name})"
    return ""


def held_exclusively(plugins: Collection[str] = ()) -> str:
    """What a second such process might collide with. A process group has its own store and ports."""
    children = [pid for pid in processes.children(os.getpid()) if not processes.is_janitor(pid)]
    running = any(processes.state(pid) not in ("", "Z") for pid in children)
    if running or multiprocessing.active_children() or adopted.any_running():
        return "started other processes"
    helpers = (cpython.thread_target(each) for each in threading.enumerate() if _is_helper(each, plugins))
    of_helpers = {
        value.fileno()
        for target in helpers
        for value in getattr(getattr(target, "__self__", None), "__dict__", {}).values()
        if isinstance(value, socket.SocketType)
    }
    ports = [each.port for each in tcp_sockets() if each.peer_port is None and each.fd not in of_helpers]
    return f"listens on port {ports[0]}" if ports and not has_process_group() else ""
