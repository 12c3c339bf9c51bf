"""The end of a session: by the runner's interrupt, or with an exit code that hooks may have changed."""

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
    """Raise the interrupt again, in case the test has caught it."""
    if is_interrupted:
        raise KeyboardInterrupt


def judge(code: int, *, last: bool, has_failures: bool, said: str) -> Verdict:
    """Fail a session whose exit code its tests do not explain. Only the last has seen all the tests."""
    expected = {0, pytest.ExitCode.NO_TESTS_COLLECTED, pytest.ExitCode.TESTS_FAILED if has_failures else 0}
    if code in expected or not (last or code == pytest.ExitCode.INTERNAL_ERROR):
        return Verdict("passed")
    return Verdict("failed", f"a hook or plugin made pytest's exit code {code}", said)


def finish_fork(config: pytest.Config) -> None:
    """Look for objects that leaked, as pytest does at the end of a session, which a fork never reaches."""
    filters = (*config.getini("filterwarnings"), *(config.option.pythonwarnings or ()))
    if any(each.startswith("error") for each in filters):
        try:
            raise_unraisable(config)
        except Exception as error:
            agent.tell(SessionFailed(failure(error)))
