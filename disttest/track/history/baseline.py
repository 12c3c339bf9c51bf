"""The history as the baseline of a run."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from disttest.core.result import RunInfo
from disttest.track.history import columns as stored
from disttest.track.history.records import StoredRun, recent
from disttest.track.history.states import BROKEN, FLAKY, GONE, SKIPPED, States
from disttest.track.read.load import Report
from disttest.track.table import Case, Record, Table
from disttest.track.trunk import Trunk, is_same_code


def baseline_runs(runs: Sequence[StoredRun], judged: RunInfo, trunk: Trunk) -> tuple[list[StoredRun], str]:
    """Those of one label that count, or else why none does."""
    if not judged.origin.commit:
        return [], "this run names no commit; run in a git checkout, or give `report` a --commit"

    def is_before(run: StoredRun) -> bool:
        """What the trunk ran after this code may have its failures from it."""
        theirs = run.about.origin
        return bool(trunk.doubt(theirs)) or not is_same_code(theirs, judged.origin)

    runs = [run for run in runs if not run.about.lifted]
    earlier = list(takewhile(is_before, runs))
    if counted := [run for run in earlier if not trunk.doubt(run.about.origin)]:
        return recent(counted), ""
    if others := [run for run in earlier if run.about.run_id != judged.id]:
        return [], f"no earlier run counts. As for the last, {trunk.doubt(others[-1].about.origin)}"
    return [], "the history has no run of the trunk from before this code"


def as_baseline(states: States) -> Report:
    """One report in which each test has the outcome that its state amounts to."""
    records: dict[int, Record] = {BROKEN: Case("failed"), FLAKY: Case("flaky"), SKIPPED: Case("skipped")}
    state, names = states.state.tolist(), states.tests.names
    table: Table = {}
    for scope, columns in states.tests:
        if tests := {names[test]: records.get(state[test], 0.0) for test in columns if state[test] < GONE}:
            table[scope] = tests
    for test in np.flatnonzero((states.outcome == stored.XPASSED) & (states.state < GONE)).tolist():
        table[states.tests.scope(test)][names[test]] = Case("xpassed")
    return Report(table, states.tests.guessed)
