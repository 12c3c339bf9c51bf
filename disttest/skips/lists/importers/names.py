"""Turn the ways in which people write a test's name into skiplist patterns."""

import re

from disttest.core.patterns import PytorchName, literal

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
