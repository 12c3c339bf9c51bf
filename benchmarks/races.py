"""`hunt` against `run --repeat`, on the races in `planted/`.

    python -m benchmarks.races [--gpu] [NAME...]

For each race it prints the attempts and seconds of the hunt, whether it named the planted rank and line, how
often its replay failed, and what `--repeat` showed. Seconds are those of the whole command.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import DISTTEST, environment

PLANTED = Path(__file__).with_name("planted")
REPLAYS = 10


def expected(test_id: str, folder: Path) -> tuple[str, set[tuple[str, str]]]:
    """The race's name, and each rank and line that its comment marks."""
    name = re.findall(r"\w+", test_id)[-1].removeprefix("test_")
    return name, {
        (who, f"{path.name}:{number}")
        for path in folder.glob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        for who in line.partition(f"# {name}: ")[2].split(", ")
        if who
    }


def timed(words: list[str], folder: Path) -> tuple[str, float]:
    began = time.perf_counter()
    done = subprocess.run([*DISTTEST, *words], cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"disttest {shlex.join(words)} failed:\n{done.stderr[-3000:]}")
    return done.stdout, time.perf_counter() - began


def failures(words: list[str], times: int, folder: Path) -> tuple[int, float]:
    """Each attempt has new processes and fixtures, as in a hunt."""
    _, seconds = timed([*words, f"--repeat={times}", "--isolation=test", "--out=out"], folder)
    (test,) = json.loads(timed(["report", "out", "--format=json"], folder)[0])["tests"]
    return sum(attempt["outcome"] == "failed" for attempt in test["attempts"]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--gpu", action="store_true", help="The races between streams, on virtual GPUs.")
    parser.add_argument("--repeat", type=int, default=60)
    given = parser.parse_args()
    file, flags = ("test_streams.py", ["--virtual-gpus=2"]) if given.gpu else ("test_ranks.py", [])
    missed = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(PLANTED, Path(temporary, "planted")))
        print(f"{'race':<27}{'hunt':<25}{'replay':<10}--repeat")
        for test_id in timed(["list", file, "--format=ids", *flags], folder)[0].split():
            name, planted = expected(test_id, folder)
            if given.names and name not in given.names:
                continue
            said, seconds = timed(["hunt", test_id, "--format=json", *flags], folder)
            (test,) = json.loads(said)["tests"]
            named = {
                (
                    "main" if each["rank"] is None else f"rank {each['rank']}",
                    re.findall(r"\S+:\d+|$", each["place"])[0],
                )
                for each in test["delays"]
            }
            replayed = failures(shlex.split(test["replay"])[1:], REPLAYS, folder)[0] if named else 0
            failed, repeating = failures(["run", test_id, "--timeout=5", *flags], given.repeat, folder)
            missed += named != planted or replayed < REPLAYS - 1
            print(
                f"{name:<27}{test['attempts']:>3} attempts{seconds:>6.1f} s     {replayed:>2}/{REPLAYS}     "
                f"{failed}/{given.repeat} failed in {repeating:.1f} s",
                f"{'' if named == planted else 'NOT AS PLANTED: '}{test['reason']}",
                sep="\n    ",
                flush=True,
            )
    sys.exit(f"{missed} missed" if missed else 0)


if __name__ == "__main__":
    main()
