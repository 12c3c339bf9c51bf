"""What the store knows about a run, apart from its results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from disttest.core.errors import InputError
from disttest.core.machine import Machine
from disttest.core.result import Origin, Rerun, Shard
from disttest.core.spelling import suggest
from disttest.track.table import Table
from disttest.track.trunk import overruled

VIRTUAL = "+virtual"
"""Ends the label of runs on virtual GPUs, so that no answer mixes them with real ones."""
RECENT = timedelta(weeks=4)


@dataclass(frozen=True)
class About:
    label: str
    """Without `VIRTUAL`."""
    started: datetime
    """In UTC."""
    origin: Origin = field(default_factory=Origin)
    virtual_gpus: bool = False
    run_id: str | None = None
    """None for another producer's JUnit."""
    machine: Machine | None = None
    suites: tuple[str, ...] = ()
    selection: str | None = None
    """A digest of what narrowed the run: empty where its suites ran whole, and None where nobody knows."""
    shard: Shard | None = None
    reruns: tuple[Rerun, ...] = ()
    finished: bool = True
    lifted: bool = False
    """Skips were lifted, so it is evidence for `unskip` and no part of the trend."""
    local: bool = False
    """It entered by itself, at the end of `disttest run`."""
    later_commits: tuple[str, ...] | None = None
    """Those of the history, at its adding, that build on its own. None where git could not tell."""

    @property
    def full_label(self) -> str:
        return self.label + VIRTUAL * self.virtual_gpus

    def filled_from(self, earlier: "About") -> "About":
        """A run that is added again keeps what only its first adding knew."""
        selection = earlier.selection if self.selection is None else self.selection
        origin = overruled(earlier.origin, self.origin)
        local = self.local or earlier.local
        return replace(
            self, origin=origin, selection=selection, local=local, later_commits=earlier.later_commits
        )


@dataclass(frozen=True)
class NewRun:
    about: About
    table: Table
    guessed: set[str] = field(default_factory=set)
    """Files that were read off a dotted name, whose root is unknown."""


@dataclass(frozen=True)
class StoredRun:
    number: int
    about: About
    tests: int


def recent(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Counted back from each label's newest, so that a pause does not leave it without any."""
    newest = {run.about.full_label: run.about.started for run in runs}
    return [run for run in runs if newest[run.about.full_label] - run.about.started <= RECENT]


def only_label(runs: Sequence[StoredRun], labels: Sequence[str]) -> list[StoredRun]:
    """All of them where no label is given."""
    known = sorted({run.about.full_label for run in runs})
    for label in labels:
        if label not in known:
            raise InputError(f"the history has no label {label!r}{suggest(label, known)}")
    return [run for run in runs if not labels or run.about.full_label in labels]
