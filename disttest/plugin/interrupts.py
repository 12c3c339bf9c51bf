"""The two signals by which the runner gets pytest out of a test that hangs."""

import ctypes
import os
import signal
import traceback
from collections.abc import Callable
from types import FrameType

import pytest

from disttest.runner.protocol.names import INTERRUPT_SIGNAL, STUCK_SIGNAL

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_set_handler = ctypes.CDLL(None).signal
_set_handler.argtypes = ctypes.c_int, ctypes.c_void_p
_run_waiting_handlers = ctypes.pythonapi.PyErr_CheckSignals


class Interrupts:
    """Python runs a handler only once native code has returned, so `on_stuck` is called by the C library.

    That is not safe in general. It is the runner's last try, before it kills pytest.
    """

    def __init__(self, on_interrupt: Callable[[], None], on_stuck: Callable[[], None]) -> None:
        getpid = os.getpid  # Bound now, since tests mock it.
        own = getpid()

        def stuck(number: int) -> None:
            try:
                _run_waiting_handlers()  # In this very frame, which `interrupt` knows.
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [STUCK_SIGNAL])  # `on_stuck` may get stuck too.
                on_stuck()
            except BaseException:  # There is no caller that could take it.
                traceback.print_exc()
                os._exit(pytest.ExitCode.INTERNAL_ERROR)

        def interrupt(number: int, frame: FrameType | None) -> None:
            __tracebackhide__ = True
            # The interrupt that native code has kept waiting arrives as `stuck` begins.
            if getpid() == own and not (frame and frame.f_code is stuck.__code__):
                on_interrupt()

        self._stuck = _Handler(stuck)
        signal.signal(INTERRUPT_SIGNAL, interrupt)
        _set_handler(STUCK_SIGNAL, self._stuck)

    def close(self) -> None:
        for number in (INTERRUPT_SIGNAL, STUCK_SIGNAL):
            signal.signal(number, lambda *_: None)
