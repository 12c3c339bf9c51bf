"""The end of a session: what its hooks do to pytest's exit code counts."""

import os
import signal

import pytest

from disttest.runner.protocol.events import Phase, SessionFailed, Verdict
from disttest.runner.protocol.launch import INTERRUPT_SIGNAL
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat.pytest import raise_unraisable
from disttest.runner.worker.error_text import failure

is_interrupted = False


def allow_interrupt() -> None:
    """Let the runner end the session in mid-test as Ctrl-C does, so that pytest tears down its fixtures."""
    own = os.getpid()

    def interrupt(*_: object) -> None:
        global is_interrupted
        if os.getpid() == own and not is_interrupted:
            is_interrupted = True
            agent.tell(Phase("exit"))
            raise KeyboardInterrupt

    signal.signal(INTERRUPT_SIGNAL, interrupt)


def raise_if_interrupted() -> None:
    """The test may have caught it."""
    if is_interrupted:
        raise KeyboardInterrupt


def judge(code: int, *, last: bool, has_failures: bool, said: str) -> Verdict:
    """`has_failures` is of the tests alone. A session that is not the last has seen only some of them."""
    expected = {0, pytest.ExitCode.NO_TESTS_COLLECTED, pytest.ExitCode.TESTS_FAILED if has_failures else 0}
    if code in expected or not (last or code == pytest.ExitCode.INTERNAL_ERROR):
        return Verdict("passed")
    return Verdict("failed", f"a hook or plugin made pytest's exit code {code}", said)


def finish_fork(config: pytest.Config) -> None:
    """A fork skips the end of its session, which is where pytest looks for objects that leaked."""
    filters = (*config.getini("filterwarnings"), *(config.option.pythonwarnings or ()))
    if any(each.startswith("error") for each in filters):
        try:
            raise_unraisable(config)
        except Exception as error:
            agent.tell(SessionFailed(failure(error)))
