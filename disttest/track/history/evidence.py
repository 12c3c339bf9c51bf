"""Stored results as they were reported, for `unskip` to count."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from disttest.core.result import Attempt, Outcome, Result
from disttest.track.history.columns import COLD, NOTED, OUTCOME_BITS, OUTCOMES, Note
from disttest.track.history.nights import Part
from disttest.track.history.timeline import Tests
from disttest.track.table import Scope

BROKEN_AFTER = 2
"""Failed attempts in a row."""


def results_of(parts: Sequence[Part], tests: Tests, wanted: Callable[[Scope], bool]) -> list[list[Result]]:
    """For each of one label's runs. What a test did before its last fix is left out."""
    chosen = np.array(list(map(wanted, tests.scopes)), bool)[tests.scope_of]
    courses: dict[int, list[tuple[int, Result]]] = {}
    make = cache(_result)
    for at, part in enumerate(parts):
        columns = tests.column_of[part.numbers()]
        taken = chosen[columns]
        for test, code in zip(columns[taken].tolist(), part.codes()[taken].tolist(), strict=True):
            note = part.note(tests.numbers[test]) if code & NOTED else Note()
            courses.setdefault(test, []).append((at, make(tests.ids[test], code, note)))

    found: list[list[Result]] = [[] for _ in parts]
    for course in courses.values():
        for at, result in course[_last_fix(course, parts) :]:
            found[at].append(result)
    return found


def _result(test_id: str, code: int, note: Note) -> Result:
    outcome = _outcome(code & OUTCOME_BITS)
    story = re.findall(r"(\d)(c?)", note.attempts) or [(code & OUTCOME_BITS, code & COLD)]
    attempts = tuple(
        Attempt(_outcome(int(each)), message=note.message, start="cold" if cold else None)
        for each, cold in story
    )
    if outcome == "flaky" and len(attempts) == 1:
        attempts = (Attempt("failed", message=note.message), Attempt("passed"))
    return Result(
        test_id,
        outcome,
        note.suite,
        attempts,
        note.message,
        note.skip_source,
        note.action,
        lifted=note.lifted,
    )


def _outcome(code: int) -> Outcome:
    return OUTCOMES[code] or "not_run"


def _last_fix(course: Sequence[tuple[int, Result]], parts: Sequence[Part]) -> int:
    """Where it last passed after failing again and again, unless that was with the very same code."""
    fix, failures, failed_at = 0, 0, None
    for place, (at, result) in enumerate(course):
        origin = parts[at].about.origin
        revision = (origin.commit, origin.torch_commit)
        if result.outcome in ("failed", "xfailed"):
            failures, failed_at = failures + len(result.attempts), revision
        elif result.outcome not in ("skipped", "not_run"):
            if failures >= BROKEN_AFTER and (revision != failed_at or not origin.commit):
                fix = place
            failures = 0
    return fix
