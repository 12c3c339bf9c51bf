"""What a test file's text says about its imports, by which templates are chosen and started early."""

import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
    """It is written for PyTorch's `run_test.py`, which gives each file its own interpreter."""


@cache
def of_file(path: Path) -> Hints:
    try:
        text = path.read_text(errors="replace")
    except OSError:
        return Hints()
    imported = ",".join(map("".join, _IMPORT.findall(text))).split(",")
    names = (name.split()[0] for name in imported if name.strip())
    harness = tuple(name for name in HARNESS if f"from {name} import" in text)
    heavy = any(name.partition(".")[0] not in _LIGHT for name in names) or bool(_TORCHRUN.search(text))
    return Hints(heavy, harness, bool(_RANKS.search(text)), bool(harness) and "run_tests()" in text)


def of_files(paths: Iterable[Path]) -> Hints:
    """The hints for a session over these files. The `conftest.py` files above them count too."""
    files = set(paths)
    conftests = {folder / "conftest.py" for path in files for folder in (path, *path.parents)}
    harness = tuple(name for name in HARNESS if any(name in of_file(path).harness for path in files))
    heavy = any(of_file(path).heavy for path in files | conftests)
    return Hints(heavy, harness, any(of_file(path).starts_ranks for path in files))
