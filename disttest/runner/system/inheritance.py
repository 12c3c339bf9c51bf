"""What a new program would inherit from this process, and giving a fork the same."""

import contextlib
import os
import resource
import signal
from dataclasses import dataclass

_RESOURCES = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_SIGNALS = sorted(map(int, signal.valid_signals()))
_ALWAYS_IGNORED = {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these at its start.
_open, _read, _close = os.open, os.read, os.close  # Bound now, since tests replace them with mocks.


@dataclass(frozen=True)
class Inherited:
    """What a new program has from the process that starts it, besides its environment and folder."""

    umask: int
    limits: tuple[int, ...]
    """The soft and the hard limit of each resource in turn."""
    cores: tuple[int, ...]
    priority: int
    blocked_signals: tuple[int, ...]
    ignored_signals: tuple[int, ...]

    @classmethod
    def now(cls) -> "Inherited":
        return cls(
            _umask(),
            tuple(value for each in _RESOURCES for value in resource.getrlimit(each)),
            tuple(sorted(os.sched_getaffinity(0))),
            os.getpriority(os.PRIO_PROCESS, 0),
            tuple(sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))),
            _ignored_signals(),
        )

    def apply(self) -> None:
        os.umask(self.umask)
        for each, limit in zip(
            _RESOURCES, zip(self.limits[::2], self.limits[1::2], strict=True), strict=True
        ):
            if resource.getrlimit(each) != limit:
                with contextlib.suppress(OSError, ValueError):
                    resource.setrlimit(each, limit)
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, self.cores)
            os.setpriority(os.PRIO_PROCESS, 0, self.priority)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked_signals)
        for number in ({*self.ignored_signals} ^ {*_ignored_signals()}) - _ALWAYS_IGNORED:
            default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, signal.SIG_IGN if number in self.ignored_signals else default)


def _umask() -> int:
    fd = _open("/proc/thread-self/status", os.O_RDONLY)
    try:
        if shown := _read(fd, 4096).partition(b"\nUmask:")[2].split():
            return int(shown[0], 8)
    finally:
        _close(fd)
    # Some kernels do not show it. The only other way to ask is to set it, which another thread could notice.
    os.umask(umask := os.umask(0o077))
    return umask


def _ignored_signals() -> tuple[int, ...]:
    """The signals that are ignored. Unlike handlers, that lasts into a program that we start."""
    return tuple(each for each in _SIGNALS if signal.getsignal(each) == signal.SIG_IGN)
