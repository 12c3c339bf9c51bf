"""Hosts the rendezvous of launched ranks, as torchrun's agent does. It has threads, so it is no template."""

import socket
from collections import deque
from typing import Any

from disttest.runner.protocol.events import Ready, StorePort
from disttest.runner.protocol.requests import EmptyStore
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat.torch import store_options

# Ranks that stay for a whole file may still hold a client of an earlier store.
_KEPT_STORES = 64


def host_stores() -> None:
    """Answer each request with the port of an empty store."""
    from torch.distributed import TCPStore

    stores: deque[Any] = deque(maxlen=_KEPT_STORES)
    # We bind the socket ourselves, so that nobody else can take the port and only loopback reaches it.
    first = socket.create_server(("127.0.0.1", 0), backlog=1024)
    unused_keys = 0
    agent.tell(Ready())
    while isinstance(request := agent.listen(), EmptyStore):
        port = first.getsockname()[1]
        if (
            not stores
            or stores[-1].num_keys() != unused_keys
            or (request.new_ranks and stores[-1].port != port)
        ):
            if request.new_ranks:  # New ranks get the first port again, which their import may have noted.
                stores.clear()
            listener = socket.create_server(("127.0.0.1", 0), backlog=1024) if stores else first.dup()
            port = listener.getsockname()[1]
            options = {"is_master": True, "wait_for_workers": False, "master_listen_fd": listener.detach()}
            stores.append(TCPStore("127.0.0.1", port, **options, **store_options()))
            unused_keys = stores[-1].num_keys()
        agent.tell(StorePort(stores[-1].port))
