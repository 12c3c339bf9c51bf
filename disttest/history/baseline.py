"""The history as the baseline of a run."""

from collections.abc import Sequence

import numpy as np

from disttest.history import columns as stored
from disttest.history.feeds import recent, trunk_of
from disttest.history.records import StoredRun
from disttest.history.states import BROKEN, FLAKY, GONE, SKIPPED, States
from disttest.model.result import RunInfo
from disttest.results.cases import Case, Record, Table
from disttest.results.load import Report
from disttest.results.nights import parse_time


def baseline_runs(runs: Sequence[StoredRun], judged: RunInfo) -> list[StoredRun]:
    """One label's runs, without any that may hold the change under test: it would excuse itself."""
    started, origin = parse_time(judged.started), judged.origin
    earlier = [
        run
        for run in runs
        if not (run.about.lifted or run.about.origin.dirty or (judged.id and run.about.run_id == judged.id))
        and (started is None or run.about.started < started)
    ]
    trunk = trunk_of(earlier, origin.branch)

    def counts(run: StoredRun) -> bool:
        theirs = run.about.origin
        if theirs.branch:
            return theirs.branch == trunk
        return bool(origin.dirty or not origin.commit or theirs.commit != origin.commit)

    return recent(list(filter(counts, earlier)))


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
