"""The failed tests that wait to run again cold, and in which jobs. Pure."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator

from disttest.model.suite import Source
from disttest.protocol.requests import Case
from disttest.runner.policy import CONFIRMED_FAILURES_A_FILE, Progress
from disttest.runner.queue import Job, sharing


class Confirmations:
    """Each runs alone first. One that fails again may need an earlier test, which a fork has kept from it.

    So where an earlier test changed a variable of its module, the file runs once more, as under pytest.
    """

    def __init__(self) -> None:
        self._alone: deque[Progress] = deque()
        self._in_order: dict[Hashable, list[Progress]] = {}
        self._confirmed: Counter[str] = Counter()
        self._ran: dict[Hashable, dict[int, Case]] = {}
        self._changed: dict[Hashable, dict[int, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._alone or self._in_order)

    def waiting(self) -> Iterator[Progress]:
        yield from self._alone
        for tests in self._in_order.values():
            yield from tests

    def note_run(self, progress: Progress, changed: str) -> None:
        """Of a test that was isolated without anybody asking for it."""
        self._ran.setdefault(file := _file(progress), {})[progress.position] = progress.item.case
        if changed:
            said = f"{progress.item.case.name}, which changes `{changed}`"
            self._changed.setdefault(file, {})[progress.position] = said

    def note_settled(self, progress: Progress) -> None:
        last = progress.attempts[-1]
        self._confirmed[progress.test.source.file] += (
            last.purpose == "confirmation" and last.outcome == "failed"
        )

    def add(self, progress: Progress) -> None:
        if progress.attempts[-1].purpose == "confirmation":
            self._in_order.setdefault(_file(progress), []).append(progress)
        else:
            self._alone.append(progress)

    def take(self) -> Job | Progress:
        """The next job; or a test that stays as it is, since enough of its file's failures are confirmed."""
        if not self._alone:
            return self._in_file_order(next(iter(self._in_order)))
        progress = self._alone.popleft()
        changed = self._changed.get(_file(progress), {})
        progress.may_need = next(
            (changed[place] for place in sorted(changed) if place < progress.position), ""
        )
        is_enough = self._confirmed[progress.test.source.file] >= CONFIRMED_FAILURES_A_FILE
        return progress if is_enough and not progress.may_need else Job(deque([progress]))

    def _in_file_order(self, file: Hashable) -> Job:
        tests = sorted(self._in_order.pop(file), key=lambda each: each.position)
        earlier = deque(sorted(self._ran[file].items(), key=lambda each: each[0]))
        for progress in tests:
            before = []
            while earlier and earlier[0][0] <= progress.position:
                before.append(earlier.popleft()[1])
            progress.after = tuple(case for case in before if case != progress.item.case)
        return Job(deque(tests), together=True)


def _file(progress: Progress) -> tuple[Source, Hashable]:
    return progress.test.source, sharing(progress)
