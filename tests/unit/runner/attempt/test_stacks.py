"""What a hang's headline says of a stack."""

import pytest

from disttest.runner.attempt.stacks import describe_places, parse_stack
from disttest.runner.protocol.identity import MAIN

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
