"""Which tests of two reports are the same test."""

import random

import pytest

from disttest.track.join import Join
from disttest.track.table import Case, Scope, locate


def joined(ours, theirs, ignored=()):
    """The pairs of ids, and the ambiguous ids of both sides."""
    tables = [{}, {}]
    for table, ids in zip(tables, (ours, theirs), strict=True):
        for number, test_id in enumerate(ids):
            scope, name = locate(test_id)
            table.setdefault(scope, {})[name] = float(number)
    result = Join(*tables, ((), ()), ignored)
    pairs = {}
    for scope, tests in result.table.items():
        for name, number in tests.items():
            own_scope, own_name = result.origin(scope, name)
            assert own_scope.id(own_name) == ours[int(number)]
            pairs[ours[int(number)]] = scope.id(name)
    doubted = [test for doubt in result.ambiguities for test in doubt.candidates]
    rest = [scope.id(name) for scope, tests in result.rest.items() for name in tests]
    assert sorted([*pairs, *doubted, *rest]) == sorted(ours)
    assert len(set(pairs.values())) == len(pairs)
    return pairs, {*doubted, *(scope.id(name) for scope, name in result.unsure)}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["d/test_x.py::C::t"], ["test/d/test_x.py::C::t"]),
        (["C::t"], ["d/test_x.py::C::t"]),
        (["C::t", "C::u"], ["a.py::C::t", "b.py::C::u"]),
        (["x.py::C::t", "d/x.py::C::t"], ["test/x.py::C::t", "test/d/x.py::C::t"]),
        (["/ci/1/a/x.py::C::t", "/ci/1/b/x.py::C::t"], ["/home/a/x.py::C::t", "/home/b/x.py::C::t"]),
        (["x.py::t@backend=gloo"], ["x.py::t@backend=gloo,init=env"]),
        (
            ["x.py::t@backend=gloo", "x.py::t@backend=nccl"],
            ["x.py::t@backend=gloo,n=1", "x.py::t@backend=nccl,n=1"],
        ),
        (["x.py::t[<F object at 0x7f3a2c1d9e50>]"], ["x.py::t[<F object at 0x100c125c0>]"]),
        (["x.py::t[0x7fffffffffff]", "x.py::t[0x7ffffffffffe]"],) * 2,
    ],
)
def test_the_same_tests_join_in_both_directions(ours, theirs):
    assert joined(ours, theirs) == (dict(zip(ours, theirs, strict=True)), set())
    assert joined(theirs, ours) == (dict(zip(theirs, ours, strict=True)), set())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("rpc/test_x.py::C::t", "rpc/cuda/test_x.py::C::t"),
        ("test_nn.py::C::t", "distributed/test_nn.py::C::t"),
        ("x.py::C::t", "x.py::D::t"),
        ("t", "x.py::C::t"),
        ("x.py::t@backend=gloo", "x.py::t@backend=nccl"),
        ("x.py::t[0xdeadbeef]", "x.py::t[0xcafebabe]"),
    ],
)
def test_different_tests_never_join(one, other):
    shared = "shared.py::S::s"
    assert joined([one, shared], [other, shared]) == ({shared: shared}, set())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["C::t"], ["a.py::C::t", "b.py::C::t"]),
        (["x.py::C::t"], ["a/x.py::C::t", "b/x.py::C::t"]),
        (["x.py::t"], ["x.py::t@backend=gloo", "x.py::t@backend=nccl"]),
        (["x.py::t[<F at 0x100000>]"], ["x.py::t[<F at 0x200000>]", "x.py::t[<F at 0x300000>]"]),
    ],
)
def test_a_choice_of_partners_is_ambiguous(ours, theirs):
    assert joined(ours, theirs) == joined(theirs, ours) == ({}, {*ours, *theirs})


def test_an_ignored_key_joins_across_its_values():
    gloo, nccl = "x.py::t@backend=gloo,n=2", "x.py::t@backend=nccl,n=2"
    assert joined([gloo], [nccl, "x.py::t@backend=nccl,n=4"], ["backend"]) == ({gloo: nccl}, set())


def test_one_class_name_in_many_files():
    """Comparing each file with the whole class would take minutes."""
    files = {f"test_{number}.py::C::t{number}": f"C::t{number}" for number in range(10_000)}
    assert joined(list(files), list(files.values())) == (files, set())


@pytest.mark.parametrize("seed", range(40))
def test_no_spelling_joins_two_different_tests(seed):
    """Two producers report one suite, whose files, classes and names recur, in any order."""
    chance = random.Random(seed)
    files = ["x.py", "y.py", "a/x.py", "a/b/x.py", "b/x.py"]
    tests = [(f, c, n, v) for f in files for c in "CD" for n in "tu" for v in ("gloo", "nccl")]
    tests = chance.sample(tests, chance.randrange(1, 20))
    root, bare, variants = chance.choice(["", "test/"]), chance.random() < 0.3, chance.random() < 0.7

    def ours(file, cls, name, backend):
        return (
            ("" if bare else f"{root}{file}::")
            + f"{cls}::{name}"
            + (f"@backend={backend}" if variants else "")
        )

    theirs = {f"{f}::{c}::{n}@backend={v}": ours(f, c, n, v) for f, c, n, v in tests}
    pairs, doubted = joined(
        chance.sample(sorted(set(theirs.values())), len(set(theirs.values()))), list(theirs)
    )
    assert all(theirs[other] == own for own, other in pairs.items())
    assert set(theirs) <= {*pairs.values(), *doubted}
    assert bare or not variants or not doubted


def test_the_differences_are_all_tests_but_the_plain_passes():
    ours, theirs = Scope("test/test_a.py", ("T",)), Scope("test_a.py", ("T",))
    table = {ours: {"same": 0.2, "slow": 9.0, "broken": Case("failed"), "added": 0.1}}
    result = Join(table, {theirs: dict.fromkeys(("same", "slow", "broken", "absent"), 0.1)})
    assert list(result.differences()) == [
        ((theirs, "slow"), 9.0, 0.1),
        ((theirs, "broken"), Case("failed"), 0.1),
        ((theirs, "absent"), None, 0.1),
        ((ours, "added"), 0.1, None),
    ]
    assert (result.candidate_size, len(result)) == (4, 3)
    assert result.own_test((theirs, "absent")) == (ours, "absent")


def test_a_test_joins_both_of_the_passes_that_pytorchs_runner_makes():
    def tables():
        once = {
            locate(f"d/x.py::C::t@backend={name}")[0]: {"t": 1.0, "new": 1.0} for name in ("gloo", "nccl")
        }
        passes = (f"backend={name},init={init}" for name in ("gloo", "nccl") for init in ("env", "file"))
        twice = {locate(f"test/d/x.py::C::t@{each}")[0]: {"t": 2.0} for each in passes}
        list(twice.values())[-1]["t"] = Case("failed", 3.0)
        return once, twice

    result = Join(*tables())
    assert len(result) == 4 and not result.ambiguities
    assert [list(tests) for tests in result.rest.values()] == [["new"], ["new"]]
    assert {result.origin(scope, "t")[0].id("t") for scope in result.table} == {
        f"d/x.py::C::t@backend={name}" for name in ("gloo", "nccl")
    }
    result = Join(*reversed(tables()))
    assert [tests["t"] for tests in result.table.values()] == [2.0, Case("failed", 3.0)] and not result.rest
    assert result.origin(list(result.table)[-1], "t")[0].id("t") == "test/d/x.py::C::t@backend=nccl,init=file"
    assert len(Join(*reversed(tables()), has_results=False).ambiguities) == 2
