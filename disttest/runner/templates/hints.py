"""What a test file's text says about its imports, by which templates are chosen and started early."""

import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from disttest.core.pytorch_checkout import is_among_pytorchs_tests

_MAIN = re.compile(r"""^if __name__ == ["']__main__["']""", re.MULTILINE)
_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+import|import\s+([\w., ]+))", re.MULTILINE)
_TORCHRUN = re.compile(r"""torchrun["' ]|torch\.distributed\.(run|launch)|["']accelerate["' ]""")
_RANKS = re.compile(r"spawn\(|[._]distributed\b|torchrun|mark\.disttest")
_LIGHT = {*sys.stdlib_module_names, "pytest", "_pytest"}
HARNESS = ("torch.testing._internal.common_utils", "torch.testing._internal.common_distributed")


class Hints(NamedTuple):
    heavy: bool = False
    """It imports more than the standard library and pytest, or starts torchrun."""
    harness: tuple[str, ...] = ()
    starts_ranks: bool = False
    runs_itself: bool = False
    """It is written for PyTorch's harness, whose runner gives each file its own interpreter."""
    needs_folder: bool = False
    """It has a main block, and imports a neighbour in its package as only `python FILE` can."""

    @property
    def is_script(self) -> bool:
        return self.runs_itself or self.needs_folder


@cache
def of_file(path: Path) -> Hints:
    try:
        text = path.read_text(errors="replace")
    except OSError:
        return Hints()
    imported = ",".join(map("".join, _IMPORT.findall(text))).split(",")
    names = {name.split()[0].partition(".")[0] for name in imported if name.strip()}
    harness = tuple(name for name in HARNESS if f"from {name} import" in text)
    heavy = bool(names - _LIGHT or _TORCHRUN.search(text))
    runs_itself = (bool(harness) and "run_tests()" in text) or is_among_pytorchs_tests(path.parent)
    is_in_package = bool(_MAIN.search(text)) and os.path.exists(path.parent / "__init__.py")
    needs_folder = is_in_package and any(_is_only_in(path.parent, name) for name in names - _LIGHT - {""})
    return Hints(heavy, harness, bool(_RANKS.search(text)), runs_itself, needs_folder)


def _is_only_in(package: Path, name: str) -> bool:
    """Tests often mirror the code, so a neighbour may have the name of a module that pytest finds."""

    def has(folder: Path) -> bool:
        return any(os.path.exists(folder / f"{name}{end}") for end in (".py", ""))

    if not has(package):
        return False
    top = next((up for up in package.parents if not os.path.exists(up / "__init__.py")), package)
    return not (has(top) or has(top / "src") or name in sys.modules or find_spec(name))


def of_files(paths: Iterable[Path]) -> Hints:
    """The hints for a session over these files. The `conftest.py` files above them count too."""
    files = set(paths)
    conftests = {folder / "conftest.py" for path in files for folder in (path, *path.parents)}
    harness = tuple(name for name in HARNESS if any(name in of_file(path).harness for path in files))
    heavy = any(of_file(path).heavy for path in files | conftests)
    return Hints(heavy, harness, any(of_file(path).starts_ranks for path in files))
