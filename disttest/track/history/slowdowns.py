"""Find the tests whose passes have become slower and stayed so, and the night on which that began."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from disttest.track.history.encoding import COLD, OUTCOME_BITS, PASSED
from disttest.track.history.nights import Array
from disttest.track.history.removals import Rename
from disttest.track.history.timeline import THREADS, Timeline

RATIO, SECONDS = 1.5, 0.5
"""A test must be slower by both. Busy machines differ by less, and nobody waits for less."""
PASSES = 3
"""On each side of the step, and the last so many must be slow. Two slow nights may be a busy machine."""
CERTAINTY = 6.0
"""The step, in standard errors. Among 100,000 tests, less would happen by chance."""

# The logarithm of every 16-bit float. Below a hundredth of a second, a ratio is only noise.
_LOG = np.log(np.maximum(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32), 0.01))


class Slowdown(NamedTuple):
    before: float
    after: float
    """Both are geometric means, in seconds."""
    last_good: int
    first_bad: int


def all_durations(timeline: Timeline, renames: Sequence[Rename]) -> Array:
    seconds = np.empty(timeline.codes.shape, np.float16)
    with ThreadPoolExecutor(THREADS) as pool:
        for row, durations in enumerate(pool.map(timeline.durations, range(len(seconds)))):
            seconds[row] = durations
    for old, new, row in renames:
        seconds[:row, new] = seconds[:row, old]
    return seconds


def find_slowdowns(timeline: Timeline, seconds: Array, last_pass: Array) -> dict[int, Slowdown]:
    """By column. The step is where the passes before and after it differ most surely."""
    everyone = np.arange(len(last_pass))
    tests = np.flatnonzero((last_pass >= 0) & (seconds[last_pass, everyone] >= SECONDS))
    # A cold start takes many times a warm one, so only passes that started like the last are compared.
    alike = timeline.codes[last_pass[tests], tests] & COLD | PASSED
    passed = timeline.codes.take(tests, axis=1) & (OUTCOME_BITS | COLD) == alike
    logs = _LOG.take(seconds.take(tests, axis=1).view(np.uint16), mode="clip")
    logs *= passed
    count, total = passed.sum(axis=0, dtype=np.float32), logs.sum(axis=0)
    mean = total / np.maximum(count, 1)

    best, seen, lead = (np.zeros(len(tests), np.float32) for _ in range(3))
    step = np.zeros(len(tests), np.int32)
    for row in range(len(logs) - 1):
        seen += passed[row]
        lead += mean * passed[row] - logs[row]
        # The part of the variance that a step after this row would explain.
        score = lead * np.abs(lead) * count / np.maximum(seen * (count - seen), 1)
        np.copyto(step, row, where=score > best)
        np.maximum(best, score, out=best)

    rest = np.maximum(np.einsum("ij,ij->j", logs, logs) - total * mean - best, 0)
    sure = np.flatnonzero((best * (count - 2) > CERTAINTY**2 * rest) & (best > np.log(RATIO) ** 2))
    passed, logs, step = passed[:, sure], logs[:, sure], step[sure]
    late = passed & (np.arange(len(logs))[:, None] > step)
    after, before = (
        np.exp((logs * side).sum(axis=0) / np.maximum(side.sum(axis=0), 1)) for side in (late, passed & ~late)
    )
    newest = passed & (np.cumsum(passed[::-1], axis=0, dtype=np.int32)[::-1] <= PASSES)
    stays = ~(newest & (logs < np.log(before * after) / 2)).any(axis=0)
    enough = np.minimum(late.sum(axis=0), (passed & ~late).sum(axis=0)) >= PASSES
    slower = stays & enough & (after >= np.maximum(before * RATIO, before + SECONDS))
    columns = (tests[sure], before, after, step, late.argmax(axis=0))
    return {
        test: Slowdown(*rest)
        for test, *rest in zip(*(each[slower].tolist() for each in columns), strict=True)
    }
