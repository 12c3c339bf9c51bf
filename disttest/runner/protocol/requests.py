"""What workers are asked: a `Fork` of a template with the task for it, and orders to a running process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from disttest.runner.protocol.names import ProcessId
from disttest.runner.system.inheritance import Inherited

Changes = Mapping[str, str | None]
"""Changes to the environment. None unsets a variable."""


@dataclass(frozen=True)
class Address:
    """Where a process reports: the runner's socket, and the number of an inbox there."""

    server: str
    inbox: int
    folder: str
    """The folder for its stacks, and for its socket if it is a template."""


@dataclass(frozen=True)
class Context:
    """A process's surroundings. Those that it starts inherit them."""

    address: Address
    in_test: bool = False
    """The project's code runs here, so the processes that it starts are watched."""
    warm: bool = False
    """Those processes may come from templates."""
    pdb: bool = False
    ignore_env: tuple[str, ...] = ()
    plain_asserts: bool = False
    """pytest has `--assert=plain`, so a failed `assert` shows no values."""
    check_rank_exits: bool = True
    """The present test's setting. Without it, its waits are left alone."""


@dataclass(frozen=True)
class Step:
    """Modules that a process imports before its work. After them, it may leave a template behind."""

    modules: tuple[str, ...]
    is_preload: bool = False
    template: Address | None = None


@dataclass(frozen=True)
class ShowStacks:
    """`disttest stacks` asks this on a connection of its own. The answer is plain text."""

    native: bool


@dataclass(frozen=True)
class StartRequest:
    """A test asks, on a connection of its own, where to start a process. It gets `StartFrom` or `Refused`."""

    inbox: int
    process: ProcessId
    token: str
    interpreter: int
    environment: Mapping[str, str]
    inherited: Inherited
    folder: str
    sys_path: tuple[str, ...]
    steps: tuple[Step, ...] = ()
    torch: bool = True
    harness: bool = False
    """It will import PyTorch's test harness."""
    places: Mapping[str, str] = field(default_factory=dict)
    """The `file:line` that has set each variable."""


@dataclass(frozen=True)
class StartFrom:
    """The template to ask. Its fork closes the connection once it has left the templates of `steps`."""

    socket: str
    steps: tuple[Step, ...]
    """The imports that this template lacks."""
    paths: tuple[str, ...] = ()
    """Where else to look for the modules of `preload`."""


@dataclass(frozen=True)
class BeKeeper:
    scratch: str
    logs: tuple[str, ...]
    """Empty, or a folder in `scratch` and the place to which its files must go."""


@dataclass(frozen=True)
class ImportLibraries:
    """In a new interpreter: import pytest, and torch if asked, and become a template."""

    torch: bool
    read_at_load: tuple[str, ...]
    """The prefixes of the variables that the accelerators' libraries read as torch loads."""


@dataclass(frozen=True)
class ImportAhead:
    """In a fork of the libraries: add parts of torch. Without `modules`, its compiler."""

    modules: tuple[str, ...] = ()
    is_preload: bool = False
    """Forks find them imported. Otherwise they are hidden until a fork imports them."""


@dataclass(frozen=True)
class BeHost:
    """Become a slot's own copy of this template."""


@dataclass(frozen=True)
class Probe:
    pass


@dataclass(frozen=True)
class HostStores:
    pass


@dataclass(frozen=True)
class Canary:
    """As a task or as an order: try whether forks of this process work."""

    gpu: str | None
    """The type of the devices that it sees."""


Role = Literal["primary", "peer", "worker"]
"""A primary session is pytest as it runs alone, or xdist's controller. Its other ranks are peers."""


@dataclass(frozen=True)
class Script:
    """A test file that is written to run as `python FILE`."""

    path: str
    is_pytorchs: bool
    is_alone: bool
    """Its session imports no other test file."""


@dataclass(frozen=True)
class OpenSession:
    """Run pytest until it has collected, and wait for orders."""

    process: ProcessId
    paths: tuple[str, ...]
    """Empty where `arguments` are a whole command line of pytest. `files` then replace its paths."""
    arguments: tuple[str, ...]
    files: tuple[str, ...] | None
    """The files to import. None: ask the runner about each file that pytest finds, and list the tests."""
    role: Role
    reports: str
    """The file of the reports that the plugins of a primary session and its peers are to see."""
    coverage: str
    """The folder for the data of `--cov`."""
    worker_input: str = ""
    is_later: bool = False
    """An earlier session of the run has left data of `--cov`."""
    may_fork: bool = False
    streams: bool = False
    scripts: tuple[Script, ...] = ()
    order: tuple[str, ...] = ()
    """The paths and ids that the user has named, from the file system's root."""
    definitions: bool = False
    """Whether to list where each test is defined, which takes a kilobyte a test."""
    sys_path: tuple[str, ...] = ()
    """That of the user's own pytest, where the session runs tests for one."""
    folder: str = ""
    """The current folder from the first import on, if not that of the command."""
    has_reports: bool = True


@dataclass(frozen=True)
class ForkTest:
    """In a fork of a session: wait for orders."""

    process: ProcessId


@dataclass(frozen=True)
class RunRank:
    """Become a child of `multiprocessing`."""

    process_group: int


@dataclass(frozen=True)
class Command:
    """`python [-u] SCRIPT ARGUMENTS`, or the same with `-m MODULE`."""

    python: str
    words: tuple[str, ...]
    """The whole command line, as the interpreter would get it."""
    target: str
    arguments: tuple[str, ...]
    is_module: bool
    unbuffered: bool


@dataclass(frozen=True)
class LaunchContext:
    """What a torchrun and its workers know of the test that started them."""

    context: Context
    outputs: tuple[int, ...]
    """The inodes of the files to which the test's own output goes."""
    session: int


@dataclass(frozen=True)
class RunProgram:
    """Become torchrun or its worker. The request comes with three streams and a pipe to answer on."""

    command: Command
    folder: str
    process_group: int | None
    """The group to join; 0 for a new group, and None for a new session."""
    parent: int
    process: ProcessId
    launching: LaunchContext


Task = (BeKeeper | ImportLibraries | ImportAhead | BeHost | Probe | HostStores | Canary) | (
    OpenSession | ForkTest | RunRank | RunProgram
)


@dataclass(frozen=True)
class Fork:
    task: Task
    context: Context
    environment: Mapping[str, str] | None = None
    """The whole environment. None keeps the template's."""
    changes: Changes = field(default_factory=dict)
    inherited: Inherited | None = None
    start_from: StartFrom | None = None
    """The runner's answer. The last descriptor of the request is the connection on which it came."""
    new_interpreter: bool = False
    hash_seed: str | None = None
    """The seed of the new interpreter alone. The programs that it starts draw their own."""


@dataclass(frozen=True)
class Boot:
    """A `Fork` as the new process gets it, with the descriptors that came along."""

    fork: Fork
    fds: tuple[int, ...]


@dataclass(frozen=True)
class Forked:
    pid: int


@dataclass(frozen=True)
class Exited:
    code: int
    """The exit code, or the negated signal."""


@dataclass(frozen=True)
class Refused:
    reason: str


Reply = Forked | Exited | Refused
"""A template's answers to a `Fork`: `Forked` and later `Exited`, or `Refused`."""


@dataclass(frozen=True)
class CaseId:
    """Finds a test again in another import, which may have named its parameters otherwise."""

    path: str
    name: str
    fingerprint: str = ""
    """A digest of its parameters' values."""
    position: int = 0
    """Its position among the cases of its function."""

    @property
    def function(self) -> tuple[str, str]:
        return self.path, self.name.partition("[")[0]


@dataclass(frozen=True)
class Proceed:
    """The answer to `Importing` and `ImportProblem`."""

    wanted: bool = True


@dataclass(frozen=True)
class Select:
    """The answer to `Collected`: pytest deselects all other tests. None keeps all, as in xdist's workers."""

    cases: tuple[CaseId, ...] | None


@dataclass(frozen=True)
class Serve:
    """Become a template, on the socket that comes with this."""


@dataclass(frozen=True)
class RunTests:
    """Run these tests in turn. The session stops early after one that failed or started a process."""

    cases: tuple[CaseId, ...]
    following: CaseId | None
    """The test that is likely to come next, for which pytest keeps the fixtures that they share."""
    env: Changes = field(default_factory=dict)
    holds_reports: bool = False
    """The runner may change the result, so no plugin sees the reports yet."""
    reruns: int = 0
    """How often the first test has been run again in the place of a rerun plugin."""
    check_rank_exits: bool = True


@dataclass(frozen=True)
class ConfigureWorker:
    """Have a primary session's plugins configure a worker, as under xdist. It answers with `WorkerData`."""

    name: str
    count: int


@dataclass(frozen=True)
class WorkerDown:
    name: str
    packed: str
    """Its `WorkerData`, or empty where it died."""


@dataclass(frozen=True)
class Leave:
    last: bool = False
    """No test of these files is left, so the session's summary and exit code count."""
    last_of_root: bool = False
    """It has seen the results of all earlier sessions, and so lists them where `-r` asks for that."""
    last_of_run: bool = False


@dataclass(frozen=True)
class Terminal:
    """The answer to `WantsTerminal`. It comes with the keyboard and the screen, if there are any."""


@dataclass(frozen=True)
class EmptyStore:
    new_ranks: bool


@dataclass(frozen=True)
class Judgement:
    """The runner's verdict on a test of the user's own pytest."""

    outcome: str = ""
    """Empty where pytest's own reports are right as they are."""
    message: str = ""
    details: str = ""
    is_void: bool = False
    """The test must run again, with cold ranks."""
    reports: str = ""
    """Of a test that ran in another session: its reports and warnings, as JSON."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """By process: what that session did not capture."""
    seconds: float = 0.0
    retried: tuple[str, ...] = ()
    """The messages of its failed attempts before the last."""


@dataclass(frozen=True)
class Answer:
    """The answer to each `Question` of the user's own pytest, and to its `Finished`."""

    judgements: tuple[Judgement, ...] = ()
    warnings: tuple[str, ...] = ()
    stops_run: str = ""
    machine: Mapping[str, Any] = field(default_factory=dict)
    has_processes: bool = False
    """Processes are left that pytest's exit handlers may need, so the runner must stay until then."""


Order = (Proceed | Select | Serve | RunTests | ConfigureWorker | WorkerDown) | (
    Leave | Terminal | Canary | EmptyStore | Answer
)
