"""What the removal of skips does to the tests that are not under them.

No trace shows that a hook skips one test for another's mark, that one test spoils a later one, or that a
test calls a skipped one through a fixture, an instance or a property. So their files are collected again
without the skips, and their neighbours are run without them. Under `--from`, a report must have that run.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
from disttest.skips.source.conditions import Flags, flags_on, recorded_flags
from disttest.skips.source.imports import ImportRemover
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.lifting import lifted_files
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.audit import Options
from disttest.skips.unskip.findings import hold_under_expected_failures
from disttest.skips.unskip.inventory import (
    Inventory,
    ProjectFiles,
    TestInFile,
    WholeProject,
    place_of,
    why_blind,
)
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.source_skips import SourceFinding
from disttest.skips.unskip.trials import run_once

_Skip = TypeVar("_Skip")
Failures = Mapping[Path, Mapping[str, str]]
"""By file and by test, how it fails or skips itself."""


@dataclass(frozen=True)
class Rehearsal:
    """Tries the project as `--write` would leave it. `inventory` was collected with `traced` in force."""

    project: WholeProject
    files: ProjectFiles
    imports: ImportRemover
    inventory: Inventory
    traced: Sequence[SourceSkip]
    seed: str

    def hold_back(
        self,
        findings: Sequence[SourceFinding],
        options: Options,
        in_reports: Callable[[Sequence[SourceFinding]], dict[SourceSkip, str]] | None,
    ) -> None:
        """Keep skips until the removal of the rest harms no other test.

        Each skip that stays changes the edit, so what is left is checked again. `in_reports` takes the
        place of runs under `--from`.
        """
        change_in_collection = cache(self._change_in_collection)
        while going := {each.skip: each for each in findings if each.can_go}:
            if in_reports:
                causes = in_reports(findings)
            else:
                causes = causes_of_effects(list(going), change_in_collection)
            if not (causes or in_reports) and (options.write or options.check):
                files = {skip: finding.files for skip, finding in going.items()}
                causes = causes_of_failures(files, self._failures)
            if not causes:
                return
            for skip, why in causes.items():
                going[skip].doubt(why)
            hold_under_expected_failures(findings)

    def _change_in_collection(self, removed: Collection[SourceSkip]) -> str:
        """The first change to a test that is not under these skips, or an empty string."""
        tell(f"collecting again without {counted(len(removed), 'skip')}")
        inputs = self.project.inputs
        before = (*self.inventory.plain, *self.inventory.files)
        paths, edited = (
            {file.source.path for file in before},
            lifted_files(removed, self.imports, traces=True),
        )
        with open_runner(inputs, None, self.seed, edited=edited) as runner:
            after = self.project.collect_plainly(runner, self.files, lambda source: source.path in paths)
            after += self.project.collect(runner, lambda source: source.path in paths).files
        numbers = {number for number, skip in enumerate(self.traced) if skip in removed}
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
            name = f"{test.id} of suite {result.suite}"
            if result.fails_run:
                failures[test.source.path][f"{name} fails"] = error_of(result)
            elif _skips_unexplained(
                result,
                self.project.skips.covering(test.source.path, test.node),
                removed,
                flags_on(self.inventory.machine, test.settings.env),
            ):
                failures[test.source.path][f"{name} skips itself"] = result.reason or "no reason given"

        inputs = replace(self.project.inputs, spec=replace(self.project.inputs.spec, jobs=1))
        sources = (source for path in paths for source in self.inventory.by_path[path].values())
        plain = {source.suite.root: source.suite for source in sources if source.suite not in inputs.suites}
        done: set[tuple[Path, str]] = set()
        with open_runner(inputs, None, self.seed, edited=lifted_files(removed, self.imports)) as runner:
            for suite in (*sorted(inputs.suites, key=lambda each: not each.manifest), *plain.values()):
                own = replace(inputs, suites=[suite])
                machine, files, _ = collect(own, runner, lambda source: source.path in paths)
                # The manifest may name tests of other files, so its selection is not checked.
                tests = decide(files, machine, inputs.skiplists, check=False).tests
                if not suite.manifest:
                    tests = [test for test in tests if place_of(test.source, test.node) not in done]
                run_once(runner, tests, note)
                # A file that has run in its suite need not import without it.
                done.update(place_of(test.source, node) for test in tests for node in (test.node, ""))
        return failures


def _skips_unexplained(
    result: Result, covering: Iterable[SourceSkip], removed: Collection[SourceSkip], flags: Flags
) -> bool:
    """Whether it skipped itself, and no skip that stays shows that it would anyway."""
    staying = (each for each in covering if each not in removed)
    # The condition of a skip in a body may depend on what other tests have done.
    return result.skip_source == "test" and not any(
        each.applies(flags) or (each.level != "body" and each.reason == result.reason) for each in staying
    )


def _states(file: CollectedFile, but: Collection[str]) -> Counter[tuple[str, str]]:
    """Tests are compared by function, since some parameters have another id in each import."""
    return Counter((node.partition("[")[0], state) for node, _, state in file.traces if node not in but)


def causes_in_reports(
    findings: Sequence[SourceFinding], evidence: Sequence[Evidence], files: ReportedFiles, skips: SourceSkips
) -> dict[SourceSkip, str]:
    """The skips that have to stay, each with the reason. One that lacks evidence gets a command to run.

    No neighbour may have failed without the skip. And on each kind of hardware that the skip's reports
    are from, all its neighbours must have run as the edit would leave them: serially, without the skips
    of their files that go, and with those that stay. One that skipped itself there must do so anyway.
    """

    @cache
    def by_file(report: Evidence) -> dict[Path | None, list[tuple[TestInFile, Result]]]:
        results = defaultdict(list)
        for test, result in (each for each in files.results_of(report) if each[1].outcome != "not_run"):
            results[test[0]].append((test, result))
        return results

    def ran_in(report: Evidence, finding: SourceFinding) -> list[tuple[TestInFile, Result]]:
        return [each for path in sorted(finding.files) for each in by_file(report)[path]]

    inventory, going = files.inventory, [each for each in findings if each.can_go]
    ran = {each: {report: ran_in(report, each) for report in each.lifted_in} for each in going}
    # The failure of a test under another lifted skip keeps that skip, and says nothing against this one.
    excused = {(report, test) for each in findings for report, ids in each.lifted_in.items() for test in ids}
    keys = {each.skip.key for each in findings}
    failures = {
        finding.skip: f"without it, {result.id} fails: {error_of(result)}"
        for finding in going
        for report, results in ran[finding].items()
        for test, result in reversed(results)
        if result.fails_run and (report, test) not in excused and keys.issuperset(result.lifted)
    }
    if failures:
        return failures

    causes = {}
    for finding in going:
        near = [each for each in findings if not each.files.isdisjoint(finding.files)]
        tests = [(path, test) for path in sorted(finding.files) for test in inventory.by_path[path]]
        ran_on: dict[object, set[TestInFile]] = {_hardware_of(report): set() for report in ran[finding]}
        removed, skipping = {each.skip for each in near if each.can_go}, {}
        for report, results in ran[finding].items():
            # A test without neighbours has none to run beside.
            if (report.is_serial or len(tests) == 1) and _lifted_as_edited(
                near, report, [result for _, result in results]
            ):
                ran_on[_hardware_of(report)].update(test for test, _ in results)
                flags = recorded_flags(report.machine)
                for (path, test_id), result in results:
                    if path and _skips_unexplained(result, skips.covering(path, test_id), removed, flags):
                        skipping[_hardware_of(report), path, test_id] = result.reason or "no reason given"
        for report in (x for x in evidence if skipping and not any(x in each.lifted_in for each in near)):
            for (path, test_id), result in ran_in(report, finding):
                if path and result.skip_source == "test":
                    skipping.pop((_hardware_of(report), path, test_id), None)
        for hardware, done in ran_on.items():
            # PyTorch generates other tests on other hardware.
            own = [
                x.ids for report in ran[finding] if _hardware_of(report) == hardware for x in report.surveys
            ]
            done.update(test for test in tests if own and not any(test[1] in ids for ids in own))
        everywhere = set.intersection(*ran_on.values())
        if missing := next((test for test in tests if test not in everywhere), None):
            why = "no run with -j 1 has that test, and lifts just the skips that can go"
            causes[finding.skip] = f"{missing[1]} may need it, and {why}"
            finding.to_run = _command([each for each in near if each.can_go], missing, inventory)
        elif skipping:
            (_, path, test_id), reason = next(iter(skipping.items()))
            why = "no run without --lift shows that it does so anyway"
            causes[finding.skip] = f"without it, {test_id} skips itself ({reason}), and {why}"
            if test_id in inventory.by_path[path]:
                finding.to_run = _command([finding], (path, test_id), inventory, lift=False)
    return causes


def _hardware_of(report: Evidence) -> object:
    return (machine := report.machine) and (machine.platform, machine.arch, machine.virtual_gpus)


def _lifted_as_edited(near: Sequence[SourceFinding], report: Evidence, results: Sequence[Result]) -> bool:
    """Whether a run lifted just those of these skips that go. One that does not apply there is left aside."""
    lifted = {key for result in results for key in result.lifted}
    lifted.update(each.skip.key for each in near if report in each.lifted_in)
    going, flags = [each.skip for each in near if each.can_go], recorded_flags(report.machine)
    in_force = (skip for skip in going if skip.key not in lifted and skip.keeps_off(flags) is not False)
    return lifted <= {skip.key for skip in going} and not any(in_force)


def _command(
    going: Sequence[SourceFinding], missing: tuple[Path, str], inventory: Inventory, *, lift: bool = True
) -> str:
    """All the skips' files have to run, since only a skip's own tests show that it was lifted."""
    paths = {path for each in going for path in each.files if inventory.by_path[path]}
    selection = set(map(shown, paths))
    if inventory.by_path[missing[0]][missing[1]].suite.manifest:
        suites = (source.suite for path in paths for source in inventory.by_path[path].values())
        selection = {f"--suite={suite.name}" for suite in suites if suite.manifest}
    lifts = (word for each in going for word in ("--lift", each.place) if lift)
    return shlex.join(["disttest", "run", "-j", "1", *lifts, *sorted(selection)])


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
    """Some skips that have to stay, if the removal of all makes a test of their `files` fail or skip.

    `run` runs the given files without the given skips. Where no test fails or skips, it is called once.
    """
    run = cache(run)

    def broken(removed: Collection[_Skip], paths: frozenset[Path]) -> dict[Path, str]:
        """The first test of each file that fails, or skips itself, only without these skips."""
        return {
            path: f"{test}: {error}"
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
