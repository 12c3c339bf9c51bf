"""Test files that no suite runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.machine import Machine
from disttest.core.patterns import Pattern
from disttest.core.suite import Suite
from disttest.runner.plan.decisions import sources_of
from disttest.runner.suites.discovery import find_test_files, suite_files
from disttest.runner.suites.pytest_ini import CONFIGURATION_FILES


def find_orphans(suites: Sequence[Suite]) -> list[Path]:
    """Test files under a root that no suite runs. One that a suite excludes is left out on purpose."""
    known = set()
    for suite in suites:
        run = sources_of(replace(suite, exclude=()), suite_files(suite), Machine("cpu"))
        known |= {os.path.realpath(source.path) for source in run}
    orphans = set()
    for root in {suite.root for suite in suites}:
        for path in find_test_files(root):
            if os.path.realpath(path) not in known and not any(_excludes(suite, path) for suite in suites):
                orphans.add(path)
    return sorted(orphans)


def _excludes(suite: Suite, path: Path) -> bool:
    if not path.is_relative_to(suite.root):
        return False
    return any(Pattern.parse(text).covers(path.relative_to(suite.root).as_posix()) for text in suite.exclude)


def may_be_ignored(path: Path) -> bool:
    """Whether pytest's files above it speak of leaving files out. Only then is it worth an import to ask."""
    files = (folder / name for folder in path.parents for name in ("conftest.py", *CONFIGURATION_FILES))
    texts = (file.read_bytes() for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    return any(word in text for text in texts for word in (b"collect_ignore", b"ignore_collect", b"--ignore"))
