"""Run a suite through a real two-node Slurm cluster, kill one job midway, and compare the verdicts.

    python -m benchmarks.slurm [--suite c10d] [--local RUN] [--reference JUNIT]

It needs Slurm's daemons installed (see tests/support/slurm_cluster.py), and exits 1 if a verdict differs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.slurm_cluster import running_cluster, wait_for, why_unavailable

from disttest.core.ids import split_id
from disttest.report.journal import JOURNAL_NAME, JournalReader
from disttest.track.read.load import load_run

DISTTEST_RUN = (sys.executable, "-m", "disttest", "run")
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}


def verdicts(path):
    return {result.id: result.outcome for result in load_run(path).results}


def run_on_cluster(selection, out):
    """Two shards, the first of which gets SIGKILL once half of its tests that execute have a result."""
    with running_cluster() as cluster, (out.parent / "stderr").open("w+") as log:
        command = [*DISTTEST_RUN, *selection, "--executor", "slurm", "--shards", "2", "--out", str(out)]
        process = subprocess.Popen(command, env=cluster.environ(), stderr=log, **QUIET)
        try:
            shard = JournalReader(out / "shards" / "1" / JOURNAL_NAME)

            def halfway():
                if process.poll() is not None:
                    sys.exit(
                        f"the run ended before a job could be killed:\n{Path(log.name).read_text()[-2000:]}"
                    )
                if shard.path.exists():
                    shard.refresh()
                executed = sum(bool(result.attempts) for result in shard.results.values())
                return executed and executed >= len(shard.planned) - len(shard.results)

            wait_for(halfway, "half of shard 1", seconds=3600)
            (job,) = (job for job in cluster.jobs() if job.endswith("_1"))
            cluster.kill(job)
            print(f"killed job {job} after {len(shard.results)} of its {len(shard.planned)} tests")
            process.wait()
        finally:
            process.terminate()
            process.wait()
        log.seek(0)
        print("".join(line for line in log if line.startswith("slurm:")), end="")


def compare(name, ours, theirs):
    differing = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
    print(f"against {name}: {len(theirs)} tests, {len(differing)} differ")
    for key in differing[:20]:
        print(f"  {key}: {ours.get(key)} on Slurm, {theirs.get(key)} there")
    return not differing


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--suite", default="c10d")
    parser.add_argument("-k", dest="keyword", help="only these tests")
    parser.add_argument("--local", type=Path, help="a local run of the same tests; without it, one is made")
    parser.add_argument("--reference", type=Path, help="pytest's JUnit file for the gloo half")
    options = parser.parse_args()
    if why := why_unavailable():
        sys.exit(why)
    selection = ["--suite", options.suite, *(["-k", options.keyword] if options.keyword else [])]

    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        run_on_cluster(selection, Path(folder, "slurm"))
        ours = verdicts(Path(folder, "slurm"))
        print(f"on Slurm: {dict(Counter(ours.values()))} in {time.monotonic() - began:.0f} s")
        local = options.local or Path(folder, "local")
        if not options.local:
            subprocess.run(
                [*DISTTEST_RUN, *selection, "--out", str(local)], stderr=subprocess.DEVNULL, **QUIET
            )
        same = compare("the local run", ours, verdicts(local))

    if options.reference:
        gloo = {split_id(key).name: outcome for key, outcome in ours.items() if "backend=gloo" in key}
        reference = {split_id(key).name: outcome for key, outcome in verdicts(options.reference).items()}
        same &= compare(options.reference.name, gloo, reference)
    sys.exit(not same)


if __name__ == "__main__":
    main()
