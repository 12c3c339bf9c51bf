"""What workers are asked: a `Fork` of a template with the task for it, and orders to a running process."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from disttest.protocol.identity import ProcessId

Changes = Mapping[str, str | None]
"""To the environment. None unsets a variable."""


@dataclass(frozen=True)
class Address:
    """Where a process reports."""

    hub: str
    inbox: int
    folder: str
    """For its stacks."""


@dataclass(frozen=True)
class SlotInfo:
    """What the processes of a slot need in order to start ranks."""

    socket: str
    address: Address
    ignore_env: tuple[str, ...]
    canary: str
    """The start of the names of the files that record a sound rank template."""
    gpu: str | None
    """The type of the devices that the slot sees."""
    masks: tuple[str, ...]
    """The variables that hide devices."""
    pdb: bool


@dataclass(frozen=True)
class Context:
    """A process's surroundings. Those that it starts inherit them."""

    address: Address
    slot: SlotInfo | None = None
    in_test: bool = False
    """The project's code runs here, so the processes that it starts are watched."""


@dataclass(frozen=True)
class Keeper:
    scratch: str
    open_files: int
    """The limit that the user had set, which the runner raises for itself."""
    logs: tuple[str, ...]
    """Empty, or a folder in `scratch` and the place to which its files must go."""
    ignored_signals: tuple[int, ...]
    """As the user had left them. The runner handles some, so they are not inherited."""


@dataclass(frozen=True)
class Libraries:
    """In a new interpreter."""

    torch: bool


@dataclass(frozen=True)
class Compiler:
    """In a fork of the libraries: add the parts of torch that tests import late."""


@dataclass(frozen=True)
class Preload:
    modules: tuple[str, ...]
    paths: tuple[str, ...]


@dataclass(frozen=True)
class HostSlot:
    warm: bool


@dataclass(frozen=True)
class Probe:
    pass


@dataclass(frozen=True)
class HostStores:
    pass


@dataclass(frozen=True)
class Canary:
    """As a task or as an order: try whether forks of this process work."""


@dataclass(frozen=True)
class OpenSession:
    """Run pytest up to its loop over the tests, and wait for orders."""

    process: ProcessId
    paths: tuple[str, ...]
    arguments: tuple[str, ...]
    files: tuple[str, ...] | None
    """Those to import. None: ask about each that pytest finds, and list their tests."""
    temporary: str
    """For `tmp_path`. Its parent is the same for the whole run."""
    coverage: str
    """The folder for the data of `--cov`."""
    unknown: tuple[str, ...] = ()
    """Variables that have no value yet. An import that reads one ends the process."""
    one_thread: bool = False
    apart: tuple[str, ...] = ()
    """Files whose changes to the environment must not reach the next file."""
    report_coverage: bool = False
    origins: bool = False
    """List where each test is written, too. That is a kilobyte a test."""


@dataclass(frozen=True)
class ForkTest:
    """In a fork of a session: wait for orders."""

    process: ProcessId
    temporary: str
    one_thread: bool


@dataclass(frozen=True)
class RankTemplate:
    socket: str
    modules: tuple[str, ...]
    environment: Mapping[str, str]
    sys_path: tuple[str, ...]
    sys_argv: tuple[str, ...]
    folder: str
    ignored_signals: tuple[int, ...]


@dataclass(frozen=True)
class Rank:
    environment: Mapping[str, str]
    process_group: int
    ignored_signals: tuple[int, ...]


@dataclass(frozen=True)
class Command:
    """`python [-u] SCRIPT ARGUMENTS`, or the same with `-m MODULE`."""

    python: str
    words: tuple[str, ...]
    """All of it, as the interpreter would get it."""
    target: str
    arguments: tuple[str, ...]
    is_module: bool
    unbuffered: bool


@dataclass(frozen=True)
class Launching:
    """What a torchrun and its workers know of the test that started them."""

    context: Context
    output_inode: int
    """Of the pipe to which the test's own output goes."""
    inheritance: str
    """The limits and the like that forks of the slot have. Empty where all is to start cold."""
    session: int
    read_at_load: tuple[str, ...]
    template: str = ""
    """The socket of the template from which the launcher came, if it is warm."""


@dataclass(frozen=True)
class Program:
    """In a fork of a slot: be torchrun or its worker. It comes with three streams and a pipe to answer on."""

    command: Command
    environment: Mapping[str, str]
    folder: str
    process_group: int | None
    """0 for a new one, and None for a new session."""
    parent: int
    process: ProcessId
    launching: Launching
    ignored_signals: tuple[int, ...]


@dataclass(frozen=True)
class Declined:
    """A `Program`'s answer where a new interpreter would differ from it. Otherwise it answers `Forked`."""

    reason: str
    variables: tuple[str, ...] | None = None
    """Set where another import of torch, with the launch's values of these, could serve."""


@dataclass(frozen=True)
class ProgramTemplate:
    """In a new interpreter: import torch for the programs that the slot's own import cannot serve."""

    socket: str
    environment: Mapping[str, str]


Task = (Keeper | Libraries | Compiler | Preload | HostSlot | Probe | HostStores | Canary) | (
    OpenSession | ForkTest | RankTemplate | Rank | Program | ProgramTemplate
)


@dataclass(frozen=True)
class Fork:
    task: Task
    context: Context
    env: Changes = field(default_factory=dict)
    new_interpreter: bool = False
    hash_seed: str | None = None
    """For the new interpreter alone: the programs that it starts draw their own."""
    read_at_load: tuple[str, ...] = ()
    """For the new interpreter: the starts of the variables that the accelerators read as torch loads."""


@dataclass(frozen=True)
class Boot:
    """What a new interpreter reads first."""

    fork: Fork
    fds: tuple[int, ...]


@dataclass(frozen=True)
class Forked:
    pid: int


@dataclass(frozen=True)
class Exited:
    code: int
    """Or the negated signal."""


@dataclass(frozen=True)
class Refused:
    reason: str


Reply = Forked | Exited | Refused
"""A template's answers to a `Fork`: `Forked` and later `Exited`, or `Refused`."""


@dataclass(frozen=True)
class Case:
    """Finds a test again in another import, which may have named its parameters otherwise."""

    path: str
    name: str
    fingerprint: str = ""
    """Of its parameters' values."""
    position: int = 0
    """Among the cases of its function."""


@dataclass(frozen=True)
class Proceed:
    """The answer to `Importing` and `ImportProblem`."""

    wanted: bool = True


@dataclass(frozen=True)
class Serve:
    """Become a template, on the socket that comes with this."""


@dataclass(frozen=True)
class RunTest:
    case: Case
    following: Case | None
    """The next test in this process, for which pytest keeps the fixtures that they share."""
    env: Changes = field(default_factory=dict)


@dataclass(frozen=True)
class Leave:
    reports: str | None = None
    """For the last session over its files: the file with the reports that its hooks are to see."""
    last: bool = False


@dataclass(frozen=True)
class Terminal:
    """The answer to `WantsTerminal`. It comes with the keyboard and the screen, if there are any."""


@dataclass(frozen=True)
class EmptyStore:
    new_ranks: bool


Order = Proceed | Serve | RunTest | Leave | Terminal | Canary | EmptyStore
