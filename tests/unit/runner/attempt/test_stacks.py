"""What the stacks and the flight recorder say of a hang."""

import random

import pytest

from disttest.runner.attempt.stacks import Frame, Stack, describe_collectives, describe_places, parse_stack
from disttest.runner.protocol.events import Collective
from disttest.runner.protocol.names import MAIN, ProcessId

THREAD = "Current thread 0x01 (most recent call first):\n"
IN_PYTEST = '  File "/lib/_pytest/runner.py", line 144 in runtestprotocol\n'
IN_TEST = '  File "/project/test_it.py", line 7 in test_it\n'


@pytest.mark.parametrize(
    ("dump", "said"),
    [
        (THREAD + IN_PYTEST + IN_TEST + IN_PYTEST, "is at test_it.py:7"),
        (THREAD + IN_PYTEST, "is at runner.py:144"),
        ("", "gave no stack"),
    ],
)
def test_frames_of_pytest_are_named_only_where_there_are_no_others(dump, said):
    assert describe_places({MAIN: parse_stack(dump)}) == f"the test's process {said}"


@pytest.mark.parametrize("seed", range(5))
def test_the_odd_rank_out_comes_first(seed):
    chance = random.Random(seed)
    size = chance.randint(3, 16)
    odd = chance.randrange(size)
    stacks = {
        ProcessId("rank", number): Stack(
            ((Frame("/x/test_x.py", "37" if number == odd else "41", "test_x"),),)
        )
        for number in chance.sample(range(size), size)
    }
    others = ", ".join(str(number) for number in range(size) if number != odd)
    assert describe_places(stacks) == f"rank {odd} is at test_x.py:37; ranks {others} are at test_x.py:41"


@pytest.mark.parametrize(
    ("last", "sentence"),
    [
        ([(2, False), (1, True)], "rank 1 did not call #2 nccl:all_reduce [[1]]"),
        # The host does not wait for a GPU's collective, so rank 2 has queued further ones.
        ([(1, True), (1, True), (5, False), (2, False)], "ranks 0, 1 did not call #2 nccl:all_reduce [[1]]"),
        ([(2, False), (2, False)], ""),
        ([(2, True), (1, True)], ""),
        ([(3, False), (2, False)], ""),
    ],
)
def test_the_ranks_that_others_wait_for_are_named(last, sentence):
    entries = {
        ProcessId("rank", rank): [Collective("0", number, "nccl:all_reduce", "[[1]]", finished)]
        for rank, (number, finished) in enumerate(last)
    }
    assert describe_collectives(entries)[0] == sentence
