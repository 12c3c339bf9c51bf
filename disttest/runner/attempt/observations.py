"""Noting what the processes of a test tell. Pure. What follows from it is decided in `state.py`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from disttest.runner.attempt.process import Process
from disttest.runner.attempt.verdict import is_echo
from disttest.runner.processes.messages import Disconnected, Received
from disttest.runner.protocol import events
from disttest.runner.protocol.events import Child, Verdict
from disttest.runner.protocol.identity import ProcessId

_Told = TypeVar("_Told")


@dataclass
class Observations:
    """Owns the record of each process. A process is either launched or a child, never both."""

    launched: dict[ProcessId, Process]
    children: dict[int, Process] = field(default_factory=dict)
    fell_back: str = ""
    """Why a process of the test had to start in a new interpreter."""
    stale_session: str = ""
    """Why a launched process cannot use what its template imported ahead."""
    stale_child: str = ""
    """The same for a process that the test started."""
    tries: list[Verdict] = field(default_factory=list)
    """The failures after which a rerun plugin has run the test again."""
    worker_data: str = ""
    stopped: str = ""
    """Why pytest has not begun the test."""
    harness_timed_out: bool = False
    may_fail: bool = False
    session_failure: Verdict | None = None
    want_terminal: list[int] = field(default_factory=list)
    starting: set[str] = field(default_factory=set)
    """The tokens of the children that are still importing."""
    _starting_since: float = 0.0
    _start_up: float = 0.0

    @property
    def processes(self) -> list[Process]:
        children = sorted(self.children.values(), key=lambda each: (each.id.role != "rank", each.id.rank))
        return [*self.launched.values(), *children]

    def collected(self, kind: type[_Told]) -> list[_Told]:
        """The events of that kind with which launched processes have ended their collection."""
        return [each.collected for each in self.launched.values() if isinstance(each.collected, kind)]

    def by_pid(self, pid: int) -> Process | None:
        launched = (each for each in self.launched.values() if each.pid == pid)
        return self.children.get(pid) or next(launched, None)

    def child(self, identity: ProcessId, pid: int) -> Process:
        if pid not in self.children:
            self.children[pid] = Process(identity, pid)
        return self.children[pid]

    def start_up(self, now: float) -> float:
        """How long the test has waited for the imports of its children."""
        return self._start_up + (now - self._starting_since if self.starting else 0.0)

    def note_start(self, token: str, now: float, *, done: bool) -> None:
        self._start_up, self._starting_since = self.start_up(now), now
        (self.starting.discard if done else self.starting.add)(token)


def note(known: Observations, message: Received | Disconnected, now: float) -> None:
    if isinstance(message, Received) and isinstance(hello := message.event, events.Hello):
        new = known.launched[hello.process] if hello.launched else known.child(hello.process, hello.pid)
        # A worker of torchrun that has become a new interpreter says hello twice.
        new.pid, new.token, new.connected, new.disconnected = hello.pid, hello.token, True, False
        new.serves_class, new.strict = hello.serves_class, new.strict or hello.serves_class
    if (process := known.by_pid(message.pid)) is None:
        return  # The process ended in an earlier test.
    if isinstance(message, Received):
        _note_event(known, process, message.event, now)
    else:
        process.disconnected = True
        known.note_start(process.token, now, done=True)
        _note_event(known, process, events.ReturnsTerminal(), now)


def _note_event(known: Observations, process: Process, event: events.Event, now: float) -> None:
    match event:
        case events.Importing():
            process.phase = "import"
        case events.Phase(name):
            process.phase = name
        case events.MayFail():
            known.may_fail = True
        case events.Collected():
            process.collected = event
        case events.NotCollected(verdict):
            process.collected, process.verdict, process.done = event, verdict, True
        case events.StaleImport(reason) if process.launched:
            known.stale_session = known.stale_session or reason
        case events.StaleImport(reason):
            known.stale_child = known.stale_child or reason
        case events.Rerunning(verdict):
            known.tries.append(verdict)
            process.verdict, process.phase = None, "set-up"
            for child in known.children.values():
                child.replaced |= not child.running or child.went_wrong
        case events.WorkerData(packed):
            known.worker_data = known.worker_data or packed
        case events.Failing(verdict):
            process.verdict = verdict
        case events.Finished():
            if process.launched or process.outcome in (None, "passed"):
                process.verdict = event.verdict
            process.done, process.devices, process.finished = True, event.devices, event
            _note_children(known, event.children, event.time)
        case events.Stopped(reason):
            known.stopped, process.done = reason, True
        case events.TeardownFailed(verdict):
            if process.outcome != "failed" and not is_echo(verdict.message):
                process.verdict = verdict
        case events.SessionFailed(verdict):
            known.session_failure = known.session_failure or verdict
        case events.HarnessTimedOut():
            known.harness_timed_out = True
        case events.Snapshot(children, collectives):
            process.collectives = collectives
            _note_children(known, children, now)
        case events.HelperEnded(child):
            _note_children(known, [child], now)
        case events.Supervised(worker):
            for earlier in known.children.values() if worker.code is None else ():
                earlier.replaced |= earlier.id == worker.process and earlier.seen and not earlier.running
            record = known.child(worker.process, worker.pid)
            record.exit_code, record.seen = worker.code, True
            record.stopped = record.signalled = worker.signalled
        case events.Joining(ranks):
            for rank in ranks:
                known.child(rank.process, rank.pid).strict = True
        case events.Starting(token) | events.Running(token):
            known.note_start(token, now, done=isinstance(event, events.Running))
        case events.Leaving():
            process.leaving = True
        case events.FellBack(reason):
            known.fell_back = known.fell_back or reason
        case events.WantsTerminal():
            known.want_terminal.append(process.pid)
        case events.ReturnsTerminal():
            known.want_terminal = [pid for pid in known.want_terminal if pid != process.pid]
        case events.ImportProblem() | events.Traced():
            pass  # `FileImports` notes these.
        case events.Hello() | events.Ready() | events.Captures() | events.Printed():
            pass  # These are noted above, by the server or by the driver.
        case events.Probed() | events.CanaryResult() | events.StorePort():
            pass  # These are answers, which whoever asked reads from the inbox.


def _note_children(known: Observations, children: Iterable[Child], time: float) -> None:
    for each in children:
        child = known.child(each.process, each.pid)
        if each.signalled:
            child.stopped = child.signalled = True
        if each.code is None:
            child.outlived = time
        else:
            child.exit_code, child.seen = each.code, each.seen
