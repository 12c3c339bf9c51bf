"""The tests that wait, and which of them starts next. Pure: it knows no process and no clock."""

import math
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from disttest.model.ids import split_id
from disttest.planning.devices import Allocator, Grant, Request
from disttest.runner.policy import Progress
from disttest.runner.templates.layers import SessionKey

# On a busy machine an import takes its time from the tests, so it must be small beside them.
_WORK_AN_IMPORT_WHEN_BUSY = 5


@dataclass(eq=False)
class Job:
    """Tests that share their processes; mostly one."""

    tests: deque[Progress]
    together: bool = False
    """They run in a session's own process, and a failure does not end it."""
    in_line_of: Path | None = None
    """Jobs that name the same file run one at a time and in order, whatever files their tests are in."""

    @property
    def serial_file(self) -> Path | None:
        """The file whose jobs run one at a time, in order."""
        test, is_alone = self.tests[0].test, self.tests[0].purpose == "confirmation"
        is_free = test.settings.parallel or self.together or is_alone
        return self.in_line_of or (None if is_free else test.source.path)


@dataclass(eq=False)
class Lane:
    """Jobs that need the same session and the same devices."""

    key: SessionKey
    request: Request
    jobs: deque[Job] = field(default_factory=deque)
    running: int = 0


@dataclass(frozen=True)
class Turn:
    """A job that may start now."""

    job: Job
    lane: Lane
    grant: Grant
    serial_file: Path | None


@dataclass(frozen=True)
class Outlook:
    """What is known of the work that is left in a set of files. Times are in seconds."""

    sessions: int
    """Those that are at work on it."""
    due: int
    finished: int
    spent: float
    """On the finished attempts."""
    ongoing: tuple[float, ...]
    import_seconds: float
    starts_ranks: bool
    """Then a session's first test waits for one more import, which says nothing about the later tests."""
    most_when_busy: float = math.inf
    """Ranks wait for each other, so more tests than cores can pay. Tests of one process only compete."""

    def repays_a_session(self, has_spare_core: bool) -> bool:
        waited = self.import_seconds if self.starts_ranks else 0.0
        spent = self.spent - self.sessions * waited
        mean = max(
            spent / self.finished if self.finished else 0.0,
            (spent + sum(self.ongoing)) / (self.finished + len(self.ongoing) or 1),
        )
        work = max(mean * self.due, max(self.ongoing, default=0.0) - waited)
        cost = self.sessions * (self.import_seconds + waited)
        if has_spare_core:
            return work > cost
        # The first tests are the slowest, and too few to judge the others by.
        is_known = spent + sum(self.ongoing) > self.import_seconds
        return is_known and self.sessions < self.most_when_busy and work > cost * _WORK_AN_IMPORT_WHEN_BUSY


class Queue:
    """Owns the waiting jobs and the devices. Of a serial file, only one job is in a lane or running."""

    def __init__(
        self, allocator: Allocator, key_of: Callable[[Progress], SessionKey], has_gpus: bool
    ) -> None:
        self._allocator = allocator
        self._key_of = key_of
        self._has_gpus = has_gpus
        self._lanes: dict[tuple[SessionKey, Request], Lane] = {}
        self._behind: dict[Path, deque[Job]] = {}

    def __bool__(self) -> bool:
        return any(lane.jobs for lane in self._lanes.values()) or any(self._behind.values())

    def waiting(self) -> Iterator[Progress]:
        for jobs in (*(lane.jobs for lane in self._lanes.values()), *self._behind.values()):
            for job in jobs:
                yield from job.tests

    def add(self, job: Job, *, first: bool = False) -> None:
        if (file := job.serial_file) in self._behind and file:
            (self._behind[file].appendleft if first else self._behind[file].append)(job)
            return
        if file:
            self._behind[file] = deque()
        self._enter(job, first)

    def _enter(self, job: Job, first: bool) -> None:
        head = job.tests[0]
        settings = head.test.settings
        locks = {lock for each in job.tests for lock in (*each.test.settings.lock, *each.item.locks)}
        if settings.launch == "ranks" and any(each.item.takes_worker_id for each in job.tests):
            locks.add("worker_id")  # It is the rank's number, which another such test has too.
        alone = head.purpose == "confirmation" or any(
            each.item.alone or each.test.settings.alone for each in job.tests
        )
        request = Request(
            settings.gpus if self._has_gpus else None, settings.gpu_share, frozenset(locks), alone
        )
        key = self._key_of(head)
        lane = self._lanes.setdefault((key, request), Lane(key, request))
        (lane.jobs.appendleft if first else lane.jobs.append)(job)

    def take(self, is_warm: Callable[[Lane], bool], may_start: Callable[[Lane], bool]) -> Turn | None:
        """Tests that need the most devices first, so they never starve; then whatever needs no new import."""
        exclusive = any(lane.running and lane.key.files.exclusive for lane in self._lanes.values())
        lanes = [
            lane
            for lane in self._lanes.values()
            if lane.jobs and not (exclusive and lane.key.files.exclusive)
        ]
        lanes = list(filter(may_start, lanes))
        lanes.sort(
            key=lambda each: (
                not each.request.alone,
                -(each.request.gpus or 0),
                not is_warm(each),
                each.running / len(each.jobs),
            )
        )
        if (granted := self._allocator.grant(lane.request for lane in lanes)) is None:
            return None
        lane = lanes[granted[0]]
        lane.running += 1
        job = lane.jobs.popleft()
        return Turn(job, lane, granted[1], job.serial_file)

    def finish(self, turn: Turn) -> None:
        """The tests that are left in its job come next."""
        if turn.job.tests:
            self.add(turn.job, first=True)
        self._allocator.release(turn.grant)
        turn.lane.running -= 1
        if turn.serial_file:
            self._let_next_in(turn.serial_file)
        if not turn.lane.jobs and not turn.lane.running:
            del self._lanes[turn.lane.key, turn.lane.request]

    def _let_next_in(self, file: Path) -> None:
        if self._behind[file]:
            self._enter(self._behind[file].popleft(), first=True)
        else:
            del self._behind[file]

    def remove(self, is_wanted: Callable[[Progress], bool]) -> list[Progress]:
        """Take out the jobs whose first test is wanted."""
        removed: list[Job] = []

        def sift(jobs: deque[Job]) -> list[Job]:
            wanted = {job: None for job in jobs if is_wanted(job.tests[0])}
            kept = [job for job in jobs if job not in wanted]
            jobs.clear()
            jobs.extend(kept)
            removed.extend(wanted)
            return list(wanted)

        for jobs in self._behind.values():
            sift(jobs)
        for job in [job for lane in self._lanes.values() for job in sift(lane.jobs)]:
            if job.serial_file:
                self._let_next_in(job.serial_file)
        return [test for job in removed for test in job.tests]


def sharing(progress: Progress) -> Hashable:
    """Equal for tests that would start their processes alike, and so can share them."""
    test = progress.test
    alike = replace(test.settings, timeout=0, retries=0, lock=(), alone=False, requires=(), isolation=None)
    return test.source.variant, test.world_size, alike


def jobs_of(tests: Iterable[Progress], key_of: Callable[[Progress], SessionKey]) -> list[Job]:
    jobs: dict[Hashable, Job] = {}
    for each in tests:
        test, isolation = each.test, each.test.settings.isolation
        classes = split_id(test.node).classes if isolation == "class" else ()
        together = isolation == "session" or each.together
        scope: Hashable = test.id
        if together:
            scope = key_of(each), sharing(each)
        elif isolation == "file" or classes:
            scope = test.source.path, classes, sharing(each)
        jobs.setdefault(scope, Job(deque(), together)).tests.append(each)
    for job in jobs.values():
        if job.together:  # Its files may be interleaved.
            job.tests = deque(sorted(job.tests, key=lambda each: each.position))
    return list(jobs.values())


def in_stretches(
    tests: Iterable[Progress], key_of: Callable[[Progress], SessionKey], line: Path
) -> list[Job]:
    """Jobs that keep pytest's order: only neighbours in it share their processes."""
    ordered = sorted(tests, key=lambda each: each.position)
    stretches = groupby(
        ordered, lambda each: (key_of(each), sharing(each), each.together or each.test.settings.isolation)
    )
    return [replace(job, in_line_of=line) for _, stretch in stretches for job in jobs_of(stretch, key_of)]


def in_sessions(tests: Collection[Progress], count: int) -> list[Job]:
    """At most `count` stretches of pytest's order."""
    ordered = sorted(tests, key=lambda each: each.position)
    size = math.ceil(len(ordered) / count)
    return [Job(deque(ordered[start : start + size]), True) for start in range(0, len(ordered), size)]
