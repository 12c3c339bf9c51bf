"""What is known of one process's part in a test. Pure."""

import signal
from dataclasses import dataclass

from disttest.runner.attempt.stacks import Stack
from disttest.runner.protocol.events import Collected, Collective, Finished, NotCollected, PhaseName, Verdict
from disttest.runner.protocol.identity import ProcessId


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
    replaced: bool = False
    """torchrun or a rerun plugin has started over since, so its failure is an old one."""
    outlived: float | None = None
    """The time at which the test ended, if this process was still running then."""
    devices: tuple[int, ...] = ()
    collectives: tuple[Collective, ...] | None = None
    """Its last collective in each process group. None until it has sent a snapshot."""
    frozen: bool = False
    """It was found stopped by a signal."""
    stack: Stack | None = None
    """Where it was when the test was ended."""
    crash_dump: str = ""
    last_output: str = ""
    """The end of its output, if it died."""

    def for_next_test(self) -> "Process":
        """Its record for the next test. A rank counts there only if it serves the whole class."""
        return Process(
            self.id,
            self.pid,
            self.launched,
            strict=self.serves_class,
            serves_class=self.serves_class,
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
