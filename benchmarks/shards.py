"""How well shards balance, and how quickly a large plan is split.

    python -m benchmarks.shards RUN

RUN is a run folder, a JUnit file or a timings file, such as that of `disttest run --suite rpc --out RUN`.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

from disttest.core.plan import PlannedTest
from disttest.core.suite import Settings, Source, Suite
from disttest.report.timings import read_timings, timings_of
from disttest.runner.plan.shards import select_shard, split_tests
from disttest.track.read.load import load_run

SOURCE = Source(Suite("suite", Path(), ()), Path(), "", (), Settings())


def planned(ids):
    return [PlannedTest(test_id, test_id, SOURCE, SOURCE.settings) for test_id in ids]


def load(path):
    return read_timings(path) if path.suffix == ".json" else timings_of(load_run(path).results)


def over_best(seconds, count, timings):
    """The longest shard over a bound that no split can beat."""
    loads = Counter()
    for test_id, index in split_tests(planned(seconds), count, timings).items():
        loads[index] += seconds[test_id]
    return max(loads.values()) / max(sum(seconds.values()) / count, *seconds.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?")
    parser.add_argument("--timings", type=Path, help="split by another run's times, as a team would")
    parser.add_argument("--shards", type=int, default=8)
    options = parser.parse_args()

    if options.run:
        seconds = load(options.run)
        print(f"{len(seconds)} tests, {sum(seconds.values()):.0f} s in all")
        print(f"The longest of {options.shards} shards over the best possible:")
        splits = {"without timings": {}, "with this run's timings": seconds}
        if options.timings:
            splits["with the other run's"] = load(options.timings)
        for name, timings in splits.items():
            print(f"  {name:<26}{over_best(seconds, options.shards, timings):.3f}")

    print("One of 256 shards, from random times:")
    rng = random.Random(0)
    for size in (25_000, 100_000, 400_000):
        seconds = {f"test_{n // 200}.py::Test::test_{n}": rng.lognormvariate(0, 1.2) for n in range(size)}
        tests = planned(seconds)
        began = time.perf_counter()
        select_shard(tests, 1, 256, seconds)
        took = time.perf_counter() - began
        balance = over_best(seconds, 256, seconds)
        print(
            f"  {size:>7,} tests: {took:.2f} s, {took / size * 1e6:.1f} us a test, {balance:.3f} of the best"
        )


if __name__ == "__main__":
    main()
