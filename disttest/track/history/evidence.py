"""Stored results as they were reported, for `unskip` to count."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from disttest.core.result import Result
from disttest.track.history.encoding import decode
from disttest.track.history.nights import UnpackedRun
from disttest.track.history.timeline import Tests
from disttest.track.table import Scope

BROKEN_AFTER = 2
"""After so many failed attempts in a row, a pass at another commit is a fix. One failure may be a flake."""


def results_of(
    runs: Sequence[UnpackedRun], tests: Tests, wanted: Callable[[Scope], bool]
) -> list[list[Result]]:
    """The results of each of one label's runs. What a test did before its last fix is left out."""
    chosen = np.array(list(map(wanted, tests.scopes)), bool)[tests.scope_of]
    courses: dict[int, list[tuple[int, Result]]] = {}
    make = cache(decode)
    for at, run in enumerate(runs):
        numbers = run.numbers()[chosen[tests.column_of[run.numbers()]]]
        found = (numbers, tests.column_of[numbers], run.codes[numbers - run.span.start])
        for number, test, code in np.column_stack(found).tolist():
            result = make(tests.ids[test], code, run.remark(number))
            courses.setdefault(test, []).append((at, result))

    results: list[list[Result]] = [[] for _ in runs]
    for course in courses.values():
        for at, result in course[_last_fix(course, runs) :]:
            results[at].append(result)
    return results


def _last_fix(course: Sequence[tuple[int, Result]], runs: Sequence[UnpackedRun]) -> int:
    """Where it last passed after failing again and again, unless that was with the very same code."""
    fix, failures, failed_at = 0, 0, None
    for place, (at, result) in enumerate(course):
        origin = runs[at].about.origin
        revision = (origin.commit, origin.torch_commit)
        if result.outcome in ("failed", "xfailed"):
            failures, failed_at = failures + len(result.attempts), revision
        elif result.outcome not in ("skipped", "not_run"):
            if failures >= BROKEN_AFTER and (revision != failed_at or not origin.commit):
                fix = place
            failures = 0
    return fix
