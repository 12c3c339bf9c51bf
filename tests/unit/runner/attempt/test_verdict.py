"""A failure leads with its cause."""

import random

import pytest

from disttest.core.suite import Settings
from disttest.runner.attempt.observations import Process
from disttest.runner.attempt.verdict import judge, lasting_failure
from disttest.runner.protocol.events import Verdict
from disttest.runner.protocol.names import MAIN, ProcessId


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
        ProcessId("rank", 1), launched=True, phase="body", exit_code=-6, output=f"chatter\n{output}"
    )
    assert judge([rank], Settings()).message == f"rank 1 was killed by SIGABRT in the test's body: {cause}"


def test_a_rank_of_a_class_that_never_answered_has_not_passed():
    main = Process(MAIN, launched=True, verdict=Verdict("passed"))
    silent = Process(ProcessId("rank", 1), strict=True, serves_class=True)
    assert judge([main, silent], Settings()).message == "rank 1 did not finish the test"


def traceback_of(error):
    return f'Traceback (most recent call last):\n  File "test_x.py", line 3, in test\n    f()\n{error}\n'


THREAD = "RuntimeError: Thread 1 exited with exception:"
REMOTE = "ValueError: On WorkerInfo(id=1, name=worker1):"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(
    ("head", "rest", "cause"),
    [
        (THREAD, traceback_of("AssertionError: not equal!\n\nExpected 1"), " AssertionError: not equal!"),
        (THREAD, traceback_of("KeyError: 1") + DURING + traceback_of("OSError: full"), " OSError: full"),
        (
            THREAD,
            traceback_of("KeyError: 1") + "\nThread 0 exited with exception:\n" + traceback_of("OSError"),
            " KeyError: 1",
        ),
        (REMOTE, "ValueError('odd')\n" + traceback_of("ValueError: odd"), " ValueError: odd"),
        ("AssertionError: the child's output is wrong", traceback_of("KeyError: 1"), ""),
        ("AssertionError: these differ:", "a\nb\nTraceback (most recent call last):", ""),
    ],
)
def test_an_error_that_only_introduces_a_traceback_leads_with_its_cause(head, rest, cause):
    main = Process(MAIN, launched=True, verdict=Verdict("failed", f"{head}\n{rest}"))
    assert judge([main], Settings()).message == head + cause


@pytest.mark.parametrize("launched", [True, False], ids=["launched", "by the test's torchrun"])
def test_strict_devices_counts_from_the_first_rank_of_each_node(launched):
    def judged(devices):
        passed = {"launched": launched, "verdict": Verdict("passed"), "exit_code": 0, "seen": True}
        main = [] if launched else [Process(MAIN, launched=True, verdict=Verdict("passed"))]
        ranks = [
            Process(ProcessId("rank", rank, node=rank // 2), devices=(device,), **passed)
            for rank, device in enumerate(devices)
        ]
        return judge([*main, *ranks], Settings(strict_devices=True))

    assert judged([0, 1, 0, 1]).outcome == "passed"
    assert judged([0, 1, 0, 0]).message.startswith("rank 3 opened a context on device 0,")


RANKING = ["passed", "skipped", "failed"]


def rank(number, chance):
    """A launched rank, and what its end alone should mean."""
    outcome = chance.choice([*RANKING, "passed", "passed", None])
    code = chance.choice([0, 0, 0, 0, 1, -9, -11])
    verdict = outcome and Verdict(outcome, f"said {number}", time=chance.random())
    process = Process(ProcessId("rank", number), launched=True, verdict=verdict, exit_code=code)
    return process, outcome if outcome and code == 0 else "failed"


@pytest.mark.parametrize("seed", range(5))
def test_the_worst_rank_decides_in_any_order(seed):
    chance = random.Random(seed)
    for _ in range(400):
        ranks = [rank(number, chance) for number in range(chance.randint(1, 4))]
        chance.shuffle(ranks)
        attempt = judge([process for process, _ in ranks], Settings())
        assert attempt.outcome == max((meaning for _, meaning in ranks), key=RANKING.index)
        assert (attempt.kind is None) == (attempt.outcome != "failed")
        assert judge([process for process, _ in ranks], Settings(), "timed out").outcome == "failed"


def asserting(number, values):
    error = f"AssertionError: assert {values}"
    return Process(
        ProcessId("rank", number), verdict=Verdict("failed", error, traceback_of(error), time=number)
    )


def test_ranks_that_fail_one_assert_are_shown_once_with_their_own_values():
    main = Process(MAIN, launched=True, verdict=Verdict("failed", "Empty", "Empty"))
    ranks = [asserting(number, f"{number // 2} == 5") for number in range(4)]
    ending = (
        "assert 0 == 5\nSo did rank 1.\nSo did ranks 2, 3: assert 1 == 5\n\nthe test's process failed:\nEmpty"
    )
    assert judge([main, *ranks], Settings()).details.endswith(ending)


def test_a_failure_that_the_test_outlasts_is_worth_a_warning():
    ranks = [asserting(7, "3 == 4"), Process(ProcessId("rank", 1))]
    assert lasting_failure(ranks, now=7.1) == ""
    assert lasting_failure(ranks, now=9) == "rank 7 has failed: AssertionError: assert 3 == 4"


@pytest.mark.parametrize(
    ("own", "facts", "is_named"),
    [
        ("assert 1 == 2", {"seen": True}, True),
        ("_queue.Empty", {}, False),
        ("assert 1 == 0\n +  where 1 = <SpawnProcess>.exitcode", {"seen": True}, False),
        ("torch.multiprocessing.spawn.ProcessRaisedException:", {"seen": True}, False),
        ("subprocess.CalledProcessError: 2", {"seen": True}, True),
        ("subprocess.CalledProcessError: 1", {"seen": True, "supervised": True}, False),
    ],
)
def test_a_failure_that_the_test_may_have_expected_does_not_hide_its_own(own, facts, is_named):
    main = Process(MAIN, launched=True, verdict=Verdict("failed", own))
    rank = Process(ProcessId("rank", 0), verdict=Verdict("failed", "ValueError"), exit_code=1, **facts)
    expected = "rank 0: ValueError" + f"; then the test failed: {own}" * is_named
    assert judge([main, rank], Settings()).message == expected
