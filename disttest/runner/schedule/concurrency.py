"""How many tests run at once.

Distributed tests sleep a lot, in barriers and polling loops. So beyond a floor, another test starts only
while a core is seen to idle and memory is to spare: no test is slowed enough to miss its own time-outs.
"""

import os
import time
from collections import Counter
from collections.abc import Hashable, Iterable

import psutil

from disttest.core.suite import Jobs
from disttest.hardware.machine import Machine
from disttest.runner.system.cgroups import Cgroups, usable_cores

_MEMORY_A_TEST = 2 << 30  # Room for a few ranks that have each imported torch.
# Contexts are created one at a time under a driver lock, and each takes about half a GB of the GPU.
_TESTS_A_GPU = 6
# All ranks of a test take turns on one GPU, and one that waits in a collective uses its whole turn.
_TESTS_ON_VIRTUAL_GPUS = 3
_IDLE_CORES = 0.4  # Less idle time than this is no more than the gaps between other tests' work.
_WORTH_A_HINT = 30.0  # Seconds. A shorter run has too little to gain from `-j auto`.


class GpuLimit:
    """At most `room` tests that may open a GPU context run at once.

    Every test counts, until `room` tests of its kind in a row have passed without a context. A test that
    opens one makes its kind count again.
    """

    def __init__(self, room: int) -> None:
        self.room = room
        self._passed_without: Counter[Hashable] = Counter()

    def note(self, kind: Hashable, outcome: str, off_gpu: bool) -> None:
        if not off_gpu:
            self._passed_without[kind] = 0
        elif outcome == "passed":
            self._passed_without[kind] += 1

    def admits(self, kind: Hashable, running: Iterable[Hashable]) -> bool:
        return not self._counts(kind) or sum(map(self._counts, running)) < self.room

    def _counts(self, kind: Hashable) -> bool:
        """Whether tests of this kind take up room. None stands for those that see no GPU."""
        return kind is not None and self._passed_without[kind] < self.room


class Concurrency:
    """Decides from the load whether another test may start. `floor` always may, and never over `most`."""

    interval = 0.15
    """Seconds between looks at the load."""

    def __init__(self, asked: Jobs, machine: Machine | None = None) -> None:
        cores, jobs = usable_cores(), asked if isinstance(asked, int) else None
        self._cgroups = Cgroups()
        self._cores = os.sched_getaffinity(0)
        # A test keeps about two cores busy. The four extra serve small machines, where tests mostly wait.
        self.floor = jobs or max(1, min(cores // 2 + 4, cores, self._free_memory() // _MEMORY_A_TEST))
        # Under a CPU quota, idle cores are not ours to use.
        self._quota = cores if cores < len(self._cores) else None
        self.most = self.floor if jobs or self._quota else max(self.floor, min(4 * cores, cores + 16))
        self._first = self._sample = (time.monotonic(), self._idle_seconds())
        self._idle_cores = 0.0
        # Tests that see all the GPUs all open a context on each, so more GPUs make little more room.
        gpus = machine.gpus if machine else 0
        room = _TESTS_ON_VIRTUAL_GPUS if machine and machine.virtual_gpus else max(_TESTS_A_GPU, gpus)
        self.on_gpus = GpuLimit(room if gpus and not jobs else self.most)

    def admits(self, running: int) -> bool:
        if running < self.floor or running >= self.most:
            return running < self.floor
        is_new = 0 < self._look() < 1
        return is_new and self._idle_cores > _IDLE_CORES and self._free_memory() > 2 * _MEMORY_A_TEST

    def gain_from_more_jobs(self, tests: int) -> str:
        """After a serial run: a sentence on idle cores, if running tests at once would gain much."""
        seconds = time.monotonic() - self._first[0]
        idle = (self._idle_seconds() - self._first[1]) / (seconds or 1) / len(self._cores)
        is_much = tests > 1 and seconds > _WORTH_A_HINT and idle > 0.5 and not self._quota
        return f"The cores were idle for {idle:.0%} of this run" if is_much else ""

    def take_core(self) -> None:
        """Count one idle core as taken, until the next sample shows the real load."""
        self._idle_cores -= 1

    def _look(self) -> float:
        """Sample the load. Returns the seconds that the sample covers, or 0 where it is too early."""
        then, idle_then = self._sample
        if (now := time.monotonic()) - then < self.interval:
            return 0
        self._sample = now, self._idle_seconds()
        self._idle_cores = (self._sample[1] - idle_then) / (now - then)
        return now - then

    def _free_memory(self) -> int:
        available, limited = psutil.virtual_memory().available, self._cgroups.free_memory()
        return available if limited is None else min(available, limited)

    def _idle_seconds(self) -> float:
        return sum(
            times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores
        )
