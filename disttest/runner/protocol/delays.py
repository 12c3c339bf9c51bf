"""Delays, as users write them, and the files through which an attempt gets them and tells of its meetings.

The runner writes a `Trial` into the attempt's folder, and each process appends its `Meeting`s and `Hold`s to
a log beside it. Files reach every process of a test, however it was started, and outlast one that is killed.
"""

import json
import re
from typing import Literal, NamedTuple

MAIN_RANK = -1
"""Stands for the test's own process."""
LOG_NAME = "meetings"
HOLDS_NAME = "holds"
SHORTEST_DELAY, LONGEST_DELAY = 0.001, 3600.0
EXAMPLE = "rank 0: 0.2 s after barrier at ckpt.py:8"

_TO_LOAD_KERNELS = 30.0
"""A stream's delay has all of CUDA's kernels loaded ahead. That takes seconds, and processes take turns."""
_DELAY = re.compile(
    r"(?P<stream>stream of )?(?:rank (?P<rank>\d{1,9})|main): (?P<seconds>\d+\.?\d*|\.\d+) ?s "
    r"(?P<side>before|after) (?:(?P<inner>[^ #]+)(?: #(?P<inner_number>[1-9]\d{0,8}))? in )?(?P<call>[^ #]+)"
    r"(?: at (?P<line>.+:\d+))?(?: #(?P<number>[1-9]\d{0,8}))?"
)
_encode, _decode = json.JSONEncoder().encode, json.JSONDecoder().decode  # Bound now, since tests mock `json`.


class Call(NamedTuple):
    """One call from the test's own code into torch."""

    rank: int
    name: str
    line: str
    """The `file:line` that makes it. Empty for a rank's start."""
    number: int = 1
    """Which time this rank makes it at that line."""


class Place(NamedTuple):
    """Where a rank, or its stream, can be held back."""

    call: Call
    side: Literal["before", "after"]
    inner: str = ""
    """A step inside the call, such as a read of the store in `init_process_group`."""
    inner_number: int = 1
    stream: bool = False

    def who(self) -> str:
        rank = "main" if self.call.rank == MAIN_RANK else f"rank {self.call.rank}"
        return f"stream of {rank}" if self.stream else rank

    def where(self, quote: str = "") -> str:
        """As in `after barrier at ckpt.py:8`, with the names of calls between `quote`s."""
        call = self.call
        inner = f"{quote}{self.inner}{quote}{_numbered(self.inner_number)} in " if self.inner else ""
        line = f" at {call.line}" if call.line else ""
        return f"{self.side} {inner}{quote}{call.name}{quote}{line}{_numbered(call.number)}"


class Delay(NamedTuple):
    place: Place
    seconds: float

    def __str__(self) -> str:
        return f"{self.place.who()}: {self.seconds:f}".rstrip("0").rstrip(".") + f" s {self.place.where()}"

    @classmethod
    def parse(cls, text: str) -> "Delay":
        """Raises ValueError, with the cause."""
        if not (found := _DELAY.fullmatch(text.strip())):
            raise ValueError(f"expected a delay as `hunt` prints it, such as {EXAMPLE!r}")
        if not SHORTEST_DELAY <= (seconds := float(found["seconds"])) <= LONGEST_DELAY:
            raise ValueError(f"a delay must be from {SHORTEST_DELAY:g} to {LONGEST_DELAY:g} s")
        rank = int(found["rank"] or MAIN_RANK)
        call = Call(rank, found["call"], found["line"] or "", int(found["number"] or 1))
        side: Literal["before", "after"] = "before" if found["side"] == "before" else "after"
        inner = found["inner"] or "", int(found["inner_number"] or 1)
        return cls(Place(call, side, *inner, bool(found["stream"])), round(seconds, 6))


def _numbered(number: int) -> str:
    return f" #{number}" if number > 1 else ""


Clock = Literal["real", "hidden", "fast"]
"""What Python's clocks show. `hidden` keeps the delays from them and from time limits; `fast` runs ahead."""


class Trial(NamedTuple):
    """What one attempt is to do."""

    delays: tuple[Delay, ...] = ()
    learns: bool = False
    """Its processes log their meetings."""
    clock: Clock = "real"

    @property
    def holds_streams(self) -> bool:
        return any(delay.place.stream for delay in self.delays)

    @property
    def added_seconds(self) -> float:
        """By how much the test's time limit grows."""
        return sum(delay.seconds for delay in self.delays) + _TO_LOAD_KERNELS * self.holds_streams

    def pack(self, token: str) -> bytes:
        """By `token`, a process that lives on tells this attempt from the last."""
        return _encode([list(map(str, self.delays)), self.learns, self.clock, token]).encode()

    @classmethod
    def unpack(cls, data: bytes) -> "Trial":
        delays, learns, clock, _ = _decode(data.decode())
        return cls(tuple(map(Delay.parse, delays)), learns, clock)


Kind = Literal["start", "meeting", "async", "stream"]
"""The start of a rank or of an RPC's function; a step in which ranks meet; one that also hands work to the
backend's own GPU stream; and a step after which work goes to some stream."""


class Meeting(NamedTuple):
    """One step of a call, as a process has seen it."""

    call: Call
    kind: Kind
    name: str
    number: int
    """Which step of that name it is, in its call."""
    began: float
    ended: float
    in_main_thread: bool = True
    stream: int = 0
    """The id of the GPU stream that a delay would hold back."""
    callers: tuple[str, ...] = ()
    """The lines of the test's own code that have led to the call, innermost first."""
    limit: float = 0.0
    """The timeout that the test has given it, or 0."""

    def pack(self) -> bytes:
        return _encode(self).encode() + b"\n"

    @classmethod
    def unpack(cls, line: bytes) -> "Meeting":
        meeting = cls(*_decode(line.decode()))
        return meeting._replace(call=Call(*meeting.call), callers=tuple(meeting.callers))


class Hold(NamedTuple):
    """A delay that has happened. Times are on the monotonic clock."""

    position: int
    """Among the trial's delays."""
    began: float
    ends: float

    def pack(self) -> bytes:
        return _encode(self).encode() + b"\n"

    @classmethod
    def unpack(cls, line: bytes) -> "Hold":
        return cls(*_decode(line.decode()))


def whole_lines(data: bytes) -> list[bytes]:
    """Without a last one that is still being written."""
    return data.split(b"\n")[:-1]
