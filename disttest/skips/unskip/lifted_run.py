"""`disttest run --lift`: the skips that a run goes without, and its record of the tests under them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from disttest.core.errors import DisttestError, InputError
from disttest.core.plan import CollectedFile, Lifted, PlannedTest
from disttest.core.text import suggest
from disttest.hardware.machine import Machine
from disttest.report.output import warn
from disttest.runner.inputs import Inputs
from disttest.runner.plan.make import open_runner
from disttest.runner.protocol.edited_files import EditedFiles
from disttest.skips.source.conditions import flags_on
from disttest.skips.source.imports import ImportRemover
from disttest.skips.source.inventory import names_in_ids
from disttest.skips.source.lifting import lifted_files, traced_files
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.inventory import ProjectFiles, WholeProject
from disttest.skips.unskip.surveys import recorded


class ChosenSkips(NamedTuple):
    """Those that `run --lift` names, on any machine: to lift a skip that does not apply changes nothing."""

    project: WholeProject
    files: ProjectFiles
    chosen: Sequence[SourceSkip]
    warnings: list[str]

    def edited_files(self) -> EditedFiles:
        return lifted_files(self.chosen, ImportRemover(self.project.skips.modules, self.files.importers))

    def survey(self, seed: str) -> tuple[str, ...]:
        reached = set(self.project.skips.within_reach(*(x for _, paths in self.project.named for x in paths)))
        skips = [skip for skip in self.chosen if skip in reached]
        inputs, edited = self.project.inputs, traced_files(skips)
        try:
            with open_runner(inputs, None, seed, edited=edited) as runner:
                inventory = self.project.collect_around(runner, self.files, skips)
        except DisttestError as error:
            warn([f"--lift: the tests under its skips are not known, so this run can remove none: {error}"])
            return ()
        modules = {skip.path for skip in skips}

        def trimmed(file: CollectedFile) -> CollectedFile:
            """A file that was collected only to be sure may have thousands of tests."""
            is_near = any(self.files.imports(file.source.path, module) for module in modules)
            is_under = any(trace.skips for trace in file.traces)
            return file if is_near or is_under else replace(file, tests=(), deselected=())

        files, plain = (list(map(trimmed, each)) for each in (inventory.files, inventory.plain))
        inventory, stamps = (
            replace(inventory, files=files, plain=plain),
            list(map(self.files.stamp, skips)),
        )
        return (recorded(inventory, stamps, self.files, inputs.project.root),)

    def mark(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        """The same tests, each with the chosen skips that may have kept it off on this machine."""
        chosen = set(self.chosen)

        def marked(test: PlannedTest, covering: Sequence[SourceSkip]) -> PlannedTest:
            own, env = filter(chosen.__contains__, covering), test.settings.env
            possible = (skip for skip in own if skip.keeps_off(flags_on(machine, env)) is not False)
            keys = tuple(Lifted(skip.key, skip.is_for_flakiness) for skip in possible)
            return replace(test, lifted=keys) if keys and test.decision != "skip" else test

        return [marked(test, covering) for test, covering in self.project.skips.on_tests(tests, files)]


def choose_lifts(inputs: Inputs) -> ChosenSkips:
    project, names = WholeProject(inputs, in_suites=False), names_in_ids(inputs.files)
    found, tests = project.skips.within_reach(*dict(names)), project.skips.tests_under(names)
    chosen: list[SourceSkip] = []
    warnings = list(project.skips.modules.warnings)
    for pattern in inputs.spec.lift:
        fitting = [skip for skip in found if skip.matches(pattern, tests.get(skip, ()))]
        if not fitting:
            known = suggest(pattern, (skip.decorator for skip in found if skip.lifting))
            raise InputError(f"--lift: no skip in the source of these tests fits {pattern!r}{known}")
        if not (liftable := [skip for skip in fitting if skip.lifting]):
            first = fitting[0]
            raise InputError(f"--lift {pattern}: {first.place} cannot be lifted: {first.unliftable}")
        if stuck := [skip for skip in fitting if not (skip.lifting or skip.is_need)]:
            example = f"{stuck[0].place}: {stuck[0].unliftable}"
            warnings.append(f"--lift {pattern}: {len(stuck):,} of its skips stay, such as {example}")
        chosen += liftable
    return ChosenSkips(project, project.read_files(), list(dict.fromkeys(chosen)), warnings)
