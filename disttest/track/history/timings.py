"""Timings from the history, for balancing shards."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from disttest.track.history import encoding as stored
from disttest.track.history.nights import Array
from disttest.track.history.reading import History
from disttest.track.history.runs import VIRTUAL, StoredRun, recent
from disttest.track.history.timeline import Timeline

TIMED_PASSES = 5
"""The median of so many passes ignores two slow nights, and follows a real change within three."""


def read_timings(path: Path, runs: Sequence[StoredRun]) -> tuple[dict[str, float], dict[str, float]]:
    """Each test's seconds on real and on virtual GPUs. Among labels the slowest counts, so shards agree."""
    runs = recent([run for run in runs if not run.about.lifted])
    history = History(path, runs, older_commits=True, few_tests=True)
    slowest = np.full((2, len(history.tests)), -1, np.float32)
    for label in history.labels:
        own = slowest[int(label.endswith(VIRTUAL))]
        np.maximum(own, _timings(history.timeline(label)), out=own)
    ids, names = history.tests.ids, history.tests.names
    real, virtual = (
        {
            ids[test]: stored.rounded(each.item(test))
            for test in np.flatnonzero(each >= 0).tolist()
            if names[test]
        }
        for each in slowest
    )
    return real, virtual


def _timings(timeline: Timeline) -> Array:
    width = len(timeline.tests)
    passes, count = np.full((TIMED_PASSES, width), np.inf, np.float32), np.zeros(width, int)
    last = np.full(width, -1, np.float32)
    for row in reversed(range(len(timeline.nights))):
        # Or a shard that has just run would change the split for the next.
        if not timeline.nights[row].finished:
            continue
        outcomes, seconds = timeline.codes[row] & stored.OUTCOME_BITS, timeline.durations(row)
        new = np.flatnonzero(
            ((outcomes == stored.PASSED) | (outcomes == stored.FLAKY)) & (count < TIMED_PASSES)
        )
        passes[count[new], new] = seconds[new]
        count[new] += 1
        first = np.flatnonzero((last < 0) & (outcomes != stored.ABSENT) & (outcomes != stored.NOT_RUN))
        last[first] = seconds[first]
    passes.sort(axis=0)
    return np.where(count > 0, passes[np.maximum(count - 1, 0) // 2, np.arange(width)], last)
