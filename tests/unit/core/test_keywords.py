"""`-k` means what it does in pytest."""

import random

import pytest
from _pytest.mark.expression import Expression

from disttest.core.errors import InputError
from disttest.core.keywords import Keyword


def test_keywords_mean_what_they_do_in_pytest():
    chance = random.Random(0)
    valid = 0
    for _ in range(3000):
        text = " ".join(
            chance.choices(["send", "recv", "RING", "not", "and", "or", "(", ")"], k=chance.randint(1, 7))
        )
        try:
            ours = Keyword(text).holds("test_ring.py::test_send")
        except InputError:
            ours = None
        try:
            theirs = Expression.compile(text).evaluate(lambda word: word.lower() in "test_ring.py::test_send")
        except Exception:  # Its type differs between versions of pytest.
            theirs = None
        assert ours == theirs, text
        valid += ours is not None
    assert valid > 100


def test_a_wrong_keyword_names_the_column():
    with pytest.raises(InputError, match="column 6: expected 'and', 'or' or the end, found 'recv'"):
        Keyword("send recv")
    with pytest.raises(InputError, match="limit of 100 levels"):
        Keyword("(" * 10_000)
