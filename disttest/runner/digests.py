"""Digests of the files that define a run's tests, by which `--resume` sees what has changed."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from disttest.core.suite import Suite
from disttest.report.journal import Digests
from disttest.runner.inputs import Inputs


def digests_of(inputs: Inputs) -> Digests:
    digests: Digests = {}
    for suite, files in inputs.files:
        for path in {each for file in files for each in defining_files(suite, file)}:
            with suppress(OSError):
                digest = hashlib.blake2s(path.read_bytes(), digest_size=8).hexdigest()
                # From the root, so that a project may move between two jobs.
                digests.setdefault(suite.name, {})[os.path.relpath(path, suite.root)] = digest
    return {suite: dict(sorted(files.items())) for suite, files in digests.items()}


def defining_files(suite: Suite, test_file: Path) -> list[Path]:
    """The files that decide which tests a test file has. Some of them may not exist."""
    conftests = (folder / "conftest.py" for folder in test_file.parents)
    return [test_file, *conftests, *filter(None, [suite.manifest])]


def changed_files(suites: Collection[Suite], before: Digests, now: Digests) -> set[Path]:
    """The files that were edited, added or removed."""
    return {
        Path(os.path.normpath(suite.root / name))
        for suite in suites
        for name, _ in before.get(suite.name, {}).items() ^ now.get(suite.name, {}).items()
    }
