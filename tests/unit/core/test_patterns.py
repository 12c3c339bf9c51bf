import pytest

from disttest.core.patterns import Pattern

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
