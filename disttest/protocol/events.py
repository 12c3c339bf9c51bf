"""What workers tell the runner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from disttest.protocol.identity import ProcessId
from disttest.protocol.requests import Case

PhaseName = Literal["import", "collection", "set-up", "body", "teardown", "exit"]


@dataclass(frozen=True)
class Hello:
    """A process's first message. It comes with its output and a pipe on which to ask for its `Snapshot`."""

    inbox: int
    process: ProcessId
    pid: int
    launched: bool = True
    """The runner asked for it. Otherwise a test started it."""
    token: str = ""
    """As in its parent's `Starting`."""
    serves_class: bool = False
    socket: str = ""
    """On which a rank template listens."""


@dataclass(frozen=True)
class Imported:
    """What imports took from their surroundings or set up, and so fixed for all forks of their process."""

    read: Mapping[str, str | None] = field(default_factory=dict)
    stale: tuple[str, ...] = ()
    """Variables that they set, after the libraries had read them."""
    drew: str = ""
    """The unseeded source from which they took a value."""
    owns: str = ""
    """A living thing that they started, and that no fork has."""
    exclusive: bool = False
    """Two processes with these imports may collide, as over a port."""


@dataclass(frozen=True)
class Ready:
    """A template takes requests from now on."""

    residents: tuple[int, ...] = ()
    """The children that it had by then."""
    imported: Imported = Imported()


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
    """Of a failure, on the monotonic clock."""


@dataclass(frozen=True)
class Reruns:
    """What a `flaky` mark allows."""

    count: int
    only: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Like `only`, regular expressions for the error."""
    delay: float = 0.0


@dataclass(frozen=True)
class Item:
    case: Case
    line: int | None = None
    marks: tuple[str, ...] = ()
    settings: Mapping[str, Any] | None = None
    takes_device: bool = False
    shares_ranks: bool = False
    locks: tuple[str, ...] = ()
    alone: bool = False
    takes_worker_id: bool = False
    reruns: Reruns | None = None
    origins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Importing:
    """A session is about to import a file. While it lists tests, it waits for `Proceed`."""

    path: str
    """Empty when it has finished with a file. It does not wait then."""


@dataclass(frozen=True)
class ImportProblem:
    """A file or folder failed or skipped. While it lists tests, the session waits for `Proceed`."""

    path: str
    verdict: Verdict
    exited: bool = False
    clashes: bool = False
    """Another file has its module's name."""


@dataclass(frozen=True)
class Collected:
    imported: Imported = Imported()
    items: tuple[Item, ...] = ()
    """In the order in which pytest would run them."""
    deselected: tuple[Case, ...] = ()
    count: int = 0
    depends: str = ""
    """What shows that the tests depend on each other."""
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    measures_coverage: bool = False


@dataclass(frozen=True)
class NotCollected:
    """pytest ended before its loop over the tests."""

    verdict: Verdict
    refused: bool = False
    """It refused its options or its configuration."""
    stops_run: bool = False
    conftest: str = ""
    """The `conftest.py` that failed, if one did."""


@dataclass(frozen=True)
class NeedsRanks:
    """This session cannot go on alone. Its process ends."""

    variable: str = ""
    """The rank's variable that an import read."""
    each: int = 0
    """The number of xdist's workers under `--dist=each`."""


@dataclass(frozen=True)
class Phase:
    name: PhaseName
    may_fail: bool | None = None


@dataclass(frozen=True)
class Failing:
    """At once, since the teardown may wait for ranks that wait for this one."""

    verdict: Verdict


@dataclass(frozen=True)
class Child:
    process: ProcessId
    pid: int
    code: int | None = None
    """None while it runs."""
    signalled: bool = False
    """The test ended it."""
    seen: bool = False
    """The test has looked at its exit code."""


@dataclass(frozen=True)
class Aftermath:
    """What a test leaves to tell, besides its verdict."""

    reports: str = ""
    """pytest's reports, as JSON."""
    warnings: tuple[str, ...] = ()
    """Python's warnings, as pytest records them."""
    notices: tuple[str, ...] = ()
    """Our own warnings about this test."""
    stops_run: str = ""
    """Why pytest would run no further test."""
    shared: str = ""
    """Why fixtures that tests share should not be set up for each of them."""
    exclusive: bool = False
    changed: str = ""
    """A variable of its module or class that the test changed."""
    off_gpu: bool = False
    """Nothing can have opened a context but the processes that report their own."""


@dataclass(frozen=True)
class Finished:
    verdict: Verdict
    time: float = 0.0
    children: tuple[Child, ...] = ()
    devices: tuple[int, ...] = ()
    """The visible devices on which it has a context."""
    has_process_group: bool = False
    aftermath: Aftermath = Aftermath()


@dataclass(frozen=True)
class TeardownFailed:
    """Fixtures that were kept for a test that did not come."""

    verdict: Verdict


@dataclass(frozen=True)
class SessionFailed:
    """It would have ended pytest with an error, whatever the tests did."""

    verdict: Verdict


@dataclass(frozen=True)
class Collective:
    group: str
    number: int
    operation: str
    sizes: str
    finished: bool


@dataclass(frozen=True)
class Snapshot:
    children: tuple[Child, ...] = ()
    collectives: tuple[Collective, ...] = ()


@dataclass(frozen=True)
class HelperEnded:
    child: Child


@dataclass(frozen=True)
class Supervised:
    """torchrun has started this worker, or seen it end. What that means for the test, torchrun decides."""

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
    """The process of that `Starting` has done its imports, or will never come."""

    token: str


@dataclass(frozen=True)
class Leaving:
    pass


@dataclass(frozen=True)
class FellBack:
    start: Literal["libraries", "cold"]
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


TemplateEvent = Ready | Probed | CanaryResult | StorePort
ImportEvent = Importing | ImportProblem | Collected | NotCollected | NeedsRanks
VerdictEvent = Phase | Failing | Finished | TeardownFailed | SessionFailed | HarnessTimedOut
ChildEvent = Snapshot | HelperEnded | Supervised | Joining | Starting | Running | Leaving | FellBack
Event = Hello | TemplateEvent | ImportEvent | VerdictEvent | ChildEvent | WantsTerminal | ReturnsTerminal
