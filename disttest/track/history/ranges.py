"""The commits between which the history saw tests begin to fail, for `bisect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from disttest.core.environment import Difference, Environment, differences, in_brief, merged
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.git import Repository
from disttest.track.history.command import named_tests
from disttest.track.history.reading import History
from disttest.track.history.runs import with_labels
from disttest.track.history.states import FLAKY
from disttest.track.history.store import stored_runs


class Range(NamedTuple):
    good: str
    bad: str
    changed: Sequence[Difference]
    environment: Environment
    """That of the bad end."""


def failing_range(
    path: Path, patterns: Sequence[str], suites: Sequence[str], labels: Sequence[str], repository: Repository
) -> Range:
    """The last good and the first bad commit, wide enough for all of these tests that fail now."""
    if not path.exists():
        raise InputError(f"give --good, since there is no history in {shown(path)}")
    runs = [run for run in with_labels(stored_runs(path), *labels) if run.tests and not run.about.lifted]
    runs = [
        run for run in runs if not (suites and run.about.suites and {*suites}.isdisjoint(run.about.suites))
    ]
    history, ranges = History(path, runs, repository), {}
    named = named_tests(history, patterns)
    for states in history.judge(history.labels):
        if len(failing := np.flatnonzero(named & (states.state <= FLAKY) & (states.last_good >= 0))):
            ends = (
                states.nights[states.last_good[failing].min()],
                states.nights[states.first_bad[failing].max()],
            )
            ranges[states.label] = ends
    if not ranges:
        raise InputError("give --good, since the history has not seen these tests pass and then fail")
    if len({(good.origin.commit, bad.origin.commit) for good, bad in ranges.values()}) > 1:
        raise InputError(f"these tests broke at other commits in {' and '.join(ranges)}; choose with --label")
    good, bad = next(iter(ranges.values()))
    if not (good.origin.commit and bad.origin.commit):
        raise InputError("give --good, since the history does not know the commits of these runs")
    before, after = (merged(run.environment for run in night.runs) for night in (good, bad))
    changed = differences(before, after)
    if good.origin.commit == bad.origin.commit:
        cause = f"what changed is {in_brief(changed)}" if changed else "give an earlier one as --good"
        raise InputError(
            f"these tests passed and then failed at one commit, {good.origin.commit[:10]}; {cause}"
        )
    return Range(good.origin.commit, bad.origin.commit, changed, after)
