"""What collection finds, and what the planner decides about it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from disttest.core.proof import RunsNeeded
from disttest.core.pytest_options import InPytest, Wishes
from disttest.core.result import Attempt, Shard, SkipSource
from disttest.core.skiplists import Entry, ListedTest
from disttest.core.suite import Settings, Source
from disttest.hardware.machine import Machine

Decision = Literal["run", "skip", "xfail", "flaky"]
NoTest = Literal["error", "skipped", "deselected", "ignored", "empty"]
KnownFrom = Literal["import", "report", "source"]
"""Where a test's id comes from. Only `plan` has tests that no import on this machine gave."""


@dataclass(frozen=True, slots=True)
class CollectedTest:
    node: str
    """The id without a variant."""
    line: int | None = None
    marks: tuple[str, ...] = ()
    """The names of its pytest marks, for `-k`."""
    settings: Mapping[str, Any] | None = None
    """The keywords of its `disttest` marks, not yet validated; None without such a mark."""
    takes_device: bool = False
    """It takes our `device` or `process_group` fixture, which pick a GPU where there is one."""
    shares_ranks: bool = False
    """It belongs to a MultiProcContinuousTest class."""
    origins: tuple[str, ...] = ()
    """Where its function and its classes, bases too, are written, each as `/real/path.py::Class.name`."""
    known_from: KnownFrom = "import"


class Trace(NamedTuple):
    """What `unskip --source` learns of a test from its collection."""

    node: str
    skips: tuple[int, ...]
    """The numbers of the traced skips that it is under."""
    state: str
    """A text that changes when the test becomes skipped or deselected, for comparing two collections."""


@dataclass(frozen=True)
class CollectedFile:
    source: Source
    tests: tuple[CollectedTest, ...] = ()
    problem: Attempt | None = None
    """The file failed to import or skipped itself. The file's own id then stands for what is missing."""
    deselected: tuple[str, ...] = ()
    """The nodes that pytest found, and that an option or a hook then took out."""
    ignored: bool = False
    """pytest's configuration leaves the whole file out, so nothing is known of its tests."""
    traces: tuple[Trace, ...] = ()
    """One for each test, also a deselected one. Empty unless skips are being traced."""
    in_pytest: InPytest | None = None
    """None where pytest did not come to the file."""

    @property
    def why_no_test(self) -> NoTest | None:
        if self.tests:
            return None
        if self.problem:
            return "skipped" if self.problem.outcome == "skipped" else "error"
        return "ignored" if self.ignored else "deselected" if self.deselected else "empty"


class Lifted(NamedTuple):
    """A skip in a test's source, without which the test is to run."""

    key: str
    is_for_flakiness: bool


@dataclass(frozen=True, slots=True)
class PlannedTest:
    id: str
    node: str
    source: Source
    settings: Settings
    """Final: overrides and marks applied, `env` filled in, `isolation`, `backend` and `gpus` worked out."""
    world_size: int | None = None
    """At least 1 under `launch: ranks`."""
    decision: Decision = "run"
    reason: str = ""
    skip_source: SkipSource | None = None
    entry: Entry | None = None
    """The winning skiplist entry, also where it was lifted."""
    listed: ListedTest | None = None
    """The pattern in that entry which covers the test."""
    problem: Attempt | None = None
    """Set where this stands for a file that failed to import or skipped itself: there is nothing to start."""
    place: str | None = None
    """The `file:line` of the skip or the doubt in its source. Only `list` and `plan` fill it in."""
    lifted: tuple[Lifted, ...] = ()
    doubt: str = ""
    """What in its source may skip it, where the machine's facts do not decide that."""
    states_needs: bool = False
    """Its source has conditions, and the machine meets them all."""
    known_from: KnownFrom = "import"

    @property
    def runs_needed(self) -> RunsNeeded | None:
        """How often it must pass to count as fixed; None unless a skip or an entry was lifted for it."""
        # An entry whose action still applies has not been lifted.
        flaky = [self.entry.action == "flaky"] if self.entry and self.decision == "run" else []
        flaky += (each.is_for_flakiness for each in self.lifted)
        return RunsNeeded.of(flaky=any(flaky)) if flaky else None

    @property
    def import_error(self) -> str | None:
        return self.problem.message if self.problem and self.problem.outcome != "skipped" else None


@dataclass(frozen=True)
class Plan:
    machine: Machine
    tests: Sequence[PlannedTest]
    unsharded: Sequence[PlannedTest]
    """The tests of all shards."""
    shard: Shard | None
    timings: Mapping[str, float]
    """What the timings file says of these tests, by their ids."""
    warnings: tuple[str, ...]
    files: Sequence[CollectedFile] = ()
    wishes: Wishes = field(default_factory=Wishes)
    first: Collection[str] = ()
    """The ids to run before all others."""
    notes: tuple[str, ...] = ()
    """Sentences on how the tests were selected, for the terminal."""
