"""One verdict from all the processes of an attempt. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from disttest.core.result import Attempt, FailureKind, Outcome
from disttest.core.suite import Settings
from disttest.core.text import first_line
from disttest.runner.attempt import stacks
from disttest.runner.attempt.hangs import ABOVE_RANKS, describe_hang
from disttest.runner.attempt.observations import Process, ending, is_echo
from disttest.runner.attempt.stacks import fold, name_group
from disttest.runner.protocol.names import MAIN

OUTPUT_IN_REPORT = 16_000
"""How many of the last characters that a process has printed go into a result."""
_TO_NOTICE = 1.0
"""The seconds in which a test that watches its ranks ends after the failure of one."""
# One rank that fails as expected makes the whole test do so.
_PRECEDENCE: tuple[Outcome, ...] = ("xfailed", "skipped", "xpassed", "passed")

# What the C++ runtime, glog, `assert` and CPython print before they abort.
_ABORT = re.compile(
    r"^\s*(what\(\):\s+\S.*|terminate called .*|.*(?:Check failed: |Assertion .* failed).*)$", re.MULTILINE
)
_VALUES = re.compile(r"^(?:AssertionError: )?(assert .*)\n\Z", re.MULTILINE)
# The test's own error, where it only says that a rank has failed.
_OF_AN_EXIT = re.compile(r"\A[\w.]*(Process(Raised|Exited)Exception|ChildFailedError)\b|\.exitcode\b")
_OF_TORCHRUN = re.compile(r"\A[\w.]*CalledProcessError\b|\.returncode\b")
_ABOVE = 3
"""The place among the faults of an error in the test's own process."""

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")


class _Fault(NamedTuple):
    order: tuple[int, float]
    process: Process
    kind: FailureKind
    message: str
    details: str


def _headline(message: str) -> str:
    """A message's first line, with the cause where that line only introduces a traceback, as of an RPC."""
    head, cause = first_line(message), ""
    if head.endswith(":"):
        lines = [line for line in message.splitlines() if line[:1].strip()]
        for index, line in enumerate(lines[1:-1], 1):
            if line == _TRACEBACK:
                if cause and not lines[index - 1].startswith(_CHAINED):
                    break  # This traceback is of another thread, which failed later.
                cause = lines[index + 1]
    return first_line(f"{head} {cause}")


def judge(processes: Sequence[Process], settings: Settings, timeout: str | None = None) -> Attempt:
    """Combine the processes' verdicts into one attempt. `timeout` says which deadline passed, if any."""
    launched = [process for process in processes if process.launched]
    faults = [fault for process in launched for fault in _faults(process)]
    expected = any(process.outcome == "xfailed" for process in launched)
    if expected:
        faults = [fault for fault in faults if not is_echo(fault.message)]
    else:
        failing = bool(faults or timeout) or any(process.verdict is None for process in launched)
        for child in (process for process in processes if not process.launched and not process.replaced):
            if failing or (child.unnoticed and settings.check_rank_exits):
                faults += _faults(child, unnoticed=not failing)
    if settings.strict_devices:
        faults += [fault for process in processes if (fault := _stray_context(process, processes))]
    if faults or timeout:
        return _failure(sorted(faults, key=lambda fault: fault.order), processes, timeout or "")
    voters = [each for each in processes if each.launched or (each.strict and settings.check_rank_exits)]
    outcome = next((each for each in _PRECEDENCE if any(voter.outcome == each for voter in voters)), None)
    silent = [each.id for each in voters if each.verdict is None and (each.launched or each.serves_class)]
    if outcome is None or (silent and outcome in ("passed", "xpassed")):
        return Attempt("failed", kind="error", message=f"{name_group(silent)} did not finish the test")
    # A rank knows why it skipped; the harness above it knows only an exit code.
    speaker = min((voter for voter in voters if voter.outcome == outcome), key=lambda voter: voter.launched)
    message = speaker.verdict.message if speaker.verdict else ""
    ranks = [voter for voter in voters if voter.verdict and voter.id != MAIN]
    if len({voter.outcome for voter in ranks}) > 1 and outcome == "skipped":
        message += f" ({_disagreement(ranks)})"
    return Attempt(outcome, message=message)


def lasting_failure(processes: Sequence[Process], now: float) -> str:
    """The first failure of a rank that the test has started, if the test has not ended soon after it."""
    own = (each for each in processes if each.id.role == "rank" and not (each.launched or each.strict))
    faults = [fault for each in own if not (each.replaced or each.seen) for fault in _faults(each)]
    first = min(faults, key=lambda fault: fault.order, default=None)
    if first is None or now < first.order[1] + _TO_NOTICE:
        return ""
    return first.message if first.kind == "crash" else first.message.replace(":", " has failed:", 1)


def _faults(process: Process, unnoticed: bool = False) -> list[_Fault]:
    subject = name_group([process.id])
    note = "; the test did not notice (`check_rank_exits: false` allows that)" if unnoticed else ""
    faults = []
    if process.verdict and process.outcome == "failed":
        message, details = process.verdict.message, process.verdict.details
        # The process above the ranks mostly repeats what they said.
        order = _ABOVE if process.id == MAIN else 2 if is_echo(message) else 1, process.verdict.time
        headline = _headline(message) if process.id == MAIN else f"{subject}: {_headline(message)}"
        text = f"{subject} failed:\n{details or message}" if process.id != MAIN else details
        faults.append(_Fault(order, process, process.verdict.kind, headline + note, text))
    if process.died:
        message = f"{subject} {ending(process.exit_code)}"
        if process.launched:
            message += " at exit" if process.phase == "exit" else f" in the test's {process.phase}"
        elif process.exit_code == 0:
            message += " in mid-test"
        stack = stacks.parse_stack(process.crash_dump, crashed=True)
        details = f"{message} (most recent call last):\n{stack.format()}" if any(stack.threads) else message
        if place := stack.place()[0]:
            message += f" at {place}"
        if said := _ABORT.findall(process.output[-OUTPUT_IN_REPORT:]):
            cause = next((line for line in reversed(said) if line.startswith("what()")), said[-1])
            message += f": {' '.join(cause.split())[:500]}"
        faults.append(_Fault((4 if faults else 0, 0.0), process, "crash", message + note, details))
    return faults


def _stray_context(process: Process, processes: Sequence[Process]) -> _Fault | None:
    node = process.id.node
    first = min(other.id.rank for other in processes if other.id.node == node) if node else 0
    local_rank = process.id.rank - first
    stray = [str(index) for index in process.devices if process.id.is_rank and index != local_rank]
    if not stray:
        return None
    message = (
        f"{process.id.name} opened a context on device {', '.join(stray)}, "
        "which is not its own (strict_devices)"
    )
    return _Fault((5, 0.0), process, "error", message, message)


def _disagreement(ranks: Sequence[Process]) -> str:
    status = {rank.id: rank.status for rank in ranks}
    return "; ".join(f"{name_group(names)} {status[names[0]]}" for names in fold(status.items()))


def _lead(faults: Sequence[_Fault]) -> str:
    """A test that has read a rank's exit code may have expected that failure, so its own is named too."""
    first, own = faults[0], next((fault for fault in faults if fault.order[0] == _ABOVE), None)
    if not (own and own.process.verdict and first.process.seen and first.process.id.role == "rank"):
        return first.message
    said = own.process.verdict.message
    if _OF_AN_EXIT.search(said) or (first.process.supervised and _OF_TORCHRUN.search(said)):
        return first.message
    return f"{first.message}; then the test failed: {own.message}"


def _failure(faults: Sequence[_Fault], processes: Sequence[Process], timeout: str) -> Attempt:
    ranks = [process for process in processes if process.id.role not in ABOVE_RANKS]
    by_harness = any(fault.process.strict for fault in faults)
    shown = [f for f in faults if not (by_harness and f.process.id == MAIN and f.kind != "crash")]
    # Ranks that failed alike are shown once, but each with the values of its `assert`.
    bodies = (_VALUES.sub("", fault.details.partition("\n")[2]) for fault in shown)
    alike = fold((index, body or index) for index, body in enumerate(bodies))
    sections: list[str] = []
    for indices in sorted(alike, key=min):
        first, *rest = (shown[index] for index in indices)
        heading = f"{name_group([MAIN])} failed:\n" if sections and first.order[0] == _ABOVE else ""
        lines = [heading + first.details.rstrip()]
        values = {fault.process.id: "".join(_VALUES.findall(fault.details)) for fault in rest}
        for names in sorted(fold(values.items()), key=lambda names: names[0].rank):
            is_same = values[names[0]] == "".join(_VALUES.findall(first.details))
            lines.append(f"So did {name_group(names)}" + ("." if is_same else f": {values[names[0]]}"))
        sections.append("\n".join(lines))
    if len({rank.status for rank in ranks}) > 1:
        sections.append(f"Ranks: {_disagreement(ranks)}.")
    where, evidence = describe_hang(processes)
    hang = f"{timeout}: {where}" if timeout and where else timeout
    if timeout or any(process.stack is not None for process in processes):
        sections += [hang or f"When the test was ended, {where}.", evidence]
    details = "\n\n".join(filter(None, sections))
    if faults:
        return Attempt("failed", kind=faults[0].kind, message=_lead(faults), details=details)
    return Attempt("failed", kind="timeout", message=hang, details=details)
