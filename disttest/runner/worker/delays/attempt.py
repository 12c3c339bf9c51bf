"""One attempt's delays in one process: the trial that the runner has written, and the logs for the runner."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator

from disttest.runner.protocol.delays import HOLDS_NAME, LOG_NAME, Hold, Meeting, Place, Trial, whole_lines
from disttest.runner.protocol.names import trial_file
from disttest.runner.system.clock import monotonic

_MOST_LOGGED = 1000
"""How many calls at one line are logged. A test with a longer loop would fill the disk."""
# These are bound now, since tests replace them with mocks.
_open, _read, _write, _close = os.open, os.read, os.write, os.close


class Attempt:
    def __init__(self, folder: str, packed: bytes) -> None:
        self.folder, self.packed, self.trial = folder, packed, Trial.unpack(packed)
        self._positions = {delay.place: position for position, delay in enumerate(self.trial.delays)}
        self._counters: defaultdict[Hashable, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def count(self, key: Hashable) -> int:
        """How often that key has come, this time included."""
        return next(self._counters[key])

    def delays(self, place: Place) -> bool:
        return place in self._positions

    def begin_hold(self, place: Place) -> float:
        """The seconds for which to hold back there, or 0. The runner and the other processes learn of it."""
        if (position := self._positions.get(place)) is None:
            return 0.0
        seconds, now = self.trial.delays[position].seconds, monotonic()
        self._append(HOLDS_NAME, Hold(position, now, now + seconds).pack())
        return seconds

    def holds(self) -> list[Hold]:
        """Those of all the test's processes so far."""
        return list(map(Hold.unpack, whole_lines(_content(f"{self.folder}/{HOLDS_NAME}"))))

    def log(self, meeting: Meeting) -> None:
        if self.trial.learns and max(meeting.call.number, meeting.number) <= _MOST_LOGGED:
            self._append(LOG_NAME, meeting.pack())

    def _append(self, name: str, data: bytes) -> None:
        # Opened for each record, so that a test which counts or closes descriptors meets none of ours.
        with contextlib.suppress(OSError):
            fd = _open(f"{self.folder}/{name}", os.O_WRONLY | os.O_APPEND)
            _write(fd, data)
            _close(fd)


_folder = ""
_current: Attempt | None = None


def follow(folder: str) -> None:
    """Take this process's trials from that folder."""
    global _folder, _current
    _folder, _current = folder, None


def current() -> Attempt | None:
    """It reads the file each time, since a process may live on into the next attempt."""
    global _current
    if not (packed := _content(trial_file(_folder))):
        return None
    if _current is None or _current.packed != packed:
        _current = Attempt(_folder, packed)
    return _current


def _content(path: str) -> bytes:
    try:
        fd = _open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return _read(fd, 1 << 20)
    finally:
        _close(fd)
