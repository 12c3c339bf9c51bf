"""Which test starts next, stepped through without a process."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from disttest.runner.schedule.jobs import jobs_of
from disttest.runner.schedule.queue import Allocator, Needs, Queue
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
    while queue.waiting() or running:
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


EIGHT = tuple("01234567")


def start_all(allocator, requests):
    """Start whatever may start now, and return the grants; `requests` keeps the rest."""
    grants = []
    while found := allocator.grant(requests):
        requests.pop(found[0])
        grants.append(found[1])
    return grants


def masks(grants):
    return [grant.devices and "".join(grant.devices) for grant in grants]


def test_eight_gpus_run_four_pairs_at_once():
    assert masks(start_all(Allocator(EIGHT), [Needs(2)] * 6)) == ["01", "23", "45", "67"]


def test_devices_are_the_inherited_tokens():
    grants = start_all(Allocator(["GPU-b", "GPU-a", "7"]), [Needs(2), Needs(1)])
    assert [grant.devices for grant in grants] == [("GPU-b", "GPU-a"), ("7",)]


def test_small_tests_spread_before_they_share():
    assert masks(start_all(Allocator("01"), [Needs(1, share=2)] * 5)) == ["0", "1", "0", "1"]


def test_the_smallest_share_on_a_device_counts():
    assert len(start_all(Allocator("0"), [Needs(1, share=2), *[Needs(1, share=8)] * 5])) == 2
    assert len(start_all(Allocator("0"), [Needs(1, share=8), Needs(1)])) == 1


def test_tests_that_see_all_devices_run_together_but_not_beside_a_holder():
    waiting = [Needs(None), Needs(None), Needs(1), Needs(None), Needs(0)]
    assert masks(start_all(Allocator(EIGHT), waiting)) == [None, None, ()]
    assert waiting == [Needs(1), Needs(None)]


def test_a_test_that_waits_for_a_lock_holds_up_no_others():
    port = frozenset({"port"})
    waiting = [Needs(2, locks=port), Needs(2, locks=port), Needs(2), Needs(2), Needs(2)]
    assert masks(start_all(Allocator(EIGHT), waiting)) == ["01", "45", "67"]
    without_gpus = [Needs(None, locks=port), Needs(None, locks=port), Needs(None)]
    assert len(start_all(Allocator(()), without_gpus)) == 2


def test_small_tests_use_the_devices_that_a_large_one_does_not_wait_for():
    allocator = Allocator(EIGHT)
    running = start_all(allocator, [Needs(1)] * 8)
    for index in (0, 1, 2, 7):
        allocator.release(running[index])
    assert masks(start_all(allocator, [Needs(4), Needs(1), Needs(1)])) == ["7"]
    allocator.release(running[3])
    assert masks(start_all(allocator, [Needs(4), Needs(1)])) == ["0123"]


@pytest.mark.parametrize(("devices", "mask"), [("01", "01"), ("", ())])
def test_a_request_beyond_the_machine_does_not_wait_for_ever(devices, mask):
    assert masks(start_all(Allocator(devices), [Needs(8)])) == [mask]


def random_request(rng):
    return Needs(
        rng.choice([None, 0, 1, 1, 1, 2, 2, 2, 3, 4, 8]),
        share=rng.choice([1, 1, 2, 4]),
        locks=frozenset(rng.sample("abcd", rng.choice([0, 0, 0, 1, 2]))),
        alone=rng.random() < 0.02,
    )


def assert_no_double_booking(running):
    assert len(running) == 1 or not any(grant.needs.alone for grant in running)
    assert set(Counter(lock for grant in running for lock in grant.needs.locks).values()) <= {1}
    users = Counter(device for grant in running for device in grant.devices or ())
    for grant in running:
        if grant.needs.gpus is None:
            assert grant.devices is None
            assert not users
        else:
            assert len(set(grant.devices) & set(EIGHT)) == len(grant.devices) == grant.needs.gpus
            assert all(users[device] <= grant.needs.share for device in grant.devices)


@pytest.mark.parametrize("seed", range(20))
def test_every_test_runs_and_nothing_is_booked_twice(seed):
    rng = random.Random(seed)
    allocator, waiting, running, used = Allocator(EIGHT), [random_request(rng) for _ in range(80)], [], set()
    while waiting or running:
        running += start_all(allocator, waiting)
        assert running, "an idle machine must start something"
        assert_no_double_booking(running)
        used.update(masks(running))
        allocator.release(running.pop(rng.randrange(len(running))))
    assert used <= {None, (), *EIGHT, "01", "23", "45", "67", "012", "345", "0123", "4567", "01234567"}


@pytest.mark.parametrize("seed", range(200))
def test_an_endless_stream_of_later_tests_starves_nobody(seed):
    rng = random.Random(seed)
    stream = [Needs(rng.choice([None, 1, 1, 1, 2]), rng.choice([1, 3]), frozenset()) for _ in range(2)]
    stream.append(Needs(0, locks=frozenset("a")))
    allocator, longest = Allocator(EIGHT), 5
    ends = {grant: rng.randint(1, longest) for grant in start_all(allocator, stream * 24)}
    oldest = random_request(rng)

    # Its claim may move, but only to a block that is nearer to free, so a few times at most.
    for now in range(4 * longest + 1):
        for grant in [grant for grant, end in ends.items() if end == now]:
            allocator.release(grant)
        while found := allocator.grant([oldest, *stream]):
            if found[0] == 0:
                return
            ends[found[1]] = now + rng.randint(1, longest)
            if len(ends) > 80 + 16 * now:
                break  # Tests that see all devices have no limit here.
    pytest.fail(f"{oldest} starved behind {stream}")
