"""`pytest --disttest` against plain pytest.

    python -m benchmarks.plugin ranks tensors empty off

`ranks`: 24 tests that each spawn two gloo ranks. `tensors`: 2,000 small tests of tensors in 20 files.
`empty`: 200 empty tests, without torch. `off`: the same without the flag, against `-p no:disttest`.
The CPU time and memory that it prints leave out the runner, which is no child of pytest.
"""

import argparse
import sys

from benchmarks.measure import PYTEST, compare, in_turns, project_of
from benchmarks.small_tests import PROJECTS as SMALL

RANKS = """
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

def work(rank, store, size):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    total = torch.ones(size)
    dist.all_reduce(total)
    assert total.sum().item() == 2 * size
    dist.destroy_process_group()

@pytest.mark.parametrize("size", range(1, 25))
def test_sum(size, tmp_path):
    mp.spawn(work, args=(tmp_path / "store", size), nprocs=2)
"""
EMPTY = {"test_empty.py": "".join(f"def test_{number}(): pass\n" for number in range(200))}
PROJECTS = {"ranks": {"test_ranks.py": RANKS}, "tensors": SMALL["tests"], "empty": EMPTY, "off": EMPTY}
ROUNDS = {"ranks": 3, "tensors": 11, "empty": 31, "off": 31}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("projects", nargs="+", choices=list(PROJECTS))
    agree = True
    for project in parser.parse_args().projects:
        with project_of(PROJECTS[project]) as (folder, junit):
            plain = [*PYTEST, "--junitxml", str(junit)]
            commands = (
                ([*plain, "-p", "no:disttest"], plain)
                if project == "off"
                else (plain, [*plain, "--disttest"])
            )
            peer, ours = in_turns(commands, folder, junit, rounds=ROUNDS[project])
        agree &= compare(project, "pytest", peer, ours)
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
