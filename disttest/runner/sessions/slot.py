"""A slot: one session of pytest, or one for each launched rank, with all that its tests start."""

import contextlib
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from disttest.core.result import Start
from disttest.runner.attempt.driver import ANSWER_TIMEOUT, Driver, Launch, Listener
from disttest.runner.attempt.state import Limits, State, TemplateLost
from disttest.runner.processes import signals
from disttest.runner.processes.server import StartRequested
from disttest.runner.protocol import requests
from disttest.runner.protocol.events import CanaryResult, Collected, Ready, StorePort
from disttest.runner.protocol.names import MAIN, RUN_VARIABLE, STACKS_VARIABLE, ProcessId
from disttest.runner.protocol.requests import CaseId, Changes, Context, Fork, ForkTest, OpenSession
from disttest.runner.protocol.wire import Channel, listen
from disttest.runner.sessions import rank_env
from disttest.runner.sessions.keys import SessionKey
from disttest.runner.sessions.starts import Starts, Templates
from disttest.runner.system import processes
from disttest.runner.templates.keeper import Template
from disttest.runner.templates.libraries import Env, Layer, TooManyValues


class Reopen(TemplateLost):
    """The session must be opened again in a new interpreter, as its fallbacks now say."""


@dataclass(frozen=True)
class Place:
    """What a slot has for itself among the sessions of a run."""

    worker: int | None
    """Its number as a worker of xdist. None for a primary session."""
    env: Changes
    """All its changes to the environment."""
    mask: Env
    gpu: str | None
    """The type of the devices that the mask leaves."""
    node_envs: Sequence[Changes]
    """For each node, the variables that give it its own part of those devices."""


class Slot:
    """Owns its session's processes, the hosts from which they and their ranks start, and a store."""

    def __init__(
        self, templates: Templates, key: SessionKey, place: Place, label: str, listener: Listener | None
    ) -> None:
        self.key = key
        self._fallbacks = key.files.fallbacks
        self.place = place
        self.starts = Starts(templates, key, place.mask, place.gpu)
        self.has_tested = self.has_process_group = False
        self.files: Sequence[str] | None = None
        """The files that the session has imported. None for all."""
        self._keeper, self._libraries = templates.keeper, templates.libraries
        self.session = Driver(self._keeper.server, self, self._keeper.observer, label, listener)
        self.fork: Driver | None = None
        """The processes of the isolated tests that are running."""
        self._store: Template | None = None
        self._has_selected = False

    @property
    def is_cold(self) -> bool:
        return self.key.cold or bool(self._fallbacks.all_cold)

    @property
    def collected(self) -> list[Collected]:
        return self.session.state.collected(Collected)

    def _context(self, driver: Driver) -> Context:
        pdb = self._keeper.observer.post_mortem
        return Context(driver.inbox.address, True, not self.is_cold, pdb, self.key.ignore_env)

    async def _environments(self, driver: Driver) -> dict[ProcessId, Changes]:
        """Each process's changes to the slot's environment."""
        ranks, nodes, folder = self.key.ranks, self.key.nodes, self.session.inbox.address.folder
        common = {STACKS_VARIABLE: driver.inbox.address.folder}
        if not ranks:
            return {MAIN: common}
        if self.key.files.options.each:
            run = self.place.env[RUN_VARIABLE] or ""
            return {ProcessId("rank", n): common | rank_env.of_worker(n, ranks, run) for n in range(ranks)}
        common |= rank_env.shared(ranks, nodes, dict(self.key.env)) | await self.rendezvous(new_ranks=True)
        ids = (ProcessId("rank", n, node=n * nodes // ranks) for n in range(ranks))
        own = {each: rank_env.own(each.rank, ranks, nodes, folder) for each in ids}
        return {each: {**common, **self.place.node_envs[each.node], **own[each]} for each in own}

    def prepare_for_ranks(self) -> None:
        if self.key.files.hints.starts_ranks and not self.key.ranks and not self.is_cold:
            self.starts.prepare_for_ranks(self._keeper.environment(self.place.env))

    async def open(self, task: OpenSession, limits: Limits) -> None:
        """Start pytest. Afterwards the session waits for orders, or has failed."""
        files, driver, self.files = self.key.files, self.session, task.files
        ignored = self.key.ignore_env
        inherited = rank_env.inherited(self._keeper.inherited) if self.key.ranks else self._keeper.inherited
        launches: dict[ProcessId, Launch] = {}
        canaries = []
        with contextlib.ExitStack() as sockets:
            changes = await self._environments(driver)
            envs = {each: self._keeper.environment({**self.place.env, **changes[each]}) for each in changes}
            is_warm = not (self.is_cold or self._fallbacks.cold_session)
            layers = {each: self._layer(each) for each in envs if is_warm}
            for process in list(layers)[:2]:
                self._libraries.prepare(layers[process], envs[process], ignored)
            for process, env in envs.items():
                role = "peer" if task.role == "primary" and process.rank else task.role
                own = replace(task, process=process, role=role)
                fork = Fork(own, self._context(driver), env, inherited=inherited)
                if process not in layers:
                    seed = self._libraries.hash_seed(process.rank, env)
                    host = await self.starts.host(await self._keeper.template())
                    launches[process] = host, replace(fork, new_interpreter=True, hash_seed=seed), ()
                    continue
                try:
                    libraries = await self._libraries.template(layers[process], env, ignored)
                except TooManyValues as name:
                    reason = f"torch reads {name} as it is imported, which differs from session to session"
                    self._fallbacks.cold_session = reason
                    raise Reopen from None
                canaries.append(self.starts.why_forks_fail(layers[process], libraries, env))
                ours, theirs = socket.socketpair()
                sockets.enter_context(theirs)
                start = await self.starts.start_from(libraries, process, (), env, Channel(ours))
                launches[process] = start.socket, replace(fork, start_from=start), [theirs.fileno()]
            limits = replace(limits, importing=max(limits.importing, files.import_limit))
            driver.launch(launches, limits, forks=False)
        try:
            await driver.drive()
        except TemplateLost:
            if not driver.state.stale_session:
                raise
            self._fallbacks.cold_session = driver.state.stale_session
            raise Reopen from None
        for canary in canaries:
            if broken := await canary:
                self._fallbacks.all_cold = f"after importing the libraries, {broken}"
                raise Reopen

    def _layer(self, process: ProcessId) -> Layer:
        """The libraries to fork. They have torch's compiler only where that serves further processes."""
        key, harness = self.key, bool(self.key.files.hints.harness)
        full = self.starts.layer(process.interpreter, compiler=True, harness=harness)
        if key.ranks or key.at_once or key.isolates or self._libraries.is_ready(full):
            return full
        return self.starts.layer(process.interpreter, compiler=False, harness=harness)

    def select(self, cases: Callable[[], Sequence[CaseId]]) -> None:
        """Tell pytest which tests run in the session's own process. Only the first call counts."""
        if not self._has_selected and self.session.waiting:
            self._has_selected = True
            is_primary = self.place.worker is None
            if is_primary and (header := self.collected[0].header):
                self._keeper.observer.say_once(header)
            order = requests.Select(tuple(cases()) if is_primary or self.key.isolates else None)
            for connection in self.session.connections:
                connection.send(order)

    async def become_template(self) -> None:
        """Have the session serve forks from now on, or else note in its fallbacks why it cannot."""
        if self.session.waiting and not (self.is_cold or self._fallbacks.no_forks):
            self._fallbacks.no_forks = await self._try_to_serve()

    async def _try_to_serve(self) -> str:
        """Make the session a template. Returns why that is not possible, or an empty string."""
        session = self.session
        if session.connections[0].ready:
            return ""
        if unfit := max((each.unfit for each in self.collected), default=""):
            return f"its import {unfit}"
        if any(child.running for child in session.state.children.values()):
            return "its import started other processes"
        for connection in session.connections:
            connection.send(requests.Canary(self.place.gpu))
        if broken := max(each.broken for each in await session.answers(CanaryResult, session.connections)):
            return f"after its import, {broken}"
        for connection in session.connections:
            with listen(self._socket(connection.pid)) as listener:
                connection.send(requests.Serve(), [listener.fileno()])
        await session.answers(Ready, session.connections)
        return ""

    def _socket(self, pid: int) -> str:
        return f"{self.session.inbox.address.folder}/fork-{pid}"

    async def fork_tests(self, limits: Limits, label: str) -> Driver:
        """Fork the processes for one isolated test, or for several that share them."""
        self.fork = driver = Driver(self._keeper.server, self, self._keeper.observer, label)
        context, changes = self._context(driver), await self._environments(driver)
        launches = {
            process: (self._socket(connection.pid), Fork(ForkTest(process), context, changes=own), ())
            for connection, (process, own) in zip(self.session.connections, changes.items(), strict=True)
        }
        driver.launch(launches, limits, forks=True)
        await driver.drive()
        return driver

    def note_stale_imports(self, state: State, case: CaseId) -> None:
        """A process of that test could not use what was imported ahead, so the next like it starts cold."""
        self._fallbacks.cold_session = self._fallbacks.cold_session or state.stale_session
        if state.stale_child:
            self._fallbacks.cold_ranks[case.function] = state.stale_child

    def how_it_started(self, state: State, case: CaseId, has_cold_ranks: bool) -> tuple[Start, str]:
        """The start to record for the test that has just run, and why it was not the quickest."""
        fallbacks, started = self._fallbacks, self.starts.started
        if self.is_cold or has_cold_ranks:
            reason = fallbacks.all_cold or fallbacks.cold_ranks.get(case.function, "")
            return "cold", "" if self.key.cold else reason
        if reason := state.fell_back or (started.cold and f"a process started cold: {started.cold}"):
            return "cold", reason
        no_forks = fallbacks.no_forks if self.key.isolates else ""
        if reason := started.slow or no_forks or fallbacks.cold_session:
            return "libraries" if started.warm or not fallbacks.cold_session else "cold", reason
        had_modules = (started.imported or self.fork) and all(started.imported)
        return "module" if had_modules else "libraries", ""

    def end_fork(self) -> None:
        """Forget the processes of `fork_tests`, which must have ended."""
        if self.fork:
            self.fork.close()
            self.fork = None

    async def rendezvous(self, *, new_ranks: bool) -> dict[str, str]:
        """The variable that gives launched ranks the port of an empty store."""
        env = dict(self.key.env)
        if not rank_env.uses_our_store(env):
            with socket.create_server(("127.0.0.1", 0)) as free:
                return {rank_env.PORT: env.get(rank_env.PORT) or str(free.getsockname()[1])}
        if self._store is None:
            layer = replace(self.starts.layer(0, compiler=False, harness=False), ahead=())
            whole = self._keeper.environment(self.place.env)
            parent = await self._libraries.template(layer, whole, self.key.ignore_env)
            self._store = self._keeper.fork(parent, requests.HostStores())
            await self._store.becomes_ready(ANSWER_TIMEOUT)
        if self._store.connection:
            self._store.connection.send(requests.EmptyStore(new_ranks))
        if not self._store.alive or not (store := await self._store.wait_for(StorePort, ANSWER_TIMEOUT)):
            raise TemplateLost(self._store.output()[-2000:])
        return {rank_env.PORT: str(store.port)}

    def answer(self, requested: StartRequested) -> None:
        self.starts.answer(requested)

    def is_broken(self) -> bool:
        inboxes = [part.inbox for part in (*self.starts.hosts, self.session, self._store) if part]
        for inbox in inboxes:
            self._keeper.server.drain(inbox)
        return any(each.ready and each.closed for inbox in inboxes for each in inbox.connections)

    def is_fit_for_use(self) -> bool:
        """Whether an idle slot can still run a test."""
        session = self.session
        return session.waiting and not self.is_broken() and not any(x.closed for x in session.connections)

    def has_imported(self, files: Sequence[str]) -> bool:
        """A session that an earlier run has left may lack the files of this one."""
        return self.files is None or self.files == files or set(self.files).issuperset(files)

    def leftovers(self) -> list[int]:
        """Every process below the hosts, but for templates and what their imports have started."""
        serving = {each.pid: each.ready.own_children for each in self.session.connections if each.ready}
        roots = [pid for host in self.starts.hosts if host.alive for pid in processes.children(host.pid)]
        roots += [child for pid in serving for child in processes.children(pid) if child not in serving[pid]]
        if roots := [pid for pid in roots if pid not in serving]:
            templates = self._keeper.template_pids()
            roots = [pid for pid in roots if pid not in templates]
        return processes.families(roots)

    async def close(self) -> None:
        """Kill all that is left of the slot."""
        was_broken = self.is_broken()
        for connection in self.session.connections:
            connection.ready = None
        await signals.end_processes(self.leftovers)
        self.end_fork()
        self.session.close()
        self.starts.close()
        if self._store:
            self._keeper.discard(self._store)
        if was_broken:
            await signals.end_processes(self._keeper.orphans)
