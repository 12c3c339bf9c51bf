"""Making Python's clocks and time limits show another time than the real one.

A failure that goes away under this comes from the time that has passed, and not from a changed order.
"""

import datetime
import math
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from disttest.core.installed import is_installed
from disttest.runner.system.clock import monotonic
from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.delays import attempt

_HIDDEN = 0.999
"""The share of a delay that is hidden. A clock that stood still would make a test divide by zero."""
_AHEAD = 9
"""A fast clock gains this many seconds in each."""
_INSTALLED_AT = monotonic()


def install() -> None:
    clocks = {id(getattr(time, name)): name for _, _, name in patches.targets(Patch.CLOCKS)}
    patches.apply(Patch.CLOCKS, _read_clock)
    patches.apply(Patch.TIMED_WAITS, _wait_longer)
    patches.apply(Patch.TIMER, lambda start, which, seconds, *rest: start(which, _longer(seconds), *rest))
    patches.apply(Patch.ALARM, lambda start, seconds: start(math.ceil(_longer(seconds))))
    for module in list(sys.modules.values()):  # They may have said `from time import monotonic`.
        names = vars(module) if type(module) is type(sys) else {}
        names.update({key: getattr(time, clocks[id(x)]) for key, x in list(names.items()) if id(x) in clocks})
        # `datetime` cannot be patched, and a replacement in its own module would break pickling.
        if not is_installed(str(names.get("__file__") or "<built in>")) and not str(
            names["__name__"]
        ).startswith("disttest."):
            names.update({key: _DATES[id(x)] for key, x in list(names.items()) if id(x) in _DATES})


class _StandsForDatetime(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, datetime.datetime)


class _Datetime(datetime.datetime, metaclass=_StandsForDatetime):
    @classmethod
    def now(cls, tz: datetime.tzinfo | None = None) -> Any:
        return datetime.datetime.now(tz) + datetime.timedelta(seconds=_shift())

    @classmethod
    def utcnow(cls) -> Any:
        return cls.now(datetime.timezone.utc).replace(tzinfo=None)


_DATES = {
    id(datetime.datetime): _Datetime,
    id(datetime): SimpleNamespace(**{**vars(datetime), "datetime": _Datetime}),
}


def _read_clock(read: Callable[..., float], *which: int) -> float:
    reading, shift = read(*which), _shift()
    return reading + (round(shift * 1e9) if isinstance(reading, int) else shift)


def _shift() -> float:
    """The seconds by which the clocks are ahead of the real time."""
    now, current = monotonic(), attempt.current()
    if current is None or current.trial.clock == "real":
        return 0.0
    return (now - _INSTALLED_AT) * _AHEAD if current.trial.clock == "fast" else -_hidden(current, now)


def _hidden(current: attempt.Attempt, now: float) -> float:
    """For how long any process of the test has been held back so far."""
    hidden, counted_to = 0.0, 0.0
    for _, began, ends in sorted(current.holds(), key=lambda hold: hold.began):
        hidden += max(0.0, min(ends, now) - max(began, counted_to))
        counted_to = max(counted_to, ends)
    return hidden * _HIDDEN


def _longer(limit: float | None) -> Any:
    if limit and limit > 0 and (current := attempt.current()) and current.trial.clock == "hidden":
        return limit + current.trial.added_seconds
    return limit


def _wait_longer(wait: Callable[..., Any], self: object, timeout: float | None = None) -> Any:
    return wait(self, _longer(timeout))
