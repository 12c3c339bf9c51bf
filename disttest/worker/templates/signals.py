"""Which signals a fork ignores: those that it would, had its caller started it as a new interpreter."""

import signal
from collections.abc import Collection

from disttest.protocol.launch import STACK_SIGNAL
from disttest.system.processes import ignored_signals

HANDLED_BY_TORCHRUN = frozenset((signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT))
"""So its workers never ignore them, even under `nohup`."""
# Every interpreter ignores the first two, and we handle the third.
_FIXED = {signal.SIGPIPE, signal.SIGXFSZ, STACK_SIGNAL}


def ignore_only(numbers: Collection[int]) -> None:
    for number in ({*numbers} ^ {*ignored_signals()}) - _FIXED:
        default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        signal.signal(number, signal.SIG_IGN if number in numbers else default)
