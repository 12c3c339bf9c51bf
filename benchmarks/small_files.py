"""Many files of two empty tests, over a `conftest.py` that imports torch and a module that takes a second.

python -m benchmarks.small_files 100 2000
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import DISTTEST, PYTEST, compare, measure

# It computes, as an import does. Imports that only slept would overlap for free.
PROJECT = """
import time

began = time.process_time()
while time.process_time() - began < 1:
    pass
"""


def write_project(folder: Path, files: int) -> None:
    (folder / "project.py").write_text(PROJECT)
    (folder / "conftest.py").write_text("import torch\nimport project\n")
    for number in range(files):
        (folder / f"test_{number}.py").write_text("def test_a(): pass\ndef test_b(): pass\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="*", default=[100, 2000])
    agree = True
    for files in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as name:
            folder, junit = Path(name), Path(name, "report.xml")
            write_project(folder, files)
            measure([*PYTEST, "--collect-only"], folder)  # Both then find the bytecode.
            peer = measure([*PYTEST, "--junitxml", str(junit)], folder, junit)
            ours = measure([*DISTTEST, "run", ".", "--junit", str(junit)], folder, junit)
        agree &= compare(f"{files} files", "pytest", peer, ours)
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
