"""Read `--baseline` and `--timings`, either of which may name a history. Only that imports numpy."""

from collections.abc import Sequence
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


class Baseline:
    """What `--baseline` names. It is read at once, so that a wrong path is found before the run."""

    def __init__(
        self, argument: Path, project: Project, suites: Sequence[Suite] = (), *, strict: bool = True
    ) -> None:
        """Unless `strict`, a history that cannot be read is a warning, and forgives nothing."""
        self._project, self._suites, self._strict = project, suites, strict
        self._label, name = split_label(str(argument))
        self.files = [Path(name)]
        self._report: Report | None = None
        """None for a history, of which only the runs before the judged one count."""
        if not is_history(Path(name)):
            if not argument.exists():
                raise InputError(f"--baseline: {argument} does not exist")
            self._report = read_report([argument], details=False)
            self.files = self._report.files
            return
        try:
            runs = stored_runs(Path(name))
        except DisttestError as error:
            if strict:
                raise
            warn([f"--baseline: {error}"])
            self._report = Report()
        else:
            with_labels(runs, self._label)  # It refuses a label that the history lacks.

    def for_run(self, judged: RunInfo) -> Report:
        """The results that may forgive the run's failures. Where there are none, a warning says why."""
        found = self._from_history(judged) if self._report is None else self._checked(self._report, judged)
        return (
            found if isinstance(found, Report) else Report(warnings=[f"every failure is new, since {found}"])
        )

    def _checked(self, report: Report, judged: RunInfo) -> Report | str:
        origins = [run.info.origin for run in report.runs]
        if any(is_same_code(origin, judged.origin) for origin in origins):
            return "it is a run of the same code"
        trunk = Trunk(self._project, origins, judged.origin, self._suites)
        return next(filter(None, map(trunk.objection, origins)), report)

    def _from_history(self, judged: RunInfo) -> Report | str:
        from disttest.track.history.baseline import history_baseline

        try:
            return history_baseline(self.files[0], self._label, judged, self._project, self._suites)
        except DisttestError as error:
            if self._strict:
                raise
            return Report(warnings=[str(error)])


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
