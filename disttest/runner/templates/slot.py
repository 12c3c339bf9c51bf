"""A slot: a subreaper that serves one test at a time, so that whatever is left below it is that test's."""

import functools
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from disttest.hardware.accelerators import mask_variables
from disttest.protocol import requests
from disttest.protocol.events import CanaryResult, Ready, StorePort
from disttest.protocol.identity import MAIN, ProcessId
from disttest.protocol.launch import STACKS_VARIABLE, WORKER_VARIABLE, stack_file
from disttest.protocol.requests import Changes, Context, Fork, ForkTest, OpenSession, SlotInfo
from disttest.protocol.wire import listen
from disttest.runner import rank_env, signals
from disttest.runner.attempt.driver import Driver, Launch, TemplateLost
from disttest.runner.attempt.inputs import Gone, News, Told
from disttest.runner.attempt.state import Limits
from disttest.runner.hub import Inbox
from disttest.runner.templates.cache import LibrariesKey, PreloadKey, Templates
from disttest.runner.templates.layers import Env, Layer, SessionKey
from disttest.runner.templates.template import Template
from disttest.system import processes
from disttest.system.folders import remove_folder

# No library reads these as it loads, so suites that differ only in them share one import of torch.
_LATE = ("BACKEND", "WORLD_SIZE")
_RANK_TEMPLATES = 4
_ANSWER_TIMEOUT = 120.0


def early_env(env: Env) -> Env:
    return tuple(sorted((name, value) for name, value in env if name not in _LATE))


@dataclass(frozen=True)
class Place:
    """Where among the tests that run at once a slot stands."""

    worker: int
    worker_env: Mapping[str, str]
    mask: Env
    gpu: str | None
    """The type of the devices that the mask leaves."""
    node_envs: Sequence[Changes]
    """For each node, what gives it its own part of those devices."""


class Slot:
    """Owns its host process, at most one session, the rank templates and a store.

    The key never changes. `session` is None, or its processes wait for an order or serve as templates.
    """

    def __init__(self, templates: Templates, key: SessionKey, place: Place, run: str) -> None:
        self.key = key
        self.place = place
        self.session: Driver | None = None
        self.has_tested = False
        self.below: Layer | None = None
        """The layer that the host is a fork of. None where it is cold."""
        self._templates = templates
        self._hub = templates.hub
        self._run = run
        self._env = tuple({**dict(key.env), **dict(place.mask)}.items())
        self._host = templates.new()
        self._store: Template | None = None
        canary = f"{templates.scratch}/canary{hash((key, place.mask)):x}"
        pdb = templates.observer.post_mortem
        self._info = SlotInfo(
            self._host.socket, self._host.address, key.ignore_env, canary, place.gpu, mask_variables(), pdb
        )

    @property
    def has_rank_templates(self) -> bool:
        return len(self._host.inbox.lines) > 1

    async def open(self) -> None:
        parent = await self._templates.keeper() if self.key.cold else await self._warm_parent()
        own = {"TMPDIR": self._host.address.folder, "DISTTEST_RUN": self._run}
        env = self._templates.with_sitecustomize({**self.place.worker_env, **dict(self._env), **own})
        self._host.fork_from(
            parent, Fork(requests.HostSlot(not self.key.cold), Context(self._host.address), env)
        )
        if not await self._host.becomes_ready(_ANSWER_TIMEOUT):
            raise TemplateLost

    async def _warm_parent(self) -> Template:
        key = self.key
        libraries = LibrariesKey(early_env(self._env), key.files.torch and not key.bare)
        late = {name: value for name, value in key.env if name in _LATE} | self.shared_env(key.world_size)
        preload = PreloadKey(
            libraries, tuple(late.items()), () if key.bare else key.preload, str(key.files.root)
        )
        template = await self._templates.preloaded(preload)
        if WORKER_VARIABLE in template.imported.read and self.place.worker_env:
            preload = replace(preload, env=(*preload.env, *self.place.worker_env.items()))
            template = await self._templates.preloaded(preload)
        self.below = Layer("libraries", libraries, None)
        if preload.modules:
            self.below = Layer("preload", preload, self.below, template.imported)
        return template

    def shared_env(self, ranks: int | None) -> dict[str, str]:
        if not ranks or self.key.files.each:
            return {}
        return rank_env.shared(ranks, self.key.nodes, dict(self.key.env), self._templates.hash_seed)

    async def _environments(self, ranks: int, driver: Driver) -> dict[ProcessId, Changes]:
        """Each process's changes to the slot's environment."""
        folder = driver.inbox.address.folder
        os.mkdir(f"{folder}/tmp")
        common = {"TMPDIR": f"{folder}/tmp", STACKS_VARIABLE: folder}
        if not ranks:
            return {MAIN: common}
        if self.key.files.each:
            return {
                ProcessId("rank", n): {**common, **rank_env.of_worker(n, ranks, self._run)}
                for n in range(ranks)
            }
        common |= self.shared_env(ranks) | await self.rendezvous(new_ranks=True)
        nodes = self.key.nodes
        return {
            process: {
                **common,
                **self.place.node_envs[process.node],
                **rank_env.own(process.rank, ranks, nodes, self._host.address.folder),
            }
            for process in (ProcessId("rank", n, node=n * nodes // ranks) for n in range(ranks))
        }

    def _temporary(self, driver: Driver, process: ProcessId) -> str:
        """For `tmp_path`. All have one parent, in which projects build things once for all their workers."""
        name = f"{driver.inbox.address.inbox}" + (f"-{process.rank}" if process.rank else "")
        return f"{self._templates.scratch}/t/{name}"

    def _driver(self, label: str) -> tuple[Driver, Context]:
        driver = Driver(self._hub, self, self._templates.observer, label)
        return driver, Context(driver.inbox.address, self._info, in_test=True)

    async def open_session(
        self,
        files: Sequence[str] | None,
        limits: Limits,
        label: str,
        *,
        on_news: Callable[[Driver, News], None] | None = None,
        apart: tuple[str, ...] = (),
        report_coverage: bool = False,
    ) -> Driver:
        """Start pytest and import `files`; None lists all that `on_news` lets through."""
        key, scratch = self.key, self._templates.scratch
        driver, context = self._driver(label)
        self.session, self.has_tested = driver, False
        if on_news:
            driver.on_news = functools.partial(on_news, driver)
        os.makedirs(f"{scratch}/t", exist_ok=True)
        ranks = (key.world_size or 0) if key.per_rank else 0
        launches = {}
        for process, own in (await self._environments(ranks, driver)).items():
            env = {**self.shared_env(key.world_size), **own}
            task = OpenSession(
                process,
                key.files.paths,
                key.files.arguments,
                None if files is None else tuple(files),
                self._temporary(driver, process),
                f"{scratch}/coverage",
                unknown=rank_env.per_rank(key.nodes) if key.world_size and not ranks else (),
                one_thread="OMP_NUM_THREADS" in env,
                apart=apart,
                report_coverage=report_coverage,
                origins=self._templates.lists_origins,
            )
            cold = self._templates.in_new_interpreter(task, context, env, dict(self._env))
            launches[process] = Launch(self._host.socket, cold if key.cold else Fork(task, context, env))
        limits = replace(limits, importing=max(limits.importing, key.files.import_limit))
        await driver.start(launches, limits, forks=False)
        return driver

    async def fork_tests(self, ranks: int, limits: Limits, label: str) -> Driver:
        """The processes of one test, or of several that keep them, as forks of the session."""
        session = self.session
        assert session is not None
        sockets = [f"{session.inbox.address.folder}/{line.pid}/fork" for line in session.lines]
        if not session.lines[0].ready:
            for line, path in zip(session.lines, sockets, strict=True):
                os.mkdir(os.path.dirname(path))
                with listen(path) as listener:
                    line.send(requests.Serve(), [listener.fileno()])
            await self._answers(Ready)
        driver, context = self._driver(label)
        try:
            launches = {}
            for process, env in (await self._environments(ranks, driver)).items():
                task = ForkTest(process, self._temporary(driver, process), "OMP_NUM_THREADS" in env)
                launches[process] = Launch(sockets[process.rank % len(sockets)], Fork(task, context, env))
            await driver.start(launches, limits, forks=True)
        except BaseException:
            self.dispose(driver)
            raise
        return driver

    def dispose(self, driver: Driver) -> None:
        """Once its processes are over."""
        for process in driver.state.launched:
            remove_folder(self._temporary(driver, process))
        driver.close()
        if driver is self.session:
            self.session = None

    async def _answers(self, kind: type[Ready] | type[CanaryResult]) -> list[Ready | CanaryResult]:
        """One from each process of the session."""
        assert self.session is not None
        answers: list[Ready | CanaryResult] = []
        pids, deadline = {line.pid for line in self.session.lines}, time.monotonic() + _ANSWER_TIMEOUT
        while len(answers) < len(pids):
            processes.send_signal((pid for pid in pids if processes.state(pid) == "T"), signal.SIGCONT)
            news = await self.session.inbox.next(min(deadline, time.monotonic() + 1))
            if (
                time.monotonic() > deadline
                or (isinstance(news, Gone) and news.pid in pids)
                or self.is_broken()
            ):
                raise TemplateLost
            if isinstance(news, Told) and isinstance(news.event, kind):
                answers.append(news.event)
        return answers

    async def why_session_forks_fail(self) -> str:
        assert self.session is not None
        for line in self.session.lines:
            line.send(requests.Canary())
        answers = await self._answers(CanaryResult)
        return next((each.broken for each in answers if isinstance(each, CanaryResult) and each.broken), "")

    async def why_host_forks_fail(self) -> str:
        canary = self._templates.new()
        try:
            canary.fork_from(self._host, Fork(requests.Canary(), Context(canary.address, self._info)))
            result = await canary.wait_for(CanaryResult, _ANSWER_TIMEOUT)
            await canary.wait_for(Ready, 5)  # It never is, so this waits for its end.
            if result is None and canary.ended and canary.exit_code in (None, -signal.SIGKILL):
                raise TemplateLost
            return result.broken if result else "a fork crashed" if canary.ended else "a fork hung"
        finally:
            self._templates.discard(canary)

    async def rendezvous(self, *, new_ranks: bool) -> dict[str, str]:
        """The port of an empty store, as a variable."""
        env = dict(self.key.env)
        if not rank_env.uses_our_store(env):
            with socket.create_server(("127.0.0.1", 0)) as free:
                return {rank_env.PORT: env.get(rank_env.PORT) or str(free.getsockname()[1])}
        if self._store is None:
            # The store needs torch, which a cold or bare slot lacks.
            parent = await self._templates.base_libraries(LibrariesKey(early_env(self._env), torch=True))
            self._store = self._templates.new()
            self._store.fork_from(parent, Fork(requests.HostStores(), Context(self._store.address)))
            await self._store.becomes_ready(_ANSWER_TIMEOUT)
        if self._store.line:
            self._store.line.send(requests.EmptyStore(new_ranks))
        if not self._store.alive or not (store := await self._store.wait_for(StorePort, _ANSWER_TIMEOUT)):
            raise TemplateLost(self._store.output()[-2000:])
        return {rank_env.PORT: str(store.port)}

    def _inboxes(self) -> list[Inbox]:
        return [part.inbox for part in (self._host, self.session, self._store) if part]

    def is_broken(self) -> bool:
        for inbox in self._inboxes():
            self._hub.drain(inbox)
        return any(line.ready and line.gone for inbox in self._inboxes() for line in inbox.lines)

    def is_fit_for_use(self) -> bool:
        """Between tests."""
        return not self.is_broken() and not (self.session and any(line.gone for line in self.session.lines))

    def leftovers(self) -> list[int]:
        """Every process below the slot but its templates, and what their imports started."""
        ready = {line.pid: line.ready for inbox in self._inboxes() for line in inbox.lines if line.ready}
        found, queue = [], [self._host.pid] if self._host.alive else []
        for template in queue:
            for pid in processes.children(template):
                if pid in ready:
                    queue.append(pid)
                elif pid not in ready[template].residents:
                    found += [pid, *processes.descendants(pid)]
        return found

    def importing_rank_templates(self) -> Mapping[int, str]:
        lines = self._host.inbox.lines[1:]
        return {line.pid: stack_file(self._host.address.folder, line.pid) for line in lines if not line.ready}

    def tidy(self) -> None:
        """Between tests: let go of rank templates that never got ready, and of the oldest."""
        inbox, folder = self._host.inbox, self._host.address.folder
        inbox.news.clear()
        for position, line in enumerate(reversed(inbox.lines[1:])):
            line.output.take()  # Each rank would have printed it, but it belongs to no one test.
            if not line.ready or (position >= _RANK_TEMPLATES and not processes.children(line.pid)):
                self._hub.dismiss(inbox, line)
        in_use = {line.hello.socket for line in inbox.lines[1:]}
        for name in os.listdir(folder):
            if name.startswith("ranks-") and (path := f"{folder}/{name}") not in in_use:
                os.unlink(path)

    async def close(self) -> None:
        """End all that is left, without asking it."""
        living, pid = self._host.alive and not self.is_broken(), self._host.pid
        # A living host kills what is below it when its line closes.
        for inbox in self._inboxes():
            self._hub.close(inbox)
        if not living and pid:
            await signals.wait_until_gone(lambda: processes.descendants(pid), 5)
            await self._templates.end_strays()
        if self.session:
            self.dispose(self.session)
        for part in filter(None, (self._host, self._store)):
            self._templates.discard(part)
