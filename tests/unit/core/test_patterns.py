import random
from itertools import product

import pytest

from disttest.core.patterns import Pattern, PatternIndex, literal, starred_names
from disttest.runner.plan.decisions import Selection

TEST = "rpc/cuda/test_x.py::Outer::Inner::test_z[a?::b@c]@backend=gloo,world_size=2"


@pytest.mark.parametrize(
    "pattern",
    [
        *(TEST, ".", "rpc", "./rpc/cuda/", "rpc/cuda/test_x.py", "rpc/cuda/test_x.py::Outer"),
        *("rpc/cuda/test_x.py::Outer::Inner::test_z", "rpc/cuda/test_x.py::Outer::Inner::test_z[a?::b@c]"),
        *("rpc@backend=gloo", "*@world_size=2,backend=g*", "*_z", "*::Inner", "*/cuda/", "*gloo*", "*[a?*"),
    ],
)
def test_patterns_that_cover(pattern):
    assert Pattern.parse(pattern).covers(TEST)


@pytest.mark.parametrize(
    "pattern",
    [
        *("rp", "cuda", "test_x.py", "test_z", "rpc/cuda/test_x.py::Out", "rpc/cuda/test_x.py::Inner"),
        *("rpc/cuda/test_x.py::Outer::Inner::test_z[a?", "rpc/cuda/test_?.py", "rpc/cuda/test_[x].py"),
        *("rpc@backend=nccl", "rpc@init=env", "*@world_size=20", "*cuda", "*TEST_Z*", "*_z*_z"),
    ],
)
def test_patterns_that_do_not(pattern):
    assert not Pattern.parse(pattern).covers(TEST)


def test_many_stars_do_not_backtrack():
    assert not Pattern.parse("*a" * 200 + "*b").covers("x.py::" + "a" * 5000)


@pytest.mark.parametrize("seed", range(5))
def test_the_index_finds_what_trying_every_pattern_finds(seed):
    chance = random.Random(seed)

    def word():
        return "".join(chance.choices("ab", k=chance.randint(1, 3)))

    def an_id():
        tail = chance.choice(["", f"[{word()}]", f"[a::{word()}]"]) + chance.choice(["", f"@k={word()}"])
        return f"{word()}/{word()}.py::{word()}::{word()}{tail}"

    def a_pattern():
        text = an_id()
        for _ in range(chance.randint(0, 3)):
            start, end = sorted(chance.choices(range(len(text) + 1), k=2))
            text = text[:start] + "*" + text[end:]
        return chance.choice([text, text.partition("::")[0], text.rpartition("::")[0] or text])

    patterns = [a_pattern() for _ in range(200)]
    index = PatternIndex(patterns)
    for test_id in (an_id() for _ in range(100)):
        assert index.find(test_id) == [
            n for n, pattern in enumerate(patterns) if Pattern.parse(pattern).covers(test_id)
        ]
        file = test_id.partition("::")[0]
        assert all(Pattern.parse(patterns[n]).may_cover_file(file) for n in index.find(test_id))


def test_the_index_takes_any_character():
    names = ["a", "é", "Ā", "😀", "\udc80", "\0", "é😀"]
    patterns = [f"*[{name}*" for name in names]
    index = PatternIndex(patterns)
    for test_id in (f"a.py::t{one}[{other}]" for one, other in product(names, names)):
        assert index.find(test_id) == [
            n for n, pattern in enumerate(patterns) if Pattern.parse(pattern).covers(test_id)
        ]


def test_a_literal_id_covers_only_its_own_test():
    texts = ["".join(each) for length in range(4) for each in product("*\\a", repeat=length)]
    ids = [f"a.py::t[{text}]@k={value}" for text in texts for value in "*v"]
    index, real = PatternIndex(map(literal, ids)), starred_names(ids)
    for position, test_id in enumerate(ids):
        assert index.find(test_id) == [position]
        assert [each for each in ids if Pattern.parse(literal(test_id)).covers(each)] == [test_id]
        assert list(filter(Selection([test_id], real).selects, ids)) == [test_id]
    assert [text for text in texts if Pattern.parse(r"*::t[\**a]").covers(f"a.py::t[{text}]")] == [
        "*a",
        "**a",
        "*\\a",
        "*aa",
    ]
