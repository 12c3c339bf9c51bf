"""Templates as data, and the one choice of where a test's processes start. Pure.

    libraries ─> preload ─> session ─> test

Each layer is a process that has imported more than its parent, and knows what those imports depended on.
A test starts as deep as is faithful, and `choose_start` gives every reason for a cold start.

Where a test starts cold, so do the ranks that it spawns. In a warm test, only their own process knows their
environment, so `worker/launchers/spawn.py` decides. They start cold where a module under `preload` drew an
unseeded value or read a file that has changed, where the test changed a variable that torch reads as it loads
and no new template can serve them, or where they inherit more descriptors than a message can carry.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from disttest.model.result import SESSION_CHOSEN, Start
from disttest.protocol.events import Imported
from disttest.runner import rank_env

Env = tuple[tuple[str, str | None], ...]


@dataclass(eq=False)
class FileSet:
    """Files that one pytest session imports together. What is known of them only ever calls for more care."""

    suite: str
    root: Path
    paths: tuple[str, ...]
    """What pytest is given, from which it derives its rootdir and configuration."""
    arguments: tuple[str, ...]
    torch: bool
    """They may need torch. Without it, a fork is several times cheaper."""
    harness: tuple[str, ...] = ()
    """The modules of PyTorch's test harness that they import."""
    files: list[str] = field(default_factory=list)
    count: int = 0
    """Their tests, deselected ones included, as listed."""
    each: int = 0
    """The number of ranks that `--dist=each` asks for."""
    only_cold: str = ""
    """Why they can be imported only in a new interpreter."""
    depends: bool = False
    """Their tests depend on each other, so one alone proves nothing."""
    together: str = ""
    """Why their tests should share their processes, as under pytest."""
    exclusive: bool = False
    """Their tests must run one at a time, in order, and no second session over them may be open."""
    import_limit: float = 0.0
    """The longest that any of them is allowed."""
    import_seconds: float = 0.0


@dataclass(frozen=True)
class SessionKey:
    """All that a session is started with. Tests with equal keys can fork from the same one."""

    files: FileSet
    env: Env
    preload: tuple[str, ...]
    ignore_env: tuple[str, ...]
    world_size: int | None
    """Set where the import is to see the variables that all launched ranks have alike."""
    cold: bool = False
    """Asked for: by `start: cold` or `--cold`, for a confirmation, a verification or a proof for `unskip`, or
    after templates have died under the test three times."""
    per_rank: bool = False
    """Each rank has a session of its own."""
    bare: bool = False
    """The session imports torch itself."""
    nodes: int = 1
    """Launched ranks are laid out as this many."""


@dataclass(frozen=True)
class Layer:
    kind: Literal["libraries", "preload", "session"]
    key: Hashable
    parent: "Layer | None"
    imported: Imported = field(default_factory=Imported)
    broken: str | None = None
    """Why forks of it do not work, or an empty string. None until a canary has tried."""


@dataclass(frozen=True)
class Needs:
    """What a test asks of its start."""

    ranks: int = 0
    """How many we launch. 0 where the test starts its own."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that all those ranks have alike."""
    session: bool = False
    """`isolation: session`."""
    may_share: bool = False
    """Nobody has said how it is to be isolated, so we may choose `session`."""
    own: tuple[str, ...] = rank_env.PER_RANK
    """The variables in which the ranks differ."""


@dataclass(frozen=True)
class Choice:
    how: Literal["fork", "in_place"]
    """`fork`: from the session. `in_place`: the test runs in a session's own process, and uses it up."""
    key: SessionKey
    reason: str = ""
    together: bool = False
    """All the tests of its files are to run in that process."""

    @property
    def start(self) -> Start:
        return "cold" if self.key.cold else "module" if self.how == "fork" else "libraries"


def choose_start(key: SessionKey, needs: Needs, known: Mapping[SessionKey, Layer]) -> Choice:
    """`known` has the sessions that have been opened so far. Ask again after opening the chosen one."""
    files = key.files
    sharing = f"{SESSION_CHOSEN}{files.together}" if needs.may_share and files.together else ""

    def cold(reason: str) -> Choice:
        own = replace(key, cold=True, bare=False, per_rank=bool(needs.ranks), world_size=needs.ranks or None)
        return Choice("in_place", own, reason or sharing, needs.session or bool(sharing))

    def for_each_rank() -> Choice:
        return choose_start(replace(key, per_rank=True, world_size=needs.ranks), needs, known)

    if key.cold or files.only_cold:
        return cold("" if key.cold else files.only_cold)
    session = known.get(key)
    below = session.parent if session else None
    if below and below.broken:
        return cold(f"after importing the libraries, {below.broken}")
    if below and (why := _differs_by_rank(below.imported, needs, ignored=rank_env.TUNING)):
        return cold(f"a module under `preload` {why}")
    if session and session.imported.stale and files.torch and not key.bare:
        return choose_start(replace(key, bare=True), needs, known)
    unfit = _unfit_for_forks(session) if session else ""
    if needs.ranks and not key.per_rank:
        in_place = needs.session or sharing or unfit or files.exclusive
        if in_place or files.each or (session and _differs_by_rank(session.imported, needs)):
            return for_each_rank()
    if needs.session or sharing:
        return Choice("in_place", key, "" if needs.session else sharing, together=True)
    if unfit and needs.may_share:
        return Choice("in_place", key, f"{SESSION_CHOSEN}{unfit}", together=True)
    return Choice("in_place", key, unfit) if unfit else Choice("fork", key)


def _differs_by_rank(imported: Imported, needs: Needs, ignored: tuple[str, ...] = ()) -> str:
    """Why one such import cannot stand for those of all launched ranks."""
    for name, value in imported.read.items() if needs.ranks else ():
        if name in needs.own or (name not in ignored and needs.env.get(name, value) != value):
            return f"reads {name}, which we set for each rank"
    return f"draws from {imported.drew}, unseeded" if imported.drew and needs.ranks > 1 else ""


def _unfit_for_forks(session: Layer) -> str:
    if session.imported.owns:
        return f"its import {session.imported.owns}"
    if session.broken:
        return f"after its import, {session.broken}"
    if (
        isinstance(session.key, SessionKey)
        and session.key.per_rank
        and rank_env.PORT in session.imported.read
    ):
        return f"its import reads {rank_env.PORT}, which differs from test to test"
    return ""
