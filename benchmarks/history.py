"""`disttest history` on 100 nights of 100,000 tests, for a candidate and a reference.

    python -m benchmarks.history [--tests N] [--nights N] [--folder DIR] [--build-only [SECONDS]]

Every night goes through its JUnit. The first and the last are added by whole processes, which are compared
with a process that only reads the same file, with the same imports. Answers are whole processes too. Each
time is the least of a few rounds. With --folder the nights are kept, and building goes on where it stopped.
"""

import argparse
import contextlib
import csv
import io
import json
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from benchmarks.parity import Measurement, measure
from disttest.cli.main import cli

ADD_TARGET = 2.0
"""Against reading the night's JUnit."""
GROWTH_TARGET = 1.0
"""The last night against the first."""
ANSWER_TARGET = 2.0
"""Seconds."""

READ = """
import sys, pathlib, disttest.cli.main, disttest.cli.history, disttest.track.history.record
from disttest.track.read.load import read_report
read_report([pathlib.Path(sys.argv[1])], details=False)
"""
AREAS = ("fsdp", "tensor", "rpc", "checkpoint", "pipelining")
ANSWERS = (
    "history tests --label rocm",
    "history tests --label rocm --format json",
    "history tests --label rocm --format csv",
    "history tests --label rocm test/distributed/fsdp/test_file_0.py",
    "history changes --label rocm",
    "history flaky --label rocm --format skiplist",
    "history timings --label rocm",
    "history parity rocm cuda",
    "history parity rocm cuda --format json",
    "history page rocm",
)
DOUBLE_ANSWERS = ("history page rocm cuda", "history tests --format json")
"""These judge and write out every test of both labels."""


class Platform:
    """On the candidate 8% of the tests are skipped, 1% flaky, 2% break for a time and 0.2% grow slower."""

    def __init__(self, label: str, tests: int, nights: int) -> None:
        self.label, self.tests = label, tests
        same, chance = random.Random(0), random.Random(label)
        self.seconds = [same.lognormvariate(-1, 1.5) for _ in range(tests)]
        share = 1 if label == "rocm" else 0.25

        def some(part: float) -> list[int]:
            return chance.sample(range(tests), int(tests * part * share))

        self.skipped_until = {test: chance.randrange(4 * nights) for test in some(0.08)}
        self.flaky = set(some(0.01))
        starts = ((test, chance.randrange(1, nights)) for test in some(0.02))
        self.broken = {test: range(start, start + chance.choice((3, 10, nights))) for test, start in starts}
        self.slower_from = {test: chance.randrange(nights) for test in some(0.002)}

    def write(self, night: int, path: Path) -> None:
        """As pytest writes it: 100 tests a class, and 5 classes a file. Each night has a few new tests."""
        chance = random.Random(f"{self.label} {night}")
        started = date(2026, 1, 1) + timedelta(night)
        lines = [f'<testsuites><testsuite name="pytest" timestamp="{started}T03:00:00">']
        for test, seconds in enumerate(self.seconds):
            if test % 100 == 99 and test // 100 % 100 > night:
                continue
            file = test // 500
            place = f"test.distributed.{AREAS[file % 5]}.test_file_{file}.TestClass{test // 100 % 5}"
            seconds *= (0.8 + 0.4 * chance.random()) * (
                3 if night >= self.slower_from.get(test, night + 1) else 1
            )
            head = f'<testcase classname="{place}" name="test_case_{test}_cuda_float32" time="{seconds:.3f}"'
            child = self._child(test, night, chance)
            lines.append(f"{head}>{child}</testcase>" if child else f"{head} />")
        path.write_text("".join(lines) + "</testsuite></testsuites>")

    def _child(self, test: int, night: int, chance: random.Random) -> str:
        if night < self.skipped_until.get(test, 0):
            return f'<skipped type="pytest.skip" message="skipIfRocm: reason {test % 50}" />'
        if night in self.broken.get(test, ()):
            error = f"AssertionError: kernel {self.broken[test].start} is off by {chance.random()}"
        elif test in self.flaky and chance.random() < 0.1:
            error = f"TimeoutError: rank {chance.randrange(8)} waited {30 + chance.random():.2f} s"
        else:
            return ""
        frames = "".join(f'  File "module_{frame}.py", line {test % 997}, in call\n' for frame in range(20))
        return f'<failure message="{error}">{frames}{error}</failure>'


def add_arguments(label: str, night: int, file: Path, db: Path) -> list[str]:
    return ["history", "add", f"{label}={file}", "--commit", f"{night:040x}", "--db", str(db)]


def build(folder: Path, tests: int, nights: int, seconds: float) -> bool:
    """All but the candidate's last night. False where the time ran out first."""
    platforms = [Platform(label, tests, nights) for label in ("cuda", "rocm")]
    progress, deadline = folder / "progress.json", time.monotonic() + seconds
    state = json.loads(progress.read_text()) if progress.exists() else {"size": [tests, nights], "done": 0}
    if state["size"] != [tests, nights]:
        sys.exit(f"{folder} was built for {state['size']} tests and nights")
    for night, platform in [(night, each) for night in range(nights) for each in platforms][
        state["done"] : -1
    ]:
        if time.monotonic() > deadline:
            return False
        platform.write(night, folder / "night.xml")
        with contextlib.redirect_stdout(io.StringIO()):
            arguments = add_arguments(platform.label, night, folder / "night.xml", folder / "built.db")
            cli.main(arguments, standalone_mode=False)
        state["done"] += 1
        progress.write_text(json.dumps(state))
    if not (folder / "last.xml").exists():
        platforms[1].write(0, folder / "first.xml")
        platforms[1].write(nights - 1, folder / "last.xml")
    return True


def least(measurements: list[Measurement]) -> Measurement:
    seconds, cpu, megabytes = (min(each[at] for each in measurements) for at in range(3))
    return Measurement(seconds, cpu, megabytes, measurements[0].output)


def show(what: str, result: Measurement) -> None:
    print(f"{what:66} {result.seconds:5.2f} s ({result.cpu_seconds:.2f} s of CPU) {result.megabytes:5.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tests", type=int, default=100_000)
    parser.add_argument("--nights", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--build-only", type=float, nargs="?", const=float("inf"), metavar="SECONDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = (options.folder or Path(name)).absolute()
        (folder / ".disttest").mkdir(parents=True, exist_ok=True)
        whole = build(folder, options.tests, options.nights, options.build_only or float("inf"))
        if options.build_only:
            sys.exit(0 if whole else "not yet whole; run it again")
        sys.exit(not report(folder, options.tests, options.nights, options.rounds))


def report(folder: Path, tests: int, nights: int, rounds: int) -> bool:
    db = folder / ".disttest" / "history.db"
    times: dict[str, list[Measurement]] = {}
    for _ in range(rounds):
        for which, night in (("first", 0), ("last", nights - 1)):
            file = folder / f"{which}.xml"
            shutil.copy(folder / "built.db", db) if night else db.unlink(missing_ok=True)
            os.sync()  # Or the commit would wait for the copy to reach the disk.
            times.setdefault(f"read the {which} night", []).append(measure(["-c", READ, str(file)], folder))
            added = measure(["-m", "disttest", *add_arguments("rocm", night, file, db)], folder)
            times.setdefault(f"add the {which} night", []).append(added)
        for answer in (*ANSWERS, *DOUBLE_ANSWERS):
            result = measure(["-m", "disttest", *answer.split()], folder)
            check(answer, result.output, tests, nights)
            times.setdefault(answer, []).append(result._replace(output=""))
    best = {what: least(results) for what, results in times.items()}
    for what, result in best.items():
        show(what, result)
    size = db.stat().st_size
    print(f"The file has {size / 2**20:.0f} MB, or {size / (2 * nights * tests):.1f} bytes a result")
    count_found(folder, Platform("rocm", tests, nights), nights - 1)

    read_first, first, read_last, last = (result.seconds for result in list(best.values())[:4])
    figures = (
        ("adding the first night, against reading it", first / read_first, ADD_TARGET),
        ("adding the last night, against reading it", last / read_last, ADD_TARGET),
        (
            "the last night against the first, each by its reading",
            last / read_last / (first / read_first),
            GROWTH_TARGET,
        ),
        ("the slowest answer, in seconds", max(best[answer].seconds for answer in ANSWERS), ANSWER_TARGET),
        (
            "the same with every test of both labels",
            max(best[each].seconds for each in DOUBLE_ANSWERS),
            ANSWER_TARGET,
        ),
    )
    for what, figure, target in figures:
        print(f"{what:66} {figure:5.2f}  (at most {target:.2f}: {'met' if figure <= target else 'MISSED'})")
    return all(figure <= target for _, figure, target in figures)


def count_found(folder: Path, planted: Platform, last: int) -> None:
    """What was planted against what was found. Chance hides some flakes, so this has no target."""
    output = measure(
        ["-m", "disttest", "history", "tests", "--label", "rocm", "--format", "csv"], folder
    ).output
    counts: Counter[str] = Counter()
    for row in csv.DictReader(io.StringIO(output)):
        test = int(row["id"].split("_")[-3])
        states = {
            "skipped": last < planted.skipped_until.get(test, 0),
            "broken": last in planted.broken.get(test, ()),
            "flaky": test in planted.flaky,
        }
        counts[f"planted {next(filter(states.get, states), 'passing')}, found {row['state']}"] += 1
        if row["slower_commit"]:
            right = int(row["slower_commit"], 16) == planted.slower_from.get(test)
            counts[f"found slower, {'at its commit' if right else 'WRONGLY'}"] += 1
    for what, count in sorted(counts.items()):
        print(f"{what:66} {count:7,}")


def check(answer: str, output: str, tests: int, nights: int) -> None:
    """A quick answer must be a whole one."""
    lines = {
        "history tests --label rocm --format json": ('    {"id":', tests * 0.99),
        "history tests --label rocm --format csv": ("\nrocm,", tests * 0.99),
        "history parity rocm cuda --format json": ('"applicable_parity"', nights),
    }
    if answer in lines and output.count(lines[answer][0]) < lines[answer][1]:
        sys.exit(f"{answer} lacks rows")


if __name__ == "__main__":
    main()
