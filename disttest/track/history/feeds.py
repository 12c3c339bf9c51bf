"""What other commands take from the history: a baseline, timings for shards, and evidence for `unskip`."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path

import numpy as np

from disttest.core.accelerators import platforms
from disttest.core.dates import parse_time
from disttest.core.environment import Environment, merged
from disttest.core.project import Project
from disttest.core.result import Result, RunInfo
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.track.history import encoding as stored
from disttest.track.history.encoding import decode
from disttest.track.history.nights import Array, UnpackedRun
from disttest.track.history.reading import History
from disttest.track.history.runs import RECENT, VIRTUAL, StoredRun, label_of, recent, with_labels
from disttest.track.history.store import stored_runs
from disttest.track.history.timeline import Tests, Timeline
from disttest.track.read.load import Report, forgiving_nothing
from disttest.track.table import Case, Record, Scope, Table, Test
from disttest.track.trunk import HOW_TO_SHOW_THE_PAST, Trunk, is_same_code

TIMED_PASSES = 5
"""The median of so many passes ignores two slow nights, and follows a real change within three."""

BROKEN_AFTER = 2
"""After so many failed attempts in a row, a pass at another commit is a fix. One failure may be a flake."""


def history_baseline(
    path: Path, named: str, judged: RunInfo, project: Project, suites: Sequence[Suite]
) -> Report:
    """A report in which each test has the outcome that its state amounts to, or else an empty one."""
    runs = stored_runs(path)
    labels = sorted({run.about.full_label for run in runs})
    if (label := _own_label(labels, named, judged)) is None:
        known = ", ".join(labels) or "none"
        why = f"no label of the history is this run's; give LABEL=FILE with one of: {known}"
        return forgiving_nothing(why, {})
    if not judged.origin.commit:
        return forgiving_nothing(
            "this run names no commit; run in a git checkout, or give `report` a --commit", {}
        )
    trunk = Trunk(project, {run.about.origin for run in runs}, judged.origin, suites)
    own = [run for run in with_labels(runs, label) if not run.about.lifted]
    if isinstance(earlier := _runs_before(judged, own, trunk), str):
        # Where nothing but the software has changed, the first run of this code tells what.
        others = (run.about for run in own if run.about.run_id != judged.id)
        same = (about.known_environment for about in others if is_same_code(about.origin, judged.origin))
        return forgiving_nothing(earlier, next(same, {}))
    history = History(path, earlier, older_commits=True)
    if not len(history.tests):
        return forgiving_nothing("the trunk's runs from before this code hold no tests", {})

    (states,) = history.judge([label])
    outcomes, names = states.outcomes(), history.tests.names
    records: dict[str, Record] = {each: Case(each) for each in set(outcomes) if each} | {"passed": 0.0}
    table: Table = {}
    for scope, tests in history.tests:
        if found := {names[test]: records[outcome] for test in tests if (outcome := outcomes[test])}:
            table[scope] = found

    def environment_of(test: Test) -> Environment:
        column = history.tests.column(test)
        return states.timeline.environment(states.last.item(column), column)

    latest = merged(run.environment for run in states.nights[-1].runs)
    report = Report(table, history.tests.guessed, environment=latest, environment_of=environment_of)
    started, newest = parse_time(judged.started), history.runs[-1].about.started
    if started and started - newest > RECENT:
        report.warnings.append(f"the history's newest run is {counted((started - newest).days, 'day')} older")
    return report


def _runs_before(judged: RunInfo, runs: Sequence[StoredRun], trunk: Trunk) -> list[StoredRun] | str:
    """The last weeks of the runs that count, in the order of their commits, or else why there are none."""
    ancestry = trunk.ancestry
    sound = [run for run in runs if not trunk.doubt(run.about.origin)]
    sound.sort(key=lambda run: ancestry.place(run.about.origin.commit))
    # Once the trunk has run this very code, that commit's later runs may have their failures from it.
    before = list(takewhile(lambda run: not is_same_code(run.about.origin, judged.origin), sound))
    line = ancestry.last_line({run.about.origin.commit or "" for run in before})
    if earlier := [run for run in before if run.about.origin.commit in line]:
        # No late rerun may push out the first runs of its own code, or outlast those of later commits.
        newest = next(run for run in earlier if is_same_code(run.about.origin, earlier[-1].about.origin))
        if trunk.may_hide_newer_than(newest.about.origin):
            return f"nothing here shows which runs this code has merged; {HOW_TO_SHOW_THE_PAST}"
        return list(dropwhile(lambda run: newest.about.started - run.about.started > RECENT, earlier))
    if before:
        return "this code merges two commits that ran as the trunk, and neither is known to be the newer"
    doubts = [trunk.doubt(run.about.origin) for run in runs if run.about.run_id != judged.id]
    if doubt := next(filter(None, reversed(doubts)), ""):
        return f"no earlier run counts. As for the last, {doubt}"
    return "the history has no run of the trunk from before this code"


def _own_label(labels: Sequence[str], named: str, judged: RunInfo) -> str | None:
    """The label that is named, or else the run's. Virtual and real GPUs are never each other's baseline."""
    virtual = bool(judged.machine and judged.machine.virtual_gpus)
    alike = [label for label in labels if label.endswith(VIRTUAL) == virtual]
    own = named.removesuffix(VIRTUAL) or (judged.machine and label_of(judged.machine))
    if own and (label := own + VIRTUAL * virtual) in alike:
        return label
    # A lone label serves, unless it is plainly another platform's.
    if len(alike) != 1 or named or (own and alike[0].removesuffix(VIRTUAL) in platforms()):
        return None
    return alike[0]


def history_timings(path: Path, runs: Sequence[StoredRun]) -> tuple[dict[str, float], dict[str, float]]:
    """Each test's seconds on real and on virtual GPUs. Among labels the slowest counts, so shards agree."""
    runs = recent([run for run in runs if not run.about.lifted])
    history = History(path, runs, older_commits=True, few_tests=True)
    slowest = np.full((2, len(history.tests)), -1, np.float32)
    for label in history.labels:
        own = slowest[int(label.endswith(VIRTUAL))]
        np.maximum(own, _timings(history.timeline(label)), out=own)
    ids, names = history.tests.ids, history.tests.names
    real, virtual = (
        {ids[test]: stored.rounded(each) for test, each in enumerate(seconds) if each >= 0 and names[test]}
        for seconds in slowest.tolist()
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
        passed = (outcomes == stored.PASSED) | (outcomes == stored.FLAKY)
        new = np.flatnonzero(passed & (count < TIMED_PASSES))
        passes[count[new], new] = seconds[new]
        count[new] += 1
        first = np.flatnonzero((last < 0) & (outcomes != stored.ABSENT) & (outcomes != stored.NOT_RUN))
        last[first] = seconds[first]
    passes.sort(axis=0)
    return np.where(count > 0, passes[np.maximum(count - 1, 0) // 2, np.arange(width)], last)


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
