"""A rank that hosts the store outlives its peers' last requests, as it does while an interpreter shuts down.

Many tests end without a barrier. Under spawn the slow exit of rank 0 hides that; a fork is gone at once.
"""

import contextlib
import os
import socket
import stat
import time
from pathlib import Path
from typing import NamedTuple

from disttest.runner.worker.compat.torch import store_thread_name

_PATIENCE = 1.0
"""Seconds to wait at most, which is about what a new interpreter with torch would take to exit."""
_ESTABLISHED = b"\x01"


class _TcpSocket(NamedTuple):
    host: str
    port: int
    peer_port: int | None
    """None for one that listens."""


def wait_for_store_clients() -> None:
    deadline = time.monotonic() + _PATIENCE
    while _store_has_clients() and time.monotonic() < deadline:
        time.sleep(0.01)


def _has_thread(name: str) -> bool:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            if Path(f"/proc/self/task/{thread}/comm").read_text().startswith(name):
                return True
    return False


def _store_has_clients() -> bool:
    name = store_thread_name()
    if name and not _has_thread(name):
        return False
    sockets = _tcp_sockets()
    # Where the thread has no name, go by the address: a store listens on all, and gloo on one.
    listening = {
        each.port for each in sockets if each.peer_port is None and (name or each.host in ("::", "0.0.0.0"))
    }
    connections = {(each.port, each.peer_port) for each in sockets if each.peer_port is not None}
    return any(own in listening and (other, own) not in connections for own, other in connections)


def _tcp_sockets() -> list[_TcpSocket]:
    """This process's TCP sockets that listen or are connected."""
    found = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                continue
            blocking = os.get_blocking(fd)
            with contextlib.closing(socket.SocketType(fileno=os.dup(fd))) as each:
                # Restore the mode, which a default timeout changes for both descriptors.
                os.set_blocking(fd, blocking)
                if each.family not in (socket.AF_INET, socket.AF_INET6):
                    continue
                host, port = each.getsockname()[:2]
                if each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.append(_TcpSocket(host, port, None))
                elif each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _ESTABLISHED:
                    found.append(_TcpSocket(host, port, each.getpeername()[1]))
    return found
