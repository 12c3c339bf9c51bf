"""The processes that a test starts through `multiprocessing`, however they are started.

The parent notes how each one ended and whether the test knew. The child reports to the runner what it raised.
"""

import atexit
import itertools
import os
import re
import signal
import threading
import traceback
import unittest
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from multiprocessing.process import BaseProcess
from types import TracebackType
from typing import Any, Literal

from disttest.runner.protocol import events
from disttest.runner.protocol.events import Child, Snapshot, Verdict
from disttest.runner.protocol.names import MAIN, WORKER, ProcessId, trial_file
from disttest.runner.protocol.requests import Context
from disttest.runner.system import processes
from disttest.runner.system.clock import monotonic
from disttest.runner.worker import coverage, debugger
from disttest.runner.worker.agent import agent
from disttest.runner.worker.assert_values import failed_assert
from disttest.runner.worker.compat import cpython, patches
from disttest.runner.worker.compat import multiprocessing as private
from disttest.runner.worker.compat import torch as harness
from disttest.runner.worker.compat.groups import process_groups
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.error_text import clip
from disttest.runner.worker.exiting import save_coverage
from disttest.runner.worker.launchers import vain_waits
from disttest.runner.worker.templates import environment

# Pools, managers and data loaders watch their own processes, which are not ranks.
_HELPERS = ("multiprocessing.", "concurrent.futures.", "torch.utils.data.")
_ENDING = {signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_access = os.access  # Bound now, since tests mock it.


@dataclass
class _KnownChild:
    process: ProcessId
    pid: int
    launch: Any
    """Its handle. None for a helper: there may be thousands, and each handle holds descriptors."""
    strict: bool
    """A harness started it, and it must run to its end."""
    sent: set[int] = field(default_factory=set)
    """The signals that the test has sent it."""
    seen: bool = False
    code: int | None = None

    def now(self) -> Child:
        try:
            self.code = private.peek_at_exit_code(self.launch)
        except ChildProcessError:  # The test has taken the code with `os.wait`.
            return replace(self.with_code(self.code), seen=True)
        return self.with_code(self.code)

    def with_code(self, code: int | None) -> Child:
        # Only a signal that can have ended it excuses its death.
        signalled = -code in self.sent if code is not None and code < 0 else bool(self.sent & _ENDING)
        return Child(self.process, self.pid, code, signalled, self.seen)


@dataclass(frozen=True)
class _Introduction:
    """A new interpreter unpickles this first, and so connects to the runner before its imports."""

    context: Context
    process: ProcessId
    token: str
    serves_class: bool
    streams: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _announce, (self.context, self.process, self.token, self.serves_class, self.streams)


_started: dict[int, _KnownChild] = {}
_taken: set[ProcessId] = set()
_starting = threading.local()
os.register_at_fork(after_in_child=_started.clear)
os.register_at_fork(after_in_child=_taken.clear)
_has_started = False
"""This test has started a process of any kind."""


def snapshot(is_over: bool) -> Snapshot:
    """While the test goes on, its children are left alone, since it may be reading their exit codes."""
    polled = children() if is_over else ()
    return Snapshot(
        tuple(each for each in polled if each.code is not None or each.signalled), process_groups()
    )


def children() -> list[Child]:
    """The test's children as they are now, but for the ranks that a harness is still waiting for."""
    ranks = [(each, each.now()) for each in list(_started.values()) if each.launch]
    return [now for each, now in ranks if now.code is not None or now.signalled or not each.strict]


def note_start() -> None:
    global _has_started
    _has_started = True


def are_involved() -> bool:
    return _has_started or bool(_started)


def begin_test() -> None:
    """Forget the children that have ended, whose numbers are then free again."""
    global _has_started
    _has_started = False
    vain_waits.begin_test()
    for each in list(_started.values()):
        if each.launch.poll() is not None if each.launch else not processes.is_alive(each.pid):
            del _started[each.pid]
    _taken.intersection_update(each.process for each in _started.values())


def follow_delays() -> bool:
    """Under `hunt` and `--delay`, watch where this process meets the others. False in all other runs."""
    folder, process = agent.context.address.folder, agent.process
    if has_trial := _access(trial_file(folder), os.F_OK):
        from disttest.runner.protocol.delays import MAIN_RANK
        from disttest.runner.worker.delays import meetings

        meetings.begin(folder, process.rank if process.is_rank else MAIN_RANK if process == MAIN else None)
    return has_trial


def start_late() -> None:
    """After `follow_delays`: the first place at which a rank can be held back."""
    from disttest.runner.worker.delays import meetings

    meetings.start()


def starting() -> tuple[ProcessId, str, int]:
    """Who the process is that this thread is starting, its token, and the interpreter for it."""
    return _starting.introduction.process, _starting.introduction.token, _starting.interpreter


def note_join(processes: list[Any], strict: bool) -> None:
    """Note that a harness waits for these ranks. It reads all exit codes, but acts only on the first."""
    note_start()
    ranks = [_started[process.pid] for process in processes if process.pid in _started]
    for rank in ranks:
        rank.strict, rank.seen = strict, not strict
    if strict:
        agent.tell(events.Joining(tuple(Child(rank.process, rank.pid) for rank in ranks)))


def install(*, breakpoints: bool = True) -> None:
    if breakpoints:
        patches.apply(Patch.BREAKPOINT, debugger.at_breakpoint)
    patches.apply(Patch.PROCESS_START, _start)
    patches.apply(Patch.PROCESS_BOOTSTRAP, _bootstrap)
    patches.apply(Patch.PROCESS_EXIT_CODE, _exit_code)
    patches.apply(Patch.SPAWN_PREPARATION, _preparation_data)
    patches.apply(Patch.KILL, _kill)
    environment.note_who_sets()


def _exit_code(read: Callable[[BaseProcess], int | None], process: BaseProcess) -> int | None:
    code = read(process)
    if code is not None and (child := _started.get(process.pid or 0)) and not child.strict:
        child.seen = True
        if child.launch is None:
            # Tell the runner, since a pool replaces its worker in silence and the task is lost.
            _started.pop(child.pid, None)
            agent.tell(events.HelperEnded(child.with_code(code)))
    return code


def _kill(kill: Callable[[int, int], None], pid: int, number: int) -> None:
    if (child := _started.get(pid)) and (child.launch is None or child.now().code is None):
        child.sent.add(number)
    kill(pid, number)


def _identify(process: BaseProcess) -> tuple[ProcessId, int]:
    """A process's id and interpreter. Those with no rank alternate, as a pair may begin at any number."""
    target, args = private.target_of(process)
    module = getattr(target, "__module__", None) or ""
    role: Literal["rank", "helper"] = "helper" if module.startswith(_HELPERS) else "rank"
    number = harness.spawned_rank(target, args)
    if numbered := re.fullmatch(r"process (\d+)", process.name):
        number = int(numbered[1])
    started_by = None if agent.process == MAIN else agent.process
    label = "a pool's worker" if module in ("multiprocessing.pool", "concurrent.futures.process") else ""
    taken = {each.rank for each in tuple(_taken) if each.role == role}
    free = next(each for each in itertools.count() if each not in taken)
    _taken.add(identity := ProcessId(role, free if number is None else number, 0, started_by, label))
    return identity, free % 2 if number is None else identity.interpreter


def _start(start: Callable[[Any], None], process: Any) -> None:
    if not agent.context.in_test:
        return start(process)
    note_start()
    (identity, _starting.interpreter), token = _identify(process), os.urandom(8).hex()
    strict = harness.serves_a_class(private.target_of(process)[0])
    streams = tuple(filter(agent.is_our_output, (1, 2)))
    _starting.introduction = _Introduction(agent.context, identity, token, strict, streams)
    agent.tell(events.Starting(token))
    try:
        start(process)
    except BaseException:
        agent.tell(events.Running(token))
        raise
    finally:
        del _starting.introduction
    launch = private.launch_of(process) if identity.role == "rank" else None
    _started[process.pid] = _KnownChild(identity, process.pid, launch, strict)
    if strict:
        agent.answer_with(snapshot)
    elif launch and agent.process == MAIN:
        vain_waits.install(_started, children)


def _preparation_data(original: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
    data = original(name)
    if hasattr(_starting, "introduction"):
        data["disttest"] = _starting.introduction
    return data


def _announce(
    context: Context, process: ProcessId, token: str, serves_class: bool, streams: tuple[int, ...]
) -> None:
    install()
    agent.attach(context, process, streams=streams, token=token, serves_class=serves_class)
    coverage.start()
    _starting.announced = token, serves_class
    patches.apply(Patch.EXCEPT_HOOK, _on_uncaught)


def join_as_program() -> None:
    """In a worker of torchrun: report an uncaught error or a normal end. torchrun reports the exit code."""
    _starting.is_program = True
    patches.apply(Patch.EXCEPT_HOOK, _on_uncaught)
    atexit.register(report, None)
    if follow_delays():
        start_late()


def _on_uncaught(
    show: Callable[..., None], kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    if hasattr(_starting, "announced"):
        report(error, "in its import: ")
    elif hasattr(_starting, "is_program"):
        report(error)
    show(kind, error, trace)


def _bootstrap(bootstrap: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
    forked = hasattr(_starting, "introduction")
    if forked:
        _announce(**vars(vars(_starting).pop("introduction")))
    if not hasattr(_starting, "announced"):
        return bootstrap(process, *args, **kwargs)
    token, serves_class = vars(_starting).pop("announced")
    agent.tell(events.Running(token))
    agent.answer_with(snapshot)
    run = process.run

    def run_and_report() -> None:
        if follow_delays():
            start_late()
        is_swallowed = agent.context.address.inbox < 0 and private.let_interrupt_through(process)
        try:
            run()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and agent.context.address.inbox < 0:
                _tell_of_interrupt(error)
                if is_swallowed:
                    return report(None)
            report(error)
            raise
        report(None)

    if serves_class:
        harness.watch_class_rank(report)
    process.run = run_and_report
    try:
        return bootstrap(process, *args, **kwargs)
    finally:
        agent.tell(events.Leaving())
        if forked:
            save_coverage()


def _tell_of_interrupt(error: KeyboardInterrupt) -> None:
    own, handled = list(traceback.walk_tb(error.__traceback__)), error.__context__
    inner = list(traceback.walk_tb(handled.__traceback__)) if handled else []
    outer = itertools.takewhile(lambda each: inner and each[0] is not inner[0][0], own)
    frames, raised_in = (tuple(cpython.named_frames(each)[::-1]) for each in (own, [*outer, *inner]))
    agent.tell(events.Interrupted(frames, clip(str(handled or "")), raised_in))


def report(error: BaseException | None, when: str = "") -> None:
    verdict, cause = Verdict("passed"), error
    if isinstance(error, SystemExit):
        # Harnesses catch the real exception and exit with a code.
        cause = error.__context__ if error.code else None
        if cause is None and (message := harness.skip_message(error.code)):
            verdict = Verdict("skipped", message)
        elif cause is None and error.code:
            cause = error
    if not when and (isinstance(cause, unittest.SkipTest) or type(cause).__name__ == "Skipped"):
        verdict = Verdict("skipped", str(cause))
    elif cause is not None:
        frames = cause.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(WORKER):
            frames = frames.tb_next
        time, message = monotonic(), "".join(traceback.format_exception_only(type(cause), cause))
        details = "".join(traceback.format_exception(type(cause), cause, frames))
        if not agent.context.plain_asserts and (values := failed_assert(cause)):
            details = details.removesuffix(message)
            message = message + values + "\n" if cause.args else message.replace("\n", f": {values}\n", 1)
            details += message
        kind: Any = "assertion" if isinstance(cause, AssertionError) else "error"
        verdict = Verdict("failed", clip(when + message), clip(details), kind, time)
        debugger.after_failure(cause, frames)
    agent.tell(events.Finished(verdict, devices=harness.devices_with_context()))
