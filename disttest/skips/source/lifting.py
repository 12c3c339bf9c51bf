"""A file's text without some of its skips: to run the tests as if they were not there, and to remove them.

For a run, the text goes to every interpreter, where `runner/worker/compat/lifting.py` imports it.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.plan import CollectedFile, Lifted, PlannedTest
from disttest.core.project import Project
from disttest.core.suite import Suite
from disttest.core.text import suggest
from disttest.hardware.machine import Machine
from disttest.runner.protocol.edited_files import TAG, TRACE, EditedFiles
from disttest.skips.editing import Edit, applied
from disttest.skips.source.conditions import flags_on
from disttest.skips.source.inventory import SourceSkips, names_in_ids
from disttest.skips.source.modules import Module, parse, statements_in
from disttest.skips.source.skip import SourceSkip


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
            own, env = filter(self.chosen.__contains__, covering), test.settings.env
            possible = (skip for skip in own if skip.keeps_off(flags_on(machine, env)) is not False)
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
        if not (liftable := [skip for skip in fitting if skip.lifting]):
            first = fitting[0]
            raise InputError(f"--lift {pattern}: {first.place} cannot be lifted: {first.unliftable}")
        if stuck := [skip for skip in fitting if not (skip.lifting or skip.is_need)]:
            example = f"{stuck[0].place}: {stuck[0].unliftable}"
            warnings.append(f"--lift {pattern}: {len(stuck):,} of its skips stay, such as {example}")
        chosen.update(liftable)
    return ChosenSkips(skips, frozenset(chosen), warnings)


def lifted_files(skips: Iterable[SourceSkip], *, traces: bool = False) -> EditedFiles:
    """The files without these skips. Every line stays where it was, so that tracebacks fit the real file.

    With `traces`, each collected test has a `Trace`.
    """
    by_module = defaultdict(list)
    for skip in skips:
        by_module[skip.module].append(skip)
    texts = {str(module.path): _without(module, own, keep_lines=True)[0] for module, own in by_module.items()}
    return EditedFiles(texts, traces)


def without_skips(module: Module, skips: Iterable[SourceSkip]) -> tuple[str, list[tuple[int, str]]]:
    """The text to save, and the line and name of each import that only these skips used."""
    text, tree = _without(module, skips, keep_lines=False)
    unused = _names_in(parse(module.text)) - _names_in(tree)
    imports = (each for each in statements_in(tree.body) if isinstance(each, ast.Import | ast.ImportFrom))
    names = ((alias.lineno, alias.asname or alias.name) for each in imports for alias in each.names)
    return text, [(line, name) for line, name in names if name.partition(".")[0] in unused]


def _without(module: Module, skips: Iterable[SourceSkip], *, keep_lines: bool) -> tuple[str, ast.Module]:
    edits: list[Edit] = []
    for skip in skips:
        edits += filter(None, [skip.lifting])
        if keep_lines and skip.condition_span and skip.lifting != skip.removal:
            # The line breaks of a shortened condition may stand only in brackets.
            start, end = skip.condition_span
            edits += (start, start, "("), (end, end, ")")
    text = applied(module.text, edits, keep_lines=keep_lines)
    try:
        return text, parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        raise InputError(
            f"{shown(module.path)} would not parse without its skips ({cause}), so it was left as it is"
        ) from None


def _names_in(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def traced_files(skips: Sequence[SourceSkip]) -> EditedFiles:
    """The skips stay in force, and the `Trace` of each test has the positions of those that it is under."""
    edits: dict[Module, list[Edit]] = defaultdict(list)
    for number, skip in enumerate(skips):
        (start, end), tag = skip.span, f"{TAG}{number}"
        if skip.level == "body":
            edits[skip.module].append((start, start, f"{tag} = None; "))
        else:
            edits[skip.module] += (start, start, f"{TRACE}("), (end, end, f", {tag!r})")
    return EditedFiles({str(module.path): applied(module.text, each) for module, each in edits.items()}, True)
