"""What workers tell the runner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

from disttest.core.pytest_options import InPytest
from disttest.runner.protocol.imports import Imported
from disttest.runner.protocol.names import ProcessId
from disttest.runner.protocol.requests import CaseId

PhaseName = Literal["import", "collection", "set-up", "body", "teardown", "exit"]


@dataclass(frozen=True)
class Hello:
    """A process's first message. It comes with its output and a pipe on which to ask for its `Snapshot`."""

    inbox: int
    process: ProcessId
    pid: int
    token: str = ""
    """The token that its parent has sent in `Starting`. A process that the runner has launched has none."""
    serves_class: bool = False


@dataclass(frozen=True)
class Ready:
    """A template takes requests from now on."""

    own_children: tuple[int, ...] = ()
    """The children that its imports have started, which are no leaks of a test."""
    imported: Imported = field(default_factory=Imported)
    unfit: str = ""
    """Why its forks would differ from new interpreters. It then takes no request."""


@dataclass(frozen=True)
class Probed:
    facts: Mapping[str, Any]


@dataclass(frozen=True)
class CanaryResult:
    broken: str


@dataclass(frozen=True)
class StorePort:
    port: int


@dataclass(frozen=True)
class Verdict:
    """One process's own view of a test, or of a file."""

    outcome: Literal["passed", "skipped", "xfailed", "xpassed", "failed"]
    message: str = ""
    details: str = ""
    kind: Literal["assertion", "error"] = "error"
    time: float = 0.0
    """When it failed, on the monotonic clock."""
    reruns: int = 0
    """On a launched rank: how many a rerun plugin would allow after this failure."""
    rerun_delay: float = 0.0


@dataclass(frozen=True)
class Item:
    case: CaseId
    line: int | None = None
    marks: tuple[str, ...] = ()
    settings: Mapping[str, Any] | None = None
    takes_device: bool = False
    shares_ranks: bool = False
    groups: tuple[str, ...] = ()
    """The names in its `xdist_group` marks."""
    min_passes: int = 1
    """How often the package `flaky` wants it to pass."""
    takes_worker_id: bool = False
    definitions: tuple[str, ...] = ()


@dataclass(frozen=True)
class TracedItem:
    """The skips that one test is under, with the fields of `core.plan.Trace`."""

    case: CaseId
    skips: tuple[int, ...]
    state: str


@dataclass(frozen=True)
class Importing:
    """A session is about to import a file. While it lists tests, it waits for `Proceed`."""

    path: str
    """Empty when it has finished with a file. It does not wait then."""
    in_pytest: InPytest | None = None


@dataclass(frozen=True)
class ImportProblem:
    """A file or folder failed or skipped. While it lists tests, the session waits for `Proceed`."""

    path: str
    verdict: Verdict
    exited: bool = False
    clashes: bool = False
    """Another file has its module's name."""
    output: str = ""
    in_pytest: InPytest | None = None


@dataclass(frozen=True)
class Captures:
    """Comes with the files in which pytest captures output, to be read if the process dies."""


@dataclass(frozen=True)
class Printed:
    """What pytest and its plugins wrote to the terminal, or a warning of ours."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class RunOptions:
    """Those of pytest's options that the runner carries out."""

    maxfail: int = 0
    workers: int | Literal["auto"] = 0
    """xdist's `-n`."""
    dist: str = "no"
    each: int = 0
    """The number of xdist's workers under `--dist=each`."""
    captures: bool = True
    timeout: str | None = None
    """`--disttest-timeout`, which `addopts` may give to `disttest run` too."""


@dataclass(frozen=True)
class Collected:
    """The session has collected its tests, and waits for `Select` or `Leave`."""

    items: tuple[Item, ...] = ()
    """The selected tests, in the order in which pytest would run them."""
    deselected: tuple[CaseId, ...] = ()
    count: int = 0
    depends: str = ""
    """What shows that the tests depend on each other."""
    options: RunOptions = RunOptions()
    rootdir: str = ""
    header: str = ""
    warnings: tuple[str, ...] = ()
    unfit: str = ""
    """What a fork of this session would lack."""
    traces: tuple[TracedItem, ...] = ()
    """Given only while skips are traced."""


@dataclass(frozen=True)
class NotCollected:
    """pytest ended before its loop over the tests."""

    verdict: Verdict
    refused: bool = False
    """It refused its options or its configuration."""
    stops_run: bool = False
    exited: bool = False
    conftest: str = ""
    """The `conftest.py` that failed, if one did."""
    known_options: tuple[str, ...] = ()
    """The names of all its options, where it has refused some."""


@dataclass(frozen=True)
class StaleImport:
    """A module that was imported ahead would have been imported differently here. The attempt is void."""

    reason: str


@dataclass(frozen=True)
class WorkerData:
    """xdist's `workerinput` from a controller, or `workeroutput` from a worker."""

    packed: str


@dataclass(frozen=True)
class Phase:
    """The process has entered a phase. None is sent for the set-up, with which every test begins."""

    name: PhaseName


@dataclass(frozen=True)
class MayFail:
    """The test is marked as expected to fail."""


@dataclass(frozen=True)
class Failing:
    """The test has failed. This is sent at once, since the teardown may wait for ranks that wait for us."""

    verdict: Verdict


@dataclass(frozen=True)
class Rerunning:
    """A rerun plugin runs the test again, after this failure."""

    verdict: Verdict


@dataclass(frozen=True)
class Child:
    process: ProcessId
    pid: int
    code: int | None = None
    """Its exit code, or None while it runs."""
    signalled: bool = False
    """The test ended it."""
    seen: bool = False
    """The test has looked at its exit code."""


@dataclass(frozen=True)
class Extras:
    """What the runner learns of a finished test, besides its verdict."""

    reports: str = ""
    """pytest's reports and warnings, as JSON."""
    shown: int | None = -1
    """How many of those reports the session's plugins have seen. -1: not even the test's start. None: all."""
    output: str = ""
    """What pytest has captured."""
    properties: Mapping[str, Any] = field(default_factory=dict)
    """From `record_property`: the values of each name."""
    warnings: tuple[str, ...] = ()
    """Python's warnings, as pytest records them."""
    notices: tuple[str, ...] = ()
    """Our own warnings about this test."""
    stops_run: str = ""
    """Why pytest would run no further test."""
    off_gpu: bool = False
    """True if only processes that report their own GPU contexts can have opened one."""


@dataclass(frozen=True)
class Finished:
    verdict: Verdict
    time: float = 0.0
    children: tuple[Child, ...] = ()
    devices: tuple[int, ...] = ()
    """The visible devices on which it has a context."""
    has_process_group: bool = False
    extras: Extras = field(default_factory=Extras)
    seconds: float = 0.0
    goes_on: bool = False
    """The session has begun the next test of its order."""


@dataclass(frozen=True)
class Stopped:
    """pytest refuses to begin the test. This takes the place of `Finished`."""

    reason: str


@dataclass(frozen=True)
class TeardownFailed:
    """The teardown has failed of fixtures that were kept for a test that did not come."""

    verdict: Verdict


@dataclass(frozen=True)
class SessionFailed:
    """Something has failed that makes pytest end with an error, whatever the tests did."""

    verdict: Verdict


COLLECTIVES = "collectives"


class Recorded(IntEnum):
    """How much the flight recorder has of a group's calls. It may be off, and it drops its oldest entries."""

    NOTHING = 0
    LATEST = 1
    ALL = 2


@dataclass(frozen=True)
class Call:
    """A collective, or a transfer: a `send` or a `recv`."""

    operation: str
    sizes: str = ""
    number: int = 0
    """Its place in its series, from 1. 0 where that is unknown."""
    peer: int | None = None
    """A global rank. None for a collective, and for a receive from any rank."""
    tag: int = 0
    in_batch: bool = False
    blocks: bool = False
    """It holds up the main thread or a GPU's stream."""

    @property
    def is_transfer(self) -> bool:
        return self.operation in ("send", "recv")

    @property
    def series(self) -> str:
        """The calls among which it is counted."""
        return f"{self.operation} {self.peer}" if self.is_transfer else COLLECTIVES


@dataclass(frozen=True)
class Group:
    """A process group, as one of its members sees it. All ranks are torch's global ones."""

    name: str
    description: str
    members: tuple[int, ...]
    rank: int
    is_default: bool = False
    started: int | None = None
    """The backend's own count of calls, in which gloo includes transfers. None where it keeps none."""
    recorded: Recorded = Recorded.NOTHING
    counts: Mapping[str, int] = field(default_factory=dict)
    """The number of recorded calls in each series."""
    last: Call | None = None
    """The newest recorded collective."""
    waits: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Snapshot:
    children: tuple[Child, ...] = ()
    collectives: tuple[Group, ...] | None = ()
    """None where its process groups could not be read."""


@dataclass(frozen=True)
class Glimpse:
    """The answer to `disttest stacks`. It has no part in any verdict."""

    threads: tuple[Sequence[Sequence[str]], ...]
    """The file, line and function of each thread's frames, innermost first. The main thread comes first."""
    snapshot: Snapshot


@dataclass(frozen=True)
class Interrupted:
    """Ctrl-C has ended this child of the user's own pytest, in these frames."""

    frames: tuple[Sequence[str], ...]
    handled: str = ""
    """The error that it was handling then."""
    raised_in: tuple[Sequence[str], ...] = ()


@dataclass(frozen=True)
class HelperEnded:
    """Also for a rank that has failed while the test waits."""

    child: Child


@dataclass(frozen=True)
class Supervised:
    """torchrun has started this worker or seen it end. torchrun decides what that means for the test."""

    worker: Child


@dataclass(frozen=True)
class Joining:
    """A harness waits for these ranks, and each must run to its end."""

    ranks: tuple[Child, ...]


@dataclass(frozen=True)
class Starting:
    token: str


@dataclass(frozen=True)
class Running:
    """The process with this token has done its imports, or has failed to start."""

    token: str


@dataclass(frozen=True)
class Leaving:
    pass


@dataclass(frozen=True)
class FellBack:
    """A process of the test started in a new interpreter, although a template was there."""

    reason: str


@dataclass(frozen=True)
class HarnessTimedOut:
    pass


@dataclass(frozen=True)
class WantsTerminal:
    pass


@dataclass(frozen=True)
class ReturnsTerminal:
    pass


@dataclass(frozen=True)
class ExpectRanks:
    """The user's own pytest is about to import a file whose tests may start ranks."""

    path: str
    environment: Mapping[str, str]


@dataclass(frozen=True)
class AskMachine:
    pass


@dataclass(frozen=True)
class RunElsewhere:
    """Run the first of these tests of one file in another session, and those after it that share with it."""

    items: tuple[Item, ...]
    arguments: tuple[str, ...]
    sys_path: tuple[str, ...]
    worker_input: str
    worker_env: Mapping[str, str]
    """xdist's variables, where the pytest that asks is one of its workers."""
    maxfail: int
    """How many more failures will stop that pytest. 0 for any number."""


@dataclass(frozen=True)
class TestInterrupted:
    """Ctrl-C has ended this test, whose fixtures are not yet torn down."""

    nodeid: str


@dataclass(frozen=True)
class PytestEnding:
    pass


Question = AskMachine | RunElsewhere | TestInterrupted | PytestEnding
TemplateEvent = Ready | Probed | CanaryResult | StorePort
ImportEvent = Importing | ImportProblem | Collected | NotCollected | StaleImport
SessionEvent = Captures | Glimpse | Printed | WorkerData | WantsTerminal | ReturnsTerminal
VerdictEvent = Phase | MayFail | Failing | Rerunning | Finished | HarnessTimedOut
EndEvent = Stopped | TeardownFailed | SessionFailed
ChildEvent = Snapshot | HelperEnded | Supervised | Joining | Starting | Running | Leaving | FellBack
PluginEvent = ExpectRanks | Interrupted | Question
Event = (
    Hello | TemplateEvent | ImportEvent | SessionEvent | VerdictEvent | EndEvent | ChildEvent | PluginEvent
)
