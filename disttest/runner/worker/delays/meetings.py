"""Seeing where this process meets the others, and holding it back there.

torch's Python functions all end in a few native ones, the *steps*, which are wrapped. So it does not matter
under which name a test has imported a function, or in which thread it calls it. The stack then tells which
call of the test's own code a step belongs to.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Literal

from disttest.runner.protocol.delays import Call, Meeting, Place
from disttest.runner.system.clock import monotonic
from disttest.runner.worker.compat import calls, cpython, steps, streams
from disttest.runner.worker.delays import attempt, clocks

_sleep = time.sleep  # Bound now, since tests mock it.
_rank: int | None = None
"""This process's rank. A process without one is never held back."""
_thread = threading.local()
"""It has a `rank` once it has joined a group, since the ranks of some tests are threads."""


def begin(folder: str, rank: int | None) -> None:
    """In each process of a test. `rank` holds until the process tells torch another."""
    _follow(folder, rank)
    steps.watch(_take_step, start)
    if (current := attempt.current()) and current.trial.holds_streams:
        streams.load_kernels_ahead()
    if current and current.trial.clock != "real":
        clocks.install()


def _follow(folder: str, rank: int | None) -> None:
    global _rank
    _rank = rank
    vars(_thread).clear()
    attempt.follow(folder)


os.register_at_fork(after_in_child=lambda: _follow("", None))


def start(function: CodeType | None = None) -> None:
    """A rank starts, or starts to run this function for an RPC."""
    if (rank := getattr(_thread, "rank", _rank)) is None or (current := attempt.current()) is None:
        return
    name = function.co_name if function else "start"
    line = cpython.line_of(function.co_filename, function.co_firstlineno) if function else ""
    call, now = Call(rank, name, line, current.count((rank, name, line))), monotonic()
    current.log(Meeting(call, "start", name, 1, now, now, _is_main_thread()))
    _hold(current, Place(call, "before"))


def _is_main_thread() -> bool:
    return hasattr(_thread, "rank") or threading.get_native_id() == os.getpid()


def _hold(current: attempt.Attempt, place: Place) -> None:
    if seconds := current.begin_hold(place):
        _sleep(seconds)


class _OpenCall:
    """It is kept in the frame of the call, and so learns when that returns."""

    def __init__(self, current: attempt.Attempt, call: Call, site: calls.Site) -> None:
        self.current, self.call, self.callers, self.limit = current, call, site.callers, site.limit
        self.steps: Counter[str] = Counter()
        self.stream_steps = 0
        self.has_met = self.has_failed = False

    def meet(self, step: steps.Step, run: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        current, call, number = self.current, self.call, self._count(step)
        if not self.has_met:
            self.has_met = True
            _hold(current, Place(call, "before"))
        _hold(current, Place(call, "before", step.name, number))
        began = monotonic()
        try:
            if step.kind == "async" and (seconds := self._begin_stream_hold("before", step, number)):
                with steps.unwatched():
                    result = streams.run_late(run, step.device, seconds)
            else:
                result = run()
        finally:  # A test may expect the step's timeout, and a longer delay could keep that from it.
            self._log(step, number, began)
        _hold(current, Place(call, "after", step.name, number))
        return result

    def switch_stream(self, step: steps.Step, run: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        began, result = monotonic(), run()
        if (stream := _current_stream(self.current)) is not None:
            self._log(step, number := self._count(step), began, stream)
            if seconds := self._begin_stream_hold("after", step, number):
                streams.hold(seconds)
        return result

    def _count(self, step: steps.Step) -> int:
        self.steps[step.name] += 1
        return self.steps[step.name]

    def _begin_stream_hold(self, side: Literal["before", "after"], step: steps.Step, number: int) -> float:
        """A stream's delay names its step only if that is not the first such step of the call."""
        self.stream_steps += 1
        inner = (step.name, number) if self.stream_steps > 1 else ("", 1)
        return self.current.begin_hold(Place(self.call, side, *inner, stream=True))

    def _log(self, step: steps.Step, number: int, began: float, stream: int = 0) -> None:
        limit = min(filter(None, (self.limit, step.limit)), default=0.0)
        where = _is_main_thread(), stream, self.callers
        self.current.log(Meeting(self.call, step.kind, step.name, number, began, monotonic(), *where, limit))

    def __del__(self) -> None:
        after = Place(self.call, "after")
        # A traceback can keep the frame for longer, until the test is at another line.
        is_due = self.has_met and not self.has_failed and self.current.delays(after)
        if is_due and calls.own_line(cpython.caller()) == self.call.line:
            _hold(self.current, after)


def _open_call(current: attempt.Attempt, frame: FrameType, step: steps.Step) -> _OpenCall | None:
    global _rank
    own, entry = calls.find(frame)
    if own is None:
        return None
    if (known := entry and calls.kept_in(entry)) is not None:
        return known  # type: ignore[no-any-return]
    site = calls.site_of(frame, own, step.name)
    if site.rank is not None:
        _thread.rank = site.rank
        _rank = site.rank if threading.get_native_id() == os.getpid() else _rank
    if (rank := getattr(_thread, "rank", _rank)) is None:
        return None
    call = Call(rank, site.name, site.line, current.count((rank, site.name, site.line)))
    opened = _OpenCall(current, call, site)
    if entry:
        calls.keep_in(entry, opened)
    return opened


def _take_step(step: steps.Step, frame: FrameType, run: Callable[[], Any]) -> Any:
    __tracebackhide__ = True
    if (current := attempt.current()) is None:
        return run()
    if (opened := _open_call(current, frame, step)) is None:
        result = run()
        if step.kind == "stream":
            _current_stream(current)
        return result
    try:
        return (opened.switch_stream if step.kind == "stream" else opened.meet)(step, run)
    except BaseException:
        opened.has_failed = True
        raise


def _current_stream(current: attempt.Attempt) -> int | None:
    """Its device is prepared for a delay as soon as it is open."""
    with steps.unwatched():
        if (stream := streams.current()) is not None and current.trial.holds_streams:
            streams.prepare_device()
    return stream
