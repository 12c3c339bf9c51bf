"""How a message travels: JSON after its length, with file descriptors beside it."""

import errno
import json
import os
import socket
import struct
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any, Generic, TypeVar

from disttest.core import pytest_options
from disttest.runner.protocol import events, imports, names, requests

MAX_FDS = 250  # The kernel passes at most 253 in one message.
_HEADER = struct.Struct("<IB")
_TAG = "\0"  # The key for a message's class. No environment variable can have this name.
_CLASSES: dict[str, Any] = {
    name: value
    for module in (names, imports, requests, events, pytest_options)
    for name, value in vars(module).items()
    if is_dataclass(value)
}
_Sent = TypeVar("_Sent")
_Received = TypeVar("_Received")


def _to_fields(value: object) -> dict[str, Any]:
    return {_TAG: type(value).__name__, **vars(value)}


def _from_fields(fields: dict[str, Any]) -> Any:
    if _TAG not in fields:
        return fields
    cls = _CLASSES[fields.pop(_TAG)]
    return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})


# Bound now, since tests patch `json` and `socket`. `SocketType` is the C class, which none can patch.
encode = json.JSONEncoder(default=_to_fields).encode
decode = json.JSONDecoder(object_hook=_from_fields).decode
_Socket = socket.socket


def listen(path: str) -> socket.socket:
    listener = _Socket(socket.AF_UNIX)
    try:
        listener.bind(path)
    except OSError:
        listener.close()
        raise
    listener.listen(1024)
    return listener


def _raise_unless_from_kernel(error: OSError) -> None:
    """A test's signal handler may raise `TimeoutError` during a read, which does not end the connection."""
    if error.errno in (None, errno.ETIME, errno.ETIMEDOUT):
        raise error


class Channel(Generic[_Sent, _Received]):
    """One end of a connection. It owns the socket, and the received descriptors until they are taken."""

    def __init__(self, connection: socket.SocketType) -> None:
        # A test's `socket.setdefaulttimeout` must not reach us.
        connection.settimeout(None)
        self.socket = connection
        self.ended = False
        self._buffer = bytearray()
        self._fds: list[int] = []

    @classmethod
    def connect(cls, path: str) -> "Channel[_Sent, _Received]":
        channel = cls(socket.SocketType(socket.AF_UNIX))
        try:
            channel.socket.connect(path)
        except OSError:
            channel.close()
            raise
        return channel

    def fileno(self) -> int:
        return self.socket.fileno()

    def peer(self) -> tuple[int, int]:
        """The pid and the user of the process that has connected, or that listens."""
        pid, user, _ = struct.unpack("iII", self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid, user

    def send(self, message: _Sent, fds: Sequence[int] = ()) -> None:
        body = encode(message).encode()
        data = _HEADER.pack(len(body), len(fds)) + body
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))] if fds else []
        sent = self.socket.sendmsg([data], rights, socket.MSG_NOSIGNAL)
        if sent < len(data):
            self.socket.sendall(data[sent:], socket.MSG_NOSIGNAL)

    def receive(self, *, wait: bool = True) -> _Received | None:
        """The next message. None at the end, or if none is there yet.

        It never reads past the message, so the socket stays readable while another one waits.
        """
        if not self._fill(_HEADER.size, wait):
            return None
        size, _ = _HEADER.unpack_from(self._buffer)
        if not self._fill(_HEADER.size + size, wait):
            return None
        try:
            message: _Received = decode(self._buffer[_HEADER.size :].decode())
            self.ended = not is_dataclass(message)
        except (KeyError, TypeError, ValueError):
            self.ended = True  # Something in the test has written to the wrong descriptor.
        self._buffer.clear()
        return None if self.ended else message

    def peek(self) -> _Received | None:
        """A short final message, left unread. None if it is not there yet; EOFError at the end."""
        try:
            data = self.socket.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError as error:
            _raise_unless_from_kernel(error)
            data = b""
        if not data:
            raise EOFError
        message: _Received = decode(data[_HEADER.size :].decode())
        return message

    def take_fds(self) -> list[int]:
        """The descriptors that came with the last message. They are the caller's to close."""
        fds, self._fds = self._fds, []
        return fds

    def _fill(self, size: int, wait: bool) -> bool:
        flags = int(socket.MSG_CMSG_CLOEXEC) | (0 if wait else int(socket.MSG_DONTWAIT))
        while len(self._buffer) < size and not self.ended:
            try:
                data, extras, result, _ = self.socket.recvmsg(
                    size - len(self._buffer), socket.CMSG_SPACE(4 * MAX_FDS), flags
                )
            except BlockingIOError:
                return False
            except OSError as error:
                _raise_unless_from_kernel(error)
                data, extras, result = b"", [], 0
            for _, _, packed in extras:
                self._fds.extend(struct.unpack(f"{len(packed) // 4}i", packed))
            if result & int(socket.MSG_CTRUNC):  # The kernel has dropped those that we have no room for.
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            self._buffer += data
            self.ended = not data
        return len(self._buffer) >= size

    def close(self) -> None:
        self.ended = True
        self.socket.close()
        for fd in self.take_fds():
            os.close(fd)


AnyChannel = Channel[Any, Any]
