"""Run tests as if some skips were not in their source, without changing a file.

The edited text goes to every interpreter of the run, where `runner/worker/compat/lifting.py` imports it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from disttest.core.errors import InputError
from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, Lifted, PlannedTest
from disttest.core.project import Project
from disttest.core.suite import Suite
from disttest.core.text import suggest
from disttest.runner.protocol.edited_files import TAG, TRACE, EditedFiles
from disttest.skips.source.edit import applied, lifted
from disttest.skips.source.flags import flags_on
from disttest.skips.source.inventory import SourceSkips, names_in_ids
from disttest.skips.source.modules import Module
from disttest.skips.source.skip import Edit, SourceSkip


class ChosenSkips(NamedTuple):
    """Those that `run --lift` names, on any machine: to lift a skip that does not apply changes nothing."""

    skips: SourceSkips
    chosen: frozenset[SourceSkip]
    warnings: list[str]

    def edited_files(self) -> EditedFiles:
        return lifted_files(self.chosen)

    def mark(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        """The same tests, each with the chosen skips that may have kept it off on this machine."""

        def marked(test: PlannedTest, covering: Sequence[SourceSkip]) -> PlannedTest:
            own = (skip for skip in covering if skip in self.chosen)
            possible = (
                skip for skip in own if skip.keeps_off(flags_on(machine, test.settings.env)) is not False
            )
            keys = tuple(Lifted(skip.key, skip.is_for_flakiness) for skip in possible)
            return replace(test, lifted=keys) if keys and test.decision != "skip" else test

        return [marked(test, covering) for test, covering in self.skips.on_tests(tests, files)]


def choose_lifts(
    patterns: Sequence[str], project: Project, files: Sequence[tuple[Suite, Sequence[Path]]]
) -> ChosenSkips:
    skips, names = SourceSkips.of(project, (suite.root for suite, _ in files)), names_in_ids(files)
    found, tests = skips.within_reach(*dict(names)), skips.tests_under(names)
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
    return ChosenSkips(skips, frozenset(chosen), warnings)


def lifted_files(skips: Iterable[SourceSkip], *, traces: bool = False) -> EditedFiles:
    """The files as they would be without these skips.

    With `traces`, each collected test has a `Trace`.
    """
    edits: dict[Module, list[Edit]] = defaultdict(list)
    for skip in skips:
        edits[skip.module] += filter(None, [skip.lifting])
    return _edited({module: lifted(module, each) for module, each in edits.items()}, traces)


def traced_files(skips: Sequence[SourceSkip]) -> EditedFiles:
    """The skips stay in force, and the `Trace` of each test has the positions of those that it is under."""
    edits: dict[Module, list[Edit]] = defaultdict(list)
    for number, skip in enumerate(skips):
        (start, end), tag = skip.span, f"{TAG}{number}"
        if skip.level == "body":
            edits[skip.module].append(Edit(start, start, f"{tag} = None; "))
        else:
            edits[skip.module] += Edit(start, start, f"{TRACE}("), Edit(end, end, f", {tag!r})")
    return _edited({module: applied(module.text, each) for module, each in edits.items()}, traces=True)


def _edited(texts: Mapping[Module, str], traces: bool) -> EditedFiles:
    return EditedFiles({str(module.path): text for module, text in texts.items()}, traces)
