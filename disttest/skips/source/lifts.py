"""`run --lift`: which skips its patterns name, and which planned tests then run without one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from disttest.core.errors import InputError
from disttest.core.gc_pause import gc_paused
from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, Lifted, PlannedTest
from disttest.core.project import Project
from disttest.core.spelling import suggest
from disttest.core.suite import Suite
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.project import flags_on, lifted_in_workers, source_skips
from disttest.skips.source.skip import SourceSkip


class Lifts(NamedTuple):
    """They do not depend on the machine: to lift a skip that does not apply changes nothing."""

    skips: SourceSkips
    chosen: frozenset[SourceSkip]
    warnings: list[str]

    def in_workers(self) -> AbstractContextManager[None]:
        return lifted_in_workers(self.chosen)

    def mark(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        flags = {env: flags_on(machine, env) for env in {test.settings.env for test in tests}}

        def marked(test: PlannedTest, covering: Sequence[SourceSkip]) -> PlannedTest:
            own = (skip for skip in covering if skip in self.chosen)
            possible = (
                skip for skip in own if skip.applies(flags[test.settings.env], needs=False) is not False
            )
            lifted = tuple(Lifted(skip.key, skip.is_for_flakiness) for skip in possible)
            return replace(test, lifted=lifted) if lifted and test.decision != "skip" else test

        with gc_paused():
            return [marked(test, covering) for test, covering in self.skips.on_tests(tests, files)]


def choose_lifts(
    patterns: Sequence[str], project: Project, files: Sequence[tuple[Suite, Sequence[Path]]]
) -> Lifts:
    skips = source_skips(project, (suite.root for suite, _ in files))
    names = [(path, path.relative_to(suite.root).as_posix()) for suite, paths in files for path in paths]
    with gc_paused():
        found = [*dict.fromkeys(skip for path, _ in names for skip in skips.within_reach(path))]
        tests = skips.tests_under(names)
    chosen: set[SourceSkip] = set()
    warnings = list(skips.modules.warnings)
    for pattern in patterns:
        fitting = [skip for skip in found if skip.matches(pattern, tests.get(skip, ()))]
        if not fitting:
            known = suggest(pattern, (skip.decorator for skip in found if skip.lifting))
            raise InputError(f"--lift: no skip in the source of these tests fits {pattern!r}{known}")
        if not any(skip.lifting for skip in fitting):
            raise InputError(
                f"--lift {pattern}: {fitting[0].place} cannot be lifted: {fitting[0].unliftable}"
            )
        if stuck := [skip for skip in fitting if not (skip.lifting or skip.is_need)]:
            example = f"{stuck[0].place}: {stuck[0].unliftable}"
            warnings.append(f"--lift {pattern}: {len(stuck):,} of its skips stay, such as {example}")
        chosen.update(skip for skip in fitting if skip.lifting)
    return Lifts(skips, frozenset(chosen), warnings)
