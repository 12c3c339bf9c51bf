"""Collecting as `pytest PATHS` would: one session for all the files that are imported alike.

Only a file that crashes, hangs or clashes with another is taken out of that session.
"""

import asyncio
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from disttest.core.errors import CannotRun, refusal_by_pytest
from disttest.core.ids import split_variant
from disttest.core.plan import CollectedFile, CollectedTest, PlannedTest, Trace
from disttest.core.pytest_options import InPytest
from disttest.core.pytorch_checkout import is_among_pytorchs_tests
from disttest.core.result import Attempt
from disttest.core.suite import Jobs, Settings, Source, Suite
from disttest.runner.attempt.state import MAX_LOST_TEMPLATES, Limits, TemplateLost
from disttest.runner.collect.file_imports import FileImports, by_file, failure_of, merged
from disttest.runner.protocol.events import Collected, Item
from disttest.runner.protocol.requests import Script
from disttest.runner.sessions.keys import FileSet, session_key, setup_of
from disttest.runner.sessions.pool import Pool
from disttest.runner.sessions.slot import Reopen, Slot
from disttest.runner.suites.discovery import suite_paths
from disttest.runner.system.cgroups import usable_cores
from disttest.runner.templates.hints import of_file, of_files

_LOST = Attempt("failed", kind="crash", message="the process above its import died, time and again")
FindSources = Callable[[Suite, Path], Sequence[Source]]
"""Gives the sources for a file that pytest has found in a suite, and that we had not expected."""


@dataclass(frozen=True)
class CatalogFile:
    """What the runner keeps of a collected file."""

    files: FileSet
    file: str
    """Its path from pytest's rootdir."""
    items: dict[str, tuple[int, Item]]
    """Each test by its name, with its position in pytest's order."""


def _alike(source: Source) -> Hashable:
    """Equal for the sources that one session can import."""
    suite, settings = source.suite, source.settings
    return suite.manifest, suite.root, settings.pytest_args, setup_of(settings, source.world_size)


@dataclass
class _Search:
    """The files for one session."""

    sources: dict[Path, list[Source]]
    """A file has several sources where variants share its import. A folder stands for its files."""
    paths: tuple[str, ...]
    is_open: bool = True
    """Whether it also takes the files that pytest finds, and that we had not expected."""
    problems: dict[Path, Attempt] = field(default_factory=dict)
    in_pytest: dict[Path, InPytest] = field(default_factory=dict)
    alone: list[Path] = field(default_factory=list)
    """PyTorch's files that failed after another's import, which their own runner would have spared them."""

    @property
    def like(self) -> Source:
        return next(iter(self.sources.values()))[0]

    def left(self) -> list[Path]:
        return [path for path in self.sources if path not in self.problems]

    def known_as(self, path: Path) -> InPytest | None:
        """The file, or else the folder whose problem has kept pytest from it."""
        return next(filter(None, map(self.in_pytest.get, (path, *path.parents))), None)


class Catalog:
    """Collects tests, and keeps in `files` what the scheduler needs to know of each file that has any."""

    def __init__(self, pool: Pool, jobs: Jobs) -> None:
        self.files: dict[Source, CatalogFile] = {}
        self._warnings: dict[FileSet, tuple[str, ...]] = {}
        """Python's warnings during each import, until a test's result has carried them."""
        self._pool = pool
        self._jobs = jobs
        self._listings = 0
        self._found: dict[Source, CollectedFile] = {}
        self._finder: FindSources | None = None
        self._expected: set[tuple[Path | None, Path]] = set()
        self._unclaimed: dict[Source, None] = {}
        self._ids: Sequence[str] = ()

    async def collect(
        self, sources: Sequence[Source], finder: FindSources | None, ids: Sequence[str]
    ) -> list[CollectedFile]:
        self._found, self._finder, self._unclaimed, self._ids = {}, finder, {}, ids
        self._expected = {(source.suite.manifest, source.path) for source in sources}
        await self._search_all(sources)
        self._finder = None
        await self._search_all([source for source in self._unclaimed if source not in self._found])
        return list(self._found.values())

    def take_warnings(self, files: FileSet) -> tuple[str, ...]:
        return self._warnings.pop(files, ())

    def nodeid(self, test: PlannedTest) -> str:
        """The test's id as pytest spells it."""
        if entry := self.files.get(test.source):
            return f"{entry.file}::{test.node.partition('::')[2]}"
        return test.node

    async def _search_all(self, sources: Sequence[Source]) -> None:
        searches: dict[Hashable, _Search] = {}
        for source in sources:
            if (key := _alike(source)) not in searches:
                searches[key] = _Search({}, tuple(map(str, suite_paths(source.suite))))
            searches[key].sources.setdefault(source.path, []).append(source)
        # As with tests, sessions are open at once only where that was asked for.
        at_once = self._pool.usable_jobs(self._jobs) != 1 and (
            self._jobs or all(each.settings.parallel for each in sources)
        )
        turns = asyncio.Semaphore(usable_cores() + 1 if at_once else 1)
        self._listings += len(searches)

        async def work(search: _Search) -> None:
            async with turns:
                await self._search(search)

        if searches:
            await self._pool.close_all()
        await asyncio.gather(*map(work, searches.values()))

    async def _search(self, search: _Search) -> None:
        """Collect the search's files, so that each of its sources has tests or a problem."""
        clashes = {path: search.sources[path] for path in await self._list(search)}
        for path, problem in search.problems.items():
            for source in search.sources[path]:
                found = self._found.get(source, CollectedFile(source))
                self._found[source] = replace(found, problem=problem, in_pytest=search.known_as(path))
        if clashes:
            await self._search(_Search(clashes, search.paths, is_open=False))
        for path in search.alone:
            await self._search(_Search({path: search.sources[path]}, search.paths, is_open=False))

    async def _list(self, search: _Search) -> list[Path]:
        """Open sessions until one gets through. Returns the files that clash."""
        like, suite, problems, lost = search.like, search.like.suite, search.problems, 0
        settings = replace(like.settings, isolation=like.settings.isolation or "session")
        order = tuple(f"{suite.root}/{split_variant(each)[0]}" for each in self._ids)
        hints, limits = of_files(search.sources), Limits.of(settings)
        files = FileSet(
            suite.name, suite.root, search.paths, settings.pytest_args, hints, order, suite.folder
        )
        while left := search.left():
            imports = FileImports(
                partial(self._wants, search), self._pool.observer, in_pytest=search.in_pytest
            )
            files = replace(files, scripts=_scripts(search.sources))
            key = session_key(files, like, settings, like.world_size)
            try:
                slot = await self._pool.open(key, (), None, limits, "collection", listener=imports.on_event)
            except TemplateLost as error:
                if (lost := lost + (not isinstance(error, Reopen))) == MAX_LOST_TEMPLATES:
                    problems.update(dict.fromkeys(left, _LOST))
                continue
            if slot.session.waiting:
                # If all clash, it is not with each other, so separate sessions would not help.
                if imports.clashes.keys() == search.sources.keys():
                    imports.problems.update(imports.clashes)
                    imports.clashes.clear()
                later = (path for path in [*imports.files][1:] if is_among_pytorchs_tests(path.parent))
                search.alone = [
                    x for x in later if (found := imports.problems.get(x)) and found.outcome == "failed"
                ]
                self._listings += bool(imports.clashes) + len(search.alone)
                await self._record(search, slot, imports)
                return [path for path in imports.files if path in imports.clashes]
            failure, told = failure_of(slot.session)
            culprit = imports.culprit(slot.session)
            await self._pool.discard(slot)
            if told and told.stops_run:
                raise CannotRun(told.verdict.message)
            given = (*os.environ.get("PYTEST_ADDOPTS", "").split(), *files.arguments)
            # pytest's message repeats the arguments, which may be secret and so must not be in a result.
            if told and told.refused and given:
                start = f"pytest refuses its arguments ({' '.join(given)})"
                raise refusal_by_pytest(start, told.verdict.message, told.known_options)
            left = search.left()
            if told and told.conftest:
                self._claim_folder(search, folder := Path(told.conftest).parent)
                files, left = _leave_out(files, folder, search.left())
            problems.update(dict.fromkeys([culprit] if culprit else left, _started(failure, slot)))
        return []

    def _wants(self, search: _Search, path: Path) -> Settings | None:
        suite, problems = search.like.suite, search.problems
        is_new = path not in search.sources and (suite.manifest, path) not in self._expected
        for source in self._finder(suite, path) if is_new and search.is_open and self._finder else ():
            self._unclaimed[source] = None
            if _alike(source) == _alike(search.like):
                search.sources.setdefault(path, []).append(source)
        return search.sources[path][0].settings if path in search.sources and path not in problems else None

    def _claim_folder(self, search: _Search, path: Path) -> None:
        """Let a folder that failed stand for its tests, if it holds no known file that could."""
        if path not in search.sources and not any(each.is_relative_to(path) for _, each in self._expected):
            self._wants(search, path)

    async def _record(self, search: _Search, slot: Slot, imports: FileImports) -> None:
        (collected, items), problems = merged(slot.session), search.problems
        # Its plugins know nothing of these failures, but those of a later session are shown every result.
        is_whole = not (problems or imports.has_hidden_failure)
        # These come from a plugin whose collector is not a file.
        for path in items.keys() - search.sources.keys():
            if self._wants(search, path) is None:
                self._pool.observer.warn_once(
                    f"pytest has tests for {path}, which is not in the suite; they are left out"
                )
        for path in imports.problems:
            self._claim_folder(search, path)
        for path in search.sources.keys() - problems.keys():
            if problem := imports.problem_of(path):
                problems[path] = _started(problem, slot)
        with_tests = [path for path in imports.files if path in items]
        limits = (Limits.of(search.sources[path][0].settings).importing for path in with_tests)
        files = replace(
            slot.key.files,
            files=tuple(map(str, with_tests)),
            count=sum(map(len, items.values())) + len(collected.deselected),
            options=collected.options,
            depends=collected.depends,
            import_limit=max(limits, default=0),
        )
        self._pool.note_collected(slot, files)
        if files.options.dist == "each" and not files.options.each and self._jobs not in (None, 1):
            self._pool.observer.warn_once(
                "--dist=each has no effect here; give it on the command line, with -n"
            )
        sets = _split(search, files, collected, items)
        deselected = by_file((case.path, case.name) for case in collected.deselected)
        # Launched ranks mostly report the same traces.
        traced = dict.fromkeys(each for rank in slot.collected for each in rank.traces)
        traces = by_file((each.case.path, each) for each in traced)
        for path in dict.fromkeys((*items, *imports.files, *search.sources)):
            for source in search.sources.get(path, ()) if path not in imports.clashes else ():
                tests = tuple(
                    collected_test(source.file, item, files.options.each) for _, item in items.get(path, ())
                )
                left_out = tuple(f"{source.file}::{name}" for name in deselected.get(path, ()))
                ignored = path not in imports.files and path not in problems
                own = (Trace(f"{source.file}::{x.case.name}", x.skips, x.state) for x in traces.get(path, ()))
                if tests or not path.is_dir():
                    self._found[source] = CollectedFile(
                        source, tests, None, left_out, ignored, tuple(own), search.known_as(path)
                    )
                if tests:
                    named = {item.case.name: (place, item) for place, item in items[path]}
                    file = os.path.relpath(path, collected.rootdir)
                    self.files[source] = CatalogFile(sets.get(path, files), file, named)
        self._warnings[files] = collected.warnings
        # The session goes on to run the tests, unless another will be opened first.
        await (self._pool.release(slot) if self._listings == 1 and is_whole else self._pool.close(slot))


def _started(problem: Attempt, slot: Slot) -> Attempt:
    is_cold = slot.is_cold or slot.key.files.fallbacks.cold_session
    return replace(problem, start="cold" if is_cold else "libraries")


def _split(
    search: _Search, files: FileSet, collected: Collected, items: Mapping[Path, list[tuple[int, Item]]]
) -> dict[Path, FileSet]:
    """Where some files are scripts, give each a set of its own, and all other files one together."""
    scripts, sets = {Path(each.path) for each in _scripts(search.sources) if not each.is_alone}, {}
    rest = [path for path in items if path not in scripts]
    for paths in [*([path] for path in items if path in scripts), rest] if scripts else ():
        names = tuple(map(str, paths))
        deselected = sum(case.path in names for case in collected.deselected)
        count = sum(len(items[path]) for path in paths) + deselected
        own = replace(files.fallbacks)
        hints, alone = of_files(paths), _scripts(paths)
        part = replace(files, files=names, hints=hints, scripts=alone, count=count, fallbacks=own)
        sets.update(dict.fromkeys(paths, part))
    return sets


def _leave_out(files: FileSet, folder: Path, left: list[Path]) -> tuple[FileSet, list[Path]]:
    """Keep pytest from a broken `conftest.py` if possible. Also returns the files that are lost to it."""
    ignoring = f"--ignore={folder}"
    others = [path for path in files.paths if not Path(path).is_relative_to(folder)]
    inside = [path for path in left if path.is_relative_to(folder)]
    if ignoring in files.arguments or not others or inside == left:
        return files, left
    return replace(files, paths=tuple(others), arguments=(*files.arguments, ignoring)), inside


def _scripts(paths: Collection[Path]) -> tuple[Script, ...]:
    scripts = (path for path in paths if of_file(path).is_script)
    return tuple(Script(str(each), is_among_pytorchs_tests(each.parent), len(paths) == 1) for each in scripts)


def collected_test(file: str, item: Item, each: int = 0) -> CollectedTest:
    """`each` is the number of xdist's workers under `--dist=each`."""
    on_workers = {"world_size": each, "isolation": "session", **(item.settings or {})}
    return CollectedTest(
        node=f"{file}::{item.case.name}",
        line=item.line,
        marks=item.marks,
        settings=on_workers if each else item.settings,
        takes_device=item.takes_device,
        shares_ranks=item.shares_ranks,
        origins=item.definitions,
    )
