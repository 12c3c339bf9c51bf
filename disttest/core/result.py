"""Attempts, results and runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from disttest.core.environment import Environment, known_environment
from disttest.hardware.machine import Machine

Outcome = Literal["passed", "flaky", "failed", "skipped", "xfailed", "xpassed", "not_run"]
FailureKind = Literal["assertion", "error", "crash", "timeout"]
SkipSource = Literal["skiplist", "requirement", "test"]
Start = Literal["module", "libraries", "cold"]
Purpose = Literal["confirmation", "verification"]


@dataclass(frozen=True, slots=True)
class RankReport:
    """One process of an attempt."""

    name: str
    """`rank 0`, or `main` for the process of a test that starts its own ranks."""
    status: str = ""
    """How it ended, such as `passed` or `killed by SIGSEGV`."""
    output: str = ""
    """The end of its stdout and stderr, kept for failed attempts."""
    log: str | None = None
    """The file with its output, relative to the run's folder."""
    devices: tuple[int, ...] = ()
    """The visible devices on which it opened a context."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One execution of a test. Its outcome is never `flaky`."""

    outcome: Outcome
    duration: float = 0.0
    kind: FailureKind | None = None
    """How it failed, if it did."""
    message: str = ""
    """One line: the error, or the reason for a skip."""
    details: str = ""
    """Tracebacks and stacks, the rank that failed first at the top."""
    start: Start | None = None
    """What its processes were forked from: an import of the test's module or of the libraries, or nothing."""
    start_reason: str = ""
    """Why it did not start in the fastest way."""
    ranks: tuple[RankReport, ...] = ()
    devices: tuple[str, ...] = ()
    """The device mask that it was given; empty where it saw all."""
    started: str = ""
    """ISO 8601, in UTC; empty where it is not known."""
    purpose: Purpose | None = None
    """Set on the extra cold attempt that follows a failure (confirmation) or a warm pass (verification)."""
    crowded: bool = False
    """It failed while other tests of the run were running."""
    warnings: tuple[str, ...] = ()
    """Python's warnings, as pytest would summarise them."""
    warm: bool = False
    """It ran in a fork of its session, or started processes from templates."""


@dataclass(frozen=True, slots=True)
class Result:
    """What became of one test, over all its attempts."""

    id: str
    outcome: Outcome
    suite: str = ""
    attempts: tuple[Attempt, ...] = ()
    reason: str = ""
    """Why it was skipped, expected to fail or not run."""
    skip_source: SkipSource | None = None
    action: str | None = None
    """The action of the skiplist entry that was applied."""
    entry: str | None = None
    """That entry's `file:line`."""
    issue: str | None = None
    tolerated: bool = False
    """It is `flaky` or `failed`, but retries or a `flaky` entry keep it from failing the run."""
    warnings: tuple[str, ...] = ()
    owner: str | None = None
    """The owner of the skiplist entry."""
    job_url: str | None = None
    """Where it failed, in a report that merges several CI jobs."""
    lifted: tuple[str, ...] = ()
    """The skips in its source without which it ran."""
    properties: tuple[tuple[str, str], ...] = ()
    """The names and values that the test gave to pytest's `record_property`."""
    variables: tuple[tuple[str, str], ...] | None = None
    """Those with which it failed, in a report that merges runs with different ones."""

    @property
    def duration(self) -> float:
        """The seconds of all its attempts."""
        return sum(attempt.duration for attempt in self.attempts)

    @property
    def failure(self) -> Attempt | None:
        """The first failed attempt."""
        return next((attempt for attempt in self.attempts if attempt.outcome == "failed"), None)

    @property
    def fails_only_cold(self) -> bool:
        """It passed warm, and then failed under `--verify-cold`."""
        return self.outcome == "failed" and any(each.purpose == "verification" for each in self.attempts)

    @property
    def fails_run(self) -> bool:
        """Whether it makes the run's exit code 1."""
        if self.outcome in ("failed", "flaky", "xpassed"):
            return not self.tolerated
        return self.outcome == "not_run"


@dataclass(frozen=True)
class Shard:
    index: int
    """From 1."""
    count: int
    plan: str
    """A digest of the whole split, equal in all shards of one plan."""


@dataclass(frozen=True)
class Origin:
    """What was tested, and where. A field that is not known is None."""

    commit: str | None = None
    """The commit of the repository that holds the tests; for shipped suites, of the project."""
    branch: str | None = None
    dirty: bool | None = None
    """The checkout had changes that were not committed."""
    torch_commit: str | None = None
    """`torch.version.git_version`."""
    host: str | None = None
    job_url: str | None = None
    """The address of the CI job."""
    pull_request: bool | None = None
    """CI ran it for a change that is not merged. Its branch may be a fork's, under any name."""
    parents: str | None = None
    """The hashes of the commit's parents, with spaces between. A shallow clone has no other past."""


@dataclass(frozen=True)
class Rerun:
    """How to run one test of a suite again."""

    suite: str
    arguments: tuple[str, ...] = ()
    """The arguments of `disttest run` that come before the id."""
    root: str = ""
    """The folder to put before the id."""
    pytest_args: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()
    """The ids that select all that the run had of the suite, for a session that ended badly."""
    start: str | None = None
    """The folder at which its ids start, from the project's. None for a shipped suite, and in old reports."""


def starts_of(reruns: Iterable[Rerun], suite: str | None = None) -> set[str]:
    """The recorded folders at which the ids of that suite start, or those of all suites."""
    return {each.start for each in reruns if each.start and suite in (None, each.suite)}


@dataclass(frozen=True)
class RunInfo:
    """What is known of a run apart from its results."""

    id: str
    started: str
    """ISO 8601, in UTC."""
    machine: Machine | None = None
    """None where the run ended before detection did."""
    suites: tuple[str, ...] = ()
    shard: Shard | None = None
    only_listed: bool = False
    """Skiplist entries were lifted, and only their tests ran."""
    lift: tuple[str, ...] = ()
    """The patterns of the skips in the source that were lifted."""
    arguments: tuple[str, ...] = ()
    """The run's RunSpec, as arguments of `disttest run`."""
    directory: str = ""
    """Where the command was started."""
    origin: Origin = Origin()
    selection: str = ""
    """A digest of the ids and flags that narrowed the suites; empty where they ran whole."""
    reruns: tuple[Rerun, ...] = ()
    warnings: tuple[str, ...] = ()
    """About the run as a whole, such as a suite without tests."""
    serial: bool = False
    """It ran under `-j 1`, in one piece and with its suites' isolation, so its tests could affect others."""
    surveys: tuple[str, ...] = ()
    """What `--lift` found under its skips, packed for `unskip`. Merged runs may have several."""
    environment: Environment = field(default_factory=dict, hash=False)
    """Its versions and variables. Empty before its plan, and in old reports."""

    @property
    def known_environment(self) -> Environment:
        return known_environment(self.environment, self.machine, self.origin.torch_commit)


@dataclass(frozen=True)
class Run:
    info: RunInfo
    results: tuple[Result, ...]
    """One for each planned test, in the plan's order."""
    duration: float = 0.0
    finished: bool = True
    """False where the run was interrupted or killed, or is still going."""


def stand_in(name: str, reason: str) -> Result:
    """An error that stands for tests whose ids nobody knows, so that their absence never looks green."""
    return Result(f"disttest::{name}", "not_run", reason=reason)


def reported_results(run: Run) -> tuple[Result, ...]:
    """The run's results, or a stand-in where it ended before it knew its tests."""
    if run.results or run.finished:
        return run.results
    return (stand_in("plan", "the run ended before it had planned its tests"),)
