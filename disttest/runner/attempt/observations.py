"""What is known of the processes of a test. Pure. What follows from it is decided in `state.py`."""

import math
import re
import signal
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import TypeVar

from disttest.runner.attempt.stacks import Stack, stack_of
from disttest.runner.processes.server import Disconnected, Received
from disttest.runner.protocol import events
from disttest.runner.protocol.events import (
    Child,
    Collected,
    Finished,
    Group,
    NotCollected,
    PhaseName,
    Verdict,
)
from disttest.runner.protocol.names import ProcessId

_Told = TypeVar("_Told")
# What a rank says when the one that really failed has gone.
_ECHO = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|connectFullMesh failed|Connection refused|Socket closed"
    r"|remote process exited|EOF: end of file|ECONNRESET|pipe closed"
)


def is_echo(message: str) -> bool:
    return bool(_ECHO.search(message))


@dataclass(eq=False)
class Process:
    """One process during one test. A process that lives on gets a new record for the next test."""

    id: ProcessId
    pid: int = 0
    launched: bool = False
    """We started it; otherwise the test did."""
    strict: bool = False
    """A harness started it as a rank, which must run to its end."""
    serves_class: bool = False
    """It is a rank that waits between the tests of its class."""
    is_earlier: bool = False
    """An earlier test has started it."""
    connected: bool = False
    token: str = ""
    phase: PhaseName = "import"
    collected: Collected | NotCollected | None = None
    verdict: Verdict | None = None
    finished: Finished | None = None
    done: bool = False
    """It has said all that it will about the test."""
    leaving: bool = False
    disconnected: bool = False
    """Its connection to the runner has closed."""
    exit_code: int | None = None
    stopped: bool = False
    """We or the test ended it."""
    signalled: bool = False
    """The test ended it, with a signal."""
    seen: bool = False
    """The test has looked at its exit code."""
    supervised: bool = False
    """torchrun has started it."""
    replaced: bool = False
    """torchrun or a rerun plugin has started over since, so its failure is an old one."""
    outlived: float | None = None
    """The time at which the test ended, if this process was still running then."""
    devices: tuple[int, ...] = ()
    collectives: tuple[Group, ...] | None = None
    """What it waits for in each process group. None until it has sent a snapshot."""
    frozen: bool = False
    """It was found stopped by a signal."""
    stack: Stack | None = None
    """Where it was when the test was ended."""
    interrupted_at: Stack | None = None
    """Where Ctrl-C has ended it, under the user's own pytest."""
    captured: str = ""
    """What its pytest had captured, if it was ended before it could report that."""
    output: str = ""
    """All that it has printed, once the attempt is being judged."""
    crash_dump: str = ""

    def for_next_test(self) -> "Process":
        """Its record for the next test. A rank counts there only if it serves the whole class."""
        return Process(
            self.id,
            self.pid,
            self.launched,
            strict=self.serves_class,
            serves_class=self.serves_class,
            is_earlier=True,
            connected=self.connected,
            token=self.token,
            phase="set-up",
            done=self.exit_code is not None,
            disconnected=self.disconnected,
            exit_code=self.exit_code,
            stopped=self.stopped,
            signalled=self.signalled,
        )

    @property
    def outcome(self) -> str | None:
        return self.verdict.outcome if self.verdict else None

    @property
    def running(self) -> bool:
        return self.exit_code is None and not self.disconnected

    @property
    def died(self) -> bool:
        """It ended in a way that its own verdict does not account for."""
        if self.stopped:
            return False
        if self.exit_code is None:
            return self.disconnected and not self.leaving and self.strict and self.verdict is None
        if self.verdict is None:
            return self.exit_code != 0 or self.launched or self.strict
        if self.exit_code < 0:
            return True
        return self.exit_code != 0 and (self.launched or self.outcome == "passed")

    @property
    def went_wrong(self) -> bool:
        return not self.replaced and (self.died or self.outcome in ("failed", "xfailed"))

    @property
    def unnoticed(self) -> bool:
        """Whether the test had no way to know it, if this process went wrong."""
        if self.seen or self.signalled:
            return False
        if self.outlived is not None and self.verdict and self.outcome == "failed":
            return self.verdict.time <= self.outlived
        return self.strict or self.exit_code is not None

    @property
    def status(self) -> str:
        if self.died:
            return ending(self.exit_code)
        ended = "exited" if self.exit_code == 0 else "unfinished"
        return self.outcome or ("stopped" if self.stopped else ended)


def ending(code: int | None) -> str:
    if code is None:
        return "died"
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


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

    @property
    def failed_at(self) -> float:
        """When a process first raised an error, on the monotonic clock."""
        verdicts = (*self.tries, *(each.verdict for each in self.processes if each.outcome == "failed"))
        return min((each.time for each in verdicts if each and each.time), default=math.inf)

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

    def note_stuck(self, identity: ProcessId, pid: int, stack: Stack, frozen: bool) -> None:
        """This process was still there when the test was ended."""
        process = self.by_pid(pid) or self.child(identity, pid)
        process.stopped, process.frozen = True, frozen
        ending = all(each.phase in ("teardown", "exit") for each in self.launched.values())
        # A process that only waits for its next order has no part in a hang.
        waits = process.phase != "exit" if process.launched else process.serves_class and not ending
        if not (process.done and waits):
            process.stack = stack

    def copied(self) -> "Observations":
        """The processes, in records on which notes can be made that no verdict sees."""
        launched = {name: copy(each) for name, each in self.launched.items()}
        return Observations(launched, {pid: copy(each) for pid, each in self.children.items()})

    def start_up(self, now: float) -> float:
        """How long the test has waited for the imports of its children."""
        return self._start_up + (now - self._starting_since if self.starting else 0.0)

    def note_start(self, token: str, now: float, *, done: bool) -> None:
        self._start_up, self._starting_since = self.start_up(now), now
        (self.starting.discard if done else self.starting.add)(token)

    def note(self, message: Received | Disconnected, now: float) -> None:
        if isinstance(message, Received) and isinstance(hello := message.event, events.Hello):
            new = self.child(hello.process, hello.pid) if hello.token else self.launched[hello.process]
            # A worker of torchrun that has become a new interpreter says hello twice.
            new.pid, new.token, new.connected, new.disconnected = hello.pid, hello.token, True, False
            new.serves_class, new.strict = hello.serves_class, new.strict or hello.serves_class
        if (process := self.by_pid(message.pid)) is None:
            return  # The process ended in an earlier test.
        if isinstance(message, Received):
            self._note_event(process, message.event, now)
        else:
            process.disconnected = True
            self.note_start(process.token, now, done=True)
            self._note_event(process, events.ReturnsTerminal(), now)

    def _note_event(self, process: Process, event: events.Event, now: float) -> None:
        match event:
            case events.Importing():
                process.phase = "import"
            case events.Phase(name):
                process.phase = name
            case events.MayFail():
                self.may_fail = True
            case events.Collected():
                process.collected = event
            case events.NotCollected(verdict):
                process.collected, process.verdict, process.done = event, verdict, True
            case events.StaleImport(reason) if process.launched:
                self.stale_session = self.stale_session or reason
            case events.StaleImport(reason):
                self.stale_child = self.stale_child or reason
            case events.Rerunning(verdict):
                self.tries.append(verdict)
                process.verdict, process.phase = None, "set-up"
                for child in self.children.values():
                    child.replaced |= not child.running or child.went_wrong
            case events.WorkerData(packed):
                self.worker_data = self.worker_data or packed
            case events.Failing(verdict):
                process.verdict = verdict
            case events.Finished():
                if process.launched or process.outcome in (None, "passed"):
                    process.verdict = event.verdict
                process.done, process.devices, process.finished = True, event.devices, event
                self._note_children(event.children, event.time)
            case events.Stopped(reason):
                self.stopped, process.done = reason, True
            case events.TeardownFailed(verdict):
                if process.outcome != "failed" and not is_echo(verdict.message):
                    process.verdict = verdict
            case events.SessionFailed(verdict):
                self.session_failure = self.session_failure or verdict
            case events.HarnessTimedOut():
                self.harness_timed_out = True
            case events.Snapshot(children, collectives):
                process.collectives = collectives
                self._note_children(children, now)
            case events.HelperEnded(child):
                self._note_children([child], now)
            case events.Supervised(worker):
                for earlier in self.children.values() if worker.code is None else ():
                    earlier.replaced |= earlier.id == worker.process and earlier.seen and not earlier.running
                record = self.child(worker.process, worker.pid)
                record.exit_code, record.seen, record.supervised = worker.code, True, True
                record.stopped = record.signalled = worker.signalled
            case events.Joining(ranks):
                for rank in ranks:
                    self.child(rank.process, rank.pid).strict = True
            case events.Starting(token) | events.Running(token):
                self.note_start(token, now, done=isinstance(event, events.Running))
            case events.Interrupted(frames, handled, raised_in):
                # A rank in native code notices Ctrl-C only once the end of a peer has broken its wait.
                process.interrupted_at = stack_of([raised_in if is_echo(handled) else frames])
            case events.Leaving():
                process.leaving = True
            case events.FellBack(reason):
                self.fell_back = self.fell_back or reason
            case events.WantsTerminal():
                self.want_terminal.append(process.pid)
            case events.ReturnsTerminal():
                self.want_terminal = [pid for pid in self.want_terminal if pid != process.pid]
            case (
                events.Ready()
                | events.Captures()
                | events.Glimpse()
                | events.Printed()
                | events.ImportProblem()
            ):
                pass  # The server, the driver and its listener note these.
            case events.Hello() | events.Probed() | events.CanaryResult() | events.StorePort():
                pass  # `note` has taken the hello, and an answer is read by whoever asked.
            case events.ExpectRanks() | events.AskMachine() | events.RunElsewhere() | events.PytestEnding():
                pass  # They say nothing of a test's processes.
            case events.TestInterrupted():
                pass

    def _note_children(self, children: Iterable[Child], time: float) -> None:
        for each in children:
            child = self.child(each.process, each.pid)
            if each.signalled:
                child.stopped = child.signalled = True
            if each.code is None:
                child.outlived = time
            else:
                child.exit_code, child.seen = each.code, each.seen
