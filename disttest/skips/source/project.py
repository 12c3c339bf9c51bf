"""The skips in a project's source, as commands use them: to decide about planned tests, and to lift them."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from disttest.core.gc_pause import gc_paused
from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.project import Project
from disttest.runner.worker.compat import lifting
from disttest.skips.source.conditions import Flags, flags_of
from disttest.skips.source.declared import read_declared
from disttest.skips.source.edit import lifted, traced
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.modules import Module
from disttest.skips.source.skip import Edit, SourceSkip


def source_skips(project: Project, roots: Iterable[Path]) -> SourceSkips:
    folders = [*roots, project.root, Path.cwd(), project.root / "src"]
    return SourceSkips(folders, read_declared(project.defaults.skip_decorators))


@cache
def flags_on(machine: Machine, env: tuple[tuple[str, str], ...]) -> Flags:
    """Under a suite's `env`. This shell's variables say nothing about a machine that is only assumed."""
    return flags_of(machine.known_facts(), {**({} if machine.assumed else os.environ), **dict(env)})


@cache
def recorded_flags(machine: Machine | None) -> Flags:
    """Of the machine of a report, whose variables are not known."""
    return flags_of(machine.known_facts() if machine else {}, {})


def with_source_skips(
    tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine, skips: SourceSkips
) -> list[PlannedTest]:
    """The plan, in which a test that is certain to skip itself is a skip. For showing, never for running."""
    flags = {env: flags_on(machine, env) for env in {test.settings.env for test in tests}}

    def decided(test: PlannedTest, covering: Sequence[SourceSkip]) -> PlannedTest:
        for skip in covering if test.decision != "skip" else ():
            if skip.action == "skip" and skip.is_exact and skip.applies(flags[test.settings.env]):
                reason = f"{skip.label}: {skip.reason}" if skip.reason else skip.label
                return replace(test, decision="skip", reason=reason, skip_source="test", place=skip.place)
        return test

    with gc_paused():
        return [decided(test, covering) for test, covering in skips.on_tests(tests, files)]


def lifted_in_workers(skips: Iterable[SourceSkip], *, traces: bool = False) -> AbstractContextManager[None]:
    """Every interpreter that is started inside imports the files as they would be without these skips.

    With `traces`, each collected test has a `Trace`.
    """
    edits: dict[Module, list[Edit]] = defaultdict(list)
    for skip in skips:
        edits[skip.module] += filter(None, [skip.lifting])
    return _edited_in_workers(
        {str(module.path): lifted(module, each) for module, each in edits.items()}, traces
    )


def traced_in_workers(skips: Sequence[SourceSkip]) -> AbstractContextManager[None]:
    """The skips stay in force, and the `Trace` of each test has the positions of those that it is under."""
    edits: dict[Module, list[Edit]] = defaultdict(list)
    for number, skip in enumerate(skips):
        (start, end), tag = skip.span, f"{lifting.TAG}{number}"
        if skip.level == "body":
            edits[skip.module].append(Edit(start, start, f"{tag} = None; "))
        else:
            edits[skip.module] += Edit(start, start, f"{lifting.TRACE}("), Edit(end, end, f", {tag!r})")
    return _edited_in_workers(
        {str(module.path): traced(module, each) for module, each in edits.items()}, True
    )


@contextmanager
def _edited_in_workers(texts: Mapping[str, str], traces: bool) -> Iterator[None]:
    before = os.environ.get(lifting.VARIABLE)
    with TemporaryDirectory(prefix="disttest-lifted-") as folder:
        shutil.copy(lifting.__file__, folder)
        Path(folder, lifting.TEXTS).write_text(json.dumps([texts, traces]), encoding="utf-8")
        os.environ[lifting.VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[lifting.VARIABLE]
            os.environ.update({} if before is None else {lifting.VARIABLE: before})
