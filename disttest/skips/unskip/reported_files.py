"""Which of the project's files a reported result is about, wherever the report's ids start."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from disttest.core.ids import split_path
from disttest.core.project import Project
from disttest.core.result import Result, starts_of
from disttest.core.roots import Roots
from disttest.skips.unskip.inventory import Inventory, TestInFile
from disttest.skips.unskip.reports import Evidence

_PATHS = "paths"
"""The suite of tests that are given by path. Its ids start wherever the command did."""


class ReportedFiles:
    def __init__(
        self, project: Project, inventory: Inventory, absent: Iterable[tuple[Path, str]] = ()
    ) -> None:
        """`absent` are tests that stand in the source, and that only another machine may have."""
        self._project, self.inventory, self._roots = project, inventory, Roots(project.roots())
        self._tests = [*((path, each) for path, ids in inventory.by_path.items() for each in ids), *absent]
        self._names: dict[Path, list[str]] = {}
        """What the collected files are called in the inventory's ids."""
        for source in (file.source for file in (*inventory.files, *inventory.plain)):
            self._names.setdefault(source.path, []).append(source.file)
        self._by_ending: dict[str, set[Path]] = defaultdict(set)
        for path in {*self._names, *(source.path for source in inventory.unopened)}:
            for cut in range(1, len(path.parts)):
                self._by_ending["/".join(path.parts[cut:])].add(path)
        self._candidates, self.results_of = cache(self._find_candidates), cache(self._results_of)
        self.unclear: set[str] = set()
        """The names in reports that may stand for several files."""

    def _results_of(self, report: Evidence) -> list[tuple[TestInFile, Result]]:
        """Each result with its test as the inventory names it. A file that is not known here is None.

        Where it could be about several files, only a failure counts, for each.
        """
        found: list[tuple[TestInFile, Result]] = []
        # A result for a whole file says that it did not import, and nothing about its tests.
        for result in (each for each in self._joined(report).results if "::" in each.id):
            paths, is_sure = self._candidates(report, result.suite, file := split_path(result.id)[0])
            if not (is_sure or _is_failure(result)):
                self.unclear.update([file] if paths & self._names.keys() else ())
            elif paths:
                found += (((path, self._own_id(path, result.id)), result) for path in paths)
            else:
                found.append(((None, result.id), result))
        return found

    def _own_id(self, path: Path, test_id: str) -> str:
        if path not in self._names or test_id in (ids := self.inventory.by_path[path]):
            return test_id
        spellings = [name + split_path(test_id)[1] for name in self._names[path]]
        return next(filter(ids.__contains__, spellings), test_id if test_id in spellings else spellings[0])

    def _joined(self, report: Evidence) -> Evidence:
        """Another runner's report under the longest names, since a file then has one, and has it alone."""
        if not report.is_foreign:
            return report
        split = ((path, *split_path(test_id)) for path, test_id in self._tests)
        ids = {(*self._roots.names_of(path), file)[0] + rest for path, file, rest in split}
        # The join sees only the collected files, and would take another's pass for that of a namesake.
        named = ((each, self._roots.paths_named(split_path(each.id)[0])) for each in report.results)
        kept = [each for each, paths in named if _is_failure(each) or self._names.keys() >= set(paths)]
        return replace(report, results=kept).under_ids(sorted(ids))

    def _find_candidates(self, report: Evidence, suite: str, file: str) -> tuple[set[Path], bool]:
        """The files that it could be, and whether it surely is that one, or none of those here."""
        starts = starts_of(report.reruns, suite or None)
        if path := self._project.file_from(starts, file):
            return {path}, True
        suites = {suite} if suite else {each.suite for each in report.reruns}
        named = self.inventory.by_name.get(file, set())
        paths = {path for name, path in named if name in suites - {_PATHS}}
        if not paths:
            paths = {path for _, path in named}.union(self._roots.paths_named(file))
            possible = paths | self._by_ending.get(file, set())
            # An older run did not record its folder. A newer one's file is gone, or is one of several.
            if _PATHS in suites and (starts or possible != paths):
                return possible, False
        return paths, len(paths) < 2


def _is_failure(result: Result) -> bool:
    return result.outcome in ("failed", "flaky")
