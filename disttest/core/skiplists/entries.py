"""Skiplists and their entries."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from disttest.core.config.conditions import Condition

Action = Literal["skip", "xfail", "flaky"]


@dataclass(frozen=True)
class ListedTest:
    pattern: str
    line: int


@dataclass(frozen=True, eq=False)
class Entry:
    reason: str
    tests: tuple[ListedTest, ...]
    path: Path
    line: int
    action: Action = "skip"
    when: tuple[Condition, ...] = ()
    """The file's condition and the entry's own; all must hold."""
    issue: str | None = None
    owner: str | None = None
    expires: date | None = None


@dataclass(frozen=True)
class Skiplist:
    path: Path
    entries: tuple[Entry, ...]
    shipped: bool = False
    shipped_suites_only: bool = False
    """It applies only to the shipped suites, since it was loaded with them and not by name."""
