"""A history file in the place of a baseline or of timings. numpy is imported only where one is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from disttest.core.errors import DisttestError, InputError
from disttest.core.files import split_label
from disttest.core.project import Project
from disttest.core.result import RunInfo
from disttest.core.suite import Suite
from disttest.report.history_file import is_history
from disttest.report.output import warn
from disttest.report.timings import read_timings
from disttest.track.history.runs import with_labels
from disttest.track.history.store import stored_runs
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
                runs = stored_runs(path)
            except DisttestError as error:
                if strict:
                    raise
                warn([f"--baseline: {error}"])
                return cls(project, suites, [path], Report())
            with_labels(runs, label)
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
        from disttest.track.history.baseline import history_baseline

        found = history_baseline(self.files[0], self.label, info, self.project, self.suites)
        return found if isinstance(found, Report) else Report(warnings=[f"{_NOTHING} {found}"])


def timings_in(path: Path, *, virtual: bool = False) -> dict[str, float]:
    """A timings file of any kind, or a history. All its labels count, so that shards agree."""
    if not is_history(path):
        return read_timings(path, virtual=virtual)
    from disttest.track.history import timings

    try:
        return timings.read_timings(path, stored_runs(path))[virtual]
    except InputError as error:
        warn([f"going on without timings: {error}"])
        return {}
