"""Read runs from the history file, without those that would give a false picture of the present."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, takewhile
from pathlib import Path

from disttest.core.git import Repository
from disttest.track.ancestry import Ancestry
from disttest.track.history.nights import UnpackedRun
from disttest.track.history.runs import RECENT, StoredRun
from disttest.track.history.states import States
from disttest.track.history.store import decoding, open_store
from disttest.track.history.timeline import THREADS, Tests, Timeline
from disttest.track.trunk import links_to_parents


class History:
    """A copy of some runs of a history file, which stays unlocked meanwhile. All labels share `tests`."""

    def __init__(
        self,
        path: Path,
        runs: Sequence[StoredRun],
        repository: Repository | None = None,
        *,
        older_commits: bool = False,
        few_tests: bool = False,
    ) -> None:
        """The two flags keep runs of older commits, as under `git bisect`, and runs of a few tests."""
        self.path = path
        with open_store(path) as store:
            found = ((run, store.blobs(run.number)) for run in runs)
            chosen = [UnpackedRun(run, blobs, store.name) for run, blobs in found if blobs]
            names = store.names() if chosen else []
        self.runs = chosen if few_tests else _without_few_tests(chosen)
        self.runs = self.runs if older_commits else _without_older_commits(self.runs, repository)
        self._left_out = Counter(run.about.full_label for run in {*chosen}.difference(self.runs))
        with decoding(store.name):
            self.tests = Tests(names, self.runs)
        self.labels = sorted({run.about.full_label for run in self.runs})

    def timeline(self, label: str) -> Timeline:
        runs = [run for run in self.runs if run.about.full_label == label]
        return Timeline(label, runs, self.tests, self._left_out[label])

    def judge(self, labels: Sequence[str], *, timed: bool = False) -> list[States]:
        """The states of each label's tests. `timed` finds the slowdowns now, while there are threads."""

        def judged(label: str) -> States:
            states = States.of(self.timeline(label))
            _ = timed and states.slowdowns
            return states

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(judged, labels))

    def tracebacks(self, runs: Collection[int], limit: int) -> dict[int, dict[int, str]]:
        """By the numbers of the run and the test, from the newest run back until there is that much text."""
        found = {}
        with open_store(self.path) as store:
            for number in (run.number for run in reversed(self.runs)):
                if number in runs and limit > 0:
                    found[number] = store.tracebacks(number)
                    limit -= sum(map(len, found[number].values()))
        return found


def _without_older_commits(runs: Sequence[UnpackedRun], repository: Repository | None) -> list[UnpackedRun]:
    """A run goes if a later commit had already run the same tests.

    Which is later was noted when the second of two runs was added. Where git could not tell then, a branch's
    commits go by `repository` and the recorded parents, and else by their first runs.
    """
    origins = [run.about.origin for run in runs]
    noted: set[tuple[str, str]] = set()
    for run in runs:
        commit = run.about.origin.commit or ""
        noted.update((later, commit) for later in run.about.later_commits or ())
        noted.update((commit, earlier) for earlier in run.about.earlier_commits)
    is_all_noted = all(run.about.later_commits is not None for run in runs)
    commits = [origin.commit for origin in origins if origin.commit]
    ancestry = Ancestry(commits, None if is_all_noted else repository, [*noted, *links_to_parents(origins)])

    def place(run: UnpackedRun) -> int:
        return ancestry.place(run.about.origin.commit)

    def has_overtaken(rival: UnpackedRun, run: UnpackedRun) -> bool:
        theirs, ours = rival.about.origin, run.about.origin
        if (theirs.commit, ours.commit) in noted:
            return True
        is_near = (
            ours.branch and ours.branch == theirs.branch and not (ours.pull_request or theirs.pull_request)
        )
        return bool(ours.commit and is_near and None in (run.about.later_commits, rival.about.later_commits))

    kept = []
    by_place: dict[str, list[UnpackedRun]] = {}
    for _, together in groupby(runs, key=lambda run: run.about.started):
        for run in sorted(together, key=place):
            own = by_place.setdefault(run.about.full_label, [])
            at = bisect_right(own, place(run), key=place)
            if not any(has_overtaken(rival, run) and run.has_same_tests(rival) for rival in own[at:]):
                kept.append(run)
                own.insert(at, run)
    return kept


def _without_few_tests(runs: Sequence[UnpackedRun]) -> list[UnpackedRun]:
    """A run of selected tests goes if a recent one has them among twice as many.

    A team whose every run is a selection, such as `-m "not slow"`, thus keeps its history.
    """

    def size(run: UnpackedRun) -> int:
        return run.size * (run.about.shard.count if run.about.shard else 1)

    def is_few(run: UnpackedRun) -> bool:
        return any(
            (other.about.full_label, other.about.finished) == (run.about.full_label, True)
            and other.about.selection != run.about.selection
            and abs(other.about.started - run.about.started) <= RECENT
            and run.shared(other).size
            for other in takewhile(lambda other: size(other) >= 2 * size(run), largest_first)
        )

    largest_first = sorted(runs, key=size, reverse=True)
    return [run for run in runs if not (run.about.selection and is_few(run))]
