"""Which tests may not run beside which. Pure.

All the settings, marks and options that say so come down to three things, which only this file decides:
a job's tests run in turn; jobs that share a lock never overlap; and one that is `alone` overlaps none.
"""

from collections import deque
from collections.abc import Collection, Container, Hashable, Iterable
from dataclasses import dataclass

from disttest.core.errors import InputError
from disttest.core.ids import split_id
from disttest.core.suite import Source
from disttest.runner.protocol.names import SHARING_MARKS
from disttest.runner.schedule.policy import ScheduledTest


@dataclass(eq=False)
class Job:
    """Tests that run one after another. A serial run is one job."""

    tests: deque[ScheduledTest]
    locks: frozenset[str] = frozenset()
    alone: bool = False

    @classmethod
    def of(cls, tests: Collection[ScheduledTest]) -> "Job":
        locks = {lock for each in tests for lock in each.test.settings.lock}
        locks.update(f"xdist_group {name}" for each in tests for name in each.item.groups)
        if any(each.key.ranks and each.item.takes_worker_id for each in tests):
            # The fixture gives the rank's number, which another such test would get too.
            locks.add("worker_id")
        return cls(deque(tests), frozenset(locks), any(map(_runs_alone, tests)))


def _runs_alone(scheduled: ScheduledTest) -> bool:
    is_asked = scheduled.test.settings.alone or "serial" in scheduled.item.marks
    return is_asked or scheduled.purpose == "confirmation" or not scheduled.key.at_once


def scope(scheduled: ScheduledTest) -> Hashable:
    """A key that is equal for the isolated tests that share their processes."""
    test, isolation = scheduled.test, scheduled.test.settings.isolation
    classes = split_id(test.node).classes if isolation == "class" else ()
    return (test.source, classes, test.settings.backend) if isolation == "file" or classes else test.id


def refuse_split_chains(tests: Iterable[ScheduledTest]) -> None:
    """Refuse to part tests that depend on each other. The later ones would skip, and so could not fail."""
    firsts: dict[Source, ScheduledTest] = {}
    for each in (each for each in tests if not SHARING_MARKS.isdisjoint(each.item.marks)):
        first = firsts.setdefault(each.test.source, each)
        if first.first_key != each.first_key or (each.key.isolates and scope(first) != scope(each)):
            raise InputError(
                f"{first.test.id} and {each.test.id} have marks such as `dependency`, but would run in "
                "different processes; give them the same settings, with `isolation` of `session` or `file`"
            )


def _stays_with(scheduled: ScheduledTest) -> Hashable:
    """A key that is equal for the tests that must run one after another."""
    test, files = scheduled.test, scheduled.key.files
    if not scheduled.key.at_once:
        return None
    if files.depends:
        return files, test.source.variant
    if test.settings.parallel is False or files.options.dist == "loadfile":
        return test.source
    if files.options.dist == "loadscope":
        return test.source, split_id(test.node).classes
    if scheduled.item.groups and not scheduled.key.isolates:
        return files, test.source.variant, scheduled.item.groups
    return scope(scheduled)


def jobs_of(tests: Iterable[ScheduledTest], first: Container[str] = ()) -> list[Job]:
    """Group tests into jobs, in pytest's order, but with the tests of each session together.

    The tests of `first` come before all others, unless they depend on those.
    """
    sessions: dict[Hashable, int] = {}
    by_files: dict[Hashable, Hashable] = {}
    places: dict[ScheduledTest, tuple[bool, int, int]] = {}
    groups: dict[Hashable, list[ScheduledTest]] = {}
    for each in tests:
        key = each.key
        alike: Hashable = key.files, key.variant
        own = key, each.test.settings.gpus
        # The ranks of a marked test have sessions beside the primary one, so they keep their place.
        keeps_place = key.files.depends or (key.isolates and key.ranks)
        if not keeps_place and by_files.setdefault(alike, own) != own:
            alike = own
        is_late = bool(key.files.depends) or each.test.id not in first
        places[each] = is_late, sessions.setdefault(alike, len(sessions)), each.position
    for each in sorted(places, key=places.__getitem__):
        groups.setdefault(_stays_with(each), []).append(each)
    return list(map(Job.of, groups.values()))
