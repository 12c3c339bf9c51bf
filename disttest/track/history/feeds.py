"""What the history gives to other commands: timings, and entries for flaky tests."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from disttest.core.text import one_line
from disttest.core.wildcards import literal
from disttest.track.history import columns as stored
from disttest.track.history.nights import Array
from disttest.track.history.outline import when
from disttest.track.history.ownership import Ownership, facts_of
from disttest.track.history.reading import History
from disttest.track.history.records import VIRTUAL
from disttest.track.history.rows import rounded
from disttest.track.history.states import FLAKY, States
from disttest.track.history.timeline import Timeline

TIMED_PASSES = 5


def timings_from(history: History, *, virtual: bool) -> dict[str, float]:
    """The median of each test's last passes, else its last time. Among labels the slowest counts."""
    slowest = np.full(len(history.tests), -1, np.float32)
    for label in history.labels:
        if label.endswith(VIRTUAL) == virtual:
            np.maximum(slowest, _timings(history.timeline(label)), out=slowest)
    found = zip(history.tests.ids, history.tests.names, slowest.tolist(), strict=True)
    return {test: rounded(seconds) for test, name, seconds in found if name and seconds >= 0}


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


def flaky_proposals(states: States, ownership: Ownership) -> list[int]:
    """The flaky tests that failed more than once, and that no entry covers yet."""
    facts = facts_of(states)
    flaky = np.flatnonzero((states.state == FLAKY) & (states.failures.flakes > 1)).tolist()
    return [test for test in flaky if ownership.entry(test, facts) is None]


def flaky_entries(states: States, tests: Sequence[int], ownership: Ownership) -> Iterator[dict[str, Any]]:
    """An entry for each error, with each test's evidence beside it. Tests that name no file are left out."""
    failures, facts = states.failures, facts_of(states)
    groups: dict[tuple[int, str], list[int]] = {}
    for test in tests:
        if states.tests.scope(test).file:
            error = int(states.timeline.errors[failures.last_flake[test], test])
            groups.setdefault((error, ownership.account(test, facts, states.note(test)).owner), []).append(
                test
            )
    for (_, owner), members in groups.items():
        evidence = {
            # An address in a name was stored as `0x...`.
            literal(states.tests.ids[test]).replace("0x...", "*"): one_line(
                f"failed {failures.flakes[test]} of {failures.executions[test]} on {states.label}; first "
                f"{when(states.nights[failures.first_flake[test]])}, last "
                f"{when(states.nights[failures.last_flake[test]])}"
            )
            for test in members
        }
        yield {
            "reason": one_line(f"Flaky: {states.note(members[0]).message or 'fails with no message'}", 300),
            "owner": owner,
            "action": "flaky",
            "when": {key: facts[key] for key in ("platform", "virtual_gpus") if facts.get(key)},
            "tests": list(evidence),
            "comments": evidence,
        }
