"""Which tests are gone, and which were renamed."""

import pytest

from disttest.core.result import Shard
from disttest.track.history.removals import is_rewording
from support.histories import add_run
from support.reports import case, passed

A, B = "test_x.py::test_a", "test_x.py::test_b"


def test_a_lost_shard_or_a_rerun_of_failures_takes_no_test_away_at_once(history):
    one, other = ([case(f"test_{file}{n}", classname=f"test_{file}.T") for n in range(5)] for file in "ab")
    history.add(0, [*one, *other])
    history.add(1, one[:1])
    history.add(2, one)
    assert set(history.states().values()) == {"passing"}
    history.add(3, one)
    assert [name for name, state in history.states().items() if state == "gone"] == [
        f"test_b{n}" for n in range(5)
    ]


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ({}, "gone"),
        ({"selection": "digest"}, "passing"),
        ({"suites": ("other",)}, "passing"),
        ({"shard": Shard(1, 2, "plan")}, "passing"),
        ({"end": False}, "passing"),
        ({"only_listed": True}, "passing"),
    ],
)
def test_only_a_run_that_would_have_had_it_makes_a_test_gone(history, later, state):
    add_run(history, 0, [passed(A), passed(B)])
    add_run(history, 24, [passed(A)], at="c2", **later)
    assert history.states()["test_b"] == state


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("test_allreduce", "test_all_reduce", True),
        ("test_ring", "test_ring_async", True),
        ("test_send_recv", "testRecvSend", True),
        ("test_reduce_min", "test_reduce_max", False),
        ("test_case_12", "test_case_13", False),
        ("test_a", "test_a_with_many_more_words", False),
    ],
)
def test_what_counts_as_a_new_name(old, new, same):
    assert is_rewording(old, new) == same


def test_an_ambiguous_rename_and_other_parameters_are_gone_and_new(history):
    strips = {
        "test_ring": "A_",
        "test_ring_a": "_A",
        "test_ring_b": "_A",
        "test_p[1]": "._",
        "test_p[2]": "_.",
    }
    assert not any("renamed" in test for test in history.nights(**strips).tests().values())
