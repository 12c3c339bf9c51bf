"""Which of the project's files a reported result is about, wherever the report's ids start."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from disttest.core.ids import split_path
from disttest.core.project import Project
from disttest.core.result import Result, starts_of
from disttest.core.roots import Roots
from disttest.runner.plan.decisions import ids_in
from disttest.skips.unskip.inventory import Inventory
from disttest.skips.unskip.reports import Evidence

_PATHS = "paths"
"""The suite of tests that are given by path. Its ids start wherever the command did."""


class ReportedFiles:
    def __init__(self, project: Project, inventory: Inventory) -> None:
        self._project, self._inventory, self._roots = project, inventory, Roots(project.roots())
        self._collected = {file.source.path for file in inventory.files}
        self._by_ending: dict[str, set[Path]] = defaultdict(set)
        for path in self._collected.union(source.path for source in inventory.unopened):
            for cut in range(1, len(path.parts)):
                self._by_ending["/".join(path.parts[cut:])].add(path)
        self._candidates = cache(self._find_candidates)
        self.unclear: set[str] = set()
        """The names in reports that may stand for several files."""

    def results_of(self, report: Evidence) -> Iterator[tuple[Path | None, Result]]:
        """Each result with its file, or with None for one that is not known here.

        Where it could be about several files, only a failure counts, for each.
        """
        # A result for a whole file says that it did not import, and nothing about its tests.
        for result in (each for each in self._joined(report).results if "::" in each.id):
            file = split_path(result.id)[0]
            paths, is_sure = self._candidates(report, result.suite, file)
            if is_sure or _is_failure(result):
                yield from ((path, result) for path in paths or [None])
            elif paths & self._collected:
                self.unclear.add(file)

    def _joined(self, report: Evidence) -> Evidence:
        """Another runner's report under the longest names, since a file then has one, and has it alone."""
        if not report.is_foreign:
            return report
        ids = {
            (*self._roots.names_of(file.source.path), file.source.file)[0] + split_path(test_id)[1]
            for file in self._inventory.files
            for test_id in ids_in([file])
        }
        # The join sees only the collected files, and would take another's pass for that of a namesake.
        named = ((each, self._roots.paths_named(split_path(each.id)[0])) for each in report.results)
        kept = [each for each, paths in named if _is_failure(each) or self._collected.issuperset(paths)]
        return replace(report, results=kept).under_ids(sorted(ids))

    def _find_candidates(self, report: Evidence, suite: str, file: str) -> tuple[set[Path], bool]:
        """The files that it could be, and whether it surely is that one, or none of those here."""
        starts = starts_of(report.reruns, suite or None)
        if path := self._project.file_from(starts, file):
            return {path}, True
        suites = {suite} if suite else {each.suite for each in report.reruns}
        named = self._inventory.by_name.get(file, set())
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
