"""pytest's record of failed tests, from which `--lf` and `--ff` select.

The runner alone reads and writes it. A run may have many sessions, of which none knows all its verdicts, and
each would select from what the one before had left.
"""

import fcntl
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from disttest.core.files import write_atomically
from disttest.core.patterns import holders
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Source, Suite
from disttest.runner.suites.discovery import configuration_of_suite

_NUMBER = re.compile(r"\[#\d+\]$|#\d+(?=\]$)")
"""What we add to tell apart tests to which pytest gives the same id."""
_USUAL = ".pytest_cache/v/cache/lastfailed"


@dataclass(frozen=True)
class UsualCache:
    """The cache where pytest usually has it, which tells before any session which files `--lf` needs."""

    rootdir: Path
    failures: Collection[Path]

    @classmethod
    def of(cls, suite: Suite) -> "UsualCache":
        configuration = configuration_of_suite(suite)[0]
        rootdir = configuration.parent if configuration else Path.cwd()
        return cls(rootdir, {rootdir / each.partition("::")[0] for each in _read(str(rootdir / _USUAL))})

    def has(self, source: Source) -> bool:
        return any(path in self.failures for path in (source.path, *source.path.parents))

    def is_pytests(self, files: Sequence[CollectedFile]) -> bool:
        """Whether the sessions have turned out to use this one."""
        known = ((file.source.path, file.in_pytest) for file in files if file.in_pytest and not file.problem)
        usual = str(self.rootdir / _USUAL)
        return all(each.cache == usual and self.rootdir / each.nodeid == path for path, each in known)


def failed_before(tests: Sequence[PlannedTest], files: Sequence[CollectedFile]) -> set[str]:
    """The ids of those tests that the cache has, by themselves or by a file or class that failed whole."""
    failures_in = cache(_read)

    def has_failed(test: PlannedTest, path: str, nodeid: str) -> bool:
        failures = failures_in(path)
        if test.problem and any(nodeid in holders(each) for each in failures):
            return True
        return not failures.keys().isdisjoint(holders(nodeid))

    return {test.id for test, path, nodeid in _entries(tests, files) if has_failed(test, path, nodeid)}


def update_cache(
    tests: Sequence[PlannedTest], files: Sequence[CollectedFile], results: Iterable[Result]
) -> None:
    """Enter the failed tests, and take out those that have ended otherwise. One variant's failure counts."""
    ended = {each.id: each.fails_run for each in results if each.outcome != "not_run"}
    verdicts: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for test, path, nodeid in _entries(tests, files):
        if test.id in ended:
            verdicts[path][nodeid] = verdicts[path].get(nodeid, False) or ended[test.id]
    for path, own in verdicts.items():
        with _locked(Path(path)):
            before = _read(path)
            after = _with_mended_imports(before, [file for file in files if _is_in(file, path)]) | own
            if (after := {nodeid: True for nodeid, failed in after.items() if failed}) != before:
                write_atomically(Path(path), json.dumps(after, indent=2))


def _is_in(file: CollectedFile, path: str) -> bool:
    return file.in_pytest is not None and file.in_pytest.cache == path


def _with_mended_imports(failures: dict[str, bool], files: Sequence[CollectedFile]) -> dict[str, bool]:
    """As in pytest, a file or class that could not be collected gives way to its tests once it can be."""
    changes = {}
    for file in files:
        if not failures or not file.in_pytest or file.problem:
            continue
        changes[file.in_pytest.nodeid] = False
        for nodeid in _nodeids(file, file.in_pytest.nodeid).values():
            if mended := failures.keys() & holders(nodeid)[:-1]:
                changes |= {**dict.fromkeys(mended, False), nodeid: True}
    return failures | changes


def _entries(
    tests: Sequence[PlannedTest], files: Sequence[CollectedFile]
) -> Iterator[tuple[PlannedTest, str, str]]:
    """Each test that has a cache, with that cache's path and pytest's id for the test."""
    cached = ((file, file.in_pytest) for file in files if file.in_pytest and file.in_pytest.cache)
    known = {file.source: (each, _nodeids(file, each.nodeid)) for file, each in cached}
    for test in (test for test in tests if test.source in known):
        file, nodeids = known[test.source]
        yield test, file.cache, nodeids.get(test.node, file.nodeid)


def _nodeids(file: CollectedFile, start: str) -> dict[str, str]:
    """pytest's id for each of the file's nodes. A number is ours only if the node exists without it."""
    nodes = {*(test.node for test in file.tests), *file.deselected}
    own = {node: plain if (plain := _NUMBER.sub("", node)) in nodes else node for node in nodes}
    return {node: f"{start}::{plain.partition('::')[2]}" for node, plain in own.items()}


def _read(path: str) -> dict[str, bool]:
    """As pytest does, this takes a cache that it cannot read for an empty one."""
    try:
        return dict.fromkeys(json.loads(Path(path).read_bytes()).keys(), True)
    except (OSError, ValueError, AttributeError):
        return {}


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The shards of a run may end at the same moment."""
    top = path.parents[2]
    with suppress(FileExistsError):  # Otherwise no session has lived to make the folder.
        top.mkdir(parents=True)
        (top / ".gitignore").write_text("*\n")
    folder = os.open(top, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
