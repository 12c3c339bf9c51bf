"""Our hold on its templates, and on the keeper above them, which leaves nothing of a run behind."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

from disttest.core.errors import CannotRun
from disttest.core.result import Attempt
from disttest.core.suite import Settings
from disttest.runner.attempt import diagnosis
from disttest.runner.attempt.driver import NATIVE_ON_INTERRUPT
from disttest.runner.attempt.hangs import Sighting, describe_hang
from disttest.runner.attempt.observations import Observations, Process, ending
from disttest.runner.attempt.verdict import judge
from disttest.runner.observer import Observer
from disttest.runner.processes import signals
from disttest.runner.processes.output import Logs
from disttest.runner.processes.server import Connection, Message, Received, Replied, Server
from disttest.runner.protocol import file_notes
from disttest.runner.protocol.edited_files import TRACE, VARIABLE, EditedFiles
from disttest.runner.protocol.events import Event, Hello, Ready
from disttest.runner.protocol.names import (
    MAIN,
    SITECUSTOMIZE_FOLDER,
    STACKS_VARIABLE,
    WORKER,
    ProcessId,
    interpreter_command,
    server_socket,
    stack_file,
    template_socket,
)
from disttest.runner.protocol.requests import BeKeeper, Boot, Changes, Context, Exited, Fork, Forked, Task
from disttest.runner.protocol.wire import encode, listen
from disttest.runner.system import processes
from disttest.runner.system.folders import make_scratch, remove_folder
from disttest.runner.system.inheritance import Inherited

_Event = TypeVar("_Event", bound=Event)
_LIBRARIES = ProcessId.other("the importing process")


class Template:
    """A template, or another process that only answers. The first connection in its inbox is its own."""

    def __init__(self, server: Server) -> None:
        self.inbox = server.open()
        self.address = self.inbox.address
        self.socket = template_socket(self.address.folder)
        self.pid = 0
        self.ended = False
        self.exit_code: int | None = None
        """None while it runs, and where it ended because its parent did."""
        self.is_awaited = False
        """The run cannot go on until it has imported, or answered."""
        self._server = server
        self._parent = 0
        self._earlier_children: set[int] = set()

    @property
    def connection(self) -> Connection | None:
        return self.inbox.connections[0] if self.inbox.connections else None

    @property
    def ready(self) -> Ready:
        """What it said once it had imported. Until then, this is blank."""
        return (self.connection and self.connection.ready) or Ready()

    @property
    def alive(self) -> bool:
        own = self.connection
        return bool(own and own.ready and not own.ready.unfit and not own.closed)

    def fork_from(self, parent: "Template", fork: Fork) -> None:
        self._parent, self._earlier_children = parent.pid, set(processes.children(parent.pid))
        with listen(self.socket) as listener:
            self._server.fork(parent.socket, fork, MAIN, self.inbox, [listener.fileno()])

    def possible_pids(self) -> set[int]:
        """The pids that may be this template's. Until we are told, that is any new child of its parent."""
        if not self.connection:
            self._server.drain(self.inbox)
        if self.connection:
            return set() if self.connection.closed else {self.connection.pid}
        for message in self.inbox.messages:
            self._note(message)
        if self.ended or not self._parent:
            return set()
        return {self.pid} if self.pid else set(processes.children(self._parent)) - self._earlier_children

    async def wait_for(self, kind: type[_Event], timeout: float) -> _Event | None:
        """The next event of that kind, or None if the process ends or the time passes first."""
        deadline, self.is_awaited = time.monotonic() + timeout, True
        while (self.inbox.messages or not self.ended) and (message := await self.inbox.next(deadline)):
            self._note(message)
            if isinstance(message, Received) and isinstance(message.event, kind):
                self.is_awaited = False
                return message.event
        return None

    async def becomes_ready(self, timeout: float) -> bool:
        return await self.wait_for(Ready, timeout) is not None

    def _note(self, message: Message) -> None:
        match message:
            case Replied(_, Forked(pid)) | Received(pid, Hello()):
                self.pid = self.pid or pid
            case Replied(_, reply):
                self.ended, self.exit_code = True, reply.code if isinstance(reply, Exited) else None

    async def explain(self, timeout: float) -> Attempt:
        """Why it did not become ready in that time."""
        process = Process(MAIN, self.pid, launched=True, exit_code=self.exit_code)
        dump = stack_file(self.address.folder, self.pid)
        if self.ended:
            process.crash_dump = diagnosis.read_dump(dump)
            return judge([process], Settings())
        process.stack = (await diagnosis.take_stacks({self.pid: dump})).get(self.pid) if self.pid else None
        return judge([process], Settings(), f"timed out after {timeout:g} s in import")

    async def look(self, *, native: bool, is_last: bool) -> Sighting | None:
        """Where it is, if the run waits for it. Only the last look may disturb it."""
        if not (self.is_awaited and self.connection and not self.connection.closed):
            return None
        pid = self.connection.pid
        known = Observations({_LIBRARIES: Process(_LIBRARIES, pid, launched=True)})
        if is_last:
            await diagnosis.examine(known, self.inbox, [pid], lambda: None, native_for=NATIVE_ON_INTERRUPT)
        else:
            await diagnosis.glance(known, self.inbox, [pid], with_native=native)
        where, evidence = describe_hang(known.processes)
        return Sighting("the imports ahead of the tests", where, evidence) if where else None

    def output(self) -> str:
        self._server.drain(self.inbox)
        return self.connection.output.take() if self.connection else ""


class Keeper:
    """Owns the run's temporary folder, the server, the keeper's process and the handles of all templates.

    Every worker is below a living keeper, or is about to be ended: when a keeper dies, so do its descendants.

    `listener` is given by the user's own pytest, which has made the folder and the server's socket in it.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, inherited: Inherited, listener: socket.socket | None = None
    ) -> None:
        self._serves_pytest = listener is not None
        self.scratch = os.path.dirname(listener.getsockname()) if listener else make_scratch()
        self.server = Server(loop, listener or listen(server_socket(self.scratch)))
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

    def note_files(self) -> Path:
        """Have every interpreter started from now on note the files that it uses, in the returned file."""
        os.mkdir(folder := f"{self.scratch}/site")
        shutil.copyfile(f"{WORKER}/compat/watching.py", f"{folder}/sitecustomize.py")
        shutil.copyfile(file_notes.__file__, f"{folder}/disttest_file_notes.py")
        self._sitecustomize.insert(0, folder)
        (notes := Path(folder, file_notes.NOTES)).touch()
        return notes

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

    def fork(self, parent: Template, task: Task, **how: Any) -> Template:
        """Ask `parent` for a fork that does the task. `how` has further fields of `Fork`."""
        template = self.new()
        template.fork_from(parent, Fork(task, Context(template.address), **how))
        return template

    def discard(self, template: Template) -> None:
        self.all.discard(template)
        self.server.close(template.inbox)
        remove_folder(template.address.folder)

    async def template(self) -> Template:
        """The keeper as a template, whose forks become new interpreters."""
        if self._template is None:
            self._template = self._loop.create_task(self._ready_keeper(self._launch_keeper()))
        return await asyncio.shield(self._template)

    def template_pids(self) -> set[int]:
        return {pid for template in self.all for pid in template.possible_pids()}

    async def keep_only(self, kept: Collection[Template]) -> None:
        """End all other processes and remove their files."""
        self.all = {*kept, await self.template()}
        self.server.close_all(but=[template.inbox for template in self.all])
        own_children = (pid for template in self.all for pid in template.ready.own_children)
        spared = {*self.template_pids(), *processes.families(own_children)}
        await signals.end_processes(lambda: self._alive_below(processes.children(os.getpid()), spared))
        self.logs.put_in_place()
        folders = {*self._sitecustomize, *(template.address.folder for template in self.all)}
        for entry in list(os.scandir(self.scratch)):
            if entry.is_file():
                os.unlink(entry.path)
            elif entry.is_dir() and entry.path not in folders:
                remove_folder(entry.path)

    def _launch_keeper(self) -> Template:
        template = self.new()
        task = BeKeeper(self.scratch, self.logs.move)
        with (
            listen(template.socket) as listener,
            tempfile.TemporaryFile("w+", dir=template.address.folder) as file,
        ):
            file.write(encode(Boot(Fork(task, Context(template.address)), (listener.fileno(),))))
            file.seek(0)
            # It gets its own session, so that Ctrl-C or a kill of our process group does not reach it.
            # Under pytest, our group is apart already, and ranks must be able to join pytest's.
            keeper = subprocess.Popen(
                interpreter_command(file.fileno()),
                pass_fds=[listener.fileno(), file.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=not self._serves_pytest,
                env=self.environment({}),
            )
        self._keepers.append(keeper)
        return template

    async def _ready_keeper(self, template: Template) -> Template:
        keeper = self._keepers[-1]
        while not await template.becomes_ready(1.0):
            if keeper.poll() == -signal.SIGKILL:
                return await self._ready_keeper(self._launch_keeper())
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
