"""multiprocessing's spawn, served by forks of a pristine template.

A rank never forks from the test's own process, which may have used the GPU or changed its globals. It comes
from a *rank template*, which has imported just what unpickling the rank imports, and no `conftest.py`.
"""

import atexit
import contextlib
import hashlib
import importlib
import io
import multiprocessing.connection
import multiprocessing.context
import os
import sys
import threading
import types
from collections.abc import Iterator
from multiprocessing import popen_fork, popen_spawn_posix, reduction, resource_tracker, spawn, util
from typing import Any, NoReturn

from disttest.system import processes
from disttest.worker import canary, forking, imports, lingering
from disttest.worker.agent import agent
from disttest.worker.exiting import disown_exit_handlers, leave
from disttest.worker.wire import MAX_FDS, Channel, Message, listen

_inherited_fds: list[int] = []
_library_modules: set[str] = set()


def install() -> int | None:
    """In a slot, whose forks then all spawn warm. Returns the pipe that keeps its resource tracker alive."""
    _library_modules.update(sys.modules)
    multiprocessing.context.SpawnProcess._Popen = staticmethod(_Popen)  # type: ignore[assignment, method-assign]
    # One tracker for the slot, since starting one for every test costs an interpreter.
    return resource_tracker.getfd()


class _InheritedFd:
    def __init__(self, index: int) -> None:
        self.index = index

    def detach(self) -> int:
        return _inherited_fds[self.index]


class _Pickler(reduction.ForkingPickler):
    """Notes the modules that unpickling will import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and value.__module__ not in _library_modules:
            self.modules[value.__module__] = None
        return NotImplemented


class _WarmPopen(popen_fork.Popen):
    method = "spawn"
    DupFd = _InheritedFd

    def __init__(self, process: Any) -> None:
        self._fds: list[int] = []
        self._lock = threading.Lock()
        super().__init__(process)

    def duplicate_for_child(self, fd: int) -> int:
        self._fds.append(fd)
        return len(self._fds) - 1

    def _launch(self, process: Any) -> None:
        pickled = io.BytesIO()
        pickler = _Pickler(pickled)
        multiprocessing.context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            reduction.dump(spawn.get_preparation_data(process.name), pickled)
            pickler.dump(process)
        finally:
            multiprocessing.context.set_spawning_popen(None)
        if len(self._fds) > MAX_FDS - 4:
            raise _NoTemplate("it inherits too many file descriptors")
        data, into_data = os.pipe()
        request = {"task": "rank", "environment": dict(os.environ), "group": os.getpgrp()}
        try:
            self._channel, self.pid = _fork_rank(request, [data, 1, 2, *self._fds], list(pickler.modules))
        except BaseException:
            os.close(into_data)
            raise
        finally:
            os.close(data)
        # The template writes the exit code there, so it turns readable when the rank ends.
        self.sentinel = self._channel.fileno()
        self.finalizer = util.Finalize(self, _close, (self._channel, into_data))
        with open(into_data, "wb", closefd=False) as file:
            file.write(pickled.getbuffer())

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        if self.returncode is None:
            if flag != os.WNOHANG:
                multiprocessing.connection.wait([self.sentinel])
            with self._lock:
                if self.returncode is None and (reply := self._channel.receive(wait=False)):
                    self.returncode = reply["exit"]
                elif self.returncode is None and self._channel.ended:
                    self.returncode = 255  # The template died; the runner sees that too, and starts over.
        return self.returncode

    def _send_signal(self, number: int) -> None:
        # The template reaps the rank, after which its pid could be anyone's.
        if self.poll() is None:
            processes.send_signal([self.pid], number)


def _close(channel: Channel, fd: int) -> None:
    channel.close()
    os.close(fd)


class _NoTemplate(Exception):
    pass


def _Popen(process: Any) -> popen_fork.Popen:
    if agent.context.get("in_test"):
        try:
            return _WarmPopen(process)
        except _NoTemplate as error:
            agent.tell("fell_back", start="cold", reason=f"a rank started cold: {error}")
    return popen_spawn_posix.Popen(process)


def _fork_rank(request: Message, fds: list[int], modules: list[str]) -> tuple[Channel, int]:
    context = agent.context
    stale = imports.changed_for_libraries(os.environ, context["ignore_env"])
    key = repr((modules, sys.path, os.getcwd(), [(name, os.environ.get(name)) for name in stale]))
    path = f"{context['slot_folder']}/ranks-{hashlib.blake2s(key.encode(), digest_size=5).hexdigest()}"
    try:
        if not os.path.exists(path):
            _start_rank_template(path, modules, fresh=bool(stale))
        return _ask(path, request, fds)
    except _NoTemplate as error:
        if stale:
            raise _NoTemplate(f"the test changed {', '.join(stale)}, and {error}") from None
        agent.tell("fell_back", start="libraries", reason=f"ranks imported the test module anew: {error}")
    return _ask(context["slot"], request, fds)


def _ask(path: str, request: Message, fds: list[int]) -> tuple[Channel, int]:
    try:
        channel = Channel.connect(path)
    except OSError:
        raise _NoTemplate("their template has ended") from None
    with contextlib.suppress(OSError):
        channel.send(request, fds)
    reply = channel.receive() or {"refused": "their template has ended"}
    if "refused" in reply:
        channel.close()
        raise _NoTemplate(reply["refused"])
    return channel, reply["pid"]


def _start_rank_template(path: str, modules: list[str], fresh: bool) -> None:
    """`fresh`: the slot's libraries read a variable that has changed, so import them again too."""
    context = agent.context
    try:
        listener = listen(path)
    except OSError:
        return  # Another rank of this test is starting it.
    request = {
        "task": "rank_template",
        "fresh": fresh,
        "context": {
            **context,
            "owner": context["slot_owner"],
            "folder": context["slot_folder"],
            "in_test": False,
        },
        "socket": path,
        "modules": modules,
        "environment": {**os.environ, "TMPDIR": context["slot_folder"]},
        "preparation": {"sys_path": sys.path, "sys_argv": sys.argv, "dir": os.getcwd()},
    }
    with listener:
        _ask(context["slot"], request, [listener.fileno()])[0].close()


@contextlib.contextmanager
def _noting_exit_handlers(owners: list[str]) -> Iterator[None]:
    register = atexit.register

    def noting(*args: Any, **kwargs: Any) -> Any:
        if imports.is_project_code(caller := sys._getframe(1)):
            owners.append(os.path.basename(caller.f_code.co_filename))
        return register(*args, **kwargs)

    atexit.register = noting
    try:
        yield
    finally:
        atexit.register = register


def serve_ranks(request: Message) -> NoReturn:
    """Become a rank template."""
    agent.attach(request["context"], "rank template", role="template", socket=request["socket"])
    processes.adopt_orphans()
    spawn.prepare(request["preparation"])
    own = imports.Imports()
    exit_handlers: list[str] = []
    try:
        with imports.watched(own), _noting_exit_handlers(exit_handlers):
            for module in request["modules"]:
                importlib.import_module(module)
        broken = imports.lost_in_a_fork() or _canary_once(request["socket"])
    except BaseException as error:
        broken = f"its import raised {type(error).__name__}"
    if exit_handlers:
        broken = (
            broken or f"{exit_handlers[0]} registers an exit handler, which each rank must run for itself"
        )

    def refusal(rank: Message) -> str:
        if changed := own.changed(rank["environment"], agent.context["ignore_env"]):
            return f"the test changed {', '.join(changed)}, which an import read (see ignore_env)"
        return broken

    reading = imports.files_being_read()
    rank = forking.serve(request["fds"][0], refusal)
    if rank is None:
        leave(0)
    imports.reopen(reading)
    # Under spawn the import runs after the environment is handed over, so what it sets wins.
    rank["environment"].update(own.written)
    run_rank(rank)


def _canary_once(path: str) -> str:
    """Rank templates of other slots with the same imports share the answer."""
    passed = f"{agent.context['canary']}-{os.path.basename(path)}"
    if os.path.exists(passed):
        return ""
    if broken := canary.sing(agent.context["gpu"]):
        return broken
    os.close(os.open(passed, os.O_CREAT, 0o600))
    return ""


def replace_environment(environment: dict[str, str]) -> None:
    now = dict(os.environ)
    names = {*now, *environment}
    imports.set_environment(
        {name: environment.get(name) for name in names if now.get(name) != environment.get(name)}
    )


def run_rank(request: Message) -> NoReturn:
    data, stdout, stderr, *passed = request["fds"]
    _inherited_fds[:] = passed
    for fd, stream in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, stream)
        os.close(fd)
    with contextlib.suppress(OSError):
        os.setpgid(0, request["group"])
    replace_environment(request["environment"])
    disown_exit_handlers()
    imports.reseed()
    try:
        code = spawn._main(data, os.dup(data))
    except SystemExit as error:
        code = error.code if isinstance(error.code, int) else int(error.code is not None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    leave(code, last=lingering.wait_for_store_clients)
