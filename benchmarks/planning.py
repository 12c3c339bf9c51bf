"""Plan 100,000 tests against 30,000 skiplist entries, a tenth of them wildcards.

    python -m benchmarks.planning

The peer is the usual conftest.py: PyYAML's C loader, a set for exact ids and one alternation regex for the
wildcards. It is timed on a sample of the tests and scaled up, and must skip the same ones.
"""

import random
import re
import tempfile
import time
from pathlib import Path

import yaml

from disttest.core.plan import CollectedFile, CollectedTest
from disttest.core.skiplists import load_skiplist
from disttest.core.suite import Suite
from disttest.hardware.machine import Machine
from disttest.runner.plan.decisions import decide, sources_of

MACHINE = Machine("rocm", gpus=8, torch="2.13.0", backends=("gloo", "nccl"))
OPERATIONS = ("all_reduce", "all_gather", "broadcast", "reduce_scatter", "send_recv", "barrier")
SAMPLE = 500


def make_tests(count):
    chance = random.Random(count)
    return [
        f"distributed/area{n // 5000}/test_module{n // 200}.py::TestGroup{n // 25}"
        f"::test_{chance.choice(OPERATIONS)}_{n}_case[float{chance.choice((16, 32))}]"
        for n in range(count)
    ]


def make_skiplist(tests):
    chance = random.Random(0)
    lines = ["entries:"]
    for number, test in enumerate(chance.sample(tests, len(tests) * 3 // 10)):
        file, group, name = test.partition("[")[0].split("::")
        wildcards = (
            f"{file}::{group}::{name}*",
            f"*::{name}[*",
            f"*{name[5:]}*",
            f"{file}::*::{name[:9]}*16]",
        )
        pattern = test if number % 10 else wildcards[number // 10 % len(wildcards)]
        lines += [f"  - reason: Cause {number}", "    when: {platform: rocm}", f'    tests: ["{pattern}"]']
    return "\n".join(lines)


def with_disttest(path, tests):
    start = time.process_time()
    skiplist = load_skiplist(path)
    loaded = time.process_time()
    by_file = {}
    for test in tests:
        by_file.setdefault(test.partition("::")[0], []).append(CollectedTest(test))
    suite = Suite("all", path.parent, (".",))
    sources = sources_of(suite, [suite.root / file for file in by_file], MACHINE)
    planned = decide([CollectedFile(s, tuple(by_file[s.file])) for s in sources], MACHINE, [skiplist]).tests
    return (
        loaded - start,
        time.process_time() - loaded,
        {test.id for test in planned if test.decision == "skip"},
    )


def with_peer(path, sample, count):
    start = time.process_time()
    entries = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["entries"]
    patterns = {pattern for entry in entries for pattern in entry["tests"]}
    regex = re.compile("|".join(re.escape(text).replace(r"\*", ".*") for text in patterns if "*" in text))
    loaded = time.process_time()
    skipped = {test for test in sample if test in patterns or regex.fullmatch(test)}
    return loaded - start + (time.process_time() - loaded) * count / len(sample), skipped


def main():
    print("CPU seconds")
    print(f"{'tests':>8} {'entries':>8} {'load':>6} {'plan':>6} {'us/test':>8} {'peer':>7} {'ratio':>6}")
    with tempfile.TemporaryDirectory() as folder:
        for count in (25_000, 50_000, 100_000):
            tests = make_tests(count)
            path = Path(folder, "skiplist.yaml")
            path.write_text(make_skiplist(tests))
            load, plan, skipped = with_disttest(path, tests)
            sample = random.Random(1).sample(tests, SAMPLE)
            peer, expected = with_peer(path, sample, count)
            if skipped.intersection(sample) != expected:
                raise SystemExit("disttest and the peer skip different tests")
            total = load + plan
            print(
                f"{count:>8,} {count * 3 // 10:>8,} {load:>6.2f} {plan:>6.2f} "
                f"{total / count * 1e6:>8.1f} {peer:>7.1f} {peer / total:>5.1f}x"
            )


if __name__ == "__main__":
    main()
