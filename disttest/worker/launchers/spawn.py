"""multiprocessing's spawn and forkserver, served by forks of a pristine template.

A rank never forks from the test's own process, which may have used the GPU or changed its globals. It comes
from a *rank template*, which has imported just what unpickling the rank imports, and no `conftest.py`.
"""

import contextlib
import hashlib
import io
import multiprocessing.connection
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from disttest.protocol.events import FellBack
from disttest.protocol.requests import (
    Fork,
    Forked,
    ProgramTemplate,
    Rank,
    RankTemplate,
    Refused,
    Reply,
)
from disttest.protocol.wire import MAX_FDS, Channel, listen
from disttest.system import processes
from disttest.worker.agent import agent
from disttest.worker.compat import cpython
from disttest.worker.compat import multiprocessing as private
from disttest.worker.exiting import leave
from disttest.worker.launchers import lingering, pools, torchrun
from disttest.worker.templates import environment, files, forking, randomness, signals
from disttest.worker.templates.callers import is_for_project

_library_modules: set[str] = set()
_launches: "weakref.WeakSet[_WarmLaunch]" = weakref.WeakSet()
_of_forkserver: list[Rank] = []
"""At most one: a fork server's children inherit what the test had when it started the first."""


def install() -> int | None:
    """In a slot, whose forks then all spawn warm. Returns the pipe that keeps its resource tracker alive."""
    pools.install()
    torchrun.install(warm=True)
    _library_modules.update(sys.modules)
    private.around_launch(_launch)
    private.show_parents_to_psutil(_parents)
    os.register_at_fork(after_in_child=_of_forkserver.clear)
    # One tracker for the slot, since starting one for every test costs an interpreter.
    return private.start_resource_tracker()


def _parents() -> dict[int, int]:
    launches = list(_launches)
    for launch in launches:
        launch.is_known = True
    return {each.pid: each.parent for each in launches}


class _WarmLaunch(private.Launch):
    """Owns the channel on which the template reports this rank's end."""

    def __init__(self, process: BaseProcess) -> None:
        self.parent = os.getpid()
        self.is_known = False
        """The project may have noted its pid."""
        super().__init__(process)
        _launches.add(self)

    @property
    def pid(self) -> int:  # type: ignore[override]
        self.is_known |= is_for_project(cpython.caller())
        return self._pid

    def can_be_replaced(self, module: str) -> bool:
        """By one that has imported the module already, and is otherwise alike."""
        is_missing = module not in _library_modules and module not in self._modules
        return is_missing and not self.is_known and self._surroundings == pools.surroundings()

    def launch(self, process: BaseProcess) -> None:
        pickled = io.BytesIO()
        pickler = private.Pickler(pickled)
        with self.pickling(process, pickled):
            pickler.dump(process)
        if len(self.passed_fds) > MAX_FDS - 4:
            raise NoTemplate("it inherits too many file descriptors")
        rank = Rank(dict(os.environ), os.getpgrp(), processes.ignored_signals())
        if (preload := private.forkserver_preload(process)) is not None:
            if not _of_forkserver:
                _of_forkserver.append(rank)
            rank = _of_forkserver[0]
        own = (
            name for name in (*pickler.modules, *pools.first_modules(process)) if name not in _library_modules
        )
        modules = tuple(dict.fromkeys([*(preload or ()), *own]))
        self._modules, self._surroundings = modules, pools.surroundings()
        data, into_data = os.pipe()
        try:
            self._channel, self._pid = _fork_rank(rank, [data, 1, 2, *self.passed_fds], modules)
        except BaseException:
            os.close(into_data)
            raise
        finally:
            os.close(data)
        # The template writes the exit code there, so it turns readable when the rank ends.
        self.sentinel = self._channel.fileno()
        self.on_close(_close, self._channel, into_data)
        # Not `open`, which the test may have mocked by the time that a pool's workers are replaced.
        with os.fdopen(into_data, "wb", closefd=False) as file:
            file.write(pickled.getbuffer())

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        if self.returncode is None:
            if flag != os.WNOHANG:
                multiprocessing.connection.wait([self.sentinel])
            # Meanwhile another thread, or a signal handler, may learn the code and close the channel.
            if (code := forking.reported_exit(self._channel)) is not None and self.returncode is None:
                self.returncode = code
        return self.returncode

    def send_signal(self, number: int) -> None:
        # The template reaps the rank, after which its pid could be anyone's.
        if self.poll() is None:
            processes.send_signal([self.pid], number)


def _close(channel: Channel[Fork, Reply], fd: int) -> None:
    channel.close()
    os.close(fd)


class NoTemplate(Exception):
    pass


def _launch(start_cold: Callable[[BaseProcess], Any], process: BaseProcess) -> Any:
    if agent.context.in_test:
        pools.name_like_the_replaced(process)
        try:
            return _WarmLaunch(process)
        except NoTemplate as error:
            agent.tell(FellBack("cold", f"a rank started cold: {error}"))
    return start_cold(process)


def _fork_rank(rank: Rank, fds: list[int], modules: tuple[str, ...]) -> tuple[Channel[Fork, Reply], int]:
    """From the deepest layer whose imports a new interpreter would repeat alike."""
    slot, env = agent.slot, rank.environment
    if randomness.preloaded.source:
        raise NoTemplate(f"a module under `preload` draws from {randomness.preloaded.source}, unseeded")
    if rewritten := files.preloaded.changed():
        raise NoTemplate(f"{rewritten} has changed since a module under `preload` read it")
    stale = environment.changed_for_libraries(env, slot.ignore_env)
    variables = [(name, env.get(name)) for name in stale]
    path = template_socket((modules, sys.path, os.getcwd(), variables, rank.ignored_signals))
    request = Fork(rank, agent.context)
    try:
        if not os.path.exists(path):
            _start_rank_template(path, modules, rank, new_interpreter=bool(stale))
            if stale:
                why = f"the test changed {', '.join(stale)}, which a library read (see ignore_env)"
                agent.tell(FellBack("libraries", f"ranks waited for a new import of torch: {why}"))
        return ask(path, request, fds)
    except NoTemplate as error:
        if stale:
            raise NoTemplate(f"the test changed {', '.join(stale)}, and {error}") from None
        agent.tell(FellBack("libraries", f"ranks imported the test module anew: {error}"))
    return ask(slot.socket, request, fds)


def ask(path: str, request: Fork, fds: list[int]) -> tuple[Channel[Fork, Reply], int]:
    try:
        channel: Channel[Fork, Reply] = Channel.connect(path)
    except (FileNotFoundError, ConnectionError):
        raise NoTemplate("their template has ended") from None
    with contextlib.suppress(OSError):
        channel.send(request, fds)
    reply = channel.receive()
    if isinstance(reply, Forked):
        return channel, reply.pid
    channel.close()
    raise NoTemplate(reply.reason if isinstance(reply, Refused) else "their template has ended")


def _start_rank_template(path: str, modules: tuple[str, ...], rank: Rank, new_interpreter: bool) -> None:
    """`new_interpreter`: the slot's libraries read a variable that has changed, so import them again too."""
    env = {**rank.environment, "TMPDIR": agent.slot.address.folder}
    sys_path, argv = tuple(map(str, sys.path)), tuple(map(str, sys.argv))
    task = RankTemplate(path, modules, env, sys_path, argv, os.getcwd(), rank.ignored_signals)
    start_template(task, new_interpreter, environment.read_at_load)


def template_socket(key: object) -> str:
    name = hashlib.blake2s(repr(key).encode(), digest_size=5).hexdigest()
    return f"{agent.slot.address.folder}/ranks-{name}"


def start_template(
    task: RankTemplate | ProgramTemplate, new_interpreter: bool, read_at_load: Sequence[str]
) -> None:
    try:
        listener = listen(task.socket)
    except OSError:
        return  # Another rank of this test is starting it.
    context = replace(agent.context, address=agent.slot.address, in_test=False)
    request = Fork(task, context, new_interpreter=new_interpreter, read_at_load=tuple(read_at_load))
    with listener:
        ask(agent.slot.socket, request, [listener.fileno()])[0].close()


def run_rank(task: Rank, fds: Sequence[int]) -> NoReturn:
    data, stdout, stderr, *passed = fds
    private.inherited_fds[:] = passed
    for fd, stream in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, stream)
        os.close(fd)
    with contextlib.suppress(OSError):
        os.setpgid(0, task.process_group)
    environment.replace(task.environment)
    signals.ignore_only(task.ignored_signals)
    cpython.disown_exit_handlers()
    randomness.reseed()
    try:
        code = private.run_child(data)
    except SystemExit as error:
        code = error.code if isinstance(error.code, int) else int(error.code is not None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    leave(code, last=lingering.wait_for_store_clients)
