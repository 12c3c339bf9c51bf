"""Messages arrive as they were sent."""

import os
import socket
from unittest import mock

import pytest

from disttest.runner.protocol.events import Child, Finished, Verdict
from disttest.runner.protocol.names import ProcessId
from disttest.runner.protocol.requests import Address, Context, Exited, Fork, RunRank
from disttest.runner.protocol.wire import Channel

NESTED = ProcessId("helper", 2, started_by=ProcessId("rank", 1))


@pytest.fixture
def ends():
    channels = [Channel(each) for each in socket.socketpair()]
    yield channels
    for channel in channels:
        channel.close()


@pytest.mark.parametrize(
    "message",
    [
        Finished(Verdict("failed", "\0 \ud800 größe"), 1.5, (Child(NESTED, 7, -9),), (0, 1)),
        Fork(RunRank(3), Context(Address("hub", 1, "f")), {"@": "x", "Verdict": "y"}, {"UNSET": None}),
    ],
)
def test_a_message_keeps_its_types_and_its_descriptors(ends, message):
    ends[0].send(message, [0])
    assert ends[1].receive() == message
    (fd,) = ends[1].take_fds()
    assert os.path.samestat(os.fstat(fd), os.fstat(0))
    os.close(fd)


def test_a_peek_leaves_the_last_message_for_the_next_one(ends):
    assert ends[1].peek() is None
    ends[0].send(Exited(-9))
    ends[0].close()
    assert ends[1].peek() == ends[1].peek() == ends[1].receive() == Exited(-9)
    with pytest.raises(EOFError):
        ends[1].peek()


@pytest.mark.parametrize("read", [Channel.receive, Channel.peek])
def test_what_a_signal_handler_raises_during_a_read_does_not_end_the_line(read):
    interrupted = mock.Mock(**{f"{name}.side_effect": TimeoutError for name in ("recv", "recvmsg")})
    channel = Channel(interrupted)
    with pytest.raises(TimeoutError):
        read(channel)
    assert not channel.ended


@pytest.mark.parametrize("body", [b"[1]", b"\xff", b'{"\\u0000": "Popen"}'])
def test_what_a_test_writes_to_the_wrong_descriptor_ends_the_line(ends, body):
    ends[0].socket.send(len(body).to_bytes(4, "little") + b"\0" + body)
    assert (ends[1].receive(), ends[1].ended) == (None, True)


def test_a_name_derives_from_the_identity():
    assert NESTED.name == "helper 2 of rank 1"
