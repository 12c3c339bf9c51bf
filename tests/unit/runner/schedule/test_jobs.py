"""Which tests form a job, and in what order."""

import pytest

from disttest.runner.protocol.events import RunOptions
from disttest.runner.schedule.jobs import jobs_of
from support.scheduled import file_set, scheduled

NODES = ("a.py::C::1", "a.py::C::2", "a.py::3", "b.py::4")


def names(jobs):
    return ["".join(test.test.id[-1] for test in job.tests) for job in jobs]


def placed(nodes, **facts):
    return [scheduled(node, position=position, **facts) for position, node in enumerate(nodes)]


def test_a_serial_run_is_one_job_in_pytests_order():
    (job,) = jobs_of(reversed(placed(NODES)))
    assert names([job]) == ["1234"] and job.alone


@pytest.mark.parametrize(
    ("facts", "jobs"),
    [
        ({}, "1 2 3 4"),
        ({"settings": {"isolation": "class"}}, "12 3 4"),
        ({"settings": {"isolation": "file"}}, "123 4"),
        ({"settings": {"parallel": False}}, "123 4"),
        ({"files": file_set(options=RunOptions(dist="loadfile"))}, "123 4"),
        ({"files": file_set(options=RunOptions(dist="loadscope"))}, "12 3 4"),
        ({"files": file_set(depends="a mark")}, "1234"),
    ],
)
def test_which_tests_stay_together_when_tests_run_at_once(facts, jobs):
    assert names(jobs_of(placed(NODES, at_once=True, **facts))) == jobs.split()


@pytest.mark.parametrize(("depends", "order"), [("", "1342"), ("a mark", "1234")])
def test_a_test_that_needs_another_session_waits_unless_the_order_matters(depends, order):
    files = file_set(depends=depends)
    tests = placed(NODES, files=files)
    tests[1] = scheduled(NODES[1], settings={"env": (("A", "1"),)}, files=files, position=1)
    assert names(jobs_of(tests)) == [order]


def test_a_marked_test_keeps_its_place():
    tests = placed(NODES)
    tests[1] = scheduled(NODES[1], settings={"launch": "ranks", "isolation": "test"}, position=1)
    assert names(jobs_of(tests)) == ["1234"]


@pytest.mark.parametrize(("depends", "order"), [("", "4123"), ("a mark", "1234")])
def test_earlier_failures_come_first_unless_the_order_matters(depends, order):
    assert names(jobs_of(placed(NODES, files=file_set(depends=depends)), first={"b.py::4"})) == [order]
