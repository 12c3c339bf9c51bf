"""Which call of the test's own code a frame of torch belongs to."""

import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice, pairwise, takewhile
from types import FrameType
from typing import Any, NamedTuple

from disttest.runner.worker.compat.cpython import line_of

_OTHERS = frozenset({*sys.stdlib_module_names, "torch", "disttest"})
_PYTEST = ("_pytest.", "pluggy.")
_WRAPPERS = ("wrapper", "inner", "wrapped", "method", "decorate_context")
_NAMES = {"_wrapped_call_impl": "forward", "StreamContext": "cuda.stream"}
_JOINING = ("init_process_group", "init_rpc")
_MOST_CALLERS = 4
_KEY = "disttest's call"


class Site(NamedTuple):
    name: str
    """The function of torch's that the test has called."""
    line: str
    callers: tuple[str, ...]
    limit: float
    """The call's `timeout` in seconds, or 0."""
    rank: int | None
    """The rank under which the call joins others."""


def is_own(module: str) -> bool:
    """All but torch, Python and disttest is the test's. PyTorch keeps tests in `torch.testing`."""
    return module.partition(".")[0] not in _OTHERS or module.startswith("torch.testing.")


def _is_own(frame: FrameType) -> bool:
    return is_own(str(frame.f_globals.get("__name__"))) and not frame.f_code.co_filename.startswith("<")


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames up to pytest's, beyond which only its plugins come."""
    while frame and not str(frame.f_globals.get("__name__")).startswith(_PYTEST):
        yield frame
        frame = frame.f_back


def find(frame: FrameType) -> tuple[FrameType | None, FrameType | None]:
    """The innermost frame of the test's own code, and the one that it has called on the way to `frame`."""
    entry = None
    for each in _outwards(frame):
        if _is_own(each):
            return each, entry
        entry = each
    return None, None


def own_line(frame: FrameType) -> str:
    own = find(frame)[0]
    return line_of(own.f_code.co_filename, own.f_lineno) if own else ""


def keep_in(frame: FrameType, value: object) -> None:
    """Keep the value until the frame's function returns. Keeping the frame would keep its tensors alive."""
    frame.f_locals[_KEY] = value


def kept_in(frame: FrameType) -> Any:
    return frame.f_locals.get(_KEY)


def site_of(frame: FrameType, own: FrameType, step: str) -> Site:
    """`step` is the name for a call that goes straight to native code."""
    between = takewhile(lambda each: each is not own, _outwards(frame))
    called = [each for each in between if str(each.f_globals.get("__name__")).startswith("torch")]
    called = [each for each in reversed(called) if not each.f_code.co_name.endswith(_WRAPPERS)]
    callers = map(own_line, islice(_callers(own), _MOST_CALLERS))
    limit = seconds_of(called[0].f_locals.get("timeout")) if called else 0.0
    joins = next((each for each in called if each.f_code.co_name in _JOINING), None)
    name = _name_of(called[0]) if called else step
    return Site(name, own_line(own), tuple(callers), limit, joins and _rank_of(joins.f_locals))


def _callers(frame: FrameType) -> Iterator[FrameType]:
    """The frames of the test's own code above this one, up to the test's function."""
    for inner, outer in pairwise(filter(_is_own, _outwards(frame))):
        if inner.f_code.co_name.startswith("test"):
            return
        yield outer


def _name_of(frame: FrameType) -> str:
    name = frame.f_code.co_name
    if not name.startswith("__") or "self" not in frame.f_locals:
        return _NAMES.get(name, name)
    cls = _NAMES.get(cls := type(frame.f_locals["self"]).__name__, cls)
    return f"{cls}.{name}" if name == "__exit__" else cls


def _rank_of(arguments: dict[str, Any]) -> int | None:
    """None in a group of one, whose only rank says nothing about which process this is."""
    rank, size = arguments.get("rank"), arguments.get("world_size")
    if rank == -1:
        rank, size = (os.environ.get(name) for name in ("RANK", "WORLD_SIZE"))
    return int(str(rank)) if str(rank).isdecimal() and str(size) != "1" else None


def seconds_of(timeout: object) -> float:
    """0 for anything but a positive length of time."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    return max(float(seconds), 0.0) if isinstance(seconds, int | float) else 0.0
