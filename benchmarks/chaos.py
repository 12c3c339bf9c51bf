"""Tests with a seeded fate, while templates are killed and stopped, and disttest is killed and resumed.

    python -m benchmarks.chaos --tests 1000 --seed 1

It passes if each test ends with exactly one result, the one that its fate calls for, and no process survives.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.measure import DISTTEST

TAG = "DISTTEST_CHAOS"
# fate: (weight, outcome, kind of failure)
FATES = {
    "passes": (10, "passed", None),
    "floods": (1, "passed", None),
    "leaks": (1, "passed", None),
    "skips": (1, "skipped", None),
    "fails": (1, "failed", "assertion"),
    "killed": (1, "failed", "crash"),
    "leaves": (1, "failed", "crash"),
    "hangs": (1, "failed", "timeout"),
    "stops": (1, "failed", "timeout"),
}
SOURCE = """
import os, signal, subprocess, time, unittest
import pytest, torch, torch.distributed as dist
from torch.testing._internal.common_distributed import MultiProcessTestCase

def meet(fate, victim):
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == 2
    if dist.get_rank() != victim:
        return
    time.sleep(0.05)  # The peer is out of the collective by now.
    if fate == "floods":
        for _ in range(100):
            os.write(1, b"\\xff" * 1_000_000)
    elif fate == "leaks":
        subprocess.run("setsid sleep 3600 >&- 2>&- &", shell=True)
    elif fate == "skips":
        raise unittest.SkipTest("as fated")
    elif fate == "leaves":
        os._exit(0)
    elif fate == "hangs":
        time.sleep(3600)
    elif fate in ("killed", "stops"):
        os.kill(os.getpid(), signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    assert fate != "fails"

class Own(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def meet(self, fate, victim):
        dist.init_process_group("gloo", f"file://{self.file_name}", rank=self.rank, world_size=2)
        meet(fate, victim)
"""
MANIFEST = """
tests: [test_own.py, test_launched.py]
timeout: 120
parallel: true
overrides: [{tests: ["*_hangs", "*_stops"], timeout: 2}]
"""


def write_tests(folder: Path, count: int, chance: random.Random) -> dict[str, str]:
    """Half start their own ranks, and half have them launched. Returns each id with its fate."""
    own, launched, fates = SOURCE, "import pytest\nfrom test_own import meet\n", {}
    drawn = chance.choices(list(FATES), [weight for weight, *_ in FATES.values()], k=count)
    for number, fate in enumerate(drawn):
        name, call = f"test_{number}_{fate}", f"meet({fate!r}, {chance.randrange(2)})"
        if number % 2:
            own += f"    def {name}(self): self.{call}\n"
            fates[f"test_own.py::Own::{name}"] = fate
        else:
            launched += f"@pytest.mark.disttest(2, backend='gloo')\ndef {name}(process_group): {call}\n"
            fates[f"test_launched.py::{name}"] = fate
    for name, text in (("test_own.py", own), ("test_launched.py", launched), ("chaos.yaml", MANIFEST)):
        (folder / name).write_text(text)
    return fates


def templates_of(run: psutil.Popen) -> list[psutil.Process]:
    """The processes below disttest that take requests for forks."""
    found = []
    for process in run.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            paths = [each.laddr for each in process.net_connections("unix")]
            # A new fork holds its template's socket for an instant.
            if any(path.endswith("/fork") for path in paths) and process.cpu_times().user:
                found.append(process)
    return found


def has_keeper(run: psutil.Popen) -> bool:
    """The keeper is the one template that leads a session."""
    with contextlib.suppress(psutil.Error, ProcessLookupError):
        return any(os.getsid(each.pid) == each.pid for each in templates_of(run))
    return False


def survivors(tag: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(TAG) == tag:
                found.append(process)
    return found


def final_results(journal: Path) -> list[dict]:
    records = []
    for line in journal.read_text().splitlines() if journal.exists() else ():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return [record["result"] for record in records if record.get("final")]


def is_lost_end(result: dict) -> bool:
    """A kill that lands as pytest's session ends rightly fails the run: its last hooks may not have run."""
    messages = [each.get("message") for each in result["attempts"]]
    is_end = result["id"] == "chaos::(end of session)" and result["outcome"] == "failed"
    return is_end and messages == ["a template died before pytest's session could end"]


def torment(folder: Path, tag: str, results_a_life: int, chance: random.Random) -> tuple[Counter[str], int]:
    """Run to the end, however often that takes. Returns the blows that were dealt, and the last exit code."""
    blows: Counter[str] = Counter()
    journal = folder / "run/journal.jsonl"
    arguments = ["--suite", "chaos.yaml", "--no-confirm", "--out", "run"]
    env = {**os.environ, TAG: tag, "TMPDIR": str(folder / "tmp")}
    while True:
        with (folder / "log").open("a") as log:
            run = psutil.Popen([*DISTTEST, "run", *arguments], cwd=folder, env=env, stdout=log, stderr=log)
        done = struck_at = len(final_results(journal))
        doom = done + chance.randint(results_a_life // 2, results_a_life * 3 // 2)
        while run.poll() is None and done < doom:
            time.sleep(chance.uniform(0.1, 0.6))
            done = len(final_results(journal))
            if done >= struck_at + 4:
                struck_at, number = done, chance.choice([signal.SIGKILL, signal.SIGSTOP])
                with contextlib.suppress(psutil.Error, IndexError):
                    (template := chance.choice(templates_of(run))).send_signal(number)
                    blows[f"{number.name} to a template"] += 1
                    while number == signal.SIGKILL and template.status() != psutil.STATUS_ZOMBIE:
                        time.sleep(0.01)
        # The keeper cleans up after disttest, so a killed keeper must have been replaced.
        while run.poll() is None and not has_keeper(run):
            time.sleep(0.05)
        if run.poll() is not None:
            return blows, run.wait()
        with contextlib.suppress(psutil.NoSuchProcess):
            run.kill()
        run.wait()
        blows["SIGKILL to disttest"] += 1
        arguments = ["--resume", "run"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, tag = random.Random(options.seed), uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tmp").mkdir()
        fates = write_tests(folder, options.tests, chance)
        blows, code = torment(folder, tag, min(60, options.tests // 3), chance)
        everything = final_results(folder / "run/journal.jsonl")
        results = [each for each in everything if not (blows["SIGKILL to a template"] and is_lost_end(each))]
        counts = Counter(result["id"] for result in results)
        problems = [f"{each}: {counts[each]} results" for each in {*fates, *counts} if counts[each] != 1]
        for result in results:
            last = result["attempts"][-1] if result["attempts"] else {}
            if (result["outcome"], last.get("kind")) != FATES[fates.get(result["id"], "passes")][1:]:
                problems.append(
                    f"{result['id']}: {result['outcome']}, {last.get('message')}\n{last.get('details')}"
                )
        problems += [f"survivor: {process}" for process in survivors(tag)]
        problems += [f"temporary file left: {path.name}" for path in (folder / "tmp").glob("dt-*")]
        if code != int(results != everything or any(FATES[fate][1] == "failed" for fate in fates.values())):
            problems.append(f"exit code {code}\n{(folder / 'log').read_text()[-3000:]}")
    print(f"fates: {dict(Counter(fates.values()))}\nblows: {dict(blows)}")
    print("\n".join(problems) or f"{len(results)} results, each correct; no process or temporary file left")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
