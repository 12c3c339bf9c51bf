"""What bounds a run on a GPU: the driver serves one process at a time.

    python -m benchmarks.contexts rpc-cuda

It times the driver in forks that do nothing else, runs the suite, and counts its tests' contexts.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import disttest
from benchmarks.measure import DISTTEST, measure

FORKS = 48
AT_ONCE = 16


def seconds_each(work, at_once: int) -> float:
    began = time.perf_counter()
    for number in range(FORKS + at_once):
        if number >= at_once and os.wait()[1]:
            raise SystemExit("a fork could not use the GPU")
        if number < FORKS and os.fork() == 0:
            try:
                work()
                os._exit(0)
            finally:
                os._exit(1)
    return (time.perf_counter() - began) / FORKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    suite = parser.parse_args().suite

    start = seconds_each(torch.cuda.is_available, AT_ONCE)
    context = seconds_each(lambda: torch.ones(1, device="cuda").item(), AT_ONCE)
    print(f"starting the driver: {start:.3f} s a process; with a context: {context:.3f} s", flush=True)

    with tempfile.TemporaryDirectory() as name:
        out, junit = Path(name, "out"), Path(name, "report.xml")
        command = [*DISTTEST, "run", "--suite", suite, "--out", str(out), "--junit", str(junit)]
        measured = measure(command, out.parent, junit)
        attempts = [attempt for each in disttest.load(out).results for attempt in each.attempts]
    opened = [len(process.devices) for attempt in attempts for process in attempt.ranks]
    contexts, others = sum(opened), opened.count(0)
    print(f"{suite}: {dict(Counter(measured.verdicts.values()))} in {measured.seconds:.1f} s")
    for label, floor in (
        (f"{contexts} contexts", contexts * context),
        (f"and if the {others} other processes each start the driver", contexts * context + others * start),
    ):
        print(f"  {label}: {floor:.1f} s; the run takes {measured.seconds / floor:.2f} times that")


if __name__ == "__main__":
    main()
