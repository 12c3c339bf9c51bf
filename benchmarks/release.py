"""The same tests under an earlier disttest and under this one: whole-process time, and verdicts.

    python -m benchmarks.release empty --tests 200
    python -m benchmarks.release rpc
    python -m benchmarks.release c10d --hide-gpus

`empty` is a `MultiProcessTestCase` of four ranks that do nothing, and `c10d` the gloo half of that suite.
`--against` takes a commit, or a folder that holds its files.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import disttest
from benchmarks.measure import DISTTEST, REPOSITORY, Measured, compare, environment, measure
from benchmarks.overhead import write_harness_suite
from disttest.core.ids import split_variant

RELEASE = "b5e1535"
# The same for both versions, and short, since a few of PyTorch's tests sometimes hang.
TIMEOUT = 60


def files_of(against: str, folder: Path) -> Path:
    if Path(against).is_dir():
        return Path(against).resolve()
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", against], cwd=REPOSITORY)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return folder


def run_with(source: Path, suite: str, ids: list[str], env: dict[str, str]) -> Measured:
    env = {**env, "PYTHONPATH": f"{source}:{environment().get('PYTHONPATH', '')}".rstrip(":")}
    run = [*DISTTEST, "run", "--suite", suite, "--timeout", str(TIMEOUT)]
    # The first run warms the bytecode caches. Each has its own folder, and so no durations of another.
    for selection in (ids[:1], ids):
        with tempfile.TemporaryDirectory() as name:
            out, junit = Path(name, "out"), Path(name, "report.xml")
            measured = measure(
                [*run, "--out", str(out), "--junit", str(junit), *selection], out.parent, junit, env
            )
            repeated = [each.id for each in disttest.load(out).results if len(each.attempts) > 1]
    summary = f"{source}: {measured.seconds:.1f} s; {len(repeated)} tests needed a second attempt"
    print(summary, *repeated[:10], sep="\n  ", flush=True)
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["empty", "rpc", "c10d"])
    parser.add_argument("--against", default=RELEASE)
    parser.add_argument("--tests", type=int, default=200, help="how many, for `empty`")
    parser.add_argument("--hide-gpus", action="store_true")
    options = parser.parse_args()
    env = {"CUDA_VISIBLE_DEVICES": ""} if options.hide_gpus else {}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        suite = str(write_harness_suite(folder, options.tests)) if options.work == "empty" else options.work
        listing = [*DISTTEST, "list", "--suite", suite, "--format", "ids"]
        ids = subprocess.check_output(listing, env=environment(env), text=True).splitlines()
        ids = [each for each in ids if split_variant(each)[1] in ((), (("backend", "gloo"),))]
        ours = run_with(REPOSITORY, suite, ids, env)
        earlier = run_with(files_of(options.against, folder / "earlier"), suite, ids, env)
    agree = compare(options.work, "earlier", earlier, ours)
    print(f"  this one is {earlier.seconds / ours.seconds:.2f} times faster")
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
