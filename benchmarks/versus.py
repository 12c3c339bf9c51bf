"""The same PyTorch tests under pytest, pytest-xdist and disttest: verdicts, whole-process time and memory.

    python -m benchmarks.versus rpc --every 22
    python -m benchmarks.versus c10d --every 5 --backend gloo --workers 2 4

`--workers` are the values of xdist's `-n` to try; 0 is plain pytest.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measure import DISTTEST, PYTEST, REPOSITORY, environment, measure
from disttest.core.ids import split_variant


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["rpc", "rpc-cuda", "c10d"])
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--backend", default="gloo")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    options = parser.parse_args()

    suite = ["--suite", options.suite]
    listing = subprocess.check_output(
        [*DISTTEST, "list", *suite, "--format", "ids"], env=environment(), text=True
    )
    variants = ((), (("backend", options.backend),))
    ids = [each for each in listing.splitlines() if split_variant(each)[1] in variants][:: options.every]
    nodes = [str(REPOSITORY / "suites/pytorch" / split_variant(each)[0]) for each in ids]
    gpus = json.loads(subprocess.check_output([*DISTTEST, "detect", "--format", "json"]))["gpus"]
    env = {"BACKEND": options.backend, "WORLD_SIZE": str(max(2, min(gpus, 8)) if gpus else 3)}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        junit = folder / "report.xml"
        # Everyone starts with warm bytecode caches; disttest starts with no durations from an earlier run.
        measure([*PYTEST, "--junitxml", str(junit), nodes[0]], folder, junit, env)
        ours = measure([*DISTTEST, "run", *suite, "--junit", str(junit), *ids], folder, junit)
        print(f"{len(ids)} tests of {options.suite}: {dict(Counter(ours.verdicts.values()))}")
        print(f"{'runner':<14}{'seconds':>9}{'ratio':>8}{'peak PSS':>11}  verdicts that differ")
        print(f"{'disttest':<14}{ours.seconds:>9.1f}{1:>8.1f}{ours.peak_mb:>8.0f} MB", flush=True)
        ratios, differing = [], 0
        for workers in options.workers:
            peer = measure([*PYTEST, "--junitxml", str(junit), f"-n{workers}", *nodes], folder, junit, env)
            names = sorted({name for name, _ in ours.verdicts.items() ^ peer.verdicts.items()})
            ratios.append(peer.seconds / ours.seconds)
            differing += len(names)
            label = f"xdist -n {workers}" if workers else "pytest"
            row = f"{label:<14}{peer.seconds:>9.1f}{ratios[-1]:>8.1f}{peer.peak_mb:>8.0f} MB"
            print(f"{row}  {', '.join(names) or 'none'}", flush=True)
    print(f"disttest is {min(ratios):.1f} times faster than the fastest peer")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
