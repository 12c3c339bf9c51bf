"""multiprocessing's spawn and forkserver, served by forks of templates.

A rank never forks from the test's own process, which may have used the GPU or changed its globals. Its
template has imported just what unpickling the rank imports, and no `conftest.py`.
"""

import contextlib
import multiprocessing.connection
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from disttest.runner.protocol.events import FellBack
from disttest.runner.protocol.requests import Boot, Fork, Reply, RunRank, StartRequest
from disttest.runner.protocol.wire import MAX_FDS, Channel
from disttest.runner.system import processes
from disttest.runner.system.inheritance import Inherited
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython, patches, pools
from disttest.runner.worker.compat import multiprocessing as private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.exiting import leave
from disttest.runner.worker.launchers import children, store_clients, waiting, warm
from disttest.runner.worker.launchers.warm import NoTemplate
from disttest.runner.worker.templates import environment, forking, steps

_launches: "weakref.WeakSet[_WarmChild]" = weakref.WeakSet()
_of_forkserver: list[tuple[Mapping[str, str], Inherited]] = []
"""The environment and limits at the first start by forkserver, which all its children inherit."""
os.register_at_fork(after_in_child=_of_forkserver.clear)


def install() -> None:
    pools.install()
    patches.apply(Patch.PROCESS_LAUNCH, _launch)
    private.show_parents_to_psutil(_parents)


def _parents() -> dict[int, int]:
    launches = list(_launches)
    for launch in launches:
        launch.is_known = True
    return {**waiting.parents(), **{each.pid: each.parent for each in launches}}


class _WarmChild(private.ChildHandle):
    """Owns the channel on which the template reports this rank's end."""

    def __init__(self, process: BaseProcess) -> None:
        self.parent = os.getpid()
        self.is_known = False
        """Whether the project may have noted its pid, after which it cannot be replaced."""
        super().__init__(process)
        _launches.add(self)

    @property
    def pid(self) -> int:  # type: ignore[override]
        self.is_known |= cpython.is_for_project(cpython.caller())
        return self._pid

    def can_be_replaced(self, module: str) -> bool:
        """Whether a new worker would have the module imported already, and be otherwise alike."""
        is_missing = warm.is_of_project(module) and module not in self._modules
        return is_missing and not self.is_known and self._surroundings == pools.surroundings()

    def launch(self, process: BaseProcess) -> None:
        pickled, modules = self.pickle(process)
        if len(self.passed_fds) > MAX_FDS - 5:
            raise NoTemplate("it inherits too many file descriptors")
        self._modules = (*modules, *pools.first_modules(process))
        self._surroundings = pools.surroundings()
        data, into_data = os.pipe()
        try:
            fds = [data, 1, 2, private.start_resource_tracker(), *self.passed_fds]
            self._channel, self._pid = warm.fork(self._request(process), RunRank(os.getpgrp()), fds)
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
            file.write(pickled)

    def _request(self, process: BaseProcess) -> StartRequest:
        identity, token, own = children.starting()
        # Rank 0 gets the interpreter that the test does not have.
        interpreter, surroundings = 1 - own, (dict(os.environ), Inherited.now())
        # A fork server's children all come from one interpreter.
        if private.forkserver_preload(process) is not None:
            if not _of_forkserver:
                _of_forkserver.append(surroundings)
            interpreter, surroundings = 1, _of_forkserver[0]  # type: ignore[assignment]
        return StartRequest(
            agent.context.address.inbox,
            identity,
            token,
            interpreter,
            *surroundings,
            os.getcwd(),
            tuple(map(str, sys.path)),
            warm.steps_for(self._modules),
            torch="torch" in sys.modules,
            harness=warm.imports_harness(self._modules),
            places=environment.set_at,
        )

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        if self.returncode is None:
            if flag != os.WNOHANG:
                multiprocessing.connection.wait([self.sentinel])
            # Meanwhile another thread, or a signal handler, may learn the code and close the channel.
            code = forking.reported_exit(self._channel, self._pid)
            if code is not None and self.returncode is None:
                self.returncode = code
        return self.returncode

    def send_signal(self, number: int) -> None:
        # The template reaps the rank, after which its pid could be anyone's.
        if self.poll() is None:
            processes.send_signal([self.pid], number)


def _close(channel: Channel[Fork, Reply], fd: int) -> None:
    channel.close()
    os.close(fd)


def _launch(start_cold: Callable[[BaseProcess], Any], process: BaseProcess) -> Any:
    # A fork server that preloads modules is a template already, and its children are meant to share them.
    if agent.context.warm and not private.forkserver_preload(process):
        pools.name_like_the_replaced(process)
        try:
            return _WarmChild(process)
        except NoTemplate as error:
            if str(error):
                agent.tell(FellBack(f"a rank started cold: {error}"))
    return start_cold(process)


def run_rank(request: Boot, task: RunRank) -> NoReturn:
    data, stdout, stderr, tracker, *passed, _ = request.fds
    private.inherit(tracker, passed)
    for fd, stream in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, stream)
        os.close(fd)
    with contextlib.suppress(OSError):
        os.setpgid(0, task.process_group)
    request = Boot(request.fork, (data, *request.fds[3:]))
    try:
        code = private.run_child(data, lambda: steps.import_steps(request))
    except SystemExit as error:
        code = error.code if isinstance(error.code, int) else int(error.code is not None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    leave(code, last=store_clients.wait_for_store_clients)
