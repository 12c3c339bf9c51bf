"""When a test runs again, and what its attempts add up to."""

import random
from dataclasses import replace

import pytest

from disttest.core.result import Attempt, RankReport
from disttest.runner.protocol.events import Item
from disttest.runner.protocol.requests import CaseId
from disttest.runner.schedule.policy import Policy
from support.scheduled import file_set, scheduled

STEPS = {
    "p": Attempt("passed"),
    "f": Attempt("failed", message="ValueError: no"),
    "s": Attempt("skipped"),
    "e": Attempt("failed", message="Connection closed by peer", ranks=(RankReport("rank 0", "skipped"),)),
    "l": Attempt("failed", message="Connection closed by peer", ranks=(RankReport("rank 0", "passed"),)),
    "c": Attempt("failed", message="OSError: Address already in use", crowded=True),
    "a": Attempt("failed", message="OSError: Address already in use"),
}


def play(script, policy=None, warm=True, **facts):
    """Each attempt does what the next letter says. Returns the result, and the letters that were used."""
    test = scheduled(policy=policy, **facts)
    for letter in script:
        is_cold = test.key.cold or test.has_cold_ranks
        start = "cold" if is_cold else "module"
        test.attempts.append(
            replace(STEPS[letter], start=start, purpose=test.purpose, warm=warm and not is_cold)
        )
        if (step := test.next_step()) is None:
            return test.result(), script[: len(test.attempts)]
        test.purpose = None if step == "again" else step
    raise AssertionError("it wants another attempt")


def flaky(max_runs, min_passes):
    """The facts of a test on launched ranks that has this decorator."""
    item = Item(CaseId("test_x.py", "test_x"), min_passes=min_passes)
    return {"item": item, "reruns": max_runs - min_passes, "settings": {"launch": "ranks"}}


@pytest.mark.parametrize(
    ("script", "given", "outcome", "fails_run"),
    [
        ("p", {}, "passed", False),
        ("ff", {}, "failed", True),
        ("fp", {}, "flaky", True),
        ("fs", {}, "failed", True),
        ("es", {}, "skipped", False),
        ("ls", {}, "failed", True),
        ("ee", {}, "failed", True),
        ("cp", {}, "passed", False),
        ("ap", {}, "flaky", True),
        ("f", {"policy": Policy(confirm=False)}, "failed", True),
        ("fp", {"policy": Policy(retries=1)}, "flaky", False),
        ("ffp", {"policy": Policy(retries=1)}, "flaky", True),
        ("ffp", {"reruns": 2}, "flaky", False),
        ("pp", flaky(2, 2), "passed", False),
        ("fpp", flaky(3, 2), "flaky", False),
        ("pfp", flaky(3, 2), "flaky", False),
        ("pfp", flaky(2, 2), "failed", True),
        ("p", {**flaky(2, 2), "settings": {}}, "passed", False),
        ("pp", {"verify": True}, "passed", False),
        ("pf", {"verify": True, "policy": Policy(retries=3)}, "failed", True),
        ("pcp", {"verify": True}, "passed", False),
        ("pcf", {"verify": True}, "failed", True),
        ("p", {"verify": True, "policy": Policy(cold=True)}, "passed", False),
        ("f", {"warm": False}, "failed", True),
        ("p", {"warm": False, "verify": True}, "passed", False),
        ("cp", {"warm": False}, "passed", False),
        ("c", {"warm": False, "files": file_set(depends="a mark")}, "failed", True),
    ],
)
def test_what_attempts_add_up_to(script, given, outcome, fails_run):
    result, used = play(script + "ppp", **given)
    assert (used, result.outcome, result.fails_run) == (script, outcome, fails_run)


@pytest.mark.parametrize(
    ("message", "outcome"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "passed"),
        ("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable", "passed"),
        ("RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable", "passed"),
        (
            "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            "passed",
        ),
        ("RuntimeError: CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(h)`", "passed"),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "passed"),
        ("ncclUnhandledCudaError: Call to CUDA function failed. Cuda failure 2 'out of memory'", "passed"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED", "flaky"),
    ],
)
def test_a_gpu_that_another_test_has_filled_or_taken_is_a_collision(message, outcome):
    failure = Attempt("failed", message=message, crowded=True)
    alone = Attempt("passed", start="cold", purpose="confirmation")
    assert scheduled(attempts=[failure, alone]).result().outcome == outcome


def test_a_test_that_is_stopped_short_of_its_min_passes_has_not_passed():
    result = scheduled(attempts=[STEPS["p"]], **flaky(2, 2)).result()
    assert (result.outcome, result.fails_run) == ("not_run", True)


def test_a_collision_before_an_interruption_is_still_known_on_resuming():
    resumed = scheduled(attempts=[STEPS["c"]])
    assert resumed.next_step() == "confirmation"
    resumed.attempts.append(Attempt("passed", start="cold", purpose="confirmation"))
    assert resumed.result().outcome == "passed"


@pytest.mark.parametrize("seed", range(5))
def test_attempts_are_bounded_and_a_real_failure_is_never_a_plain_pass(seed):
    chance = random.Random(seed)
    for _ in range(300):
        policy = Policy(chance.randrange(3), chance.choice([1, 1, 3]), confirm=chance.random() < 0.7)
        result, used = play("".join(chance.choices("ppfsca", k=6)), policy, verify=chance.random() < 0.5)
        if {"f", "a"} & set(used):
            assert result.outcome in ("failed", "flaky")
            assert result.fails_run or "p" in used[: max(policy.retries + 1, policy.repeat)]
