"""Hiding the delays from Python's clocks and time limits.

A failure that goes away under this comes from the time that has passed, and not from a changed order.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

from disttest.runner.system.clock import monotonic
from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.delays import attempt

_HIDDEN = 0.999
"""The share of a delay that is hidden. A clock that stood still would make a test divide by zero."""


def install() -> None:
    clocks = {id(getattr(time, name)): name for _, _, name in patches.targets(Patch.CLOCKS)}
    patches.apply(Patch.CLOCKS, _read_clock)
    patches.apply(Patch.TIMED_WAITS, _wait_longer)
    for module in list(sys.modules.values()):  # They may have said `from time import monotonic`.
        names = vars(module) if type(module) is type(sys) else {}
        names.update({key: getattr(time, clocks[id(x)]) for key, x in list(names.items()) if id(x) in clocks})


def _read_clock(clock: Callable[[], float]) -> float:
    reading, now, hidden, counted_to = clock(), monotonic(), 0.0, 0.0
    if (current := attempt.current()) is None or not current.trial.hides_time:
        return reading
    for _, began, ends in sorted(current.holds(), key=lambda hold: hold.began):
        hidden += max(0.0, min(ends, now) - max(began, counted_to)) * _HIDDEN
        counted_to = max(counted_to, ends)
    return reading - (round(hidden * 1e9) if isinstance(reading, int) else hidden)


def _wait_longer(wait: Callable[..., Any], self: object, timeout: float | None = None) -> Any:
    if timeout and timeout > 0 and (current := attempt.current()) and current.trial.hides_time:
        timeout += sum(delay.seconds for delay in current.trial.delays)
    return wait(self, timeout)
