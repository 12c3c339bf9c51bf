"""A failed `assert` shows what its frame holds, and runs no code for that."""

import array
import math
import mmap
import runpy
import textwrap

import pytest

from disttest.runner.worker.assert_values import _as_float32, failed_assert

SURROUNDINGS = """
import contextlib, enum, os
from unittest import mock
LIMIT, Mode = 4, enum.Enum("Mode", "FAST")

class Shard:
    __slots__ = ("size",)

class Peer:
    uses = 0
    def __init__(self):
        self.rank, self.token, self.shard = 1, "hidden", Shard()
        self.shard.size = 7
    def __repr__(self):
        raise SystemExit("a repr has run")
    @property
    def total(self):
        Peer.uses += 1
        if Peer.uses > 1:
            raise SystemExit("evaluated twice")

    def step(self):
        self.rank += 1
        return self.rank

    def check(self):
        got, sizes, config = 3, [1, 2], {"steps": 5, "token": "hidden"}
"""
KEYS, X, ZEROS = "{'steps': ..., 'token': ...}", "x" * 20, ", " + "0, " * 6
IS = "'is (hidden)'"


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("assert got == LIMIT", "assert 3 == 4"),
        ("assert (\n    got + 1\n    > LIMIT\n), 'why'", "assert 3 + 1 > 4"),
        ("assert self.rank == self.shard.size", "assert 1 == 7"),
        ("assert config['steps'] == sizes[-1]", "assert 5 == 2"),
        ("assert config[min(config)] == got", "assert config[min(config)] == 3, where config = " + KEYS),
        ("assert 'mode' in config", f"assert 'mode' in {KEYS}"),
        ("both = [config]\nassert not both", f"assert not [{KEYS}]"),
        ("assert config == {}", "assert {'steps': 5, 'token': 'hidden'} == {}"),
        ("env = {'PATH': os.environ['PATH']}\nassert env == {}", "assert {'PATH': ...} == {}"),
        ("with mock.patch.object(self, 'rank', 2):\n    assert self.rank == got", "assert self.rank == 3"),
        ("with contextlib.nullcontext():\n    assert sizes == got", "assert sizes == 3"),
        ("@mock.patch.object(self, 'rank', 2)\ndef f(): assert self.rank < 0\nf()", "assert self.rank < 0"),
        ("try:\n    assert got == 4\nexcept AssertionError as e:\n    raise e", "assert 3 == 4"),
        ("try:\n    assert got == 4\nexcept KeyError:\n    pass", "assert 3 == 4"),
        ("for n in 1, 2:\n    try: assert n > 1\n    except AssertionError as e: kept = e\nraise kept", ""),
        ("assert self.rank == self.step()", "assert self.rank == self.step()"),
        ("assert len(sizes) == got, sizes.pop()", "assert len(sizes) == 3"),
        (
            "class A:\n    b = property(lambda _: sizes.append(3))\na = A()\nassert sizes == [1, 2, 3], a.b",
            "",
        ),
        ("def f():\n    nonlocal got\n    got = 9\nassert got == f()", "assert got == f()"),
        ("assert got == (lambda: got + 1)()", "assert 3 == (lambda: got + 1)(), where got = 3"),
        ("none = enum.Flag('Rights', 'READ')(0)\nassert none", "assert Rights(0)"),
        ("a = 'is ' + os.environ['A_TOKEN']; b = a.encode()\nassert a == b", f"assert {IS} == b{IS}"),
        ("low = -3\nassert low ** 2 == low", "assert (-3) ** 2 == -3"),
        ("a, b = 'x' * 200 + 'a', 'x' * 200 + 'b'\nassert a == b", f"assert ...{X}a' == ...{X}b'"),
        ("a, b = [0] * 9, [0] * 8 + [1]\nassert a == b", f"assert ...{ZEROS}0] == ...{ZEROS}1]"),
        ("assert self.total == got", "assert self.total == 3"),
        ("pair = (self, Mode.FAST)\nassert not pair", "assert not (<Peer>, Mode.FAST)"),
        ("assert len(sizes) == got", "assert len(sizes) == 3, where sizes = [1, 2]"),
        ("assert [got for got in sizes] == []", "assert [got for got in [1, 2]] == []"),
        ("try:\n    assert got == LIMIT\nfinally:\n    got = 4", "assert got == LIMIT"),
        ("many = list(range(99))\nassert not many", "assert not [0, 1, 2, 3, 4, 5, 6, 7, ...]"),
        ("raise AssertionError", ""),
        ("assert got; assert not got", ""),
    ],
)
def test_the_values_stand_in_the_place_of_the_names(body, shown, tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "opensesame")
    (file := tmp_path / "rank.py").write_text(
        SURROUNDINGS + textwrap.indent(body, " " * 8) + "\nPeer().check()"
    )
    with pytest.raises(AssertionError) as raised:
        runpy.run_path(str(file))
    assert failed_assert(raised.value.with_traceback(raised.tb.tb_next)) == shown


def test_an_array_is_read_only_while_its_memory_is_there(tmp_path):
    numpy, memory = pytest.importorskip("numpy"), mmap.mmap(-1, 2)
    (file := tmp_path / "rank.py").write_text("def check(got):\n    assert got is None\n")
    with pytest.raises(AssertionError) as raised:
        runpy.run_path(str(file))["check"](numpy.ndarray(2, "bool", memory))
    error = raised.value.with_traceback(raised.tb.tb_next)
    assert failed_assert(error) == "assert array([False, False]) is None"
    memory.close()
    assert failed_assert(error) == "assert <array of shape [2]> is None"


def test_a_float32_has_the_fewest_digits_that_tell_it_from_others():
    numbers = array.array("f", [0.1, 1 + 2**-23, 3.4028234e38, -math.inf]).tolist()
    assert _as_float32([numbers]) == [[0.1, 1.0000001, 3.4028235e38, -math.inf]]
