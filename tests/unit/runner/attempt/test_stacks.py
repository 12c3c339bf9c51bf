"""What the stacks say of a hang."""

import random

import pytest

from disttest.runner.attempt.stacks import Frame, Stack, describe_places, parse_stack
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
