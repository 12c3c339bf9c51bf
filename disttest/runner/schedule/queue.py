"""The tests that wait, and which of them starts next. Pure: it knows no process and no clock."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from disttest.runner.schedule.devices import Allocator, Grant, Needs
from disttest.runner.schedule.jobs import Job
from disttest.runner.schedule.policy import ScheduledTest
from disttest.runner.sessions.keys import SessionKey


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
        """The session and the devices that the job's next test needs."""
        head = job.tests[0]
        gpus = head.test.settings.gpus if self._has_gpus else None
        return head.key, Needs(gpus, head.test.settings.gpu_share, job.locks, job.alone)

    def add(self, job: Job, *, first: bool = False) -> None:
        lane = self._lanes.setdefault(needs := self.needs(job), Lane(*needs))
        (lane.jobs.appendleft if first else lane.jobs.append)(job)

    def take(self, idle: Collection[SessionKey], may_start: Callable[[Lane], bool]) -> Turn | None:
        """The next job. Those that need most devices go first, then those with an idle session."""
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
