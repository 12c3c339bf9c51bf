"""What a session of pytest is opened with. Tests with equal keys can run in the same one."""

from dataclasses import dataclass, field
from pathlib import Path

from disttest.core.ids import Variant
from disttest.core.suite import Settings, Source
from disttest.runner.protocol.events import RunOptions
from disttest.runner.templates.hints import Hints
from disttest.runner.templates.libraries import Env


@dataclass(eq=False)
class FileSet:
    """Files that one session imports together. What is known of them only ever calls for more care."""

    suite: str
    root: Path
    paths: tuple[str, ...]
    """What pytest is given, from which it derives its rootdir and configuration."""
    arguments: tuple[str, ...]
    hints: Hints
    order: tuple[str, ...] = ()
    """As in `OpenSession`."""
    files: list[str] = field(default_factory=list)
    with_marked_tests: list[str] = field(default_factory=list)
    """Those with isolated tests on launched ranks, whose sessions import no others."""
    apart: tuple[str, ...] = ()
    """Those that are written to run as scripts, and whose tests get sets of their own."""
    count: int = 0
    """Their tests, deselected ones included, as listed."""
    options: RunOptions = field(default_factory=RunOptions)
    depends: str = ""
    """What shows that their tests depend on each other."""
    import_limit: float = 0.0
    """The longest that any of them is allowed."""
    unfit: str = ""
    """Why a session over them cannot fork, so that isolated tests each need their own."""
    stale: dict[tuple[str, str], str] = field(default_factory=dict)
    """By test function: why the processes that it starts must be new interpreters."""
    bare: str = ""
    """Why a session over them must be a new interpreter."""
    only_cold: str = ""
    """Why all processes must."""


@dataclass(frozen=True)
class SessionKey:
    files: FileSet
    variant: Variant
    env: Env
    preload: tuple[str, ...]
    ignore_env: tuple[str, ...]
    ranks: int
    """How many we launch, each with a session of its own. 0 where the tests start their own."""
    nodes: int
    cold: bool
    isolates: bool
    """Its tests run in forks of it, and not in its own process."""
    at_once: bool = False
    """It is one of several that run tests at the same time."""


def session_key(
    files: FileSet, source: Source, settings: Settings, world_size: int | None, cold: bool
) -> SessionKey:
    ranks = (world_size or 1) if settings.launch == "ranks" else 0
    # A file whose tests skip for their uneven nodes is imported all the same.
    nodes = settings.nodes if ranks and ranks % settings.nodes == 0 else 1
    alike = source.variant, settings.env, settings.preload, settings.ignore_env
    is_cold = cold or settings.start == "cold"
    return SessionKey(files, *alike, ranks, nodes, is_cold, isolates=settings.isolation != "session")
