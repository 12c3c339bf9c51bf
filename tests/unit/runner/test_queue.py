"""Which test starts next, stepped through without a process."""

import random
from collections import Counter, deque
from dataclasses import replace
from pathlib import Path

import pytest

from disttest.planning.devices import Allocator
from disttest.runner.queue import Job, Queue, in_sessions, jobs_of
from disttest.runner.templates.layers import FileSet, SessionKey
from support.progress import progress

SERIAL = {"parallel": False}


def queue_of(tests, exclusive=False):
    key = SessionKey(FileSet("s", Path("/x"), (), (), False, exclusive=exclusive), (), (), (), None)
    queue = Queue(Allocator(["0", "1"]), lambda test: key, has_gpus=True)
    for job in jobs_of(tests, lambda test: key):
        queue.add(job)
    return queue


def take_all(queue):
    return list(iter(lambda: queue.take(lambda lane: False, lambda lane: True), None))


def finish(queue, turn):
    turn.job.tests.clear()
    queue.finish(turn)


def ids(turns):
    return [test.test.id for turn in turns for test in turn.job.tests]


def test_a_serial_file_keeps_its_order_beside_other_files_and_a_retry_comes_first():
    tests = [progress(node, settings=SERIAL) for node in ("a.py::1", "a.py::2", "b.py::1")]
    queue = queue_of(tests)
    first, other = take_all(queue)
    assert ids([first, other]) == ["a.py::1", "b.py::1"]
    queue.add(Job(deque(tests[:1])), first=True)
    finish(queue, first)
    again = take_all(queue)
    assert ids(again) == ["a.py::1"]
    finish(queue, again[0])
    assert ids(take_all(queue)) == ["a.py::2"]


def test_sessions_that_own_a_port_run_one_at_a_time():
    assert len(take_all(queue_of([progress("a.py::1"), progress("b.py::1")], exclusive=True))) == 1


@pytest.mark.parametrize(
    ("isolation", "sizes"), [("test", [1, 1, 1, 1]), ("class", [2, 1, 1]), ("file", [3, 1]), ("session", [4])]
)
def test_isolation_says_which_tests_share_their_processes(isolation, sizes):
    nodes = ("a.py::C::1", "a.py::C::2", "a.py::3", "b.py::4")
    jobs = jobs_of([progress(node, settings={"isolation": isolation}) for node in nodes], lambda test: None)
    assert [len(job.tests) for job in jobs] == sizes


def test_sessions_get_stretches_of_pytests_order():
    tests = [progress(f"a.py::{number}", position=number) for number in (3, 0, 4, 1, 2)]
    assert [[test.position for test in job.tests] for job in in_sessions(tests, 2)] == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("seed", range(10))
def test_every_test_starts_once_and_never_beside_one_that_excludes_it(seed):
    chance, tests = random.Random(seed), []
    for number in range(60):
        file = chance.randrange(5)
        settings = {
            "parallel": file > 1,
            "lock": chance.choice([(), (), ("port",)]),
            "gpus": chance.choice([None, 1, 2]),
        }
        tests.append(test := progress(f"{file}.py::{number}", settings=settings, position=number))
        test.item = replace(test.item, alone=chance.random() < 0.1, locks=chance.choice([(), (), ("group",)]))
    queue, running, started = queue_of(tests), [], []
    removed = queue.remove(lambda test: test.position % 7 == 0)
    while queue or running:
        new = take_all(queue)
        started += [turn.job.tests[0] for turn in new]
        running += new
        now = [turn.job.tests[0] for turn in running]
        held = Counter(lock for test in now for lock in (*test.test.settings.lock, *test.item.locks))
        held.update(test.test.source.file for test in now if not test.test.settings.parallel)
        assert max(held.values(), default=1) == 1
        assert len(now) == 1 or not any(test.item.alone for test in now)
        finish(queue, running.pop(chance.randrange(len(running))))
    assert sorted(test.position for test in (*started, *removed)) == list(range(60))
    for file in ("0.py", "1.py"):
        order = [test.position for test in started if test.test.source.file == file]
        assert order == sorted(order)
