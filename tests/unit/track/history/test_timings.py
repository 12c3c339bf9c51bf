"""Timings from the history, and from other tools."""

import json

import pytest

from disttest.core.errors import InputError
from disttest.core.result import Shard
from disttest.track.baseline import timings_in
from support.histories import run_on
from support.reports import case, passed

A, B = "test_a.py::TestA::test_a", "test_a.py::TestA::test_b"


def test_timings_are_the_median_of_recent_passes_on_the_slowest_label(history):
    for night, seconds in enumerate((50, 1, 2, 90, 3, 4)):
        history.add(night, [case("test_a", time=seconds), case("test_b", "failed", time=seconds)])
    history.add(6, [case("test_a", "failed", time=300)])
    history.add(6, [case("test_a", time=2), case("test_b", time=7)], label="cuda")
    assert timings_in(history.db) == {A: 3, B: 7}
    history("timings", "--label", "rocm", "-o", history.path / "timings.json")
    assert timings_in(history.path / "timings.json") == {A: 3, B: 4}


def test_a_shard_that_has_run_does_not_change_the_split_for_the_next(history):
    history("add", run_on(history, 0, [passed(A, 1), passed(B, 2)], "c1"))
    history("add", run_on(history, 1, [passed(A, 0.25)], "c2", shard=Shard(1, 2, "plan")))
    assert timings_in(history.db) == {A: 1, B: 2}


def test_other_tools_timings(history):
    assert timings_in(history.write("pairs.json", json.dumps([[A, 3.5], [B, 1]]))) == {A: 3.5, B: 1}
    jobs = {
        "default": {"distributed": {"d/test_x": 8}},
        "slow": {"a": {"d/test_x": 99, "test_y": 2}, "b": {"test_y": 3}},
    }
    assert timings_in(history.write("test-times.json", json.dumps(jobs))) == {
        "d/test_x.py": 8,
        "test_y.py": 3,
    }
    for wrong in ([[A, "3"]], [[A]], [[1, 2]], {"job": {"config": 3}}, {"job": {"config": {"test_x": -1}}}):
        with pytest.raises(InputError, match=r"wrong\.json"):
            timings_in(history.write("wrong.json", json.dumps(wrong)))
