"""Read runs from the store, and judge each label's when it is asked for."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from disttest.track.history.nights import THREADS, Part
from disttest.track.history.present import without_few_tests, without_older_commits
from disttest.track.history.records import StoredRun
from disttest.track.history.states import States
from disttest.track.history.store import decoding, open_store
from disttest.track.history.timeline import Tests, Timeline, tests_of


class History:
    """A copy of some runs of a store, which stays unlocked meanwhile. All labels share `tests`."""

    def __init__(
        self,
        path: Path,
        choose: Callable[[list[StoredRun]], Sequence[StoredRun]],
        *,
        older_commits: bool = False,
        few_tests: bool = False,
    ) -> None:
        """`choose` is given all runs, oldest first. The two flags keep the runs that `present` leaves out."""
        self.path = path
        with open_store(path) as store, store.reading():
            chosen = [Part(run, store.columns(run.number), store.name) for run in choose(store.runs())]
            names = store.names() if chosen else []
        self.parts = chosen if few_tests else without_few_tests(chosen)
        self.parts = self.parts if older_commits else without_older_commits(self.parts)
        self._left_out = Counter(part.about.full_label for part in {*chosen}.difference(self.parts))
        with decoding(store.name):
            self.tests = Tests(names, tests_of(self.parts, names))
        self.labels = sorted({part.about.full_label for part in self.parts})
        self._states: dict[str, States] = {}

    def timeline(self, label: str) -> Timeline:
        parts = [part for part in self.parts if part.about.full_label == label]
        return Timeline(label, parts, self.tests, self._left_out[label])

    def states(self, label: str) -> States:
        if label not in self._states:
            self._states[label] = States.of(self.timeline(label))
        return self._states[label]

    def judge(self, labels: Sequence[str], *, timed: bool = False) -> list[States]:
        """Side by side, since zlib and numpy release the GIL. `timed` finds the slowdowns too."""

        def judged(label: str) -> States:
            states = self.states(label)
            _ = timed and states.slowdowns
            return states

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(judged, labels))

    def tracebacks(self, runs: Collection[int], limit: int) -> dict[int, dict[int, str]]:
        """By the numbers of the run and the test, from the newest run back until there is that much text."""
        found = {}
        with open_store(self.path) as store, store.reading():
            for run in (part.run.number for part in reversed(self.parts)):
                if run in runs and limit > 0:
                    found[run] = store.tracebacks(run)
                    limit -= sum(map(len, found[run].values()))
        return found
