"""From saving a file to the result of a 2-rank test under `--watch`, against a new `disttest run`.

python -m benchmarks.edit_loop

Both sides see the same edit to a module of the project. A save counts until the summary's last line is
printed, and the test must report the value that was saved.
"""

import argparse
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import DISTTEST, environment, measure, read_verdicts

TARGET = 0.2
COMMON = """
import pathlib
import torch
import torch.distributed as dist
import model

def check(rank):
    total = torch.tensor([model.VALUE])
    dist.all_reduce(total)
    assert total.item() == 2 * model.VALUE
    pathlib.Path(f"seen-{rank}").write_text(str(model.VALUE))
    dist.destroy_process_group()
"""
LAUNCHED = """
def test_sum():
    dist.init_process_group("gloo")
    check(dist.get_rank())
"""
SPAWN = """
def work(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    check(rank)

def test_sum(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)
"""
HARNESS = """
from torch.testing._internal.common_distributed import MultiProcessTestCase

class TestSum(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_sum(self):
        dist.init_process_group("gloo", store=dist.FileStore(self.file_name, 2), rank=self.rank, world_size=2)
        check(self.rank)
"""
KINDS = {
    "launched": (LAUNCHED, ["--world-size", "2"]),
    "mp.spawn": (SPAWN, []),
    "MultiProcessTestCase": (HARNESS, []),
}


def save(folder: Path, value: int) -> None:
    (folder / "model.py").write_text(f"VALUE = {value}\n")


def check_seen(folder: Path, value: int) -> None:
    if (seen := [(folder / f"seen-{rank}").read_text() for rank in (0, 1)]) != [str(value)] * 2:
        sys.exit(f"{value} was saved, but the ranks saw {seen}")


def read_until(process: subprocess.Popen[str], pattern: str) -> None:
    lines = []
    for line in process.stdout:
        if re.match(pattern, line):
            return
        lines.append(line)
    sys.exit(f"--watch ended early:\n{''.join(lines)}")


def compare(folder: Path, flags: list[str], turns: int) -> tuple[float, float, bool]:
    """The medians of a new run and of a save, and whether every verdict was a pass."""
    junit = folder / "report.xml"
    command = [*DISTTEST, "run", "test_sum.py", *flags, "--junit", str(junit)]
    anew, watched, verdicts = [], [], []
    for turn in range(turns + 1):  # The first warms the caches.
        save(folder, 10**turn)  # Each of another size, which is what a new run needs within one second.
        run = measure(command, folder, junit)
        check_seen(folder, 10**turn)
        anew.append(run.seconds)
        verdicts.append(run.verdicts)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "--watch"], cwd=folder, env=environment(), **streams) as process:
        try:
            for value in range(2, 2 + 2 * turns):
                read_until(process, "Waiting for a save")
                time.sleep(0.3)
                began = time.perf_counter()
                save(folder, value)
                read_until(process, r"1 \w+ in ")
                watched.append(time.perf_counter() - began)
                check_seen(folder, value)
                verdicts.append(read_verdicts(junit))
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    agree = all(each == verdicts[0] and set(each.values()) == {"passed"} for each in verdicts)
    return statistics.median(anew[1:]), statistics.median(watched), agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=KINDS, action="append")
    parser.add_argument("--turns", type=int, default=3, choices=range(1, 16), metavar="N")
    given, is_met = parser.parse_args(), True
    for kind in given.kind or KINDS:
        with tempfile.TemporaryDirectory() as name:
            Path(name, "test_sum.py").write_text(COMMON + KINDS[kind][0])
            anew, watched, agree = compare(Path(name), KINDS[kind][1], given.turns)
        verdict = "met" if watched / anew <= TARGET else "MISSED"
        print(
            f"{kind:<21} new run {anew:5.2f} s, save to result {watched:5.2f} s: {watched / anew:.2f} times "
            f"(at most {TARGET:g}: {verdict}); verdicts {'agree' if agree else 'DIFFER'}",
            flush=True,
        )
        is_met &= agree and watched / anew <= TARGET
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
