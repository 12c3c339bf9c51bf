"""A history file in the place of a baseline or of timings. numpy is imported only where one is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from disttest.core.dates import parse_time
from disttest.core.errors import DisttestError, InputError
from disttest.core.files import split_label
from disttest.core.project import Project
from disttest.core.result import RunInfo
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.report.history_file import is_history
from disttest.report.output import warn
from disttest.report.timings import read_timings
from disttest.track.history.intake import is_virtual, label_of
from disttest.track.history.records import RECENT, VIRTUAL, StoredRun, only_label, recent
from disttest.track.history.store import open_store
from disttest.track.read.load import Report, read_report
from disttest.track.trunk import Trunk, is_same_code

_NOTHING = "every failure is new, since"


@dataclass
class Baseline:
    """What `--baseline` names. It is read at once, so that a slip is found before the run."""

    project: Project
    suites: Sequence[Suite]
    files: Sequence[Path]
    report: Report | None = None
    """None for a history, of which it depends on the run what counts."""
    label: str = ""

    @classmethod
    def read(
        cls, argument: Path, project: Project, suites: Sequence[Suite] = (), *, strict: bool = True
    ) -> "Baseline":
        """Unless `strict`, a history that cannot be read is a warning: a run never fails because of it."""
        label, name = split_label(str(argument))
        if is_history(path := Path(name)):
            try:
                with open_store(path) as store, store.reading():
                    runs = store.runs()
            except DisttestError as error:
                if strict:
                    raise
                warn([f"--baseline: {error}"])
                return cls(project, suites, [path], Report())
            only_label(runs, [label] if label else [])
            return cls(project, suites, [path], label=label)
        if not argument.exists():
            raise InputError(f"--baseline: {argument} does not exist")
        report = read_report([argument], details=False)
        return cls(project, suites, report.files, report)

    def for_run(self, info: RunInfo, *, strict: bool = True) -> Report:
        """Where nothing counts, every failure is new."""
        if self.report is not None:
            objection = self._objection([run.info for run in self.report.runs], info)
            return Report(warnings=[f"{_NOTHING} {objection}"]) if objection else self.report
        try:
            return self._from_history(info)
        except DisttestError as error:
            if strict:
                raise
            return Report(warnings=[str(error)])

    def _objection(self, runs: Sequence[RunInfo], judged: RunInfo) -> str:
        trunk = Trunk(self.project, [run.origin for run in runs], judged.origin, self.suites)
        if any(is_same_code(run.origin, judged.origin) for run in runs):
            return "it is a run of the same code"
        return next(filter(None, (trunk.objection(run.origin) for run in runs)), "")

    def _from_history(self, info: RunInfo) -> Report:
        from disttest.track.history.baseline import as_baseline, baseline_runs
        from disttest.track.history.reading import History

        why_none = ""

        def choose(runs: Sequence[StoredRun]) -> list[StoredRun]:
            nonlocal why_none
            labels = sorted({run.about.full_label for run in runs})
            if (label := self._label(labels, info)) is None:
                known = ", ".join(labels) or "none"
                why_none = f"no label of the history is this run's; give LABEL=FILE with one of: {known}"
                return []
            trunk = Trunk(self.project, {run.about.origin for run in runs}, info.origin, self.suites)
            chosen, why_none = baseline_runs(only_label(runs, [label]), info, trunk)
            return chosen

        history = History(self.files[0], choose)
        if not history.parts or not len(history.tests):
            return Report(warnings=[f"{_NOTHING} {why_none}"] if why_none else [])
        report = as_baseline(history.states(history.labels[0]))
        started, newest = parse_time(info.started), history.parts[-1].about.started
        if started and started - newest > RECENT:
            report.warnings.append(
                f"the history's newest run is {counted((started - newest).days, 'day')} older"
            )
        return report

    def _label(self, labels: Sequence[str], info: RunInfo) -> str | None:
        """Runs on virtual GPUs and on real ones are never each other's baseline."""
        virtual = is_virtual(info.machine)
        alike = [label for label in labels if label.endswith(VIRTUAL) == virtual]
        named = self.label.removesuffix(VIRTUAL) or (info.machine and label_of(info.machine))
        if named and (label := named + VIRTUAL * virtual) in alike:
            return label
        from disttest.core.accelerators import platforms

        # A lone label serves, unless it is plainly another platform's.
        lone = (
            len(alike) == 1
            and not self.label
            and not (named and alike[0].removesuffix(VIRTUAL) in platforms())
        )
        return alike[0] if lone else None


def timings_in(path: Path, *, virtual: bool = False) -> dict[str, float]:
    """A timings file of any kind, or a history. All its labels count, so that shards agree."""
    if not is_history(path):
        return read_timings(path, virtual=virtual)
    from disttest.track.history import feeds
    from disttest.track.history.reading import History

    def choose(runs: Sequence[StoredRun]) -> list[StoredRun]:
        return recent([r for r in runs if not r.about.lifted])

    try:
        return feeds.timings_from(History(path, choose, older_commits=True, few_tests=True), virtual=virtual)
    except InputError as error:
        warn([f"going on without timings: {error}"])
        return {}
