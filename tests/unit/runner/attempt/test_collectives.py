"""What the flight recorder says of a hang."""

import pytest

from disttest.runner.attempt.collectives import describe_collectives
from disttest.runner.protocol.events import Collective
from disttest.runner.protocol.names import ProcessId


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
