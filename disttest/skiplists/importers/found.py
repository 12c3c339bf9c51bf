"""What a reader finds in a foreign list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

When = Mapping[str, Any]

# The tags that PyTorch's `check_if_enable` knows.
_PLATFORM_TAGS: dict[str, When] = {
    "linux": {"os": "linux"},
    "mac": {"os": "darwin"},
    "macos": {"os": "darwin"},
    "win": {"os": "win32"},
    "windows": {"os": "win32"},
    "rocm": {"platform": "rocm"},
    "xpu": {"platform": "xpu"},
}
MODE_TAGS = ("asan", "dynamo", "dynamo_wrapped", "inductor", "slow")
"""Ways to run the tests, which no fact of a machine tells."""


@dataclass(frozen=True)
class FoundTest:
    pattern: str
    line: int
    reason: str = ""
    issue: str = ""
    when: Sequence[When] = ()
    """Alternatives. None means everywhere."""
    comment: str = ""


@dataclass
class Findings:
    tests: list[FoundTest] = field(default_factory=list)
    losses: list[tuple[int, str]] = field(default_factory=list)
    """Each line that was not carried over as written, and what became of it."""
    notes: list[str] = field(default_factory=list)

    def leave_out(self, line: int, text: str, why: str) -> None:
        shown = text if len(text) <= 200 else text[:200] + "..."
        self.losses.append((line, f"left out {shown!r}: {why}"))


def tag_conditions(given: Mapping[str, When]) -> dict[str, When]:
    """The condition for each tag, in lower case; the user's own win."""
    return {**_PLATFORM_TAGS, **{tag.lower(): when for tag, when in given.items()}}
