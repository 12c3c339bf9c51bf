"""What a new program would inherit from this process, and giving a fork the same."""

import contextlib
import os
import resource
import signal
from collections.abc import Collection
from typing import Any

_RESOURCES = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_SIGNALS = sorted(map(int, signal.valid_signals()))
_ALWAYS_IGNORED = {signal.SIGPIPE, signal.SIGXFSZ}  # By every interpreter.
_open, _read, _close = os.open, os.read, os.close  # Tests replace them with mocks.


def read() -> dict[str, Any]:
    """As the fields of the protocol's `Inherited`."""
    fd = _open("/proc/thread-self/status", os.O_RDONLY)
    try:
        umask = _read(fd, 4096).partition(b"\nUmask:")[2].split()
    finally:
        _close(fd)
    return {
        "umask": int(umask[0], 8) if umask else _umask(),
        "limits": tuple(value for each in _RESOURCES for value in resource.getrlimit(each)),
        "cores": tuple(sorted(os.sched_getaffinity(0))),
        "priority": os.getpriority(os.PRIO_PROCESS, 0),
        "blocked_signals": tuple(sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))),
        "ignored_signals": ignored_signals(),
    }


def _umask() -> int:
    """For kernels that do not show it. Asking means setting it, which another thread could notice."""
    os.umask(umask := os.umask(0o077))
    return umask


def ignored_signals() -> tuple[int, ...]:
    """Unlike a handler, these stay in force in a program that this process starts."""
    return tuple(each for each in _SIGNALS if signal.getsignal(each) == signal.SIG_IGN)


def take_on(
    umask: int,
    limits: tuple[int, ...],
    cores: tuple[int, ...],
    priority: int,
    blocked_signals: Collection[int],
    ignored_signals: Collection[int],
) -> None:
    os.umask(umask)
    for number, each in enumerate(_RESOURCES):
        if resource.getrlimit(each) != (limit := (limits[2 * number], limits[2 * number + 1])):
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(each, limit)
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, cores)
        os.setpriority(os.PRIO_PROCESS, 0, priority)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked_signals)
    ignore_only(ignored_signals)


def ignore_only(numbers: Collection[int]) -> None:
    for number in ({*numbers} ^ {*ignored_signals()}) - _ALWAYS_IGNORED:
        default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        signal.signal(number, signal.SIG_IGN if number in numbers else default)
