"""A rank that hosts the store outlives its peers' last requests, as it does while an interpreter shuts down.

Many tests end without a barrier. Under spawn the slow exit of rank 0 hides that; a fork is gone at once.
"""

import contextlib
import os
import time
from pathlib import Path

from disttest.runner.system.sockets import tcp_sockets
from disttest.runner.worker.compat.torch import store_thread_name

PATIENCE = 1.0


def wait_for_store_clients() -> None:
    deadline = time.monotonic() + PATIENCE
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
    sockets = tcp_sockets()
    # Without a name to go by: a store listens on all addresses, and gloo on one.
    listening = {
        each.port for each in sockets if each.peer_port is None and (name or each.host in ("::", "0.0.0.0"))
    }
    connections = {(each.port, each.peer_port) for each in sockets if each.peer_port is not None}
    return any(own in listening and (other, own) not in connections for own, other in connections)
