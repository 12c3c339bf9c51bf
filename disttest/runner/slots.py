"""Slots: one file's templates, serving one test at a time, so whatever is left in a slot is that test's."""

import asyncio
import os
import re
import signal
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from disttest.model.result import Attempt, Start
from disttest.model.suite import Settings, Source
from disttest.runner import rank_env, signals
from disttest.runner.templates import Env, Libraries, Template, TemplateLost, Templates
from disttest.runner.verdict import judge
from disttest.system import processes
from disttest.worker import canary
from disttest.worker.private import harness_modules
from disttest.worker.wire import Message

# No library reads these as it loads, so suites that differ only in them share one import of torch.
_LATE = ("BACKEND", "WORLD_SIZE")
_RANK_TEMPLATES = 4
_CLOSING_PATIENCE = 10.0
_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+import|import\s+([\w., ]+))", re.MULTILINE)


def import_timeout(settings: Settings) -> float:
    return settings.import_timeout or max(settings.timeout, 30.0)


@cache
def _read(path: Path) -> tuple[frozenset[str], tuple[str, ...]]:
    """The packages that the file imports and that may need torch, and its parts of torch's harness."""
    try:
        text = path.read_text(errors="replace")
    except OSError:
        return frozenset(), ()
    names = (
        name.split()[0]
        for found in _IMPORT.findall(text)
        for name in "".join(found).split(",")
        if name.strip()
    )
    light = {*sys.stdlib_module_names, "pytest", "_pytest"}
    return frozenset(name.partition(".")[0] for name in names) - light, harness_modules(text)


@dataclass(frozen=True)
class SlotKey:
    path: Path
    named: bool
    root: Path
    env: Env
    preload: tuple[str, ...]
    ignore_env: tuple[str, ...]
    world_size: int | None
    """Set where the whole file is written for launched ranks, so that its import sees their variables."""
    cold: bool

    @classmethod
    def of(cls, source: Source, settings: Settings, world_size: int | None, mask: Env = ()) -> "SlotKey":
        launched = world_size if source.settings.launch == settings.launch == "ranks" else None
        env = tuple({**dict(settings.env), **dict(mask)}.items())
        preload = settings.preload or _read(source.path)[1]
        known = (source.path, source.named, source.suite.root, env, preload, settings.ignore_env)
        return cls(*known, launched, settings.start == "cold")

    def packages(self) -> set[str]:
        files = (self.path, *(folder / "conftest.py" for folder in self.path.parents))
        return {package for file in files for package in _read(file)[0]}

    def libraries(self) -> Libraries:
        # A file that imports only the standard library forks several times faster without torch.
        return Libraries(early_env(self.env), torch=bool(self.preload or self.world_size or self.packages()))


def early_env(env: Env) -> Env:
    return tuple(sorted((name, value) for name, value in env if name not in _LATE))


@dataclass
class Way:
    """How one file's tests can start, as far as we have learnt. It only ever gets more careful."""

    start: Start = "module"
    reason: str = ""
    bare: bool = False
    """The file sets a variable that the libraries read, so it imports them itself."""
    checked: bool = False
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)

    def fall_back(self, start: Start, reason: str) -> None:
        if self.start != "cold":
            self.start, self.reason = start, reason


class Slot:
    def __init__(self, templates: Templates, key: SlotKey, way: Way, context: Message) -> None:
        self.templates = templates
        self.key = key
        self.way = way
        self.warm = way.start != "cold"
        self.bare = way.bare
        self.host = templates.new()
        self.module: Template | None = None
        self.store: Template | None = None
        self.collected: Message | None = None
        self.failure: Attempt | None = None
        """Why the module's template did not get as far as a list of tests."""
        self.import_output = ""
        self.preload_reads: dict[str, str | None] = {}
        self.context = {
            **context,
            "slot": self.host.socket,
            "slot_owner": self.host.inbox.key,
            "slot_folder": self.host.folder,
            "ignore_env": key.ignore_env,
            "canary": f"{templates.scratch}/canary{hash(key):x}",
        }

    @property
    def start(self) -> Start:
        if not self.warm:
            return "cold"
        return "module" if self.module and self.way.start == "module" else "libraries"

    async def open(self, timeout: float, *, listing: bool) -> None:
        key = self.key
        if not self.warm:
            parent = await self.templates.keeper()
        elif self.bare:
            parent = await self.templates.libraries(replace(key.libraries(), torch=False))
        else:
            parent = await self._preloaded()
        env = {**dict(key.env), "TMPDIR": self.host.folder, "DISTTEST_RUN": self.context["run"]}
        self.host.fork_from(parent, {"task": "slot", "warm": self.warm, "env": env})
        if not await self.host.wait_for("ready", 60):
            raise TemplateLost
        if self.way.start == "module":
            await self._import(timeout, listing)

    async def _preloaded(self) -> Template:
        key = self.key
        late = {name: value for name, value in key.env if name in _LATE}
        if key.world_size:
            late.update(rank_env.shared(key.world_size, dict(key.env)))
        env = tuple(late.items()) if key.preload else ()
        template = await self.templates.preloaded(key.libraries(), env, key.preload, str(key.root))
        self.preload_reads = template.heard["ready"].get("read", {})
        return template

    async def _import(self, timeout: float, listing: bool) -> None:
        key, module = self.key, self.templates.new()
        self.module = module
        env = rank_env.shared(key.world_size, dict(key.env)) if key.world_size else {}
        request = {"task": "module", "path": str(key.path), "named": key.named, "list": listing}
        per_rank = rank_env.PER_RANK if key.world_size else ()
        module.fork_from(self.host, {**request, "per_rank": per_rank, "env": env, "context": self.context})
        ready = await module.wait_for("ready", timeout)
        self.collected = module.heard.get("collected")
        if not ready and not self.collected and "per_rank" not in module.heard:
            witness, late = await module.explain(timeout)
            if witness.exit_code is None and not late:
                raise TemplateLost
            self.failure = judge([witness], Settings(), late)
        self.import_output = module.output()
        if not ready:
            self.module = None
            self.templates.discard(module)
            await signals.end_processes(self.leftovers)
        if per_rank_read := module.heard.get("per_rank"):
            advice = "without `isolation: file`, each test imports it anew"
            self.way.fall_back(
                "libraries", f"its import reads {per_rank_read['variable']}, which differs by rank; {advice}"
            )
        elif ready and module.heard["ready"]["unfit"]:
            self.way.fall_back("libraries", module.heard["ready"]["unfit"])
        elif ready and module.heard["ready"]["stale"] and key.libraries().torch:
            self.way.bare = True

    async def check(self) -> None:
        """Send a canary through the templates, once a file, and fall back past those that break forks."""
        way = self.way
        async with way.checking:
            if way.checked or not self.warm:
                return
            if self.start == "module" and self.module and (broken := await self._canary(self.module)):
                way.fall_back("libraries", f"after its import, {broken}")
            if self.start == "libraries" and (broken := await self._canary(self.host)):
                way.fall_back("cold", f"after importing the libraries, {broken}")
            way.checked = True

    async def _canary(self, parent: Template) -> str:
        bird = self.templates.new()
        try:
            bird.fork_from(parent, {"task": "canary", "env": {}, "context": self.context})
            if not await bird.wait_for("exit", canary.CPU_DEADLINE + canary.GPU_DEADLINE + 30):
                return "a fork hung"
            if "answer" not in bird.heard and bird.heard["exit"]["code"] in (None, -signal.SIGKILL):
                raise TemplateLost
            return str(bird.heard.get("answer", {"broken": "a fork crashed"})["broken"])
        finally:
            self.templates.discard(bird)

    def reads(self) -> dict[str, str | None]:
        """The variables that the module's import read, with their values."""
        return dict(self.module.heard["ready"]["read"]) if self.module else {}

    async def rendezvous_port(self, *, new_ranks: bool) -> int:
        if self.store is None:
            # The store needs torch, which a cold or bare slot lacks.
            parent = await self.templates.libraries(Libraries(early_env(self.key.env), torch=True))
            self.store = self.templates.new()
            self.store.fork_from(parent, {"task": "store"})
            await self.store.wait_for("ready", 60)
        if self.store.peer:
            self.store.peer.send({"new_ranks": new_ranks})
        if not self.store.alive or not await self.store.wait_for("store", 60):
            raise TemplateLost(self.store.output()[-2000:])
        return int(self.store.heard["store"]["port"])

    def _parts(self) -> list[Template]:
        return [template for template in (self.host, self.module, self.store) if template]

    def is_broken(self) -> bool:
        for part in self._parts():
            self.templates.hub.drain(part.inbox)
        return any(peer.ready and peer.gone for part in self._parts() for peer in part.inbox.peers)

    def leftovers(self) -> list[int]:
        """Every process below the slot but its templates, and what their imports started."""
        ready = {peer.pid: peer.ready for part in self._parts() for peer in part.inbox.peers if peer.ready}
        if not self.host.alive:
            return []
        found, queue = [], [self.host.pid]
        for template in queue:
            for pid in processes.children(template):
                if pid in ready:
                    queue.append(pid)
                elif pid not in ready[template]["residents"]:
                    found += [pid, *processes.descendants(pid)]
        return found

    def tidy(self) -> None:
        """Between tests: let go of rank templates that never got ready, and of the oldest."""
        inbox = self.host.inbox
        inbox.events.clear()
        rank_templates = inbox.peers[1:]
        for position, peer in enumerate(reversed(rank_templates)):
            peer.output.take()  # Each rank would have printed it, but it belongs to no one test.
            if not peer.ready or position >= _RANK_TEMPLATES:
                self.templates.hub.dismiss(inbox, peer)
        in_use = {peer.hello["socket"] for peer in inbox.peers[1:]}
        for name in os.listdir(self.host.folder):
            if name.startswith("ranks-") and (path := f"{self.host.folder}/{name}") not in in_use:
                os.unlink(path)

    async def close(self) -> None:
        """Let the module's pytest session finish, as its `conftest.py` may have things to stop."""
        living, pid = self.host.alive and not self.is_broken(), self.host.pid
        if self.module and self.module.alive and self.module.peer:
            self.templates.hub.hang_up(self.module.peer)
            await self.module.wait_for("exit", _CLOSING_PATIENCE)
        # A living slot kills what is below it when its line closes.
        for part in self._parts():
            part.close()
        if not living and pid:
            await signals.wait_until_gone(lambda: processes.descendants(pid), 5)
            await signals.end_processes(self.templates.strays)
        for part in self._parts():
            self.templates.discard(part)


class Pool:
    """Hands out slots, and keeps the idle ones for the next test of their file."""

    def __init__(self, templates: Templates, context: Message, idle_limit: int) -> None:
        self.templates = templates
        self.context = context
        self._idle_limit = idle_limit
        self._idle: list[Slot] = []
        self._ways: dict[SlotKey, Way] = {}
        self._warned: set[str] = set()

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.templates.observer.warn(text)

    def way(self, key: SlotKey) -> Way:
        return self._ways.setdefault(key, Way("cold") if key.cold else Way())

    def idle_keys(self) -> set[tuple[Path, int | None]]:
        return {(slot.key.path, slot.key.world_size) for slot in self._idle}

    async def acquire(self, key: SlotKey, timeout: float, *, listing: bool = False) -> Slot:
        way = self.way(key)
        while not listing and (
            slot := next((each for each in reversed(self._idle) if each.key == key), None)
        ):
            self._idle.remove(slot)
            if not slot.is_broken() and slot.warm == (way.start != "cold"):
                slot.context.update(self.context)
                return slot
            await slot.close()
        slot = Slot(self.templates, key, way, self.context)
        try:
            await slot.open(timeout, listing=listing)
        except TemplateLost:
            await slot.close()
            raise
        if slot.bare != way.bare:
            await slot.close()
            return await self.acquire(key, timeout, listing=listing)
        return slot

    async def release(self, slot: Slot) -> None:
        if slot.is_broken() or (slot.way.start == "module" and slot.module is None):
            await slot.close()
            return
        slot.tidy()
        self._idle.append(slot)
        if len(self._idle) > self._idle_limit:
            await self._idle.pop(0).close()
            self.templates.retire_idle()

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(slot.close() for slot in idle))
