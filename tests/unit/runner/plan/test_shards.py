"""Splitting a plan into shards."""

import random
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest

from disttest.core.errors import InputError
from disttest.core.ids import split_variant
from disttest.core.plan import PlannedTest
from disttest.core.result import RunInfo, Shard
from disttest.core.shards import check_shards, parse_shard
from disttest.core.suite import Settings, Source, Suite
from disttest.runner.plan.shards import select_shard, split_tests

SOURCE = Source(Suite("suite", Path(), ()), Path("t.py"), "t.py", (), Settings())


def planned(ids, isolation="test"):
    return [PlannedTest(name, split_variant(name)[0], SOURCE, Settings(isolation=isolation)) for name in ids]


def numbered(count):
    return planned(f"t.py::test_{number}" for number in range(count))


def test_parse_shard():
    assert parse_shard("2/8") == parse_shard(" 02 / 8 ") == (2, 8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0/8", "from 1 to 8"),
        ("9/8", "from 1 to 8"),
        ("1/0", "number of"),
        ("1/99999", "10000"),
        ("2", "I/N"),
    ],
)
def test_a_wrong_shard_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_shard(text)


@pytest.mark.parametrize("seed", range(30))
def test_shards_are_disjoint_and_complete_on_machines_that_differ(seed):
    rng = random.Random(seed)
    tests, count = numbered(rng.randrange(60)), rng.randint(1, 9)
    tests += planned((f"u.py::C{rng.randrange(3)}::test_{number}" for number in range(9)), "class")
    timings = {test.id: rng.choice([0, 1, rng.expovariate(0.2)]) for test in tests if rng.random() < 0.8}
    ran, infos = [], []
    for index in range(1, count + 1):
        # Each machine collects in its own order, and skips its own tests.
        here = [replace(test, decision=rng.choice(["run", "skip"])) for test in rng.sample(tests, len(tests))]
        chosen, shard = select_shard(here, index, count, timings)
        assert chosen == [test for test in here if test in chosen]
        ran += [test.id for test in chosen]
        infos.append(RunInfo("id", "", shard=shard))
    assert sorted(ran) == sorted(test.id for test in tests)
    assert check_shards(infos) == []


@pytest.mark.parametrize("seed", range(30))
def test_timings_balance_the_shards(seed):
    rng = random.Random(seed)
    tests, loads = numbered(400), Counter()
    timings = {test.id: rng.lognormvariate(0, 1.2) for test in tests}
    for test_id, index in split_tests(tests, 8, timings).items():
        loads[index] += timings[test_id]
    assert max(loads.values()) <= 1.01 * max(sum(timings.values()) / 8, *timings.values())


@pytest.mark.parametrize("seconds", [None, 0])
def test_the_split_is_even_without_useful_timings(seconds):
    tests = numbered(10)
    timings = {} if seconds is None else {test.id: seconds for test in tests}
    assert sorted(Counter(split_tests(tests, 4, timings).values()).values()) == [2, 2, 3, 3]


def test_a_new_test_counts_as_an_average_one():
    timings = {"t.py::a": 9, "t.py::b": 1, "t.py::gone": 1000}
    shard_of = split_tests(planned(["t.py::a", "t.py::b", "t.py::new", "t.py::new2"]), 2, timings)
    assert shard_of == {"t.py::a": 1, "t.py::b": 1, "t.py::new": 2, "t.py::new2": 2}


@pytest.mark.parametrize(("isolation", "groups"), [("test", 8), ("class", 4), ("file", 2)])
def test_tests_that_share_processes_share_a_shard(isolation, groups):
    ids = [f"t.py::{cls}::test[{n}::x]@backend={b}" for b in ("gloo", "nccl") for cls in "AB" for n in (1, 2)]
    shard_of = split_tests(planned(ids, isolation), 8, {})
    runs = [len(list(run)) for _, run in groupby(shard_of[test_id] for test_id in ids)]
    assert runs == [8 // groups] * groups


def test_each_variant_is_spread_over_all_shards():
    tests = planned(f"t.py::test_{n}@backend={backend}" for n in range(10) for backend in ("gloo", "nccl"))
    shard_of = split_tests(tests, 2, {})
    assert Counter(index for test_id, index in shard_of.items() if "gloo" in test_id) == {1: 5, 2: 5}


def test_the_digest_tells_plans_apart():
    tests = numbered(6)
    inputs = [
        (tests, 2, {}),
        (tests[1:], 2, {}),
        (tests, 3, {}),
        (tests, 2, {tests[0].id: 1, tests[5].id: 50}),
    ]
    assert len({select_shard(some, 1, count, timings)[1].plan for some, count, timings in inputs}) == 4


@pytest.mark.parametrize(
    ("shards", "problems"),
    [
        ("1/2a 2/2a 1/1b", []),
        ("1/3a", ["shards 2/3, 3/3 are absent"]),
        ("1/2a 2/2a 2/2a", ["shard 2/2 is doubled"]),
        (
            "1/2a 2/2b",
            ["different plans: shard 1/2 from a; shard 2/2 from b", "2/2 is absent", "1/2 is absent"],
        ),
        ("1/2a 2/2a 3/3b", ["different plans", "shards 1/3, 2/3 are absent (plan b)"]),
    ],
)
def test_check_shards(shards, problems):
    infos = [RunInfo("id", "", shard=Shard(int(s[0]), int(s[2]), s[3])) for s in shards.split()]
    found = check_shards([*infos, RunInfo("not sharded", "")])
    assert len(found) == len(problems)
    assert all(problem in text for problem, text in zip(problems, found, strict=True))
