"""The runner's way to end a session in mid-test: as Ctrl-C does, so that pytest tears down its fixtures."""

import os
import signal

from disttest.runner.protocol.events import Phase
from disttest.runner.protocol.launch import INTERRUPT_SIGNAL
from disttest.runner.worker.agent import agent

is_interrupted = False


def install() -> None:
    own = os.getpid()

    def interrupt(*_: object) -> None:
        global is_interrupted
        if os.getpid() == own and not is_interrupted:
            is_interrupted = True
            agent.tell(Phase("exit"))
            raise KeyboardInterrupt

    signal.signal(INTERRUPT_SIGNAL, interrupt)


def check() -> None:
    """The test may have caught it."""
    if is_interrupted:
        raise KeyboardInterrupt
