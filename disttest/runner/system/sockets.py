"""The TCP sockets of this process."""

import contextlib
import os
import socket
import stat
from typing import NamedTuple

_ESTABLISHED = b"\x01"


class TcpSocket(NamedTuple):
    fd: int
    host: str
    port: int
    peer_port: int | None
    """None for one that listens."""


def tcp_sockets() -> list[TcpSocket]:
    """Those that listen or are connected."""
    found = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                continue
            blocking = os.get_blocking(fd)
            with contextlib.closing(socket.SocketType(fileno=os.dup(fd))) as each:
                os.set_blocking(fd, blocking)  # `setdefaulttimeout` has changed it for both descriptors.
                if each.family not in (socket.AF_INET, socket.AF_INET6):
                    continue
                host, port = each.getsockname()[:2]
                if each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.append(TcpSocket(fd, host, port, None))
                elif each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _ESTABLISHED:
                    found.append(TcpSocket(fd, host, port, each.getpeername()[1]))
    return found
