"""The keeper: the root of all workers, which ends them and removes our files however the run ends."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from disttest.core.errors import CannotRun
from disttest.runner.attempt.process import ending
from disttest.runner.observer import Observer
from disttest.runner.processes import signals
from disttest.runner.processes.output import Logs
from disttest.runner.processes.server import Server
from disttest.runner.protocol import requests
from disttest.runner.protocol.edited_files import TRACE, VARIABLE, EditedFiles
from disttest.runner.protocol.launch import SITECUSTOMIZE_FOLDER, STACKS_VARIABLE, interpreter_command
from disttest.runner.protocol.requests import Boot, Changes, Context, Fork
from disttest.runner.protocol.wire import encode, listen
from disttest.runner.system import processes
from disttest.runner.system.folders import remove_folder
from disttest.runner.system.inheritance import Inherited
from disttest.runner.templates.template import Template

_MAX_SCRATCH_PARENT = 60  # A socket's path has at most 107 bytes.


class Keeper:
    """Owns the run's temporary folder, the server, the keeper's process and the handles of all templates.

    Every worker is below a living keeper, or is about to be ended: when a keeper dies, so do its descendants.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, inherited: Inherited) -> None:
        is_short = len(tempfile.gettempdir()) <= _MAX_SCRATCH_PARENT
        self.scratch = tempfile.mkdtemp(prefix="dt-", dir=None if is_short else "/tmp")
        self.server = Server(loop, self.scratch)
        self.report_to(Observer(), ())
        self.inherited = inherited
        """What a program would have had from this process, before the run changed its limits and signals."""
        self.all: set[Template] = set()
        self._loop = loop
        self._template: asyncio.Task[Template] | None = None
        self._sitecustomize = [SITECUSTOMIZE_FOLDER]
        """The folders of our `sitecustomize` modules, each of which imports the next."""
        self._variables: dict[str, str | None] = {STACKS_VARIABLE: None}
        """Our changes to the environment of every worker."""
        self._keepers: list[subprocess.Popen[bytes]] = []
        self._foreign = set(processes.children(os.getpid()))
        processes.adopt_orphans()  # In case the keeper is killed.

    def add_sitecustomize(self, file: str) -> str:
        """Have every interpreter started from now on run a copy of `file`. Returns the copy's folder."""
        os.mkdir(folder := f"{self.scratch}/site")
        shutil.copyfile(file, f"{folder}/sitecustomize.py")
        self._sitecustomize.insert(0, folder)
        return folder

    def add_edited_files(self, edited: EditedFiles) -> None:
        """Have every interpreter started from now on import these texts."""
        path = self._variables[VARIABLE] = f"{self.scratch}/edited.json"
        Path(path).write_text(json.dumps([edited.texts, TRACE if edited.traces else ""]), encoding="utf-8")

    def environment(self, changes: Changes) -> dict[str, str]:
        """Our environment with those changes, and with our `sitecustomize` first on PYTHONPATH."""
        env = {**os.environ, **self._variables, **changes}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (*self._sitecustomize, env.get("PYTHONPATH"))))
        return {name: value for name, value in env.items() if value is not None}

    def report_to(self, observer: Observer, trees: Iterable[Path]) -> None:
        self.observer, self.logs = observer, Logs(observer.logs, self.scratch, trees)

    def new(self) -> Template:
        template = Template(self.server)
        self.all.add(template)
        return template

    def discard(self, template: Template) -> None:
        self.all.discard(template)
        self.server.close(template.inbox)
        remove_folder(template.address.folder)

    async def template(self) -> Template:
        """The keeper as a template, whose forks become new interpreters."""
        if self._template is None:
            self._template = self._loop.create_task(self._start_keeper())
        return await asyncio.shield(self._template)

    def template_pids(self) -> set[int]:
        return {pid for template in self.all for pid in template.possible_pids()}

    async def keep_only(self, kept: Collection[Template]) -> None:
        """End all other processes and remove their files."""
        self.all = {*kept, await self.template()}
        self.server.close_all(but=[template.inbox for template in self.all])
        spared = self.template_pids()
        for connection in filter(None, (template.connection for template in self.all)):
            own_children = connection.ready.own_children if connection.ready else ()
            spared.update(processes.families(own_children))
        await signals.end_processes(lambda: self._alive_below(processes.children(os.getpid()), spared))
        self.logs.put_in_place()
        folders = {*self._sitecustomize, *(template.address.folder for template in self.all)}
        for entry in list(os.scandir(self.scratch)):
            if entry.is_file():
                os.unlink(entry.path)
            elif entry.is_dir() and entry.path not in folders:
                remove_folder(entry.path)

    async def _start_keeper(self) -> Template:
        return await self._ready_keeper(self._launch_keeper())

    def _launch_keeper(self) -> Template:
        template = self.new()
        task = requests.BeKeeper(self.scratch, self.logs.move)
        with (
            listen(template.socket) as listener,
            tempfile.TemporaryFile("w+", dir=template.address.folder) as file,
        ):
            file.write(encode(Boot(Fork(task, Context(template.address)), (listener.fileno(),))))
            file.seek(0)
            # It gets its own session, so that Ctrl-C or a kill of our process group does not reach it.
            keeper = subprocess.Popen(
                interpreter_command(file.fileno()),
                pass_fds=[listener.fileno(), file.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                env=self.environment({}),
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
        template.inbox.on_close = self._replace_keeper
        return template

    def _replace_keeper(self) -> None:
        """Replace a dead keeper at once. If we were killed without one, workers would be left."""
        self._keepers[-1].kill()
        self._keepers[-1].wait()
        self._kill_orphans()
        template = self._launch_keeper()

        async def replace() -> Template:
            while self._kill_orphans():
                await asyncio.sleep(0.005)
            return await self._ready_keeper(template)

        self._template = self._loop.create_task(replace())

    def _kill_orphans(self) -> bool:
        """Kill a dead keeper's descendants, parents first so that they report no exits. True if any lived."""
        orphans = self._alive_below(set(processes.children(os.getpid())) - {self._keepers[-1].pid})
        processes.send_signal(orphans, signal.SIGKILL)
        return bool(orphans)

    def _alive_below(self, roots: Iterable[int], spared: Collection[int] = ()) -> list[int]:
        family = processes.families({*roots} - self._foreign)
        return [pid for pid in family if pid not in spared and processes.is_alive(pid)]

    def orphans(self) -> list[int]:
        """The processes that a dead slot has left behind, which the keeper has adopted."""
        keepers = (keeper.pid for keeper in self._keepers if keeper.poll() is None)
        orphans, spared = {pid for each in keepers for pid in processes.children(each)}, self.template_pids()
        return self._alive_below(orphans - spared, spared)

    def close(self) -> None:
        """Hang up on the keeper, which then ends everything below it, and wait for that."""
        self.server.shut()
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
