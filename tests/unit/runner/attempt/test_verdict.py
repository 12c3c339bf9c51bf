"""A failure leads with its cause."""

import pytest

from disttest.model.suite import Settings
from disttest.protocol.events import Verdict
from disttest.protocol.identity import MAIN, ProcessId
from disttest.runner.attempt.process import Process
from disttest.runner.attempt.verdict import judge


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "terminate called after throwing an instance of 'E'\n  what():  length 8 != 4\nframe #0",
            "what(): length 8 != 4",
        ),
        ("terminate called without an active exception\n", "terminate called without an active exception"),
        ("F0101 agent.cpp:9] Check failed: open\n", "F0101 agent.cpp:9] Check failed: open"),
    ],
)
def test_an_abort_leads_with_what_the_runtime_said(output, cause):
    rank = Process(
        ProcessId("rank", 1), launched=True, phase="body", exit_code=-6, last_words=f"chatter\n{output}"
    )
    assert judge([rank], Settings()).message == f"rank 1 was killed by SIGABRT in the test's body: {cause}"


def test_a_rank_of_a_class_that_never_answered_has_not_passed():
    main = Process(MAIN, launched=True, verdict=Verdict("passed"))
    silent = Process(ProcessId("rank", 1), strict=True, serves_class=True)
    assert judge([main, silent], Settings()).message == "rank 1 did not finish the test"
