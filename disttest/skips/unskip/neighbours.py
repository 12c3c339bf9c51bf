"""What the removal of skips does to the tests that are not under them.

No trace shows that a hook skips one test for another's mark, that one test spoils a later one, or that a
test calls a skipped one through a fixture, an instance or a property. So the project is collected again
without the skips, and their neighbours are run without them, here or in the reports.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Source
from disttest.core.text import counted
from disttest.report.describe import error_of
from disttest.report.output import tell
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.make import collect, open_runner
from disttest.skips.source.lifting import lifted_files
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.causes import Failures, causes_of_effects, causes_of_failures
from disttest.skips.unskip.findings import hold_under_expected_failures
from disttest.skips.unskip.inventory import Inventory, WholeProject, place_of, why_blind
from disttest.skips.unskip.project_files import ProjectFiles
from disttest.skips.unskip.source_skips import SourceFinding
from disttest.skips.unskip.trials import run_once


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
        sources = (source for path in paths for _, source in self.inventory.by_path[path])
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
        neighbours = [test for path in sorted(finding.files) for test in inventory.by_path[path]]
        files = dict.fromkeys(source.file for _, source in neighbours)
        ran_on: dict[object, set[str]] = defaultdict(set)
        failures: list[Result] = []
        for report in finding.lifted_in:
            ran = [each for file in files for each in report.by_file[file] if each.outcome != "not_run"]
            machine = report.machine
            hardware = machine and (machine.platform, machine.arch, machine.virtual_gpus)
            ran_on[hardware].update(each.id for each in ran)
            failures += (each for each in ran if each.fails_run and (report, each.id) not in excused)
        everywhere = set.intersection(*ran_on.values())
        if failures:
            finding.doubt(f"without it, {failures[0].id} fails: {error_of(failures[0])}")
        elif missing := [(test_id, source) for test_id, source in neighbours if test_id not in everywhere]:
            test_id, source = missing[0]
            finding.doubt(f"{test_id} may need it, and no report has that test without it")
            selection = _selection([each for _, each in neighbours], by_suite=bool(source.suite.manifest))
            finding.to_run = shlex.join(["disttest", "run", "--lift", finding.place, *selection])


def _selection(sources: Collection[Source], *, by_suite: bool) -> list[str]:
    """The arguments that run all these files, since only the skip's own tests show that it was lifted."""
    if by_suite:
        return sorted({f"--suite={source.suite.name}" for source in sources if source.suite.manifest})
    return sorted({shown(source.path) for source in sources})
