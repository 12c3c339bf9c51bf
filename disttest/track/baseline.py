"""`--baseline`: sort a run's failures by whether an earlier run, such as the trunk's last, had them too.

It may name a history, as `--timings` may. Only that imports numpy.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttest.core.environment import Difference, changed_json, differences, in_brief, merged
from disttest.core.errors import DisttestError, InputError
from disttest.core.files import split_label
from disttest.core.ids import SESSION_END
from disttest.core.project import Project
from disttest.core.result import Result, Run, RunInfo
from disttest.core.suite import Suite
from disttest.core.text import counted
from disttest.report.describe import error_of, signature
from disttest.report.outline import Block, Cell, Heading, Name, Section
from disttest.report.output import warn
from disttest.report.runs import is_history
from disttest.report.timings import read_timings
from disttest.track.compare import change_of
from disttest.track.history.runs import with_labels
from disttest.track.history.store import stored_runs
from disttest.track.join import Join
from disttest.track.read.load import Report, forgiving_nothing, read_report
from disttest.track.table import Case, Test, as_case, grouped, is_executed, locate, table_of
from disttest.track.trunk import Trunk, is_same_code

_ROWS = 20
_NAMES_FOR_AN_ERROR = 5
# The kinds of failure, with their titles. One is known to be flaky from the baseline, or from its entry.
_KINDS = {"new": "New", "already broken": "Already broken on the baseline", "known flaky": "Known flaky"}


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
        if self._report is None:
            return self._from_history(judged)
        objection = self._objection(self._report, judged)
        return forgiving_nothing(objection, self._report.environment) if objection else self._report

    def _objection(self, report: Report, judged: RunInfo) -> str:
        origins = [run.info.origin for run in report.runs]
        if any(is_same_code(origin, judged.origin) for origin in origins):
            return "it is a run of the same code"
        trunk = Trunk(self._project, origins, judged.origin, self._suites)
        return next(filter(None, map(trunk.objection, origins)), "")

    def _from_history(self, judged: RunInfo) -> Report:
        from disttest.track.history.feeds import history_baseline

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
    from disttest.track.history.feeds import history_timings

    try:
        return history_timings(path, stored_runs(path))[virtual]
    except InputError as error:
        warn([f"going on without timings: {error}"])
        return {}


class Triage:
    def __init__(self, run: Run, baseline: Report, guessed: Collection[str] = ()) -> None:
        """`guessed` is the `Report.guessed` of the run, where that was read from JUnit."""
        self._run, self._baseline = run, baseline
        self._names_there: dict[Test, Test] = {}
        self.failures: dict[str, list[Result]] = {kind: [] for kind in _KINDS}
        self.fixed: list[str] = []
        self.lost: list[str] = []
        """The tests that ran on the baseline, and are skipped or absent here."""
        self.warnings = [f"baseline: {warning}" for warning in (*baseline.warnings, *baseline.holes())]

        joined = Join(table_of(run.results, details=False), baseline.table, (guessed, baseline.guessed))
        before: dict[Test, Case] = {}
        for (scope, name), now, old in joined.differences():
            if now is not None and old is not None:
                before[joined.origin(scope, name)] = as_case(old)
                self._names_there[joined.origin(scope, name)] = scope, name
            # A file that failed to import, like a session that ended badly, has no result once it is mended.
            is_test = name not in ("", SESSION_END) and (scope, name) not in joined.unsure
            if is_test and is_executed(old) and not is_executed(now):
                self.lost.append(scope.id(name))
        for result in run.results:
            self._sort(result, before.get(locate(result.id)))

        if joined.ambiguities:
            self.warnings.append(f"baseline: {joined.doubt()}; their failures count as new")
        elif run.results and not len(joined) and (baseline.table or not baseline.warnings):
            self.warnings.append("the baseline has none of this run's tests, so every failure is new")

    def _sort(self, result: Result, old: Case | None) -> None:
        was, has_failed = old.outcome if old else None, result.outcome in ("failed", "flaky")
        is_listed = result.action == "flaky" or (old and old.result and old.result.action == "flaky")
        if has_failed and (was == "flaky" or is_listed):
            self.failures["known flaky"].append(result)
        elif result.fails_run:
            # A test that did not run is never forgiven: nobody knows what it would have done.
            is_old = (has_failed and was == "failed") or result.outcome == was == "xpassed"
            self.failures["already broken" if is_old else "new"].append(result)
        elif change_of(was, result.outcome) == "fixed":
            self.fixed.append(result.id)

    def _changed(self, results: Sequence[Result]) -> tuple[Difference, ...]:
        """The versions and variables that differ from those with which the baseline ran these tests."""
        own, theirs = self._baseline.environment_of, (self._names_there.get(locate(r.id)) for r in results)
        before = merged(own(test) for test in theirs if own and test) or self._baseline.environment
        return differences(before, self._run.info.known_environment)

    def what_changed(self, room: int = 300) -> str:
        """A line about the new failures, or an empty string."""
        changed = self._changed(self.failures["new"]) if self.failures["new"] else ()
        return f"Changed since the baseline: {in_brief(changed, room)}" if changed else ""

    def forgiven_run(self) -> Run:
        """The run as its exit code sees it."""
        old = {result.id for kind, results in self.failures.items() if kind != "new" for result in results}
        results = (replace(each, tolerated=True) if each.id in old else each for each in self._run.results)
        return replace(self._run, results=tuple(results))

    def outline(self) -> Iterator[Block]:
        new, broken, flaky = map(len, self.failures.values())
        others = f"{broken:,} already broken, {flaky:,} known flaky, {len(self.fixed):,} fixed"
        yield Heading(f"Against the baseline: {counted(new, 'new failure')}, {others}")
        yield from filter(None, [self.what_changed()])
        for kind, results in self.failures.items():
            yield _errors(_KINDS[kind], results, "red" if kind == "new" else "yellow")
        title = f"Ran on the baseline but not here: {counted(len(self.lost), 'test')}"
        yield Section.of(title, ("test",), self.lost, lambda test: (Name(test),), _ROWS, "yellow")

    def marks(self) -> dict[str, list[str]]:
        """For a run's page: the ids that get each mark."""
        ids = {mark: [result.id for result in results] for mark, results in self.failures.items()}
        return {**ids, "fixed": self.fixed, "ran only on the baseline": self.lost}

    def to_json(self) -> dict[str, Any]:
        kinds = {kind.replace(" ", "_"): results for kind, results in self.failures.items()}
        return {
            **{name: [result.id for result in results] for name, results in kinds.items()},
            "fixed": self.fixed,
            "not_run_here": self.lost,
            "changed": changed_json(self._changed(self.failures["new"])),
            "errors": [
                {
                    "sort": name,
                    "error": error_of(group[0]),
                    "tests": [result.id for result in group],
                    "changed": changed_json(self._changed(group)),
                }
                for name, results in kinds.items()
                for group in _by_error(results)
            ],
        }


def _by_error(results: Sequence[Result]) -> list[list[Result]]:
    return grouped(results, lambda result: signature(error_of(result)))


def _errors(title: str, results: Sequence[Result], colour: str) -> Section:
    groups = _by_error(results)
    rows: list[Sequence[Cell]] = []
    for group in groups[:_ROWS]:
        rows.append((len(group), error_of(group[0])))
        rows += (("", Name(f"  {result.id}")) for result in group[:_NAMES_FOR_AN_ERROR])
        if (more := len(group) - _NAMES_FOR_AN_ERROR) > 0:
            rows.append(("", f"  and {more:,} more"))
    title = f"{title}: {counted(len(results), 'test')}"
    return Section(title, ("tests", "error"), rows, max(0, len(groups) - _ROWS), colour)
