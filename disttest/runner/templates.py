"""The templates that slots share: the keeper, and one import of the libraries for each environment."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from disttest.model.errors import CannotRun
from disttest.model.suite import Settings
from disttest.runner import signals
from disttest.runner.hub import Event, Hub, Inbox, Peer
from disttest.runner.observer import Observer
from disttest.runner.verdict import Witness, ending, judge
from disttest.system import processes
from disttest.worker.agent import stack_file
from disttest.worker.forking import interpreter_command
from disttest.worker.main import remove_folder
from disttest.worker.wire import Message, listen

Env = tuple[tuple[str, str | None], ...]

LIBRARY_TIMEOUT = 600.0  # torch from a cold network file system takes minutes.
_TRIES = 20
_DEATHS = 5
_IDLE_TEMPLATES = 8
_MAX_SCRATCH_PARENT = 50  # Socket paths end at 107 bytes, and tests make theirs below ours.


class TemplateLost(Exception):
    """A template died under us. Whatever depended on it starts over."""


class Template:
    def __init__(self, hub: Hub, scratch: str) -> None:
        self.inbox: Inbox = hub.open()
        self.folder = f"{scratch}/{self.inbox.key}"
        self.socket = f"{self.folder}/fork"
        self.pid = 0
        self.peer: Peer | None = None
        self.phase = "import"
        self.heard: dict[str, Message] = {}
        """The last event of each kind, up to `ready`."""
        self._hub = hub
        self._parent = 0
        self._elders: set[int] = set()
        os.mkdir(self.folder)

    @property
    def alive(self) -> bool:
        return self.peer is not None and self.peer.ready is not None and not self.peer.gone

    def context(self) -> Message:
        return {"hub": self._hub.path, "owner": self.inbox.key, "folder": self.folder}

    def fork_from(self, parent: "Template", request: Message) -> None:
        context = {**request.get("context", {}), **self.context()}
        self._parent, self._elders = parent.pid, set(processes.children(parent.pid))
        with listen(self.socket) as listener:
            self._hub.fork(parent.socket, {**request, "context": context}, self.inbox, [listener.fileno()])

    def possible_pids(self) -> set[int]:
        """Until its parent has told us its pid, it may be any new child of that parent."""
        self._hub.drain(self.inbox)
        if self.inbox.peers:
            return set() if self.inbox.peers[0].gone else {self.inbox.peers[0].pid}
        heard = {**self.heard, **{event.kind: event.facts for event in self.inbox.events}}
        if "forked" in heard:
            return {heard["forked"]["pid"]}
        if "exit" in heard or not self._parent:
            return set()
        return set(processes.children(self._parent)) - self._elders

    async def wait_for(self, kind: str, timeout: float) -> bool:
        """False where it ends or the time passes first."""
        deadline = time.monotonic() + timeout
        self.heard.pop(kind, None)
        while kind not in self.heard:
            event = await self.inbox.next(deadline)
            if event is None:
                return False
            self._note(event)
            if event.kind == "exit":
                self._hub.drain(self.inbox)
                while self.inbox.events:
                    self._note(self.inbox.events.popleft())
                return kind in self.heard
        return True

    def _note(self, event: Event) -> None:
        self.heard[event.kind] = event.facts
        if event.kind in ("forked", "hello"):
            self.pid = event.facts["pid"]
        if event.kind == "phase":
            self.phase = event.facts["phase"]
        self.peer = self.peer or event.peer

    async def explain(self, timeout: float) -> tuple[Witness, str]:
        """Its part in a failure to start, and the deadline that passed, if any."""
        witness = Witness("main", launched=True, phase=self.phase)
        dump = stack_file(self.folder, self.pid)
        if "exit" in self.heard:
            witness.exit_code, witness.crash_dump = self.heard["exit"]["code"], signals.read_dump(dump)
            return witness, ""
        witness.stack = (await signals.take_stacks({self.pid: dump})).get(self.pid) if self.pid else None
        return witness, f"timed out after {timeout:g} s in {self.phase}"

    def output(self) -> str:
        self._hub.drain(self.inbox)
        return self.peer.output.take() if self.peer else ""

    def close(self) -> None:
        self._hub.close(self.inbox)


@dataclass(frozen=True)
class Libraries:
    env: Env
    torch: bool


class Templates:
    def __init__(self, loop: asyncio.AbstractEventLoop, observer: Observer) -> None:
        parent = tempfile.gettempdir()
        self.scratch = tempfile.mkdtemp(
            prefix="disttest-", dir=parent if len(parent) <= _MAX_SCRATCH_PARENT else "/tmp"
        )
        self.hub = Hub(loop, f"{self.scratch}/hub")
        self.observer = observer
        self._loop = loop
        self.all: set[Template] = set()
        self._shared: dict[Hashable, asyncio.Task[Template]] = {}
        self._keepers: list[subprocess.Popen[bytes]] = []
        self._foreign = set(processes.children(os.getpid()))
        processes.adopt_orphans()  # In case the keeper is killed.

    def new(self) -> Template:
        template = Template(self.hub, self.scratch)
        self.all.add(template)
        return template

    def discard(self, template: Template) -> None:
        self.all.discard(template)
        template.close()
        remove_folder(template.folder)

    async def keeper(self) -> Template:
        return await self._once("keeper", self._start_keeper)

    async def libraries(self, key: Libraries) -> Template:
        async def start() -> Template:
            request = {"task": "libraries", "fresh": True, "torch": key.torch, "env": dict(key.env)}
            return await self._start(self.keeper, request, "importing torch and pytest")

        return await self._once(key, start)

    async def preloaded(self, key: Libraries, env: Env, modules: tuple[str, ...], root: str) -> Template:
        async def start() -> Template:
            request = {"task": "preload", "env": dict(env), "modules": modules, "paths": [root, os.getcwd()]}
            await self.libraries(key)
            try:
                return await self._start(
                    lambda: self.libraries(key), request, f"preloading {', '.join(modules)}"
                )
            except CannotRun as error:
                self.observer.warn(f"going on without `preload`: {str(error).strip().splitlines()[-1]}")
                return await self._start(lambda: self.libraries(key), {**request, "modules": []}, "forking")

        if not env and not modules:
            return await self.libraries(key)
        return await self._once((key, env, modules, root), start)

    async def _once(self, key: Hashable, start: Callable[[], Awaitable[Template]]) -> Template:
        task = self._shared.pop(key, None)
        if task and task.done() and not task.exception() and not task.result().alive:
            task = None
        self._shared[key] = task = task or asyncio.ensure_future(start())  # The most recently used come last.
        return await asyncio.shield(task)

    def retire_idle(self) -> None:
        """Many device masks mean many imports of torch; keep the memory of only the latest."""
        done = {
            key: task.result() for key, task in self._shared.items() if task.done() and not task.exception()
        }
        idle = [
            key for key, template in done.items() if key != "keeper" and not processes.children(template.pid)
        ]
        for key in idle[:-_IDLE_TEMPLATES]:
            del self._shared[key]
            self.discard(done[key])

    async def _start(
        self, parent: Callable[[], Awaitable[Template]], request: Message, doing: str
    ) -> Template:
        deaths = 0
        for _ in range(_TRIES):
            source = await parent()
            template = self.new()
            template.fork_from(source, {**request, "env": {**request["env"], "TMPDIR": template.folder}})
            if await template.wait_for("ready", LIBRARY_TIMEOUT):
                return template
            witness, timeout = await template.explain(LIBRARY_TIMEOUT)
            deaths += witness.exit_code is not None
            if timeout or witness.exit_code not in (None, -signal.SIGKILL) or deaths == _DEATHS:
                break
            self.discard(template)
            await asyncio.sleep(0.05)  # If it was its parent that died, let us hear of that first.
        failure = judge([witness], Settings(), timeout)
        cause = timeout or f"the process {ending(witness.exit_code)}"
        details = failure.details if timeout or witness.crash_dump else ""
        raise CannotRun(f"{doing} failed: {cause}\n{details}\n{template.output()[-3000:]}".strip())

    async def _start_keeper(self) -> Template:
        template = self.new()
        with listen(template.socket) as listener, tempfile.TemporaryFile(dir=template.folder) as file:
            fds = [listener.fileno()]
            request = {"task": "keeper", "context": template.context(), "scratch": self.scratch, "fds": fds}
            file.write(json.dumps(request).encode())
            file.seek(0)
            # In a session of its own: Ctrl-C, and a kill of our process group, are for us alone.
            keeper = subprocess.Popen(
                interpreter_command(file.fileno()),
                pass_fds=[*fds, file.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._keepers.append(keeper)
        while not await template.wait_for("ready", 1.0):
            if keeper.poll() == -signal.SIGKILL:
                return await self._start_keeper()
            if keeper.poll() is not None:
                raise CannotRun(f"cannot start a worker: it {ending(keeper.returncode)}")
        # At once, and not when the next one is needed: we may be killed at any time.
        template.inbox.on_gone = self._replace_keeper
        return template

    def _replace_keeper(self) -> None:
        self._shared["keeper"] = self._loop.create_task(self._start_keeper())

    def strays(self) -> list[int]:
        """What a dead slot left behind, now adopted by the keeper or by us."""
        keepers = [keeper.pid for keeper in self._keepers if keeper.poll() is None]
        adopters = keepers if len(keepers) == len(self._keepers) else [*keepers, os.getpid()]
        orphans = {pid for adopter in adopters for pid in processes.children(adopter)} - {*keepers}
        orphans -= {pid for template in self.all for pid in template.possible_pids()}
        family = (member for pid in orphans - self._foreign for member in (pid, *processes.descendants(pid)))
        return [pid for pid in family if processes.state(pid) != "Z"]

    def wake_stopped(self) -> None:
        """A stopped template would neither fork nor report exits, and an innocent test would time out."""
        for template in self.all:
            pids = {peer.pid for peer in template.inbox.peers if peer.ready and not peer.gone}
            processes.send_signal((pid for pid in pids if processes.state(pid) == "T"), signal.SIGCONT)

    def close(self) -> None:
        """The keeper ends everything below it when its line closes."""
        self.hub.shut()
        for keeper in self._keepers:
            keeper.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                keeper.wait(90)
        if any(keeper.returncode for keeper in self._keepers):
            processes.end_descendants(spared=self._foreign)
        processes.adopt_orphans(False)
        remove_folder(self.scratch)
