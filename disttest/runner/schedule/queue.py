"""Which waiting test starts next, and on which devices. Pure: it knows no process, clock or GPU.

A test that needs N devices gets one of the aligned blocks 0..N-1, N..2N-1 and so on. Each distinct
mask costs a template, and so an import of torch; blocks keep the masks few and repeating.

A request that must wait claims what it waits for, and later requests start only if they fit beside
that claim. So nothing starves, and devices that nobody waits for stay in use.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from disttest.runner.schedule.jobs import Job, jobs_of
from disttest.runner.schedule.policy import ScheduledTest
from disttest.runner.sessions.keys import SessionKey


@dataclass(frozen=True)
class Needs:
    gpus: int | None
    """None: it sees all devices, beside others like it but never beside a test that holds some."""
    share: int = 1
    """The most tests, itself included, that may be on one of its devices."""
    locks: frozenset[str] = frozenset()
    alone: bool = False


@dataclass(frozen=True, eq=False)
class Grant:
    needs: Needs
    devices: tuple[str, ...] | None
    """The devices for its mask. None leaves the inherited mask as it is."""


class Allocator:
    def __init__(self, devices: Sequence[str]) -> None:
        self._devices = tuple(devices)
        self._running: list[Grant] = []

    def grant(self, waiting: Iterable[Needs]) -> tuple[int, Grant] | None:
        """The position of the first request that may start now, with its grant. Oldest request first."""
        taken = list(self._running)
        if any(grant.needs.alone for grant in taken):
            return None
        for position, needs in enumerate(waiting):
            if needs.alone and taken:
                return None
            grant = Grant(needs, self._best_block(needs, taken))
            if self._fits(grant, taken):
                self._running.append(grant)
                return position, grant
            taken.append(grant)
        return None

    def release(self, grant: Grant) -> None:
        self._running.remove(grant)

    def _best_block(self, needs: Needs, taken: list[Grant]) -> tuple[str, ...] | None:
        if needs.gpus is None:
            return None
        # Only an assumed machine plans a test for more devices than exist; it must not wait for ever.
        size = min(needs.gpus, len(self._devices))
        if size == 0:
            return ()

        def cost(block: tuple[str, ...]) -> tuple[int, int]:
            full = sum(not _has_room(device, needs, taken) for device in block)
            # The load of a full block is ignored: a claim that moved with it might never be met.
            return full, 0 if full else sum(len(_shares(device, taken)) for device in block)

        starts = range(0, len(self._devices) - size + 1, size)
        return min((self._devices[start : start + size] for start in starts), key=cost)

    @staticmethod
    def _fits(grant: Grant, taken: list[Grant]) -> bool:
        needs = grant.needs
        if needs.locks and any(needs.locks & other.needs.locks for other in taken):
            return False
        if grant.devices is None:
            return not any(other.devices for other in taken)
        if grant.devices and any(other.devices is None for other in taken):
            return False
        return all(_has_room(device, needs, taken) for device in grant.devices)


def _shares(device: str, taken: list[Grant]) -> list[int]:
    return [grant.needs.share for grant in taken if grant.devices and device in grant.devices]


def _has_room(device: str, needs: Needs, taken: list[Grant]) -> bool:
    shares = _shares(device, taken)
    return len(shares) < min([needs.share, *shares])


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
        self.stopped = ""
        """Why no further test is to start."""
        self.later: list[ScheduledTest] = []
        """The tests whose next attempt waits for the end, since it runs alone or needs another session."""
        self._allocator = allocator
        self._has_gpus = has_gpus
        self._lanes: dict[tuple[SessionKey, Needs], Lane] = {}

    def waiting(self) -> list[ScheduledTest]:
        return self.later + [test for lane in self._lanes.values() for job in lane.jobs for test in job.tests]

    def upcoming(self) -> Iterator[ScheduledTest]:
        """The first test of each kind of job that is waiting."""
        return chain([lane.jobs[0].tests[0] for lane in self._lanes.values() if lane.jobs], self.later)

    def goes_on(self, turn: Turn) -> bool:
        """Whether the job's next test is to run now, in the same session."""
        job, lane = turn.job, turn.lane
        is_due = bool(job.tests) and not self.stopped and job.tests[0].is_wanted
        return is_due and self._needs(job) == (lane.key, lane.needs)

    def _needs(self, job: Job) -> tuple[SessionKey, Needs]:
        """The session and the devices that the job's next test needs."""
        head = job.tests[0]
        gpus = head.test.settings.gpus if self._has_gpus else None
        return head.key, Needs(gpus, head.test.settings.gpu_share, job.locks, job.alone)

    def add(self, job: Job, *, first: bool = False) -> None:
        lane = self._lanes.setdefault(needs := self._needs(job), Lane(*needs))
        (lane.jobs.appendleft if first else lane.jobs.append)(job)

    def take(self, idle: Collection[SessionKey], may_start: Callable[[Lane], bool]) -> Turn | None:
        """The next job. Those that need most devices go first, then those with an idle session."""
        if not self._lanes:  # Nothing waits and nothing runs.
            for job in jobs_of(self.later):
                self.add(job)
            self.later = []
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
        """Free the job's devices. Any tests that are left in it come next."""
        if turn.job.tests:
            self.add(turn.job, first=True)
        self._allocator.release(turn.grant)
        turn.lane.running -= 1
        if not turn.lane.jobs and not turn.lane.running:
            del self._lanes[turn.lane.key, turn.lane.needs]
