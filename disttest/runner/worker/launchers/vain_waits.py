"""The test's waits for its ranks, at the pipes and locks of `multiprocessing`, once a rank has failed.

Where nobody is left who could end such a wait, its outcome is known. So it times out now, and one with no
timeout fails the test. To notice that, the test's main thread waits in slices.
"""

import contextlib
import functools
import math
import multiprocessing.connection
import multiprocessing.synchronize  # noqa: F401  # Now, since the test may have mocked what an import needs.
import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from types import BuiltinMethodType, MethodType
from typing import Any, TypeVar

from disttest.runner.protocol import events
from disttest.runner.protocol.names import MAIN, STACKS_VARIABLE, is_worker_command, stack_file
from disttest.runner.system import processes
from disttest.runner.system.clock import monotonic
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython, patches
from disttest.runner.worker.compat import multiprocessing as private
from disttest.runner.worker.compat import torch as torch_private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.launchers import waiting

_SLICE = 0.5
"""Seconds. Nobody must be left at both ends of a slice, as a process that is just starting may not show."""
_Result = TypeVar("_Result")
_started: Collection[int] = ()
_children: Callable[[], list[events.Child]] = list
_joined: set[int] = set()
"""The pids of the children that `join` or `is_alive` has found dead."""
ended_early: list[str] = []
"""A warning for each wait of this test that has timed out early."""


class NobodyLeft(BaseException):
    """The test would wait for ever. This is no `Exception`, which the test might catch and then pass."""


def install(started: Collection[int], children: Callable[[], list[events.Child]]) -> None:
    """`started` always has the pids of this process's children, and `children` tells how the ranks ended."""
    global _started, _children
    _started, _children = started, children
    patches.apply(Patch.WAIT_FOR_PIPES, _wait_for_pipes)
    patches.apply(Patch.PROCESS_JOIN, _note_end)
    patches.apply(Patch.RECEIVE, _receive)
    patches.apply(Patch.LOCK_METHODS, _lock_method)
    patches.apply(Patch.WAIT_FOR_CONDITION, _wait_for_condition)


def begin_test() -> None:
    ended_early.clear()
    _joined.clear()


def _is_watched() -> bool:
    is_main = agent.process == MAIN and threading.get_ident() == threading.main_thread().ident
    return bool(_started) and is_main and agent.context.check_rank_exits


def _note_end(call: Callable[..., Any], process: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    result, launch = call(process, *args, **kwargs), private.launch_of(process)
    if launch and launch.returncode is not None and launch.pid in _started:
        _joined.add(launch.pid)
    return result


def _wait_for_pipes(wait: Callable[..., Any], object_list: Any, timeout: float | None = None) -> Any:
    __tracebackhide__ = True
    if not _is_watched():
        return wait(object_list, timeout)
    pipes = list(object_list)
    # A number is a process's sentinel. That wait ends with the process, and we must not read its code first.
    if any(isinstance(each, int) for each in pipes):
        return wait(pipes, timeout)
    return _in_slices(functools.partial(wait, pipes), timeout, pipes)


def _receive(receive: Callable[..., Any], pipe: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if _is_watched() and os.get_blocking(pipe.fileno()):
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        if not (poll.poll(0) or _has_own_timeout(pipe)):
            _in_slices(lambda seconds: poll.poll(seconds * 1000), None, [pipe])
    return receive(pipe, *args, **kwargs)


def _lock_method(get: Callable[[Any, str], Any], lock: Any, name: str) -> Any:
    """Each lock has its own `acquire`, and may be older than our patch. Events and barriers use it too."""
    found = get(lock, name)
    is_ours = name == "acquire" and type(found) is BuiltinMethodType and _is_watched()
    return MethodType(_acquire, found) if is_ours else found


def _acquire(acquire: Callable[..., bool], block: bool = True, timeout: float | None = None) -> bool:
    __tracebackhide__ = True
    if not (block and _is_watched()):
        return acquire(block, timeout)
    return _in_slices(functools.partial(acquire, True), timeout)


def _wait_for_condition(
    wait_for: Callable[..., Any], condition: Any, predicate: Callable[[], Any], timeout: float | None = None
) -> Any:
    """It goes by its own clock, and so would wait again."""
    __tracebackhide__ = True
    before, result = len(ended_early), None

    def is_over() -> bool:
        nonlocal result
        return bool(result := predicate()) or len(ended_early) != before

    wait_for(condition, is_over, timeout)
    return result


def _in_slices(
    wait: Callable[[float], _Result], timeout: float | None, pipes: Collection[Any] = ()
) -> _Result:
    __tracebackhide__ = True
    if not isinstance(timeout, int | float | None):  # The wait itself converts it, or refuses it.
        return wait(timeout)
    left = math.inf if timeout is None else timeout
    end, was_alone, told = monotonic() + left, False, set[events.Child]()
    while not (result := wait(min(left, _SLICE))) and left > _SLICE:
        failed = [child for child in _children() if child.code and not child.signalled]
        for child in set(failed) - told:  # After a crash, the runner has nothing else to go by.
            agent.tell(events.HelperEnded(child))
            told.add(child)
        # A test that has read the exit code knows of the failure, and means to wait for its time.
        # So does one that has joined the child and then waits at an event, which is a way to sleep.
        if timeout is not None:
            failed = [child for child in failed if not child.seen and (pipes or child.pid not in _joined)]
        is_alone = bool(failed) and all(map(_is_own, pipes)) and _is_alone()
        if was_alone and is_alone:
            if result := wait(0):
                break
            why = f"{failed[0].process.name} has failed, and nobody is left who could end the wait"
            if timeout is None:
                raise NobodyLeft(why)
            place = cpython.place_of(cpython.caller(), past=("disttest", "torch"))
            ended_early.append(f"{place}: {why}, so it times out now, not after {timeout:.3g} s")
            agent.tell(events.Printed(ended_early[-1], True))
            break
        was_alone, left = is_alone, max(0.0, end - monotonic())
    return result


def _is_own(pipe: Any) -> bool:
    """Whether it is as `Pipe` makes it. To a socket with an address, a stranger may write."""
    with contextlib.suppress(OSError):
        if os.readlink(f"/proc/self/fd/{pipe.fileno()}").startswith("pipe:"):
            return True
        with _as_socket(pipe) as view:
            return not (view.getsockname() or view.getpeername())
    return False


def _has_own_timeout(pipe: Any) -> bool:
    with contextlib.suppress(OSError), _as_socket(pipe) as view:
        return any(view.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16))
    return False


@contextlib.contextmanager
def _as_socket(pipe: Any) -> Iterator[socket.SocketType]:
    # With this flag, Python leaves the descriptor's mode alone whatever the default timeout is.
    # Plugins that forbid the network replace `socket.socket`.
    view = socket.SocketType(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, pipe.fileno())
    try:
        yield view
    finally:
        view.detach()


def _is_of_plugin(function: object) -> bool:
    """These two keep a thread or an alarm in every test, and know nothing of its pipes and locks."""
    return getattr(function, "__module__", None) in ("pytest_timeout", "pytest_rerunfailures")


def _is_alone() -> bool:
    """Whether no thread, process or alarm of the test is left."""
    # The native threads of RPC and of a backend run callbacks. execnet's thread is that of xdist.
    if torch_private.has_rpc() or torch_private.has_process_group():
        return False
    if cpython.packages_of_raw_threads() - {"disttest", "execnet"}:
        return False
    for thread in set(threading.enumerate()) - {threading.main_thread()}:
        work = thread.function if isinstance(thread, threading.Timer) else cpython.thread_target(thread)
        if not (_is_of_plugin(work) or private.is_idle_feeder(thread)):
            return False
    if signal.getitimer(signal.ITIMER_REAL)[0] and not _is_of_plugin(signal.getsignal(signal.SIGALRM)):
        return False
    folder = agent.context.address.folder
    try:
        numbers = [
            int(name.removeprefix("stack-")) for name in os.listdir(folder) if name.startswith("stack-")
        ]
    except OSError:
        return False
    # Forks of templates and orphans are not below this process, but each holds its file for stacks open.
    known = (pid for pid in numbers if processes.has_open(pid, stack_file(folder, pid)))
    # An orphan that is not Python has only the variable. Under the user's pytest, templates have it too.
    named = processes.with_variable(STACKS_VARIABLE, folder)
    orphans = (pid for pid in named if not is_worker_command(processes.command_line(pid)))
    others = {*processes.families([os.getpid(), *_started, *known, *orphans, *waiting.parents()])}
    others -= {os.getpid(), private.fork_server_pid()}
    return not any(processes.is_alive(pid) and not processes.is_cleanup_helper(pid) for pid in others)
