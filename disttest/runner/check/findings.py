"""What a check has found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from disttest.core.errors import InputError
from disttest.core.skiplists import SkipMatch
from disttest.runner.check.entries import Redundancy

_Value = TypeVar("_Value")


@dataclass
class Findings:
    checked: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    orphans: list[Path] = field(default_factory=list)
    duplicates: list[Redundancy] = field(default_factory=list)
    shadowed: list[Redundancy] = field(default_factory=list)
    wildcards: dict[SkipMatch, int] | None = None
    """How many tests each listed wildcard covers. None if the tests were not collected."""
    unselected: list[str] = field(default_factory=list)
    """Tests that no suite runs, in files that some suite does."""

    def attempt(self, step: Callable[..., _Value], *arguments: object) -> _Value | None:
        """Note the step's error and go on, so that one check reports on every file."""
        try:
            return step(*arguments)
        except InputError as error:
            self.add_error(str(error))
            return None

    def add_error(self, message: str) -> None:
        if message not in self.errors:
            self.errors.append(message)
