"""A failed `assert` shows what its frame holds, and runs no code for that."""

import runpy
import textwrap

import pytest

from disttest.runner.worker.assert_values import failed_assert

SURROUNDINGS = """
import enum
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

    def check(self):
        got, sizes, config = 3, [1, 2], {"steps": 5, "token": "hidden"}
"""


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("assert got == LIMIT", "assert 3 == 4"),
        ("assert (\n    got + 1\n    > LIMIT\n), 'why'", "assert 3 + 1 > 4"),
        ("assert self.rank == self.shard.size", "assert 1 == 7"),
        ("assert config['steps'] == sizes[-1]", "assert 5 == 2"),
        ("assert config[min(config)] == got", "assert config[min(config)] == 3"),
        ("assert self.total == got", "assert self.total == 3"),
        ("pair = (self, Mode.FAST)\nassert not pair", "assert not (<Peer>, Mode.FAST)"),
        ("assert len(sizes) == got", "assert len(sizes) == 3, where sizes = [1, 2]"),
        ("assert [got for got in sizes] == []", "assert [got for got in [1, 2]] == []"),
        ("try:\n    assert got == LIMIT\nfinally:\n    got = 4", "assert got == 4"),
        ("many = list(range(99))\nassert not many", "assert not [0, 1, 2, 3, 4, 5, 6, 7, ...]"),
        ("raise AssertionError", ""),
        ("assert got; assert not got", ""),
    ],
)
def test_the_values_stand_in_the_place_of_the_names(body, shown, tmp_path):
    (file := tmp_path / "rank.py").write_text(
        SURROUNDINGS + textwrap.indent(body, " " * 8) + "\nPeer().check()"
    )
    with pytest.raises(AssertionError) as raised:
        runpy.run_path(str(file))
    assert failed_assert(raised.value) == shown
