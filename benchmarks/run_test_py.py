"""A sample of a PyTorch checkout's tests, under its own run_test.py and under `--suite pytorch-distributed`.

    python -m benchmarks.run_test_py pytorch --files 10 --tests 4
    python -m benchmarks.run_test_py pytorch --ids sample.txt

Use the Python that has the checkout's torch. run_test.py gets a small plugin that keeps only the sample.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from junitparser import JUnitXml, Skipped

from benchmarks.measure import DISTTEST, compare, measure

SUITE = ["--suite", "pytorch-distributed"]
PLUGIN = """
import os

def pytest_collection_modifyitems(items):
    with open(os.environ["SAMPLE"]) as file:
        ids = set(file.read().splitlines())
    ends = ("", "@backend=" + os.environ.get("BACKEND", ""))
    items[:] = [x for x in items if any(x.nodeid.removeprefix("test/") + end in ids for end in ends)]
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--files", type=int, default=10, metavar="N", help="take every Nth file")
    parser.add_argument("--tests", type=int, default=4, metavar="N", help="take N tests of each, evenly")
    parser.add_argument("--ids", type=Path, help="take the tests in this file instead")
    parser.add_argument("--out", type=Path, help="keep the reports and logs in this new folder")
    asked = parser.parse_args()
    checkout = asked.checkout.resolve()
    ids = asked.ids.read_text().splitlines() if asked.ids else sample(checkout, asked.files, asked.tests)
    with tempfile.TemporaryDirectory() as name:
        out = (asked.out or Path(name, "out")).resolve()
        out.mkdir()
        (out / "ids.txt").write_text("\n".join(ids))
        (out / "sample_plugin.py").write_text(PLUGIN)
        files = list(dict.fromkeys(each.partition(".py::")[0] for each in ids))
        theirs = [
            sys.executable,
            "test/run_test.py",
            "--keep-going",
            f"--save-xml={out}/theirs",
            "-i",
            *files,
        ]
        path = os.pathsep.join(filter(None, [str(out), os.environ.get("PYTHONPATH")]))
        env = {"PYTEST_PLUGINS": "sample_plugin", "PYTHONPATH": path, "SAMPLE": f"{out}/ids.txt"}
        peer = measure(theirs, checkout, env=env, log=out / "theirs.log", may_fail=True)
        run = [*DISTTEST, "run", *SUITE, "--ids-from", f"{out}/ids.txt", "--out", f"{out}/ours"]
        ours = measure(run, checkout, log=out / "ours.log", may_fail=True)
        peer.verdicts, ours.verdicts = verdicts(out / "theirs"), verdicts(out / "ours")
    print(f"{len(ids)} tests in {len(files)} files")
    return int(not compare(checkout.name, "run_test", peer, ours))


def sample(checkout: Path, every: int, count: int) -> list[str]:
    listing = subprocess.check_output([*DISTTEST, "list", *SUITE, "--format", "json"], cwd=checkout)
    files = defaultdict(list)
    for test in json.loads(listing)["tests"]:
        if test["decision"] == "run" and "::" in test["id"]:
            files[test["id"].partition("::")[0]].append(test["id"])
    chosen = (ids[len(ids) * n // count] for ids in list(files.values())[::every] for n in range(count))
    return list(dict.fromkeys(chosen))


def verdicts(folder: Path) -> dict[str, str]:
    """Of each test's last try. run_test.py writes a report for each process, and tries a failure again."""
    found = {}
    for report in sorted(folder.rglob("*.xml"), key=os.path.getmtime):
        for case in (case for suite in JUnitXml.fromfile(str(report)) for case in suite if case.name):
            module, _, cls = (case.classname or "").rpartition(".")
            name = f"{module or report.parent.name}::{cls}::{case.name.partition('@')[0]}"
            skipped = all(isinstance(each, Skipped) for each in case.result)
            found[name] = "passed" if not case.result else "skipped" if skipped else "failed"
    return found


if __name__ == "__main__":
    sys.exit(main())
