"""The files by which a PyTorch checkout is known."""

import os
from pathlib import Path

RUN_TEST = "test/run_test.py"
"""PyTorch's own runner. The ids of its tests start beside it."""
DISCOVERY = "tools/testing/discover_tests.py"
"""Says which files that runner runs."""
PYTORCH_SUITE = "pytorch-distributed"


def is_run_test(path: Path) -> bool:
    return path.as_posix().endswith(f"/{RUN_TEST}")


def is_whole_checkout(folder: Path) -> bool:
    """Other projects have a `test/run_test.py` too."""
    return os.path.isfile(folder / RUN_TEST) and os.path.isfile(folder / DISCOVERY)
