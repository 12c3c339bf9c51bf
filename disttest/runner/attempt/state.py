"""A test's life, with all its deadlines. It reads no clock, and acts only through its `Effects`.

    IMPORTING ─> WAITING ─> TESTING ─> SETTLING ─> WAITING ─> EXITING ─> ENDING ─> OVER

A stage that goes wrong leads straight to EXITING, or, where a process has not finished, to ENDING.
The three stages in which the project's code runs each have a deadline. SETTLING and ENDING are the driver's.
"""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Protocol

from disttest.core.suite import Settings
from disttest.runner.attempt.observations import Observations, Process
from disttest.runner.processes.server import Disconnected, Received, Replied
from disttest.runner.protocol.events import Collected, Importing, Rerunning, Verdict
from disttest.runner.protocol.names import ProcessId
from disttest.runner.protocol.requests import Exited, Forked, Leave, Order, Refused, RunTests

PEER_GRACE = 2.0
"""After a rank fails, the time that the others have to report for themselves."""
TEARDOWN_GRACE = 10.0
"""The same, once they all have reported and only tear down."""
SLOW_AFTER = 60.0
"""The seconds after which we warn that a test still runs, unless half its limit comes sooner."""
MAX_LOST_TEMPLATES = 3
"""Templates die by chance, as when memory runs out. After this many, the test is the likely cause."""


class TemplateLost(Exception):
    """A template has died or turned out to be unusable. Whatever depended on it starts over."""


class Stage(Enum):
    IMPORTING = auto()
    WAITING = auto()
    """The processes are sound, and wait for a test or for the order to exit."""
    TESTING = auto()
    SETTLING = auto()
    """The launched processes have finished the test. Messages from its children may be on the way."""
    EXITING = auto()
    ENDING = auto()
    """We look at what is left, and end it."""
    OVER = auto()


@dataclass(frozen=True)
class Limits:
    """The time limits of a test, in seconds. An exit gets 5 to 30: enough for teardown, short for a hang."""

    test: float
    importing: float
    """The limit for each file's import, and for the imports of the ranks that a test starts."""
    exiting: float

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        timeout = settings.timeout
        return cls(timeout, settings.import_limit, min(30.0, max(timeout, 5.0)))


class Effects(Protocol):
    def send(self, pid: int, order: Order) -> None: ...

    def warn_slow(self, seconds: float, limit: float) -> None: ...

    def lend_terminal(self, pid: int) -> bool:
        """False where there is none to give."""


@dataclass
class State(Observations):
    """The state of one test or one import. It comes to rest in WAITING or OVER, and never leaves OVER."""

    _: KW_ONLY
    effects: Effects
    limits: Limits
    check_rank_exits: bool = True
    forks: bool = False
    """The processes are forks of a session: ready once they connect, and not used again after a failure."""
    stage: Stage = Stage.WAITING
    since: float = 0.0
    """When the present stage's time began to count."""
    limit: float = math.inf
    warn_at: float = math.inf
    """When to warn of slowness, in seconds after `since`."""
    leave: Leave = field(default_factory=Leave)
    timeout: str | None = None
    """Which deadline has passed."""
    rank_failed_at: float | None = None
    debugged: bool = False
    """A debugger has had the terminal, so this test has no deadline."""
    terminal: int | None = None
    """The pid of the process that has the terminal."""

    @property
    def failed(self) -> bool:
        counted = (each for each in self.processes if each.launched or each.unnoticed)
        return self.timeout is not None or any(process.went_wrong for process in counted)

    @property
    def goes_on(self) -> bool:
        """The session has begun the next test of its order."""
        return any(each.finished and each.finished.goes_on for each in self.launched.values())

    def for_next_test(self, limits: Limits, check_rank_exits: bool) -> "State":
        """Carry over only which processes are alive, and how the ranks that serve a class were started."""
        children = {pid: child.for_next_test() for pid, child in self.children.items() if child.running}
        launched = {each: process.for_next_test() for each, process in self.launched.items()}
        fell_back = self.fell_back if any(each.serves_class for each in children.values()) else ""
        after = State(launched, children, fell_back, effects=self.effects, limits=limits, forks=self.forks)
        after.check_rank_exits = check_rank_exits
        return after

    def begin_import(self, ids: Iterable[ProcessId], now: float) -> None:
        self.launched = {each: Process(each, launched=True) for each in ids}
        self._enter(Stage.IMPORTING, self.limits.importing, now)

    def begin_test(self, order: RunTests | None, now: float) -> None:
        """`order` is None where the session has begun the test by itself, as the next of an earlier one."""
        self._enter(Stage.TESTING, self.limits.test, now)
        if order:
            for process in self.launched.values():
                self.effects.send(process.pid, order)
        self.advance(now)

    def release(self, order: Leave, now: float) -> None:
        """No test follows in these processes."""
        self.leave = order
        for each in self.launched.values():
            each.done, each.verdict = True, each.verdict or Verdict("passed")
        self._wind_up(now)

    def hear(self, message: Received | Disconnected | Replied, now: float) -> None:
        """Raises TemplateLost where a template has died, or would differ from a new interpreter."""
        match message:
            case Replied(process, Forked(pid)):
                self.launched[process].pid = pid
            case Replied(process, Exited(code)):
                self.launched[process].exit_code, self.launched[process].done = code, True
            case Replied(_, reply):
                raise TemplateLost(reply.reason if isinstance(reply, Refused) else "")
            case Received() | Disconnected():
                self.note(message, now)
        if isinstance(message, Received) and isinstance(message.event, Importing | Rerunning):
            self.since, self.rank_failed_at = now, None  # Each file, and each try, has the whole limit.
        if self.stage is Stage.IMPORTING and self.stale_session:
            raise TemplateLost
        self.advance(now)

    def settle(self, now: float) -> None:
        """Decide whether the session goes on. It does after a failure, unless a harness keeps the ranks."""
        keeps_ranks = any(each.serves_class and each.running for each in self.children.values())
        if (self.failed and keeps_ranks) or not all(each.running for each in self.launched.values()):
            self._wind_up(now)
        else:
            self.stage = Stage.WAITING

    def wake_at(self, now: float) -> float:
        """When `advance` is due, if nothing else happens."""
        return min(self._counted_from(now) + min(self.limit, self.warn_at), self._give_up_at())

    def advance(self, now: float) -> None:
        """In a stage with a deadline: move on when all have finished, or when waiting is of no more use."""
        if self.stage not in (Stage.IMPORTING, Stage.TESTING, Stage.EXITING):
            return
        self._pass_terminal()
        if not (unfinished := [each for each in self.launched.values() if not self._has_finished(each)]):
            return self._finish_stage(now)
        if self.rank_failed_at is None and self._has_failed_rank():
            self.rank_failed_at = now
        began, phase = self._counted_from(now), unfinished[0].phase
        if now >= self._give_up_at():
            self.stage = Stage.ENDING
        elif self.harness_timed_out:
            self.timeout = f"PyTorch's harness timed out after {now - self.since:.3g} s in {phase}"
            self.stage = Stage.ENDING
        elif now >= began + self.limit:
            if not (self.stage is Stage.EXITING and self._ends_in_failure()):
                self.timeout = f"timed out after {self.limit:.3g} s in {phase}"
            self.stage = Stage.ENDING
        else:
            if now >= began + self.warn_at:
                self.warn_at += SLOW_AFTER
                self.effects.warn_slow(now - began, self.limit)
            if self.forks and self.rank_failed_at is not None and not self.want_terminal:
                # A failed rank's exit breaks its connections, which frees the peers that wait for it.
                self._let_go(each for each in self.launched.values() if each.done and each.went_wrong)

    def _enter(self, stage: Stage, limit: float, now: float) -> None:
        self.stage, self.since, self.limit, self.warn_at = stage, now, limit, min(SLOW_AFTER, limit / 2)
        self.rank_failed_at = None

    def _counted_from(self, now: float) -> float:
        """When the limit starts to count. Time spent waiting for ranks to import is free, up to its limit."""
        if self.debugged:
            return math.inf
        waited = self.start_up(now) if self.stage is Stage.TESTING else 0
        return self.since + min(waited, self.limits.importing)

    def _give_up_at(self) -> float:
        """After a rank's failure: when to stop waiting for the rest, which may be waiting for that rank."""
        if self.rank_failed_at is None or self.want_terminal or self.stage is Stage.EXITING:
            return math.inf
        if not any(each.id.role == "rank" or each.phase == "body" for each in self.launched.values()):
            return math.inf  # The harness has seen the failure, and its session can go on.
        tearing_down = all(each.verdict for each in self.launched.values() if not each.done)
        return self.rank_failed_at + (TEARDOWN_GRACE if tearing_down else PEER_GRACE)

    def _has_finished(self, process: Process) -> bool:
        if self.stage is Stage.EXITING:
            return process.exit_code is not None
        started = process.connected if self.forks else isinstance(process.collected, Collected)
        return process.done or (self.stage is Stage.IMPORTING and started)

    def _has_failed_rank(self) -> bool:
        ranks = [process for process in self.launched.values() if process.id.role == "rank"]
        if self.check_rank_exits and not self.may_fail:
            ranks += [child for child in self.children.values() if child.strict]
        return any(rank.went_wrong for rank in ranks)

    def _finish_stage(self, now: float) -> None:
        if self.stage is Stage.TESTING:
            # Where the session goes on, all further messages belong to the next test.
            self.stage = Stage.WAITING if self.goes_on else Stage.SETTLING
        elif self.stage is Stage.EXITING:
            self.stage = Stage.ENDING
        elif not any(process.done for process in self.launched.values()):
            self.stage = Stage.WAITING
        else:
            for process in self.launched.values():
                if not process.done:  # It has imported well, but its peers have not.
                    process.done, process.verdict = True, Verdict("passed")
            self._wind_up(now)

    def _ends_in_failure(self) -> bool:
        """Whether the exit follows a failure. It then gets little time, and a hang in it is not reported."""
        return self.failed and [process.outcome for process in self.launched.values()] != ["xfailed"]

    def _wind_up(self, now: float) -> None:
        is_last_session = self.leave.last and not self.forks
        limit = 2 * PEER_GRACE if self._ends_in_failure() and not is_last_session else self.limits.exiting
        self._enter(Stage.EXITING, limit, now)
        if self.failed:
            self.warn_at = math.inf
        self._let_go(self.launched.values())
        self.advance(now)

    def _let_go(self, processes: Iterable[Process]) -> None:
        for process in processes:
            if process.connected and process.exit_code is None and process.phase != "exit":
                process.phase = "exit"
                self.effects.send(process.pid, self.leave)

    def _pass_terminal(self) -> None:
        """Give the terminal to one debugger at a time. The peers' grace begins anew after each."""
        while (first := next(iter(self.want_terminal), None)) != self.terminal:
            self.terminal, self.rank_failed_at = first, None
            if first is not None and self.effects.lend_terminal(first):
                self.debugged = True
            elif first is not None:
                self.want_terminal.remove(first)
                self.terminal = None
