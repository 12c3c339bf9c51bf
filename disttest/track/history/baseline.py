"""The history as the baseline of a run."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from disttest.core.accelerators import platforms
from disttest.core.dates import parse_time
from disttest.core.project import Project
from disttest.core.result import RunInfo
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.track.history.reading import History
from disttest.track.history.runs import RECENT, VIRTUAL, StoredRun, label_of, recent, with_labels
from disttest.track.history.store import stored_runs
from disttest.track.read.load import Report
from disttest.track.table import Case, Record, Table
from disttest.track.trunk import Trunk, is_same_code


def history_baseline(
    path: Path, named: str, judged: RunInfo, project: Project, suites: Sequence[Suite]
) -> Report | str:
    """A report in which each test has the outcome that its state amounts to, or else why there is none."""
    runs = stored_runs(path)
    labels = sorted({run.about.full_label for run in runs})
    if (label := _own_label(labels, named, judged)) is None:
        known = ", ".join(labels) or "none"
        return f"no label of the history is this run's; give LABEL=FILE with one of: {known}"
    if not judged.origin.commit:
        return "this run names no commit; run in a git checkout, or give `report` a --commit"
    trunk = Trunk(project, {run.about.origin for run in runs}, judged.origin, suites)

    def is_before(run: StoredRun) -> bool:
        """Once the trunk has run this very code, its later runs may have their failures from it."""
        return bool(trunk.doubt(run.about.origin)) or not is_same_code(run.about.origin, judged.origin)

    earlier = list(takewhile(is_before, (run for run in with_labels(runs, label) if not run.about.lifted)))
    history = History(path, recent([run for run in earlier if not trunk.doubt(run.about.origin)]))
    if not len(history.tests):
        doubts = [trunk.doubt(run.about.origin) for run in earlier if run.about.run_id != judged.id]
        if doubts and doubts[-1]:
            return f"no earlier run counts. As for the last, {doubts[-1]}"
        return "the history has no run of the trunk from before this code"

    (states,) = history.judge([label])
    outcomes, names = states.outcomes(), history.tests.names
    records: dict[str, Record] = {each: Case(each) for each in set(outcomes) if each} | {"passed": 0.0}
    table: Table = {}
    for scope, tests in history.tests:
        if found := {names[test]: records[outcome] for test in tests if (outcome := outcomes[test])}:
            table[scope] = found
    report = Report(table, history.tests.guessed)
    started, newest = parse_time(judged.started), history.runs[-1].about.started
    if started and started - newest > RECENT:
        report.warnings.append(f"the history's newest run is {counted((started - newest).days, 'day')} older")
    return report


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
