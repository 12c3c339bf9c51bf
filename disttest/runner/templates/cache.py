"""The templates that slots share: the keeper, and one import of the libraries for each environment."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from disttest.hardware.accelerators import read_at_load
from disttest.model.errors import CannotRun
from disttest.protocol import requests
from disttest.protocol.launch import PACKAGE, STACKS_VARIABLE, interpreter_command
from disttest.protocol.requests import Boot, Changes, Context, Fork, Task
from disttest.protocol.wire import encode, listen
from disttest.runner import signals
from disttest.runner.attempt.process import ending
from disttest.runner.hub import Hub
from disttest.runner.logs import Logs
from disttest.runner.observer import Observer
from disttest.runner.templates.layers import Env
from disttest.runner.templates.template import Template
from disttest.system import processes
from disttest.system.folders import remove_folder

LIBRARY_TIMEOUT = 600.0  # torch from a cold network file system takes minutes.
_TRIES = 20
_DEATHS = 5
_IDLE_TEMPLATES = 8
_MAX_SCRATCH_PARENT = 50  # Socket paths end at 107 bytes, and tests make theirs below ours.
_FOR_PROGRAMS = f"{PACKAGE}/worker/launchers/programs"


@dataclass(frozen=True)
class LibrariesKey:
    env: Env
    torch: bool


@dataclass(frozen=True)
class PreloadKey:
    libraries: LibrariesKey
    env: Env
    modules: tuple[str, ...]
    root: str


class Templates:
    """Owns the run's temporary folder, the hub, the keeper and the shared templates, each started once a key.

    Every worker is below a living keeper, or is about to be ended: when a keeper dies, so do its descendants.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        observer: Observer,
        trees: Iterable[Path],
        hash_seed: str,
        open_files: int,
        *,
        lists_origins: bool = False,
        ignored_signals: tuple[int, ...] = (),
    ) -> None:
        parent = tempfile.gettempdir()
        # Short, so that `tmp_path` is no longer than under pytest.
        self.scratch = tempfile.mkdtemp(
            prefix="dt-", dir=parent if len(parent) <= _MAX_SCRATCH_PARENT else "/tmp"
        )
        self.hub = Hub(loop, self.scratch)
        self.logs = Logs(observer.logs, self.scratch, trees)
        self.observer = observer
        self.hash_seed = hash_seed
        self.lists_origins = lists_origins
        self.all: set[Template] = set()
        self.detection: Template | None = None
        """The fork that detected the machine. It lives on where it holds a GPU's driver open."""
        self._loop = loop
        self._open_files = open_files
        self._ignored_signals = ignored_signals
        self._shared: dict[Hashable, asyncio.Task[Template]] = {}
        self._sitecustomize = [_FOR_PROGRAMS]
        """The folders of ours. Each imports the next."""
        self._without_preload: set[PreloadKey] = set()
        self._keepers: list[subprocess.Popen[bytes]] = []
        self._foreign = set(processes.children(os.getpid()))
        processes.adopt_orphans()  # In case the keeper is killed.

    def add_sitecustomize(self, file: str) -> str:
        """Before any process starts. Returns the folder of the copy that every interpreter will run."""
        os.mkdir(folder := f"{self.scratch}/site")
        shutil.copyfile(file, f"{folder}/sitecustomize.py")
        self._sitecustomize.insert(0, folder)
        return folder

    def with_sitecustomize(self, env: Changes) -> Changes:
        """Keep ours on a PYTHONPATH that a manifest sets."""
        if "PYTHONPATH" not in env:
            return env
        return {**env, "PYTHONPATH": os.pathsep.join(filter(None, (*self._sitecustomize, env["PYTHONPATH"])))}

    def report_to(self, observer: Observer, trees: Iterable[Path]) -> None:
        self.observer, self.logs = observer, Logs(observer.logs, self.scratch, trees)

    def new(self) -> Template:
        template = Template(self.hub)
        self.all.add(template)
        return template

    def discard(self, template: Template) -> None:
        self.all.discard(template)
        self.hub.close(template.inbox)
        remove_folder(template.address.folder)

    def in_new_interpreter(
        self, task: Task, context: Context, env: Changes, inherited: Mapping[str, object]
    ) -> Fork:
        """Interpreters that collect share a hash seed, or parameters from a set would change their ids."""
        chosen = any("PYTHONHASHSEED" in each for each in (os.environ, inherited, env))
        return Fork(task, context, env, True, None if chosen else self.hash_seed, read_at_load())

    async def keeper(self) -> Template:
        return await self._once("keeper", self._start_keeper)

    async def libraries(self, key: LibrariesKey) -> Template:
        """For tests. Detection and stores do without torch's compiler, which doubles the import."""

        def fork(context: Context, env: Changes) -> Fork:
            return Fork(requests.Compiler(), context, env)

        def start() -> Awaitable[Template]:
            return self._start(lambda: self.base_libraries(key), fork, "importing torch")

        return await self._once(("compiler", key), start) if key.torch else await self.base_libraries(key)

    async def base_libraries(self, key: LibrariesKey) -> Template:
        def fork(context: Context, env: Changes) -> Fork:
            env = self.with_sitecustomize({**dict(key.env), **env})
            return self.in_new_interpreter(requests.Libraries(key.torch), context, env, {})

        return await self._once(key, lambda: self._start(self.keeper, fork, "importing torch and pytest"))

    async def preloaded(self, key: PreloadKey) -> Template:
        async def preload(modules: tuple[str, ...], doing: str) -> Template:
            task = requests.Preload(modules, (key.root, os.getcwd()))
            return await self._start(
                lambda: self.libraries(key.libraries),
                lambda context, env: Fork(task, context, {**dict(key.env), **env}),
                doing,
            )

        async def start() -> Template:
            await self.libraries(key.libraries)
            try:
                return await preload(key.modules, f"preloading {', '.join(key.modules)}")
            except CannotRun as error:
                self.observer.warn(f"going on without `preload`: {str(error).strip().splitlines()[-1]}")
                self._without_preload.add(key)
                return await preload((), "forking")

        return await self._once(key, start) if key.modules else await self.libraries(key.libraries)

    async def _once(self, key: Hashable, start: Callable[[], Awaitable[Template]]) -> Template:
        task = self._shared.pop(key, None)
        if task and task.done() and not task.exception() and not task.result().alive:
            task = None
        self._shared[key] = task = task or asyncio.ensure_future(start())  # The most recently used come last.
        return await asyncio.shield(task)

    @property
    def is_importing(self) -> bool:
        """A shared template is still starting."""
        return not all(task.done() for task in self._shared.values())

    async def keep_only_shared(self, may_stay: Callable[[int], bool]) -> None:
        """End all other processes and remove their files. `may_stay` gets the pid of each `preload`."""
        ready = {
            key: task.result()
            for key, task in self._shared.items()
            if task.done() and not task.cancelled() and not task.exception() and task.result().alive
        }
        kept = {
            key: template
            for key, template in ready.items()
            if not isinstance(key, PreloadKey)
            or (key not in self._without_preload and may_stay(template.pid))
        }
        self._shared = {key: self._shared[key] for key in kept}
        self._without_preload.clear()
        self.all = set(kept.values())
        if self.detection and self.detection.line and not self.detection.line.gone:
            self.all.add(self.detection)
        self.hub.close_all(but=[template.inbox for template in self.all])
        spared = {template.pid for template in self.all}
        for line in filter(None, (template.line for template in self.all)):
            residents = line.ready.residents if line.ready else ()
            spared.update(member for pid in residents for member in (pid, *processes.descendants(pid)))

        def others() -> list[int]:
            return [
                pid for pid in self._living_below(set(processes.children(os.getpid()))) if pid not in spared
            ]

        # Each slot ends what is below it when its line closes.
        await signals.wait_until_gone(others, 2)
        await signals.end_processes(others)
        self.logs.put_in_place()
        folders = {*self._sitecustomize, *(template.address.folder for template in self.all)}
        for entry in list(os.scandir(self.scratch)):
            if entry.is_file():
                os.unlink(entry.path)
            elif entry.is_dir() and entry.path not in folders:
                remove_folder(entry.path)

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
        self, parent: Callable[[], Awaitable[Template]], fork: Callable[[Context, Changes], Fork], doing: str
    ) -> Template:
        deaths = 0
        for _ in range(_TRIES):
            source = await parent()
            template = self.new()
            template.fork_from(source, fork(Context(template.address), {"TMPDIR": template.address.folder}))
            if await template.becomes_ready(LIBRARY_TIMEOUT):
                return template
            failure, output = await template.explain(LIBRARY_TIMEOUT), template.output()
            deaths += template.exit_code is not None
            if not template.ended or template.exit_code not in (None, -signal.SIGKILL) or deaths == _DEATHS:
                break
            self.discard(template)
            await asyncio.sleep(0.05)  # If it was its parent that died, let us hear of that first.
        cause = f"the process {ending(template.exit_code)}" if template.ended else failure.message
        details = failure.details if "\n" in failure.details else ""
        raise CannotRun(f"{doing} failed: {cause}\n{details}\n{output[-3000:]}".strip())

    async def _start_keeper(self) -> Template:
        return await self._ready_keeper(self._launch_keeper())

    def _launch_keeper(self) -> Template:
        template = self.new()
        task = requests.Keeper(self.scratch, self._open_files, self.logs.move, self._ignored_signals)
        env = {**os.environ, **self.with_sitecustomize({"PYTHONPATH": os.environ.get("PYTHONPATH")})}
        with (
            listen(template.socket) as listener,
            tempfile.TemporaryFile("w+", dir=template.address.folder) as file,
        ):
            file.write(encode(Boot(Fork(task, Context(template.address)), (listener.fileno(),))))
            file.seek(0)
            # In a session of its own: Ctrl-C, and a kill of our process group, are for us alone.
            keeper = subprocess.Popen(
                interpreter_command(file.fileno()),
                pass_fds=[listener.fileno(), file.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                env={
                    name: value
                    for name, value in env.items()
                    if value is not None and name != STACKS_VARIABLE
                },
            )
        self._keepers.append(keeper)
        return template

    async def _ready_keeper(self, template: Template) -> Template:
        keeper = self._keepers[-1]
        while not await template.becomes_ready(1.0):
            if keeper.poll() == -signal.SIGKILL:
                return await self._start_keeper()
            if keeper.poll() is not None:
                raise CannotRun(f"cannot start a worker: it {ending(keeper.returncode)}")
        template.inbox.on_gone = self._replace_keeper
        return template

    def _replace_keeper(self) -> None:
        """At once, and not when the next one is needed: we may be killed at any time."""
        self._keepers[-1].kill()
        self._keepers[-1].wait()
        self._kill_orphans()
        template = self._launch_keeper()

        async def replace() -> Template:
            while self._kill_orphans():
                await asyncio.sleep(0.005)
            return await self._ready_keeper(template)

        # Those that are still starting find their parent gone, and try again.
        self._shared = {key: task for key, task in self._shared.items() if not task.done()}
        self._shared["keeper"] = self._loop.create_task(replace())

    def _kill_orphans(self) -> bool:
        """Nothing would end a dead keeper's descendants after us. Parents go first, and report no exits."""
        orphans = self._living_below(set(processes.children(os.getpid())) - {self._keepers[-1].pid})
        processes.send_signal(orphans, signal.SIGKILL)
        return bool(orphans)

    def _living_below(self, roots: set[int]) -> list[int]:
        family = (member for pid in roots - self._foreign for member in (pid, *processes.descendants(pid)))
        return [pid for pid in family if processes.state(pid) not in ("", "Z")]

    def strays(self) -> list[int]:
        """What a dead slot left behind, now adopted by the keeper."""
        orphans = {
            pid for keeper in self._keepers if keeper.poll() is None for pid in processes.children(keeper.pid)
        }
        return self._living_below(
            orphans - {pid for template in self.all for pid in template.possible_pids()}
        )

    async def end_strays(self) -> None:
        await signals.end_processes(self.strays)

    def wake_stopped(self) -> None:
        """A stopped template would neither fork nor report exits, and an innocent test would time out."""
        processes.send_signal(
            (pid for pid in self.hub.templates() if processes.state(pid) == "T"), signal.SIGCONT
        )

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
        with contextlib.suppress(CannotRun):
            self.logs.put_in_place()
        remove_folder(self.scratch)
