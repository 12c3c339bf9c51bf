"""12 tests that each call `torchrun` on 2 ranks, under pytest and under disttest.

python -m benchmarks.own_torchrun
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import DISTTEST, PYTEST, compare, measure

TESTS = 12
WORKER = """
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.ones(int(sys.argv[1]))
dist.all_reduce(total)
if dist.get_rank() == 0:
    print("total", int(total.sum()))
dist.destroy_process_group()
"""
SOURCE = f"""
import subprocess

import pytest

@pytest.mark.parametrize("size", range(1, {TESTS + 1}))
def test_all_reduce(size):
    command = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert subprocess.check_output([*command, "worker.py", str(size)], text=True) == f"total {{2 * size}}\\n"
"""


def main() -> int:
    env = {"PATH": os.pathsep.join((os.path.dirname(sys.executable), *os.get_exec_path()))}
    with tempfile.TemporaryDirectory() as name:
        folder, junit = Path(name), Path(name, "report.xml")
        (folder / "worker.py").write_text(WORKER)
        (folder / "test_launches.py").write_text(SOURCE)
        measure([*PYTEST, "test_launches.py::test_all_reduce[1]"], folder, env=env)  # Fills the file cache.
        peer = measure([*PYTEST, f"--junitxml={junit}"], folder, junit, env)
        ours = measure([*DISTTEST, "run", "test_launches.py", "--junit", str(junit)], folder, junit, env)
    equal = compare(f"{TESTS} tests that call torchrun", "pytest", peer, ours)
    print(f"  disttest is {peer.seconds / ours.seconds:.1f} times faster (target: 5)")
    return int(not equal or set(ours.verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
