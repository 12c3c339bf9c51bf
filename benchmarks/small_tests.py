"""Tests that start no ranks, where disttest can only lose against pytest.

    python -m benchmarks.small_tests tests files
    python -m benchmarks.small_tests cuda

`tests`: 2,000 small tests of tensors in 20 files. `cuda`: 80 of them on a GPU. `files`: 100 files of two
empty tests, over a `conftest.py` that imports torch and a module that takes a second.
"""

import argparse
import sys

from benchmarks.measure import DISTTEST, PYTEST, compare, in_turns, project_of

# It computes, as an import does. Imports that only slept would overlap for free.
SLOW_MODULE = """
import time

began = time.process_time()
while time.process_time() - began < 1:
    pass
"""
TENSORS = """
import pytest
import torch

@pytest.mark.parametrize("size", range({count}))
def test_sum(size):
    assert torch.ones(size, device="{device}").sum().item() == size
"""
PROJECTS = {
    "tests": {f"test_{number}.py": TENSORS.format(count=100, device="cpu") for number in range(20)},
    "cuda": {f"test_{number}.py": TENSORS.format(count=20, device="cuda") for number in range(4)},
    "files": {
        "project.py": SLOW_MODULE,
        "conftest.py": "import torch\nimport project\n",
        **{f"test_{number}.py": "def test_a(): pass\ndef test_b(): pass\n" for number in range(100)},
    },
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("projects", nargs="+", choices=list(PROJECTS))
    agree = True
    for project in parser.parse_args().projects:
        with project_of(PROJECTS[project]) as (folder, junit):
            commands = [*PYTEST, "--junitxml", str(junit)], [*DISTTEST, "run", ".", "--junit", str(junit)]
            peer, ours = in_turns(commands, folder, junit, rounds=5)
        agree &= compare(project, "pytest", peer, ours)
        print(f"  target: {1.15 * peer.seconds + 0.5:.1f} s")
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
