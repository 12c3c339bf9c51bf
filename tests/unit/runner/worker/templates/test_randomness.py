"""The random generators of a fork."""

import random

import pytest

from disttest.runner.worker.templates import randomness


@pytest.fixture(autouse=True)
def only_pythons_generator(monkeypatch):
    monkeypatch.setattr(randomness.hidden, "find", {"random": random}.get)
    monkeypatch.setattr(randomness, "_ours", {})
    monkeypatch.setattr(randomness, "_seeded", {})
    state = random.getstate()
    yield
    random.setstate(state)


def draws_of_two_forks(imports):
    randomness.reseed()
    imports()
    randomness.note_seeds()
    return [(randomness.reseed(), random.random())[1] for _ in range(2)]


@pytest.mark.parametrize("draws", [0, 1, 2000])
def test_forks_differ_where_the_imports_have_only_drawn_numbers(draws):
    first, second = draws_of_two_forks(lambda: [random.random() for _ in range(draws)])
    assert first != second


def test_forks_keep_the_seed_that_an_import_has_set():
    assert draws_of_two_forks(lambda: random.seed(7)) == [random.Random(7).random()] * 2
