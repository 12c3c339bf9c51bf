"""What the history knows about a run apart from its results, and the ways to choose among runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta, timezone

from disttest.core.dates import parse_date
from disttest.core.environment import Environment, known_environment
from disttest.core.errors import InputError
from disttest.core.result import Origin, Rerun, Shard
from disttest.core.text import suggest
from disttest.hardware.machine import Machine
from disttest.track.trunk import overruled

VIRTUAL = "+virtual"
"""Ends the label of runs on virtual GPUs, so that no answer mixes them with real ones."""
RECENT = timedelta(weeks=4)
"""How far back baselines, timings and evidence look: enough nights to show a flake, and none stale."""


@dataclass(frozen=True)
class About:
    """A run's facts. The history file stores them under these names."""

    label: str
    """Without `VIRTUAL`."""
    started: datetime
    """In UTC."""
    origin: Origin = field(default_factory=Origin)
    virtual_gpus: bool = False
    run_id: str | None = None
    """None for another runner's JUnit."""
    machine: Machine | None = None
    suites: tuple[str, ...] = ()
    selection: str | None = None
    """A digest of what narrowed the run: empty where its suites ran whole, and None where nobody knows."""
    shard: Shard | None = None
    reruns: tuple[Rerun, ...] = ()
    finished: bool = True
    lifted: bool = False
    """Skips were lifted, so it is evidence for `unskip` and no part of the trend."""
    serial: bool = False
    surveys: tuple[str, ...] = ()
    """These two as in `RunInfo`."""
    local: bool = False
    """It entered by itself, at the end of `disttest run`."""
    later_commits: tuple[str, ...] | None = None
    """The history's commits that had overtaken its own when it was added. None where git could not tell."""
    earlier_commits: tuple[str, ...] = ()
    """The commits that its own has overtaken, of runs that were added sooner but did not start sooner."""
    environment: Environment = field(default_factory=dict, hash=False)
    """As in `RunInfo`. The file has each distinct one once."""

    @property
    def known_environment(self) -> Environment:
        return known_environment(self.environment, self.machine, self.origin.torch_commit)

    @property
    def full_label(self) -> str:
        return self.label + VIRTUAL * self.virtual_gpus

    def filled_from(self, earlier: "About") -> "About":
        """A run that is added again keeps what only its first adding knew."""
        return replace(
            self,
            origin=overruled(earlier.origin, self.origin),
            selection=earlier.selection if self.selection is None else self.selection,
            environment=self.environment or earlier.environment,
            local=self.local or earlier.local,
            later_commits=earlier.later_commits,
            earlier_commits=earlier.earlier_commits,
        )


@dataclass(frozen=True)
class StoredRun:
    number: int
    about: About
    tests: int


def label_of(machine: Machine) -> str:
    """The platform, but a machine that was only assumed has a history of its own."""
    return machine.name or machine.platform


def recent(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The runs of the last weeks. They count back from each label's newest, so a pause leaves it some."""
    newest = {run.about.full_label: run.about.started for run in runs}
    return [run for run in runs if newest[run.about.full_label] - run.about.started <= RECENT]


def with_labels(runs: Sequence[StoredRun], *labels: str) -> list[StoredRun]:
    """The runs of these labels, or all where none is given."""
    known, wanted = sorted({run.about.full_label for run in runs}), list(filter(None, labels))
    for label in wanted:
        if label not in known:
            raise InputError(f"the history has no label {label!r}{suggest(label, known)}")
    return [run for run in runs if not wanted or run.about.full_label in wanted]


def parse_day(text: str, flag: str) -> date:
    """A day as the flags take it: a date, or so many days or weeks ago."""
    if ago := re.fullmatch(r"\s*(\d{1,4}) ?(d|days?|w|weeks?)\s*", text, re.IGNORECASE):
        days = int(ago[1]) * (7 if ago[2][0] in "wW" else 1)
        return datetime.now(timezone.utc).date() - timedelta(days)
    try:
        return parse_date(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
