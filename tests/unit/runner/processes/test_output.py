"""A process's output, in bounded memory."""

import random

import pytest

from disttest.runner.processes.output import KEPT_BYTES, Output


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
