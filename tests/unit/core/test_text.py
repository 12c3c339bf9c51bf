"""Numbers as readers see them."""

from disttest.core.text import percentage


def test_a_percentage_is_round_only_when_it_is():
    assert list(map(percentage, (100, 99.99, 0.001, 0))) == ["100.0%", "99.9%", "0.1%", "0.0%"]
