"""What the readers of foreign lists share: their flags, their results, and the spellings of a name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from disttest.core.patterns import PytorchName, literal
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


_UNITTEST = re.compile(r"(\S+)\s+\(([^()]*)\)")  # test_x (pkg.TestX)
_NODE = re.compile(r"(?:[\w*]|\\\*)+(?:::(?:[\w*.-]|\\\*)+)*(?:\[.*\])?(?:@\S+)?")  # TestX::test_x[1]@k=v
_DOTTED = re.compile(r"((?:\w+\.)*?)([A-Z]\w*)\.(\w+(?:\[.*\])?)")  # pkg.TestX.test_x[1]
_MODULE_AND_CLASSES = re.compile(r"((?:\w+\.)*?[a-z_]\w*)((?:\.[A-Z]\w*)*)")  # pkg.test_x.TestX
TEST_MODULE = re.compile(r"(?:^|[/.])(?:test_[\w-]*|[\w-]*_test)$")
_FILE = re.compile(r"[\w*.@+/\\-]+")


def python_file(path: str) -> str | None:
    """`distributed/test_x`, `distributed.test_x` and Windows' spelling all give `distributed/test_x.py`."""
    if not _FILE.fullmatch(path) or not re.search(r"[^\W\d_]", path):
        return None
    path = path.replace("\\", "/").removeprefix("./")
    if path.endswith((".py", "/", "*")):
        return path
    if path.lower().endswith(".py"):
        return path[:-3] + ".py"
    return (path if "/" in path else path.replace(".", "/")) + ".py"


def class_name(text: str, test: str) -> str:
    """The class in `(__main__.TestX)`, however Markdown has mangled it; empty for a plain function."""
    parts = [part for part in re.split(r"[.\s]+", text.strip("() ")) if part]
    if parts and parts[-1] == test:
        parts.pop()  # Python 3.11 and later repeat the test's name.
    if parts and parts[0].strip("_*").lower() == "main":
        return "::".join(parts[1:])
    return parts[-1] if parts else ""


def pattern_in(file: str, name: str) -> str | None:
    """The pattern for `test_x`, `TestX.test_x`, `TestX::test_x` or `test_x (__main__.TestX)` in a file."""
    if found := _UNITTEST.fullmatch(name):
        name = "::".join(filter(None, (class_name(found[2], found[1]), found[1])))
    elif (found := _DOTTED.fullmatch(name)) and found[1] in ("", "__main__."):
        name = f"{found[2]}::{found[3]}"
    return f"{file}::{name}" if _NODE.fullmatch(name) else None


def _dotted_place(text: str) -> str | None:
    """`pkg.test_x` gives `pkg/test_x.py`, and `pkg.test_x.TestX` gives `pkg/test_x.py::TestX`."""
    found = _MODULE_AND_CLASSES.fullmatch(text)
    if not found or found[1].startswith("__main__") or found[1][0].isupper():
        return None
    return found[1].replace(".", "/") + ".py" + found[2].replace(".", "::")


def in_test_module(text: str) -> str | None:
    """The same, for a test's module only: its name is all that tells a path from other words with dots."""
    place = _dotted_place(text)
    return place if place and TEST_MODULE.search(place.partition(".py")[0]) else None


def pattern_for(text: str) -> str | None:
    """The pattern for a name that stands alone, or None where it is not one."""
    if (found := _UNITTEST.fullmatch(text)) and "test" in found[1].lower():
        scope = found[2].removesuffix(f".{found[1]}")
        if place := in_test_module(scope):
            return pattern_in(place, found[1])
        # Without a file, this is a key of the disabled-tests JSON or the title of its issue.
        name = f"{found[1]} (__main__.{class_name(found[2], found[1])})"
        if "." in found[2] and PytorchName.parse(name):
            return name
    file, colons, rest = text.partition("::")
    if colons and (file.lower().endswith(".py") or re.search(r"[/\\*]", file)):
        path = file if file == "*" else python_file(file)
        return f"{path}::{rest}" if path and _NODE.fullmatch(rest) else None
    if colons and ("." in file or TEST_MODULE.search(file)):
        path = _dotted_place(file) or (python_file(file) if TEST_MODULE.search(file) else None)
        return f"{path}::{rest}" if path and _NODE.fullmatch(rest) else None
    if not colons and "[" not in text and (text.lower().endswith(".py") or re.search(r"[/\\]", text)):
        return python_file(text) if re.search(r"test|\.py$|[/*]$", text, re.IGNORECASE) else None
    if (found := _DOTTED.fullmatch(text)) and found[1] not in ("", "__main__."):
        return f"{python_file(found[1].rstrip('.'))}::{found[2]}::{found[3]}"
    # In `pkg.test_x.test_y`, the last name may be a module or a function.
    is_ambiguous = text.islower() and TEST_MODULE.search(text.rpartition(".")[0])
    if "." in text and not is_ambiguous and (place := in_test_module(text)):
        return place
    # Without a file, only what looks like a test is one: a lone word is more likely prose.
    return pattern_in("*", text) if re.search(r"(?:^|\.|::)test[_A-Z\d]|^Test[A-Z_]", text) else None


def as_prefix(pattern: str) -> str:
    """The pattern for all ids that start with this one."""
    is_whole = pattern.endswith(("]", "*", "/", ".py")) and not pattern.endswith(literal("*"))
    return pattern if is_whole else pattern + "*"
