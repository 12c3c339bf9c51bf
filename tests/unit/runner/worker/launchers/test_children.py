"""How a child's end is reported."""

import signal
import unittest

import pytest

from disttest.runner.protocol.names import ProcessId
from disttest.runner.worker.launchers import children


def exit_after(cause):
    """As a harness exits when it has caught an error."""
    error = SystemExit(10)
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "when", "outcome", "message"),
    [
        (None, "", "passed", ""),
        (SystemExit(0), "", "passed", ""),
        (SystemExit(3), "", "failed", "SystemExit: 3"),
        (exit_after(ValueError("the cause")), "", "failed", "ValueError: the cause"),
        (unittest.SkipTest("no GPU"), "", "skipped", "no GPU"),
        (
            unittest.SkipTest("no GPU"),
            "in its import: ",
            "failed",
            "in its import: unittest.case.SkipTest: no GPU",
        ),
    ],
)
def test_the_verdict_of_a_child(monkeypatch, error, when, outcome, message):
    told = []
    monkeypatch.setattr(children.agent, "tell", told.append)
    children.report(error, when)
    assert [(each.verdict.outcome, each.verdict.message.strip()) for each in told] == [(outcome, message)]


@pytest.mark.parametrize(
    ("sent", "code", "excused"),
    [
        (signal.SIGTERM, -signal.SIGTERM, True),
        (signal.SIGTERM, 1, True),
        (signal.SIGTERM, -signal.SIGSEGV, False),
        (signal.SIGUSR1, 1, False),
    ],
)
def test_only_a_signal_that_can_have_ended_a_child_excuses_its_death(sent, code, excused):
    child = children._KnownChild(ProcessId("rank"), 1, None, strict=False, sent={sent})
    assert child.with_code(code).signalled == excused
