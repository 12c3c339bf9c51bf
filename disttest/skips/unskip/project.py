"""The whole project, for `unskip`: its files, and its tests as pytest collects them without any suite."""

import glob
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from disttest.core.errors import CannotRun
from disttest.core.plan import CollectedFile
from disttest.core.result import Attempt
from disttest.core.suite import Suite
from disttest.runner.digests import defining_files
from disttest.runner.inputs import Inputs
from disttest.runner.plan.decisions import sources_of
from disttest.runner.plan.make import collect
from disttest.runner.runner import Runner
from disttest.runner.suites.pytest_ini import pytest_rules
from disttest.skips.unskip.project_files import ProjectFiles, project_folders


def read_project(everything: Inputs, others: Iterable[Path] = ()) -> ProjectFiles:
    """`everything` has all the project's suites."""
    project = everything.project
    roots = [suite.root for suite in everything.suites if not suite.shipped]
    roots += [project.root] if project.own_files("suite") else []
    defining = (
        each for suite, files in everything.files for file in files for each in defining_files(suite, file)
    )
    return ProjectFiles(project_folders(roots), {*defining, *others})


def collect_plainly(everything: Inputs, session: Runner, project: ProjectFiles) -> list[CollectedFile]:
    """As `pytest` would at the top of the project. A test file that it leaves out is `ignored`."""
    files: list[CollectedFile] = []
    for folder in project.folders:
        testpaths = (
            path.relative_to(folder).as_posix()
            for pattern in pytest_rules(folder).testpaths
            for path in sorted(folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True))
            if path.is_relative_to(folder)
        )
        suite = Suite("(project)", folder, tuple(testpaths) or (".",))
        if any(replace(each, name=suite.name) == suite for each in everything.suites):
            continue
        problem, found = None, []
        try:
            found = collect(replace(everything, suites=[suite]), session).files
        except CannotRun as error:  # As when a conftest.py calls pytest.exit for want of a suite's variable.
            problem = Attempt("failed", message=str(error))
        known = {file.source.path for file in found}
        rest = [path for path in project.test_files if folder in path.parents and path not in known]
        sources = sources_of(replace(suite, tests=(".",)), rest, session.detect())
        files += (*found, *(CollectedFile(each, problem=problem, ignored=not problem) for each in sources))
    return files
