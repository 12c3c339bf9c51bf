"""Work out a test's file and classes from the ways in which producers spell them.

PyTorch's CI   classname="Class" file="distributed/test_x.py"
pytest         classname="test.distributed.test_x.Class", and under xunit1 the file that defines the test
unittest       classname="__main__.Class"
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from disttest.core.accelerators import backends
from disttest.core.ids import Variant, make_variant
from disttest.track.table import Scope, steps

# test-reports/dist-gloo-init-env/distributed.test_x/*.xml
_BACKEND_FOLDER = re.compile(r"dist-(\w+)(?:-init-(\w+))?")
_RUNNER_FOLDERS = ("python-pytest", "python-unittest")
_TEST_MODULE = re.compile(r"tests?|test_.*|.*_test")
_TIMESTAMP = re.compile(r"-\d{14}$")


class FolderHints(NamedTuple):
    """What the folders above a report say about its tests, where PyTorch's CI has named them."""

    file: str = ""
    variant: Variant = ()


def read_folder(folders: Sequence[str]) -> FolderHints:
    """`folders` lead to the report; only the nearest two can be PyTorch's."""
    for distance in (2, 1):
        name = folders[-distance] if len(folders) >= distance else ""
        backend = _BACKEND_FOLDER.fullmatch(name)
        # `dist-packages` and `dist-reports` name no backend.
        if backend and not backend[2] and backend[1] not in backends():
            continue
        if backend or name in _RUNNER_FOLDERS:
            values = {"backend": backend[1], "init": backend[2]} if backend else {}
            variant = make_variant({key: value for key, value in values.items() if value})
            return FolderHints(module_file(folders[-1]) if distance == 2 else "", variant)
    return FolderHints()


def module_file(dotted: str) -> str:
    return dotted.replace(".", "/") + ".py"


def suite_name(name: str) -> str:
    """Without the time that unittest-xml-reporting appends."""
    return _TIMESTAMP.sub("", name)


def find_scope(classname: str, file: str, suites: Sequence[str], folder: FolderHints) -> tuple[Scope, bool]:
    """The scope, and whether its file was only guessed from a dotted name."""
    file = file.replace("\\", "/").removeprefix("./")
    classname = "" if classname == "__main__" else classname.removeprefix("__main__.")
    if file and not file.endswith(".py"):
        return Scope(file, (classname,) if classname else (), folder.variant), False
    parts = classname.split(".") if classname else []
    for stated in (folder.file, file):
        if stated and (end := _end_of_module(stated, parts)):
            return Scope(stated, tuple(parts[end:]), folder.variant), False
    module = len(parts)
    while module and parts[module - 1].lstrip("_")[:1].isupper():
        module -= 1
    names_module = any(map(_TEST_MODULE.fullmatch, parts[:module])) or (module and "pytest" in suites)
    # A lone lower-case word beside a file is a class, and in `FooTest.cc` or `a b.c` nothing is a module.
    if names_module and not (file and len(parts) == 1) and not re.search(r"[\s:/]", classname):
        # Where `file` disagrees, the test is inherited, and `file` holds its base class.
        return Scope(module_file(".".join(parts[:module])), tuple(parts[module:]), folder.variant), True
    if folder.file and (not file or "/_internal/" in file or "-packages/" in file):
        file = folder.file
    if file:
        return Scope(file, tuple(parts), folder.variant), False
    classes = (classname,) if classname else tuple(name for name in suites if name not in ("", "pytest"))
    return Scope("", classes, folder.variant), False


def _end_of_module(file: str, parts: list[str]) -> int:
    """How many parts of a dotted name spell this file, from the same root or another; 0 where none do."""
    path = steps(Scope(file, ()))
    for end in range(len(parts), 0, -1):
        shared = min(end, len(path))
        if shared and tuple(parts[end - shared : end]) == path[-shared:]:
            # `Foo` in Foo.py is the class.
            return 0 if end == len(parts) == 1 and parts[0][:1].isupper() else end
    return 0
