"""Collecting as `pytest PATHS` would: one session for all the files that are imported alike.

Only a file that crashes, hangs or clashes with another's name is taken out of that session.
"""

import asyncio
import re
import signal
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from disttest.config.discovery import suite_paths
from disttest.model.errors import CannotRun, InputError
from disttest.model.plan import CollectedFile, CollectedTest
from disttest.model.result import Attempt
from disttest.model.suite import Settings, Source, Suite
from disttest.protocol.events import Collected, Item
from disttest.runner.attempt.driver import Driver, TemplateLost
from disttest.runner.attempt.state import Limits
from disttest.runner.listing import Listing, failure_of, merged
from disttest.runner.pace import usable_cores
from disttest.runner.policy import MAX_LOST_TEMPLATES
from disttest.runner.templates import hints
from disttest.runner.templates.layers import FileSet, Needs, SessionKey
from disttest.runner.templates.pool import Pool
from disttest.runner.templates.slot import Slot

Finder = Callable[[Suite, Path], Sequence[Source]]
"""The sources for a file that pytest has found in a suite, and that we had not expected."""
_SAME_WHEN_COLD = re.compile(
    r"import failed: (ModuleNotFoundError|SyntaxError|IndentationError|ImportPathMismatchError)"
)


@dataclass(frozen=True)
class Entry:
    """What the runner keeps of a collected file."""

    files: FileSet
    items: dict[str, tuple[int, Item]]
    """By name, with the place in pytest's order."""


def session_key(files: FileSet, source: Source, settings: Settings, world_size: int | None) -> SessionKey:
    launched = world_size if source.settings.launch == settings.launch == "ranks" else None
    preload = settings.preload or files.harness
    # A file whose tests skip for their uneven nodes is imported all the same.
    nodes = settings.nodes if settings.launch == "ranks" and (world_size or 1) % settings.nodes == 0 else 1
    cold = settings.start == "cold"
    return SessionKey(files, settings.env, preload, settings.ignore_env, launched, cold, nodes=nodes)


def _alike(source: Source) -> Hashable:
    """Equal for the sources that one session can import."""
    suite, each = source.suite, source.settings
    ranks = (source.world_size, each.nodes) if each.launch == "ranks" else None
    return (
        suite.manifest,
        suite.root,
        each.env,
        each.preload,
        each.ignore_env,
        each.pytest_args,
        ranks,
        each.start,
    )


@dataclass
class _Search:
    """The files for one session."""

    sources: dict[Path, list[Source]]
    """One file has several where variants import it alike. A folder stands for what pytest finds in it."""
    paths: tuple[str, ...]
    cold: bool
    is_open: bool = True
    """It also takes the files that pytest finds, and that we had not expected."""
    failed_warm: dict[Path, Attempt] = field(default_factory=dict)

    @property
    def like(self) -> Source:
        return next(iter(self.sources.values()))[0]

    def part(self, files: Sequence[Path]) -> "_Search":
        return _Search({path: self.sources[path] for path in files}, self.paths, self.cold, is_open=False)


class Collection:
    """Owns `catalog`, which has an entry for each source that has been collected with tests."""

    def __init__(self, pool: Pool) -> None:
        self.catalog: dict[Source, Entry] = {}
        self.with_coverage: SessionKey | None = None
        """For the one process that reports what `--cov` has measured."""
        self.warnings: dict[FileSet, tuple[str, ...]] = {}
        """Python's warnings during each import, until a test's result has carried them."""
        self._pool = pool
        self._found: dict[Source, CollectedFile] = {}
        self._finder: Finder | None = None
        self._expected: set[tuple[Path | None, Path]] = set()
        self._unclaimed: dict[Source, None] = {}

    async def collect(
        self, sources: Sequence[Source], cold: bool, finder: Finder | None
    ) -> list[CollectedFile]:
        self._found, self._finder, self._unclaimed = {}, finder, {}
        self._expected = {(source.suite.manifest, source.path) for source in sources}
        await self._search_all(sources, cold)
        self._finder = None
        await self._search_all([source for source in self._unclaimed if source not in self._found], cold)
        return list(self._found.values())

    async def _search_all(self, sources: Sequence[Source], cold: bool) -> None:
        searches: dict[Hashable, _Search] = {}
        for source in sources:
            if (key := _alike(source)) not in searches:
                searches[key] = _Search({}, tuple(map(str, suite_paths(source.suite))), cold)
            searches[key].sources.setdefault(source.path, []).append(source)
        # The first session over a `conftest.py` shows whether two can be open at once.
        locks = {search.like.suite.root: asyncio.Lock() for search in searches.values()}
        may_overlap = {root for root in locks if not self._has_conftest(searches, root)}
        cores = asyncio.Semaphore(min(self._pool.workers, usable_cores() + 1))

        async def work(search: _Search) -> None:
            root = search.like.suite.root
            async with locks[root]:
                if root not in may_overlap:
                    async with cores:
                        await self._search(search)
                    if not any(
                        each.files.exclusive for each in self.catalog.values() if each.files.root == root
                    ):
                        may_overlap.add(root)
                    return
            async with cores:
                await self._search(search)

        await asyncio.gather(*map(work, searches.values()))

    @staticmethod
    def _has_conftest(searches: dict[Hashable, _Search], root: Path) -> bool:
        paths = (
            path for search in searches.values() if search.like.suite.root == root for path in search.sources
        )
        return any(
            (folder / "conftest.py").exists()
            for folder in {above for path in paths for above in (path, *path.parents)}
        )

    async def _search(self, search: _Search) -> None:
        """Give each of its sources a result."""
        problems: dict[Path, Attempt] = {}
        clashes = await self._list(search, problems)
        again = {
            path: problem for path, problem in problems.items() if not search.cold and _may_pass_cold(problem)
        }
        for path, problem in problems.items():
            for source in search.sources[path]:
                earlier = self._found.get(source) or CollectedFile(source)
                self._found[source] = replace(earlier, problem=search.failed_warm.get(path, problem))
        if again:  # The preloaded libraries may be the cause.
            self._pool.templates.observer.import_failed(*next(iter(again.items())))
            is_open = search.is_open and len(again) == len(search.sources)
            await self._search(
                replace(search.part(list(again)), cold=True, is_open=is_open, failed_warm=again)
            )
        if clashes:
            await self._search(search.part(clashes))

    async def _list(self, search: _Search, problems: dict[Path, Attempt]) -> list[Path]:
        """Until a session gets through. Fills in `problems`, and returns the files whose names clash."""
        like, lost = search.like, 0
        hinted = hints.of_files(search.sources)
        torch = hinted.heavy or bool(like.settings.preload) or like.settings.launch == "ranks"
        files = FileSet(
            like.suite.name, like.suite.root, search.paths, like.settings.pytest_args, torch, hinted.harness
        )
        while search.sources.keys() - problems.keys():
            listing = Listing(lambda path: self._wants(search, path, problems), self._pool.templates.observer)
            try:
                opened = await self._open(search, files, listing)
            except TemplateLost:
                if (lost := lost + 1) < MAX_LOST_TEMPLATES:
                    continue
                opened, failure = (
                    None,
                    Attempt(
                        "failed", kind="crash", message="the process above its import died, time and again"
                    ),
                )
                problems.update(dict.fromkeys(search.sources.keys() - problems.keys(), failure))
            if opened is None:
                continue
            slot, driver = opened
            if driver.waiting:
                if listing.clashes.keys() == search.sources.keys():  # Not with each other, then.
                    listing.problems.update(listing.clashes)
                    listing.clashes.clear()
                await self._record(search, slot, driver, listing, problems)
                return [path for path in listing.files if path in listing.clashes]
            failure, told = failure_of(driver)
            culprit = listing.culprit(driver)
            await self._pool.release(slot)
            if told and told.stops_run:
                raise CannotRun(f"pytest.exit was called: {told.verdict.message}")
            if told and told.refused and like.settings.pytest_args:
                raise InputError(
                    f"pytest refuses its arguments ({' '.join(files.arguments)}): {told.verdict.message}"
                )
            if told and told.conftest:
                self._claim_folder(search, Path(told.conftest).parent)
            left = [path for path in search.sources if path not in problems]
            if told and told.conftest:
                left = _leave_out(files, Path(told.conftest).parent, left)
            failure = replace(failure, start="cold" if slot.key.cold else "module")
            problems.update(dict.fromkeys([culprit] if culprit else left, failure))
        return []

    def _wants(self, search: _Search, path: Path, problems: dict[Path, Attempt]) -> Settings | None:
        suite = search.like.suite
        is_new = path not in search.sources and (suite.manifest, path) not in self._expected
        for source in self._finder(suite, path) if is_new and search.is_open and self._finder else ():
            self._unclaimed[source] = None
            if _alike(source) == _alike(search.like):
                search.sources.setdefault(path, []).append(source)
        return search.sources[path][0].settings if path in search.sources and path not in problems else None

    def _claim_folder(self, search: _Search, path: Path) -> None:
        """A folder that failed stands for its tests, if it holds no file that can."""
        if path not in search.sources and not any(each.is_relative_to(path) for _, each in self._expected):
            self._wants(search, path, {})

    async def _open(self, search: _Search, files: FileSet, listing: Listing) -> tuple[Slot, Driver] | None:
        """None where the import has shown that it must be done in another way."""
        pool, like = self._pool, search.like

        def wanted() -> tuple[SessionKey, Needs]:
            key = session_key(files, like, like.settings, like.world_size)
            key = replace(key, cold=key.cold or search.cold, world_size=key.world_size or files.each or None)
            return key, pool.needs(
                key, key.world_size or 0, session=like.settings.isolation == "session", may_share=False
            )

        apart = _apart(list(search.sources))
        slot = await pool.acquire(pool.choose(*wanted()).key)
        try:
            began = time.monotonic()
            limits = Limits.of(like.settings.timeout, like.settings.import_timeout)
            driver = await slot.open_session(
                None, limits, "collection", on_news=listing.on_news, apart=tuple(map(str, apart))
            )
            files.import_seconds = time.monotonic() - began
            pool.learn(slot, driver)
            if pool.choose(*wanted()).key == slot.key or (apart and driver.waiting):
                return slot, driver
        except TemplateLost:
            await pool.discard(slot)
            raise
        await pool.close(slot)
        return None

    async def _record(
        self, search: _Search, slot: Slot, driver: Driver, listing: Listing, problems: dict[Path, Attempt]
    ) -> None:
        collected, items = merged(driver)
        files = slot.key.files
        for path in items.keys() - search.sources.keys():  # Of a plugin whose collector is not a file.
            if self._wants(search, path, problems) is None:
                self._pool.warn_once(
                    f"pytest has tests for {path}, which is not in the suite; they are left out"
                )
        for path in listing.problems:
            self._claim_folder(search, path)
        for path in search.sources.keys() - problems.keys():
            if problem := listing.problem_of(path):
                problems[path] = replace(problem, start="cold" if slot.key.cold else "module")
        files.files = [str(path) for path in listing.files if path in items]
        files.count = sum(map(len, items.values())) + len(collected.deselected)
        settings = (search.sources[Path(path)][0].settings for path in files.files)
        files.import_limit = max(
            (Limits.of(each.timeout, each.import_timeout).importing for each in settings), default=0
        )
        sets = self._split(search, files, collected, items)
        deselected: dict[Path, list[str]] = {}
        for case in collected.deselected:
            deselected.setdefault(Path(case.path), []).append(case.name)
        for path in dict.fromkeys((*items, *listing.files, *search.sources)):
            for source in search.sources.get(path, ()) if path not in listing.clashes else ():
                tests = tuple(_test(source.file, item, files.each) for _, item in items.get(path, ()))
                left_out = tuple(f"{source.file}::{name}" for name in deselected.get(path, ()))
                ignored = path not in listing.files and path not in problems
                if tests or not path.is_dir():
                    self._found[source] = CollectedFile(source, tests, None, left_out, ignored)
                if tests:
                    self.catalog[source] = Entry(
                        sets.get(path, files), {item.case.name: (place, item) for place, item in items[path]}
                    )
        for notice in collected.notices:
            self._pool.warn_once(notice)
        self.warnings[files] = collected.warnings
        if collected.measures_coverage:
            self.with_coverage = replace(slot.key, world_size=slot.key.world_size and 1, nodes=1)
        await (self._pool.close(slot) if sets or not items or slot.key.cold else self._pool.release(slot))

    def _split(
        self,
        search: _Search,
        files: FileSet,
        collected: Collected,
        items: Mapping[Path, list[tuple[int, Item]]],
    ) -> dict[Path, FileSet]:
        """The files whose tests are not to run from the session that has listed them, each with its set."""
        if collected.depends:
            files.together, files.depends, files.exclusive = collected.depends, True, True
        causes = (each.message for path, each in search.failed_warm.items() if path in items)
        if cause := next((each for each in causes if signal.SIGKILL.name not in each), None):
            files.only_cold = f"it imports only in a new interpreter: {cause}"
        if not (apart := _apart(list(search.sources))):
            return {}
        rest = [path for path in items if path not in apart]
        sets = {}
        for paths in [[path] for path in items if path in apart] + [rest]:
            hinted = hints.of_files(paths)
            names = list(map(str, paths))
            part = replace(
                files,
                files=names,
                harness=hinted.harness,
                exclusive=bool(collected.depends),
                import_seconds=0.0,
            )
            part.count = sum(len(items[path]) for path in paths) + sum(
                case.path in names for case in collected.deselected
            )
            sets.update(dict.fromkeys(paths, part))
        return sets


def _leave_out(files: FileSet, folder: Path, left: list[Path]) -> list[Path]:
    """The files that a broken `conftest.py` takes with it. If it can be, pytest is then kept from it."""
    ignoring, others = (
        f"--ignore={folder}",
        [path for path in files.paths if not Path(path).is_relative_to(folder)],
    )
    inside = [path for path in left if path.is_relative_to(folder)]
    if ignoring in files.arguments or not others or inside == left:
        return left
    files.paths, files.arguments = tuple(others), (*files.arguments, ignoring)
    return inside


def _apart(paths: Sequence[Path]) -> set[Path]:
    return {path for path in paths if hints.of_file(path).runs_itself} if len(paths) > 1 else set()


def _may_pass_cold(problem: Attempt) -> bool:
    is_warm_failure = problem.outcome == "failed" and problem.start != "cold"
    return is_warm_failure and problem.kind != "timeout" and not _SAME_WHEN_COLD.match(problem.message)


def _test(file: str, item: Item, each: int) -> CollectedTest:
    return CollectedTest(
        node=f"{file}::{item.case.name}",
        line=item.line,
        marks=item.marks,
        settings={"world_size": each, **(item.settings or {})} if each else item.settings,
        takes_device=item.takes_device,
        shares_ranks=item.shares_ranks,
        origins=item.origins,
    )
