"""The files that a RunSpec names, read and checked before any process starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from disttest.core.config.conditions import Condition, parse_expression
from disttest.core.errors import InputError
from disttest.core.ids import split_path
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.project import Project, find_project
from disttest.core.pytest_options import followed_by
from disttest.core.skiplists import Skiplist
from disttest.core.suite import Suite
from disttest.core.text import nearest
from disttest.hardware.machine import Machine, can_have_virtual_gpus
from disttest.runner.protocol.edited_files import EditedFiles
from disttest.runner.spec import RunSpec
from disttest.runner.suites.default_paths import may_have_keyword, suite_as_in_pytest
from disttest.runner.suites.discovery import suite_files
from disttest.runner.suites.manifest import find_suite


class SkipLifter(Protocol):
    """Takes the skips that `--lift` names out of the tests' source."""

    @property
    def warnings(self) -> Sequence[str]: ...

    def edited_files(self) -> EditedFiles:
        """The tests' files without these skips."""

    def survey(self, seed: str) -> tuple[str, ...]:
        """Collect the tests under these skips, for `RunInfo.surveys`. No other runner may be open."""

    def mark(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        """The same tests, each with the skips that it loses in `lifted`."""


@dataclass(frozen=True)
class Inputs:
    """`read_inputs` leaves the last three fields to its caller, since other packages read them."""

    spec: RunSpec
    project: Project
    suites: Sequence[Suite]
    skiplists: Sequence[Skiplist] = ()
    ids: Sequence[str] = ()
    """The spec's ids, each from its suite's root."""
    assumed: Machine | None = None
    """The machine of `--machine`."""
    expectations: Sequence[Condition] = ()
    timings: Mapping[str, float] = field(default_factory=dict)
    """What `timings_file` holds."""
    lifts: SkipLifter | None = None
    baseline_files: Sequence[Path] = ()

    @cached_property
    def files(self) -> list[tuple[Suite, list[Path]]]:
        return [(suite, suite_files(suite)) for suite in self.suites]

    @property
    def timings_file(self) -> Path | None:
        # A project names its file before the first run has written it.
        usual = None if self.spec.timings else self.project.defaults.timings
        return usual if usual and usual.exists() else self.spec.timings

    def paths(self) -> list[Path]:
        """Every file that was read, or will be imported."""
        machine = self.project.locate("machine", self.spec.machine) if self.spec.machine else None
        paths = [self.project.defaults_file, self.timings_file, machine, *self.baseline_files]
        paths += [suite.manifest for suite in self.suites] + [skiplist.path for skiplist in self.skiplists]
        return [*filter(None, paths), *(path for _, files in self.files for path in files)]


def project_of(spec: RunSpec) -> Project:
    return find_project(Path(spec.project) if spec.project else None)


def read_inputs(spec: RunSpec) -> Inputs:
    """Wrong input is refused here, before it has cost an import of torch."""
    project = project_of(spec)
    suites, ids = chosen_suites(project, spec.suites, spec.ids, spec.pytest_args)
    if spec.world_size:
        if suites[0].manifest:
            raise InputError("--world-size is for test paths; a suite has `world_size` in its manifest")
        # It stands in for a manifest's `world_size`, so a test's own mark outranks it.
        settings = replace(suites[0].settings, launch="ranks", world_size=spec.world_size)
        suites = [replace(suites[0], settings=settings)]
    if spec.keyword is not None and not suites[0].manifest and may_have_keyword(suites[0], spec.pytest_args):
        # As in pytest, the command line's -k takes the place of one in `addopts`, and does not narrow it.
        spec = replace(spec, pytest_args=followed_by(("-k", ""), spec.pytest_args))
    suites = [with_flags(suite, spec) for suite in suites]
    inputs = Inputs(
        spec,
        project,
        suites,
        project.skiplists(spec.skiplists, suites),
        ids,
        _assumed_machine(project.machine(spec.machine), spec.virtual_gpus) if spec.machine else None,
        [parse_expression(text, "--expect") for text in spec.expect],
    )
    _ = inputs.files  # Raises where a manifest names a file that does not exist.
    return inputs


def _assumed_machine(machine: Machine, virtual_gpus: int | None) -> Machine:
    if virtual_gpus and not can_have_virtual_gpus(machine):
        raise InputError(f"--virtual-gpus needs an NVIDIA GPU, which the machine {machine.name} lacks")
    return machine.with_virtual_gpus(virtual_gpus)


def with_flags(suite: Suite, spec: RunSpec) -> Suite:
    return replace(suite, flags=spec.settings())


def chosen_suites(
    project: Project, suite_names: Sequence[str], ids: Sequence[str], pytest_args: Sequence[str] = ()
) -> tuple[list[Suite], list[str]]:
    """The named suites, else the paths given, else the project's defaults, else what pytest would collect.

    Also returns the ids from their roots.
    """
    if not (names := suite_names or (() if ids else project.defaults.suites)):
        suite, relative = suite_as_in_pytest(ids, pytest_args)
        return [suite], relative
    suites = list({suite.manifest: suite for suite in (find_suite(project, name) for name in names)}.values())
    split = [split_path(test_id) for test_id in ids]
    paths = {path: _from_root(path, suites) for path in dict.fromkeys(path for path, _ in split)}
    return suites, [paths[path] + rest for path, rest in split]


def _from_root(path: str, suites: Sequence[Suite]) -> str:
    """A path as ids have it. It may be given from a suite's root, or from the current folder."""
    if "*" in path:
        return path
    is_local = path.partition("/")[0] in (".", "..")  # No id starts so.
    found = []
    for base in (Path.cwd(), None) if is_local else (None, Path.cwd()):
        for suite in suites:
            full = Path(os.path.normpath((base or suite.root) / path))
            if os.path.exists(full) and full.is_relative_to(suite.root):
                found.append(full.relative_to(suite.root).as_posix())
    if len(set(found)) == 1:
        return found[0]
    files = [file.relative_to(suite.root).as_posix() for suite in suites for file in suite_files(suite)]
    if found:  # The root may have a namesake that is not in the suite.
        return next((each for each in found if any(Path(x).is_relative_to(each) for x in files)), found[0])
    close = nearest(path, files)
    raise InputError(
        f"{path}: no such file or folder in {' or '.join(suite.name for suite in suites)}"
        + (f"; did you mean {close!r}?" if close else "; to select tests by name, use -k")
    )
