"""Delays as users write them."""

import random

import pytest

from disttest.core.errors import InputError
from disttest.runner.protocol.delays import MAIN_RANK, Call, Delay, Place
from disttest.runner.spec import RunSpec


def test_every_delay_is_read_as_it_was_written():
    chance = random.Random(0)
    files = ("", "a.py:1", "pkg/__init__.py:20", "it's in a #2 at b.py:3", "ü.py:7")
    for _ in range(500):
        rank, name = chance.choice([MAIN_RANK, 0, 10]), chance.choice(["in", "at", "cuda.stream", "<lambda>"])
        call = Call(rank, name, chance.choice(files), chance.choice([1, 2, 30]))
        inner = chance.choice([("", 1), ("get", 1), ("wait", 12)])
        place = Place(call, chance.choice(["before", "after"]), *inner, chance.random() < 0.5)
        delay = Delay(place, chance.choice([0.001, 0.2, 1.0, 10.0, 100.0]))
        assert Delay.parse(str(delay)) == delay


@pytest.mark.parametrize(
    ("delays", "cause"),
    [
        (["0:barrier"], "such as 'rank 0: 0.2 s after barrier at ckpt.py:8'"),
        (["rank 0: 0.0000001 s before start"], "from 0.001"),
        (["rank 0: 9999 s before start"], "to 3600"),
        (["rank 0: 1 s before start", "rank 0: 2s before start"], "the same place"),
    ],
)
def test_a_bad_delay_is_refused(delays, cause):
    with pytest.raises(InputError, match=f"--delay '{delays[-1]}': .*{cause}"):
        RunSpec(delay=tuple(delays))
