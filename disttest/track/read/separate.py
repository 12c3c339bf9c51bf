"""Tell the reports of one run, such as its shards and retries, from those of separate runs."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from disttest.core.dates import parse_time
from disttest.track.read.junit import Document
from disttest.track.table import Scope, outcome_of

PAUSE = timedelta(hours=6)
"""After so long without a new report, the next one belongs to another run."""
REPEAT = timedelta(hours=1)
"""Tests that passed, and run again this much later, belong to another run and are no retries."""

_Passes = dict[tuple[str, Scope], set[str]]
"""The names of tests that passed, by suite and scope."""

_DAY = re.compile(r"(?<!\d)(20\d\d)([-_.]?)([01]\d)\2([0-3]\d)(?!\d)")


def started(document: Document) -> datetime | None:
    """Its timestamp, else the last date in its path."""
    if moment := parse_time(document.timestamp):
        return moment
    for year, _, month, day in reversed(_DAY.findall(document.name)):
        with suppress(ValueError):
            return datetime(int(year), int(month), int(day), tzinfo=timezone.utc)
    return None


def separate_runs(documents: Sequence[Document]) -> list[list[Document]]:
    """The dated reports, oldest first, in a group for each run."""
    dated = [(moment, document) for document in documents if (moment := started(document))]
    dated.sort(key=lambda pair: pair[0])
    groups: list[list[Document]] = []
    recent: deque[tuple[datetime, Document]] = deque()
    passed: _Passes = {}
    for moment, document in dated:
        paused = not recent or moment - recent[-1][0] >= PAUSE
        while not paused and recent and moment - recent[0][0] >= REPEAT:
            _add_passes(recent.popleft()[1], passed)
        if paused or _repeats(document, passed):
            groups.append([])
            recent, passed = deque(), {}
        groups[-1].append(document)
        recent.append((moment, document))
    return groups


def count_repeats(groups: Iterable[Sequence[Document]]) -> int:
    """How many of the groups run again what had passed in earlier ones."""
    passed: _Passes = {}
    repeats = 0
    for group in groups:
        repeats += any(_repeats(document, passed) for document in group)
        for document in group:
            _add_passes(document, passed)
    return repeats


def _add_passes(document: Document, passed: _Passes) -> None:
    for suite, table in document.tables.items():
        for scope, tests in table.items():
            names = (name for name, record in tests.items() if outcome_of(record) == "passed")
            passed.setdefault((suite, scope), set()).update(names)


def _repeats(document: Document, passed: _Passes) -> bool:
    """Whether half of its tests had passed already."""
    tests = again = 0
    for suite, table in document.tables.items():
        for scope, names in table.items():
            tests += len(names)
            again += len(names.keys() & passed.get((suite, scope), ()))
    return 2 * again >= tests > 0
