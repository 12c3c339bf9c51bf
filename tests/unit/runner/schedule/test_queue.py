"""Which test starts next, stepped through without a process."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from disttest.runner.schedule.devices import Allocator
from disttest.runner.schedule.jobs import jobs_of
from disttest.runner.schedule.queue import Queue
from support.scheduled import scheduled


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
        tests.append(
            test := scheduled(f"{file}.py::{number}", settings=settings, at_once=True, position=number)
        )
        test.item = replace(
            test.item, marks=("serial",) * (chance.random() < 0.1), groups=chance.choice([(), (), ("group",)])
        )
    queue, running, started = Queue(Allocator(["0", "1"]), has_gpus=True), [], []
    for job in jobs_of(tests):
        queue.add(job)
    while queue or running:
        running += iter(lambda: queue.take((), lambda lane: True), None)
        now = [turn.job.tests[0] for turn in running]
        held = Counter(lock for test in now for lock in (*test.test.settings.lock, *test.item.groups))
        held.update(test.test.source.file for test in now if not test.test.settings.parallel)
        assert max(held.values(), default=1) == 1
        assert len(now) == 1 or not any(test.item.marks for test in now)
        turn = running.pop(chance.randrange(len(running)))
        started.append(turn.job.tests.popleft())
        queue.finish(turn)
    assert sorted(test.position for test in started) == list(range(60))
