"""A test's life, with all its deadlines. Pure: `step` reads no clock, and touches nothing but the state.

    IMPORTING ─> WAITING ─> TESTING ─> SETTLING ─> WAITING ─> EXITING ─> ENDING ─> OVER

A stage that goes wrong leads straight to EXITING, or, where a process has not finished, to ENDING.
The three stages in which the project's code runs each have a deadline; `_deadline` says when that is.
"""

import math
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from disttest.core.suite import Settings
from disttest.runner.attempt import inputs
from disttest.runner.attempt.inputs import Action, CatchUp, CleanUp, Examine, Input, OfferTerminal, Send
from disttest.runner.attempt.observations import Observations, note
from disttest.runner.attempt.process import Process
from disttest.runner.processes.messages import Disconnected, Received, Replied, StartRequested
from disttest.runner.protocol import events
from disttest.runner.protocol.events import Collected, Verdict
from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.requests import Exited, Forked, Leave, Refused

PEER_GRACE = 2.0
"""After a rank fails, the time that the others have to report for themselves."""
TEARDOWN_GRACE = 10.0
"""The same, once they all have reported and only tear down."""
SLOW_AFTER = 60.0
"""The seconds after which we warn that a test still runs, unless half its limit comes sooner."""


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
        return cls(timeout, settings.import_timeout or max(timeout, 30.0), min(30.0, max(timeout, 5.0)))


@dataclass
class State(Observations):
    """The state of one test or one import. It comes to rest in WAITING or OVER, and never leaves OVER."""

    limits: Limits = field(kw_only=True)
    check_rank_exits: bool = True
    forks: bool = False
    """The processes are forks of a session: ready once they connect, and not used again after a failure."""
    stage: Stage = Stage.IMPORTING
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
    """The pid of the process to which the terminal has been offered."""

    @property
    def failed(self) -> bool:
        counted = (each for each in self.processes if each.launched or each.unnoticed)
        return self.timeout is not None or any(process.went_wrong for process in counted)

    @property
    def goes_on(self) -> bool:
        """The session has begun the next test of its order."""
        return any(each.finished and each.finished.goes_on for each in self.launched.values())


def importing(ids: list[ProcessId], limits: Limits, now: float, *, forks: bool) -> State:
    state = State({each: Process(each, launched=True) for each in ids}, limits=limits, forks=forks)
    _enter(state, Stage.IMPORTING, limits.importing, now)
    return state


def for_next_test(state: State, limits: Limits, check_rank_exits: bool, leave: Leave) -> State:
    """Carry over only which processes are alive, and how the ranks that serve a class were started."""
    children = {pid: child.for_next_test() for pid, child in state.children.items() if child.running}
    launched = {each: process.for_next_test() for each, process in state.launched.items()}
    fell_back = state.fell_back if any(each.serves_class for each in children.values()) else ""
    after = State(launched, children, fell_back, limits=limits, forks=state.forks, stage=Stage.WAITING)
    after.check_rank_exits, after.leave = check_rank_exits, leave
    return after


def step(state: State, event: Input, now: float) -> list[Action]:
    """Take in one event, and say what is to be done about it."""
    actions: list[Action] = []
    match event:
        case Received() | Disconnected():
            note(state, event, now)
            if isinstance(event, Received) and isinstance(event.event, events.Importing | events.Rerunning):
                state.since, state.rank_failed_at = now, None  # Each file, and each try, has the whole limit.
            if state.stage is Stage.IMPORTING and state.stale_session:
                return [inputs.StartOver("")]
        case Replied(process, Forked(pid)):
            state.launched[process].pid = pid
        case Replied(process, Exited(code)):
            state.launched[process].exit_code, state.launched[process].done = code, True
        case Replied(_, reply):
            return [inputs.StartOver(reply.reason if isinstance(reply, Refused) else "")]
        case inputs.NextFile(limit):
            state.since, state.limit, state.rank_failed_at = now, limit, None
        case inputs.Begin(order):
            _enter(state, Stage.TESTING, state.limits.test, now)
            actions += [Send(process.pid, order) for process in state.launched.values() if order]
        case inputs.Release(order):
            state.leave = order
            for each in state.launched.values():
                each.done, each.verdict = True, each.verdict or Verdict("passed")
            actions += _wind_up(state, now)
        case inputs.CaughtUp():
            actions += _end(state) if state.stage is Stage.ENDING else _settle(state, now)
        case inputs.TerminalLent():
            state.debugged = True
        case inputs.Examined(found):
            _note_stacks(state, found)
            actions.append(CleanUp(name_leaks=False))
        case inputs.CleanedUp():
            state.stage = Stage.OVER
        case inputs.Tick() | StartRequested():
            pass
    if state.stage in (Stage.IMPORTING, Stage.TESTING, Stage.EXITING):
        actions += _pass_terminal(state)
        actions += _watch(state, now)
    return actions


def wake_at(state: State, now: float) -> float:
    """When a `Tick` is due, if nothing else happens."""
    return min(_deadline(state, now), _give_up_at(state), _counted_from(state, now) + state.warn_at)


def _enter(state: State, stage: Stage, limit: float, now: float) -> None:
    state.stage, state.since, state.limit, state.warn_at = stage, now, limit, min(SLOW_AFTER, limit / 2)
    state.rank_failed_at = None


def _counted_from(state: State, now: float) -> float:
    """When the limit starts to count. Time spent waiting for ranks to import is free, up to its limit."""
    if state.debugged:
        return math.inf
    waited = state.start_up(now) if state.stage is Stage.TESTING else 0
    return state.since + min(waited, state.limits.importing)


def _deadline(state: State, now: float) -> float:
    return _counted_from(state, now) + state.limit


def _give_up_at(state: State) -> float:
    """After a rank's failure: when to stop waiting for the rest, which may be waiting for that rank."""
    if state.rank_failed_at is None or state.want_terminal or state.stage is Stage.EXITING:
        return math.inf
    if not any(each.id.role == "rank" or each.phase == "body" for each in state.launched.values()):
        return math.inf  # The harness has seen the failure, and its session can go on.
    tearing_down = all(process.verdict for process in state.launched.values() if not process.done)
    return state.rank_failed_at + (TEARDOWN_GRACE if tearing_down else PEER_GRACE)


def _unfinished(state: State) -> list[Process]:
    def is_finished(process: Process) -> bool:
        if state.stage is Stage.EXITING:
            return process.exit_code is not None
        started = process.connected if state.forks else isinstance(process.collected, Collected)
        return process.done or (state.stage is Stage.IMPORTING and started)

    return [process for process in state.launched.values() if not is_finished(process)]


def _watch(state: State, now: float) -> list[Action]:
    """In a stage that has a deadline: move on when all have finished, or when waiting is of no more use."""
    unfinished = _unfinished(state)
    if not unfinished:
        return _finish_stage(state, now)
    if state.rank_failed_at is None and _has_failed_rank(state):
        state.rank_failed_at = now
    if now >= _give_up_at(state):
        return _stop_waiting(state)
    if state.harness_timed_out or now >= _deadline(state, now):
        phase = unfinished[0].phase
        if state.harness_timed_out:
            state.timeout = f"PyTorch's harness timed out after {now - state.since:.3g} s in {phase}"
        elif not (state.stage is Stage.EXITING and _ends_in_failure(state)):
            state.timeout = f"timed out after {state.limit:.3g} s in {phase}"
        return _stop_waiting(state)
    actions: list[Action] = []
    if now >= _counted_from(state, now) + state.warn_at:
        state.warn_at += SLOW_AFTER
        actions.append(inputs.WarnSlow(now - _counted_from(state, now), state.limit))
    if state.forks and state.rank_failed_at is not None and not state.want_terminal:
        # A failed rank's exit breaks its connections, which frees the peers that wait for it.
        actions += _let_go(state, [each for each in state.launched.values() if each.done and each.went_wrong])
    return actions


def _has_failed_rank(state: State) -> bool:
    ranks = [process for process in state.launched.values() if process.id.role == "rank"]
    if state.check_rank_exits and not state.may_fail:
        ranks += [child for child in state.children.values() if child.strict]
    return any(rank.went_wrong for rank in ranks)


def _finish_stage(state: State, now: float) -> list[Action]:
    if state.stage is Stage.TESTING and state.goes_on:
        state.stage = Stage.WAITING  # All further messages belong to the next test.
        return []
    if state.stage is Stage.TESTING:
        state.stage = Stage.SETTLING
        return [CatchUp()]
    if state.stage is Stage.EXITING:
        return _stop_waiting(state)
    if not any(process.done for process in state.launched.values()):
        state.stage = Stage.WAITING
        return []
    for process in state.launched.values():
        if not process.done:  # It has imported well, but its peers have not.
            process.done, process.verdict = True, Verdict("passed")
    return _wind_up(state, now)


def _settle(state: State, now: float) -> list[Action]:
    """Decide whether the session goes on. It does after a failure, unless a harness keeps the ranks."""
    keeps_ranks = any(each.serves_class and each.running for each in state.children.values())
    if (state.failed and keeps_ranks) or not all(process.running for process in state.launched.values()):
        return _wind_up(state, now)
    state.stage = Stage.WAITING
    return []


def _ends_in_failure(state: State) -> bool:
    """Whether the exit follows a failure. It then gets little time, and a hang in it is not reported."""
    return state.failed and [process.outcome for process in state.launched.values()] != ["xfailed"]


def _wind_up(state: State, now: float) -> list[Action]:
    is_last_session = state.leave.last and not state.forks
    limit = 2 * PEER_GRACE if _ends_in_failure(state) and not is_last_session else state.limits.exiting
    _enter(state, Stage.EXITING, limit, now)
    if state.failed:
        state.warn_at = math.inf
    return _let_go(state, list(state.launched.values()))


def _let_go(state: State, processes: list[Process]) -> list[Action]:
    staying = [
        each for each in processes if each.connected and each.exit_code is None and each.phase != "exit"
    ]
    for process in staying:
        process.phase = "exit"
    return [Send(process.pid, state.leave) for process in staying]


def _stop_waiting(state: State) -> list[Action]:
    state.stage = Stage.ENDING
    # A batch system or the kernel may be killing our templates too. Pause, so that we hear of that first.
    killed = any(process.exit_code in (-signal.SIGTERM, -signal.SIGKILL) for process in state.processes)
    return [CatchUp(0.1 if killed else 0.0)]


def _end(state: State) -> list[Action]:
    launched = state.launched.values()
    if any(process.exit_code is None for process in launched):
        return [Examine()]
    return [CleanUp(name_leaks=not any(process.died for process in launched))]


def _note_stacks(state: State, found: Mapping[int, inputs.Found]) -> None:
    ending = all(process.phase in ("teardown", "exit") for process in state.launched.values())
    for pid, each in found.items():
        process = state.by_pid(pid) or state.child(each.id, pid)
        process.stopped, process.frozen = True, each.frozen
        # A process that only waits for its next order has no part in a hang.
        waits = process.phase != "exit" if process.launched else process.serves_class and not ending
        if not (process.done and waits):
            process.stack = each.stack


def _pass_terminal(state: State) -> list[Action]:
    """Give the terminal to one debugger at a time. The peers' grace begins anew after each."""
    first = state.want_terminal[0] if state.want_terminal else None
    if first == state.terminal:
        return []
    state.terminal, state.rank_failed_at = first, None
    return [] if first is None else [OfferTerminal(first)]
