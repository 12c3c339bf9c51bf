"""Seeded property tests for the pure parts of the runner."""

import random

import pytest

from disttest.core.suite import Settings
from disttest.runner.attempt.process import Process
from disttest.runner.attempt.stacks import Frame, Stack, describe_places
from disttest.runner.attempt.verdict import judge
from disttest.runner.processes.output import KEPT_BYTES, Output
from disttest.runner.protocol.events import Verdict
from disttest.runner.protocol.identity import ProcessId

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


@pytest.mark.parametrize("seed", range(5))
def test_output_keeps_both_ends_however_it_is_cut(seed):
    chance = random.Random(seed)
    text = chance.randbytes(chance.choice([10, KEPT_BYTES, 3 * KEPT_BYTES])).hex()
    output, position = Output(), 0
    while position < len(text):
        output.add(text[position : (position := position + chance.randint(1, 200_000))].encode())
    gap = len(text) - 2 * KEPT_BYTES
    cut = f"{text[:KEPT_BYTES]}\n[... {gap:,} bytes left out ...]\n{text[-KEPT_BYTES:]}"
    assert output.take() == (cut if gap > 0 else text)
    assert output.take() == ""
