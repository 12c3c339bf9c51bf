"""One skip that is written in the source."""

import ast
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from disttest.core.files import shown
from disttest.core.patterns import Pattern, fits
from disttest.core.skip_reasons import issue_in, read_reason
from disttest.skips.editing import Edit
from disttest.skips.source.conditions import Flags, holds, lacks, platforms_in
from disttest.skips.source.modules import Module, Span

Level = Literal["function", "class", "module", "parameter", "body", "opinfo"]


class Cause(NamedTuple):
    """One side of the `or` in a condition, or all of a condition without one."""

    text: str
    term: ast.expr

    @property
    def is_need(self) -> bool:
        """It holds only where something is lacking, as `not TEST_CUDA` does, and so is never lifted."""
        return lacks(self.term) == {True}


ALWAYS = Cause("True", ast.Constant(True))


def any_of(causes: Sequence[Cause]) -> Cause:
    terms = [cause.term for cause in causes]
    term = terms[0] if len(terms) == 1 else ast.BoolOp(ast.Or(), terms)
    return Cause(" or ".join(cause.text for cause in causes), term)


def all_of(causes: Sequence[Cause]) -> Cause:
    causes = [cause for cause in causes if cause.text != ALWAYS.text] or [ALWAYS]
    if len(causes) == 1:
        return causes[0]
    text = " and ".join(f"({cause.text})" if " or " in cause.text else cause.text for cause in causes)
    return Cause(text, ast.BoolOp(ast.And(), [cause.term for cause in causes]))


@dataclass(frozen=True, eq=False)
class SourceSkip:
    module: Module = field(repr=False)
    line: int
    decorator: str
    """The name of its decorator or mark. For a skip in a body, of the call or statement that skips."""
    level: Level
    causes: tuple[Cause, ...]
    targets: tuple[str, ...]
    """The qualified names of the functions or classes that it covers; `""` is the whole module."""
    action: Literal["skip", "xfail", "return"] = "skip"
    reason: str = ""
    comment: str = ""
    device: str | None = None
    """It concerns only the tests that PyTorch generates for this type of device."""
    parameter: str | None = None
    """At the level `parameter`, its part of the test's id, where that can be told."""
    is_exact: bool = True
    """False where it may spare some of its targets' tests."""
    pattern: str = ""
    """At the level `opinfo`, the tests that it concerns."""
    span: Span = (0, 0)
    """Where its mark or decorator, or the statement that skips, stands in the text."""
    removal: Edit | None = None
    condition_span: Span | None = None
    """Where its causes stand, if they can be changed without touching another skip."""
    obstacle: str = ""
    """Why there is no removal."""

    @property
    def path(self) -> Path:
        return self.module.path

    @property
    def place(self) -> str:
        return f"{shown(self.path)}:{self.line}"

    @property
    def label(self) -> str:
        return f"@{self.decorator}" if self.level in ("function", "class") else self.decorator

    @property
    def condition(self) -> str:
        """Empty where it always applies."""
        return "" if (text := any_of(self.causes).text) == ALWAYS.text else text

    @property
    def key(self) -> str:
        """Its name in a run's results. Without a line, it outlasts edits elsewhere in the file."""
        condition = f" if {self.condition}" if self.condition else ""
        return f"{self.label}{condition} on {self.written_as(self.path.name)[0]}"

    @property
    def issue(self) -> str | None:
        return issue_in(f"{self.reason} {self.comment}")

    @property
    def is_for_flakiness(self) -> bool:
        return read_reason(f"{self.reason} {self.comment}").flaky

    @property
    def is_need(self) -> bool:
        return all(cause.is_need for cause in self.causes)

    @property
    def platforms(self) -> list[str]:
        found = (name for cause in self.causes if not cause.is_need for name in platforms_in(cause.term))
        return list(dict.fromkeys(found))

    @property
    def unliftable(self) -> str:
        """Why it cannot be lifted; empty where it can."""
        if self.is_need:
            return "it states a need"
        kinds = [lacks(cause.term) for cause in self.causes]
        if {True, False} in kinds or ({True} in kinds and not self.condition_span):
            return "its condition also states a need"
        return self.obstacle

    @property
    def lifting(self) -> Edit | None:
        """The edit that takes it away. What its condition says of needs stays."""
        if self.unliftable:
            return None
        needs = " or ".join(cause.text for cause in self.causes if cause.is_need)
        return (*self.condition_span, needs) if needs and self.condition_span else self.removal

    def applies(self, flags: Flags) -> bool | None:
        """None where that cannot be told."""
        return holds(any_of(self.causes).term, flags)

    def keeps_off(self, flags: Flags) -> bool | None:
        """Whether it applies for another cause than a need, so that lifting it would make a difference."""
        return holds(any_of([cause for cause in self.causes if not cause.is_need]).term, flags)

    def is_for_device_of(self, classes: Sequence[str]) -> bool:
        """Whether it concerns a test of these classes. The name of a generated class ends with its device."""
        return not self.device or bool(classes and classes[-1].lower().endswith(self.device))

    def written_as(self, file: str) -> list[str]:
        """Its targets as ids, if `file` is the name of its own file."""
        return ["::".join(filter(None, (file, *target.split(".")))) for target in self.targets or [""]]

    def matches(self, pattern: str, tests: Sequence[str]) -> bool:
        """Whether a pattern names its decorator, a platform of its condition, its place or one of `tests`."""
        names = (self.decorator, self.decorator.rpartition(".")[2], *self.platforms)
        return matches(pattern, names, self.path, self.line, tests)


def matches(pattern: str, names: Iterable[str], path: Path, line: int, tests: Iterable[str]) -> bool:
    """Whether a pattern of `--match` or `--lift` fits a skip's name, its place or one of its tests."""
    if any(fits(pattern.removeprefix("@").lower(), name.lower()) for name in names):
        return True
    spelled = os.path.normpath(pattern)
    places = (f"{path}:{line}", str(path))
    if any(fits(f"*/{spelled}", place) or fits(os.path.abspath(spelled), place) for place in places):
        return True
    return any(map(Pattern.parse(pattern).covers, tests))
