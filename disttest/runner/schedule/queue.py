"""The tests that wait, and which of them starts next. Pure: it knows no process and no clock."""

from collections import deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from disttest.core.errors import InputError
from disttest.core.ids import split_id
from disttest.core.suite import Source
from disttest.runner.protocol.events import SHARING_MARKS
from disttest.runner.schedule.devices import Allocator, Grant, Needs
from disttest.runner.schedule.policy import ScheduledTest
from disttest.runner.sessions.keys import SessionKey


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
            locks.add("worker_id")  # It is the rank's number, which another such test has too.
        return cls(deque(tests), frozenset(locks), any(each.runs_alone for each in tests))


@dataclass(eq=False)
class Lane:
    """Jobs whose next tests need the same session and the same devices."""

    key: SessionKey
    needs: Needs
    jobs: deque[Job] = field(default_factory=deque)
    running: int = 0


@dataclass(frozen=True)
class Turn:
    """A job that may start now."""

    job: Job
    lane: Lane
    grant: Grant


class Queue:
    """Owns the waiting jobs and the devices."""

    def __init__(self, allocator: Allocator, has_gpus: bool) -> None:
        self._allocator = allocator
        self._has_gpus = has_gpus
        self._lanes: dict[tuple[SessionKey, Needs], Lane] = {}

    def __bool__(self) -> bool:
        return any(lane.jobs for lane in self._lanes.values())

    def waiting(self) -> Iterator[ScheduledTest]:
        return (test for lane in self._lanes.values() for job in lane.jobs for test in job.tests)

    def firsts(self) -> list[ScheduledTest]:
        return [lane.jobs[0].tests[0] for lane in self._lanes.values() if lane.jobs]

    def needs(self, job: Job) -> tuple[SessionKey, Needs]:
        """Those of its next test."""
        head = job.tests[0]
        gpus = head.test.settings.gpus if self._has_gpus else None
        return head.key, Needs(gpus, head.test.settings.gpu_share, job.locks, job.alone)

    def add(self, job: Job, *, first: bool = False) -> None:
        lane = self._lanes.setdefault(needs := self.needs(job), Lane(*needs))
        (lane.jobs.appendleft if first else lane.jobs.append)(job)

    def take(self, idle: Collection[SessionKey], may_start: Callable[[Lane], bool]) -> Turn | None:
        """Tests that need the most devices first, so they never starve; then those with an idle session."""
        lanes = [lane for lane in self._lanes.values() if lane.jobs and may_start(lane)]
        lanes.sort(
            key=lambda each: (
                not each.needs.alone,
                -(each.needs.gpus or 0),
                each.key not in idle,
                each.running / len(each.jobs),
            )
        )
        if (granted := self._allocator.grant(lane.needs for lane in lanes)) is None:
            return None
        lane = lanes[granted[0]]
        lane.running += 1
        return Turn(lane.jobs.popleft(), lane, granted[1])

    def finish(self, turn: Turn) -> None:
        """The tests that are left in its job come next."""
        if turn.job.tests:
            self.add(turn.job, first=True)
        self._allocator.release(turn.grant)
        turn.lane.running -= 1
        if not turn.lane.jobs and not turn.lane.running:
            del self._lanes[turn.lane.key, turn.lane.needs]


def scope(scheduled: ScheduledTest) -> Hashable:
    """Equal for the isolated tests that share their processes."""
    test, isolation = scheduled.test, scheduled.test.settings.isolation
    classes = split_id(test.node).classes if isolation == "class" else ()
    return (test.source, classes, test.settings.backend) if isolation == "file" or classes else test.id


def refuse_split_chains(tests: Iterable[ScheduledTest]) -> None:
    """A test would skip, and so could not fail, if the one that it depends on ran in other processes."""
    firsts: dict[Source, ScheduledTest] = {}
    for each in (each for each in tests if not SHARING_MARKS.isdisjoint(each.item.marks)):
        first = firsts.setdefault(each.test.source, each)
        if first.first_key != each.first_key or (each.key.isolates and scope(first) != scope(each)):
            raise InputError(
                f"{first.test.id} and {each.test.id} have marks such as `dependency`, but would run in "
                "different processes; give them the same settings, with `isolation` of `session` or `file`"
            )


def _stays_with(scheduled: ScheduledTest) -> Hashable:
    """Equal for the tests that run one after another."""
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
    """Each in pytest's order, but that a session runs all its tests before another takes its place.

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
