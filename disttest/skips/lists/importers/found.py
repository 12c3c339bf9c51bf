"""What a reader finds in a foreign list, and the flags that say how the list is meant."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from disttest.core.skiplists import Action

When = Mapping[str, Any]

PYTORCH_TAGS: dict[str, When] = {
    "linux": {"os": "linux"},
    "mac": {"os": "darwin"},
    "macos": {"os": "darwin"},
    "win": {"os": "win32"},
    "windows": {"os": "win32"},
    "rocm": {"platform": "rocm"},
    "xpu": {"platform": "xpu"},
}
"""The tags of PyTorch's `check_if_enable` that describe a machine."""
TO_RUN = re.compile(
    r"(?<![a-z])(?:allow|white|pass|succe|includ|enable|must|require|support|to[ _]run)", re.IGNORECASE
)
"""Words by which a list's name or title may say that its tests are the good ones."""


@dataclass(frozen=True)
class ListFlags:
    """What a list does not say about itself. Each field is the flag of its name; None was not given."""

    tags: Mapping[str, When] = field(default_factory=dict)
    variable: str | None = None
    bare_names: Literal["files", "tests"] | None = None
    none: Literal["run", "skip"] | None = None
    match: Literal["exact", "prefix", "substring", "regex"] | None = None
    device: str | None = None
    key_file: str | None = None
    add_prefix: str | None = None
    strip_prefix: str | None = None

    def own_tag(self, tag: str) -> When | None:
        """The condition that `--tag` gives it."""
        return next((when for name, when in self.tags.items() if name.lower() == tag.strip().lower()), None)

    def tag(self, tag: str) -> When | None:
        """An empty condition holds everywhere; None is for an unknown tag."""
        word = tag.strip().lower()
        if (own := self.own_tag(tag)) is not None:
            return own
        # A family is the start of its members' names: gfx94 and gfx94X both hold gfx942.
        if family := re.fullmatch(r"(gfx\d[0-9a-f]*)x?", word):
            return {"arch": family[1] + "*"}
        if level := re.fullmatch(r"sm_?([2-9]\d|1\d\d)", word):
            return {"sm": int(level[1])}
        return {} if word == "common" else PYTORCH_TAGS.get(word)


class BareName(NamedTuple):
    """A test's name without the rest of its id. Lists differ in how they match such a name."""

    text: str
    file: str | None = None
    cls: str | None = None


class Regex(NamedTuple):
    """It must match at the start of a test's name, or of what stands in its brackets."""

    expression: str
    part: Literal["name", "parameters"]


@dataclass(frozen=True)
class FoundTest:
    pattern: str
    """With `name`: the pattern if the name is whole, else empty. With `regex`: the scope to search."""
    line: int
    reason: str = ""
    issue: str = ""
    when: Sequence[When] = ()
    """It is listed where any of these holds; everywhere if there are none."""
    comment: str = ""
    action: Action | None = None
    name: BareName | None = None
    regex: Regex | None = None


@dataclass
class FoundList:
    tests: list[FoundTest] = field(default_factory=list)
    warnings: list[tuple[int, str]] = field(default_factory=list)
    """Each line that was not carried over as written, and what became of it."""
    refusals: list[tuple[int, str]] = field(default_factory=list)
    """Each line that may change what the other lines mean, and what to do about it. Nothing is imported."""
    notes: list[str] = field(default_factory=list)
    names_may_be_partial: bool = False
    """Lists of this shape are matched exactly by some runners, and loosely by others."""

    def warn(self, line: int, text: str) -> None:
        self.warnings.append((line, text))

    def leave_out(self, line: int, text: str, why: str) -> None:
        self.warn(line, f"left out {_quoted(text)}: {why}")

    def refuse(self, line: int, text: str, why: str) -> None:
        self.refusals.append((line, f"{_quoted(text)} {why}"))


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "...")
