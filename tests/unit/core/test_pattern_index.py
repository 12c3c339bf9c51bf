"""The index finds what trying every pattern would."""

import random
from itertools import product

import pytest

from disttest.core.pattern_index import PatternIndex
from disttest.core.patterns import Pattern, starred_names
from disttest.core.wildcards import literal
from disttest.runner.plan.selection import Selection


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
