"""Timings whose ids start at another root than the tests'."""

from pathlib import Path

import pytest

from disttest.core.plan import PlannedTest
from disttest.core.suite import Settings, Source, Suite
from disttest.runner.plan.timings import timings_for


def planned(suite, *ids):
    source = Source(Suite(suite, Path(), ()), Path(), "", (), Settings())
    return [PlannedTest(test_id, test_id, source, Settings()) for test_id in ids]


@pytest.mark.parametrize(
    ("ids", "timings", "expected"),
    [
        ("a.py::x a.py::y", {"test/dist/a.py::x": 1}, {"a.py::x": 1}),
        ("test/a.py::x[p/q] b/a.py::y", {"a.py::x[p/q]": 1}, {"test/a.py::x[p/q]": 1}),
        ("a.py::x", {"a.py::x": 1, "t/a.py::x": 2}, {"a.py::x": 1}),
        ("a.py::x b.py::x", {"s/a.py::x": 1, "t/a.py::x": 2, "t/b.py::x": 3}, {"a.py::x": 2, "b.py::x": 3}),
        ("a.py::x", {"test_a.py::x": 1}, {}),
        ("s/a.py::x", {"t/a.py::x": 1}, {}),
    ],
    ids=["higher root", "lower root", "same root first", "most tests", "whole names", "other folder"],
)
def test_the_root_that_finds_most_tests_counts(ids, timings, expected):
    assert timings_for(planned("s", *ids.split()), timings) == expected


def test_each_suite_has_its_own_root():
    tests = [*planned("one", "a.py::x"), *planned("two", "b.py::x")]
    assert timings_for(tests, {"one/a.py::x": 1, "two/b.py::x": 2}) == {"a.py::x": 1, "b.py::x": 2}
