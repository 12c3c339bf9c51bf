"""Whether a rank that hosts the store must wait before it exits."""

import pytest

from disttest.runner.worker.launchers import store_clients
from disttest.runner.worker.launchers.store_clients import _TcpSocket

STORE, GLOO = _TcpSocket("::", 500, None), _TcpSocket("127.0.0.1", 600, None)


def connection(port, peer):
    return _TcpSocket("127.0.0.1", port, peer)


@pytest.mark.parametrize(
    ("sockets", "waits"),
    [
        ([STORE], False),
        ([STORE, connection(500, 41)], True),
        ([STORE, connection(500, 41), connection(41, 500)], False),
        ([STORE, GLOO, connection(600, 41)], False),
    ],
    ids=["no client", "a peer", "only itself", "a peer of gloo"],
)
def test_only_another_process_at_the_store_is_waited_for(monkeypatch, sockets, waits):
    monkeypatch.setattr(store_clients, "store_thread_name", lambda: None)
    monkeypatch.setattr(store_clients, "_tcp_sockets", lambda: sockets)
    assert store_clients._store_has_clients() == waits
