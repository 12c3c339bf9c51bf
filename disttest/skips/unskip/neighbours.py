"""What the removal of skips does to the tests that are not under them.

No trace shows that a hook skips one test for another's mark, that one test spoils a later one, or that a
test calls a skipped one through a fixture, an instance or a property. So the project is collected again
without the skips, and their neighbours are run without them, here or in the reports.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Source, Suite
from disttest.core.text import counted
from disttest.report.messages import error_of
from disttest.report.output import tell
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.make import collect, open_runner
from disttest.skips.source.lifting import lifted_files
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.causes import Failures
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

    def change_in_collection(self, removed: Collection[SourceSkip]) -> str:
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
            # Tests are compared by function, since some parameters have another id in each import.
            were, are = (
                Counter(
                    (node.partition("[")[0], state) for node, _, state in each.traces if node not in tried
                )
                for each in (old, file)
            )
            if changed := are - were:
                return f"{with_variant(min(changed)[0], file.source.variant)} is collected in another way"
        return ""

    def failures(self, removed: Collection[SourceSkip], paths: Collection[Path]) -> Failures:
        """Each suite runs its tests of these files one at a time. Those that are in no suite run last."""
        tell(f"running {counted(len(paths), 'file')} without {counted(len(removed), 'skip')}")
        failures: dict[Path, dict[str, str]] = defaultdict(dict)

        def note(test: PlannedTest, result: Result) -> None:
            if result.fails_run:
                failures[test.source.path][f"{test.id} of suite {result.suite}"] = error_of(result)

        inputs = replace(self.project.inputs, spec=replace(self.project.inputs.spec, jobs=1))
        plain = [file for file in self.inventory.plain if file.tests and file.source.path in paths]
        done: set[tuple[Path, str]] = set()
        with open_runner(inputs, None, self.seed, edited=lifted_files(removed)) as runner:

            def planned(suite: Suite) -> list[PlannedTest]:
                machine, files, _ = collect(
                    replace(inputs, suites=[suite]), runner, lambda s: s.path in paths
                )
                # What the manifest names in other files is no slip here.
                return decide(files, machine, inputs.skiplists, check=False).tests

            for tests in map(planned, inputs.suites):
                run_once(runner, tests, note)
                done.update(place_of(test.source, test.node) for test in tests)
            rest = (
                file.source
                for file in plain
                for test in file.tests
                if place_of(file.source, test.node) not in done
            )
            for tests in map(planned, {source.suite.root: source.suite for source in rest}.values()):
                run_once(
                    runner, (test for test in tests if place_of(test.source, test.node) not in done), note
                )
        return failures


def check_neighbours_in_reports(findings: Sequence[SourceFinding], inventory: Inventory) -> None:
    """A skip stays fixed only if the reports that were made without it have all its neighbours.

    None of those may fail. That has to hold on each kind of hardware that these reports are from.
    """
    # Such a test's failure keeps a skip of its own, which will go on keeping it off.
    on_trial = {(report, test) for each in findings for report, ids in each.lifted_in.items() for test in ids}
    for finding in (each for each in findings if each.verdict == "fixed"):
        neighbours = {
            test: source for test, source in inventory.sources_by_id.items() if source.path in finding.files
        }
        files = {source.file for source in neighbours.values()}
        ran_on: dict[object, set[str]] = defaultdict(set)
        failures: list[Result] = []
        for report in finding.lifted_in:
            results = [
                each for file in sorted(files) for each in report.by_file[file] if each.outcome != "not_run"
            ]
            machine = report.machine
            ran_on[machine and (machine.platform, machine.arch, machine.virtual_gpus)].update(
                each.id for each in results
            )
            failures += (each for each in results if each.fails_run and (report, each.id) not in on_trial)
        if failures:
            finding.doubt(f"without it, {failures[0].id} fails: {error_of(failures[0])}")
        elif missing := next(
            (test for ran in ran_on.values() for test in neighbours if test not in ran), None
        ):
            finding.doubt(f"{missing} may need it, and no report has that test without it")
            finding.to_run = _command(
                finding.skip, neighbours.values(), by_suite=bool(neighbours[missing].suite.manifest)
            )


def _command(skip: SourceSkip, sources: Collection[Source], *, by_suite: bool) -> str:
    suites = {f"--suite={source.suite.name}" for source in sources if source.suite.manifest}
    paths = {shown(source.path) for source in sources}
    return shlex.join(["disttest", "run", "--lift", skip.place, *sorted(suites if by_suite else paths)])
