"""What a session of pytest is opened with. Tests with equal keys can run in the same one."""

from dataclasses import dataclass, field
from pathlib import Path

from disttest.core.ids import Variant
from disttest.core.suite import Settings, Source
from disttest.runner.protocol.events import RunOptions
from disttest.runner.protocol.requests import Script
from disttest.runner.templates.hints import Hints
from disttest.runner.templates.libraries import Env


@dataclass
class Fallbacks:
    """The reasons why tests of some files cannot start in the quickest way. Only `Slot` writes them."""

    no_forks: str = ""
    """Why their session cannot fork, so that isolated tests each need a session."""
    cold_ranks: dict[tuple[str, str], str] = field(default_factory=dict)
    """By test function: why the processes that it starts must be new interpreters."""
    cold_session: str = ""
    """Why their session must be a new interpreter."""
    all_cold: str = ""
    """Why every process must be one."""


@dataclass(frozen=True, eq=False)
class FileSet:
    """Files that one session imports together. The fields from `files` on are known after collection."""

    suite: str
    root: Path
    paths: tuple[str, ...]
    """The paths that pytest is given, from which it derives its rootdir and configuration."""
    arguments: tuple[str, ...]
    hints: Hints
    order: tuple[str, ...] = ()
    """The paths and ids that the user has named, which decide the order of the tests."""
    folder: Path | None = None
    """The tests' current folder, if not that of the command."""
    scripts: tuple[Script, ...] = ()
    """The files that are written to run as scripts. After collection, each gets a set of its own."""
    fallbacks: Fallbacks = field(default_factory=Fallbacks)
    files: tuple[str, ...] = ()
    count: int = 0
    """The number of their tests, deselected ones included."""
    options: RunOptions = field(default_factory=RunOptions)
    depends: str = ""
    """What shows that their tests depend on each other. Empty where nothing does."""
    import_limit: float = 0.0
    """The most seconds that the import of any one file is allowed."""


@dataclass(frozen=True)
class SessionSetup:
    """The settings that are fixed once a session has started, for collecting and for running alike."""

    env: Env
    preload: tuple[str, ...]
    ignore_env: tuple[str, ...]
    ranks: int
    """How many we launch, each with a session of its own. 0 where the tests start their own."""
    nodes: int
    cold: bool


@dataclass(frozen=True)
class SessionKey(SessionSetup):
    files: FileSet
    variant: Variant
    isolates: bool
    """Its tests run in forks of it, and not in its own process."""
    at_once: bool = False
    """It is one of several that run tests at the same time."""


def setup_of(settings: Settings, world_size: int | None, cold: bool = False) -> SessionSetup:
    ranks = (world_size or 1) if settings.launch == "ranks" else 0
    # Tests skip where the ranks do not divide over the nodes, but their file must still be imported.
    nodes = settings.nodes if ranks and ranks % settings.nodes == 0 else 1
    is_cold = cold or settings.start == "cold"
    return SessionSetup(settings.env, settings.preload, settings.ignore_env, ranks, nodes, is_cold)


def session_key(
    files: FileSet, source: Source, settings: Settings, world_size: int | None, cold: bool = False
) -> SessionKey:
    setup = vars(setup_of(settings, world_size, cold))
    return SessionKey(**setup, files=files, variant=source.variant, isolates=settings.isolation != "session")
