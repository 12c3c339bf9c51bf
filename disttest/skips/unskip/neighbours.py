"""What the removal of skips does to the tests that are not under them.

No trace shows that a hook skips one test for another's mark, that one test spoils a later one, or that a
test calls a skipped one through a fixture, an instance or a property. So the project is collected again
without the skips, and their neighbours are run without them, here or in the reports.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.text import counted
from disttest.report.describe import error_of
from disttest.report.output import tell
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.make import collect, open_runner
from disttest.skips.source.lifting import lifted_files
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.findings import hold_under_expected_failures
from disttest.skips.unskip.inventory import (
    Inventory,
    ProjectFiles,
    TestInFile,
    WholeProject,
    place_of,
    why_blind,
)
from disttest.skips.unskip.source_skips import SourceFinding
from disttest.skips.unskip.trials import run_once

_Skip = TypeVar("_Skip")
Failures = Mapping[Path, Mapping[str, str]]
"""By file and by test, the error."""


@dataclass(frozen=True)
class Rehearsal:
    """Tries the project as `--write` would leave it. `inventory` was collected with `traced` in force."""

    project: WholeProject
    files: ProjectFiles
    inventory: Inventory
    traced: Sequence[SourceSkip]
    seed: str

    def hold_back(self, findings: Sequence[SourceFinding], *, runs: bool) -> None:
        """Keep skips until the removal of the rest harms no other test. Neighbours run only with `runs`."""
        change_in_collection = cache(self._change_in_collection)
        while going := {each.skip: each for each in findings if each.can_go}:
            causes = causes_of_effects(list(going), change_in_collection)
            if runs and not causes:
                files = {skip: finding.files for skip, finding in going.items()}
                causes = causes_of_failures(files, self._failures)
            if not causes:
                return
            for skip, why in causes.items():
                going[skip].doubt(why)
            hold_under_expected_failures(findings)

    def _change_in_collection(self, removed: Collection[SourceSkip]) -> str:
        """The first change to a test that is not under these skips, or an empty string."""
        tell(f"collecting the project without {counted(len(removed), 'skip')}")
        inputs = self.project.inputs
        with open_runner(inputs, None, self.seed, edited=lifted_files(removed, traces=True)) as runner:
            after = [*self.project.collect_plainly(runner, self.files), *collect(inputs, runner).files]
        numbers = {number for number, skip in enumerate(self.traced) if skip in removed}
        before = (*self.inventory.plain, *self.inventory.files)
        earlier = {(file.source.suite.name, file.source): file for file in before}
        for file in after:
            old = earlier.get((file.source.suite.name, file.source), CollectedFile(file.source))
            if file.problem and not (old.problem and old.problem.outcome == file.problem.outcome):
                return why_blind([file])[file.source]
            tried = {trace.node for trace in old.traces if numbers.intersection(trace.skips)}
            if changed := _states(file, tried) - _states(old, tried):
                return f"{with_variant(min(changed)[0], file.source.variant)} is collected in another way"
        return ""

    def _failures(self, removed: Collection[SourceSkip], paths: Collection[Path]) -> Failures:
        """Each suite runs its tests of these files one at a time. Those that are in no suite run last."""
        tell(f"running {counted(len(paths), 'file')} without {counted(len(removed), 'skip')}")
        failures: dict[Path, dict[str, str]] = defaultdict(dict)

        def note(test: PlannedTest, result: Result) -> None:
            if result.fails_run:
                failures[test.source.path][f"{test.id} of suite {result.suite}"] = error_of(result)

        inputs = replace(self.project.inputs, spec=replace(self.project.inputs.spec, jobs=1))
        sources = (source for path in paths for source in self.inventory.by_path[path].values())
        plain = {source.suite.root: source.suite for source in sources if source.suite not in inputs.suites}
        done: set[tuple[Path, str]] = set()
        with open_runner(inputs, None, self.seed, edited=lifted_files(removed)) as runner:
            for suite in (*inputs.suites, *plain.values()):
                own = replace(inputs, suites=[suite])
                machine, files, _ = collect(own, runner, lambda source: source.path in paths)
                # The manifest may name tests of other files, so its selection is not checked.
                tests = decide(files, machine, inputs.skiplists, check=False).tests
                if suite not in inputs.suites:
                    tests = [test for test in tests if place_of(test.source, test.node) not in done]
                run_once(runner, tests, note)
                done.update(place_of(test.source, test.node) for test in tests)
        return failures


def _states(file: CollectedFile, but: Collection[str]) -> Counter[tuple[str, str]]:
    """Tests are compared by function, since some parameters have another id in each import."""
    return Counter((node.partition("[")[0], state) for node, _, state in file.traces if node not in but)


def check_neighbours_in_reports(findings: Sequence[SourceFinding], inventory: Inventory) -> None:
    """A skip stays fixed only if the reports that were made without it have all its neighbours.

    None of those may fail. That has to hold on each kind of hardware that these reports are from.
    """
    # The failure of a test under another lifted skip keeps that skip, which will go on keeping it off.
    excused = {(report, test) for each in findings for report, ids in each.lifted_in.items() for test in ids}
    for finding in (each for each in findings if each.verdict == "fixed"):
        neighbours = {
            (path, test): source
            for path in sorted(finding.files)
            for test, source in inventory.by_path[path].items()
        }
        names = dict.fromkeys(source.file for source in neighbours.values())
        ran_on: dict[object, set[TestInFile]] = defaultdict(set)
        failures: list[Result] = []
        for report in finding.lifted_in:
            hardware = (machine := report.machine) and (machine.platform, machine.arch, machine.virtual_gpus)
            results = (each for name in names for each in report.by_file[name] if each.outcome != "not_run")
            ran = [
                ((path, each.id), each)
                for each in results
                for path in finding.files.intersection(inventory.files_of(each))
            ]
            ran_on[hardware].update(test for test, _ in ran)
            failures += (each for test, each in ran if each.fails_run and (report, test) not in excused)
        everywhere = set.intersection(*ran_on.values())
        if failures:
            finding.doubt(f"without it, {failures[0].id} fails: {error_of(failures[0])}")
        elif missing := next((test for test in neighbours if test not in everywhere), None):
            finding.doubt(f"{missing[1]} may need it, and no report has that test without it")
            # All these files have to run, since only the skip's own tests show that it was lifted.
            selection = {shown(path) for path, _ in neighbours}
            if neighbours[missing].suite.manifest:
                selection = {
                    f"--suite={each.suite.name}" for each in neighbours.values() if each.suite.manifest
                }
            finding.to_run = shlex.join(["disttest", "run", "--lift", finding.place, *sorted(selection)])


def causes_of_effects(
    skips: Sequence[_Skip], effect_of: Callable[[frozenset[_Skip]], str]
) -> dict[_Skip, str]:
    """The skips that have to stay, each with the reason. The removal of all the others has no effect."""
    if not skips or not effect_of(frozenset(skips)):
        return {}
    if effect := effect_of(frozenset()):
        return dict.fromkeys(skips, f"the project is not the same in a second collection: {effect}")
    harmless: frozenset[_Skip] = frozenset()
    causes, groups = {}, [skips]
    while groups:
        group = groups.pop()
        if not (effect := effect_of(harmless.union(group))):
            harmless = harmless.union(group)
        elif len(group) == 1:
            causes[group[0]] = f"without it, {effect}"
        else:
            groups += group[len(group) // 2 :], group[: len(group) // 2]
    return causes


def causes_of_failures(
    files: Mapping[_Skip, Collection[Path]], run: Callable[[frozenset[_Skip], frozenset[Path]], Failures]
) -> dict[_Skip, str]:
    """Some skips that have to stay, if the removal of all makes a test of their `files` fail.

    `run` runs the given files without the given skips. Where no test fails, it is called once.
    """
    run = cache(run)

    def broken(removed: Collection[_Skip], paths: frozenset[Path]) -> dict[Path, str]:
        """The first test of each file that fails only without these skips."""
        return {
            path: f"{test} fails: {error}"
            for path, tests in run(frozenset(removed), paths).items()
            for test, error in reversed(list(tests.items()))
            if test not in run(frozenset(), paths).get(path, ())
        }

    skips, paths = list(files), frozenset(path for each in files.values() for path in each)
    if not (skips and (failing := frozenset(broken(skips, paths)))):
        return {}
    # The search takes many runs, so it leaves out the other files, unless the failure needs them.
    suspects = [skip for skip in skips if not failing.isdisjoint(files[skip])]
    if broken(suspects, failing):
        skips, paths = suspects, failing
    return causes_of_effects(skips, lambda removed: next(iter(broken(removed, paths).values()), ""))
