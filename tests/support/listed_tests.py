"""One line of a skiplist, surveyed and judged over a made-up collection of the file `f.py`."""

from dataclasses import replace
from pathlib import Path

from disttest.core.plan import CollectedFile, CollectedTest
from disttest.core.project import Project
from disttest.core.proof import Execution
from disttest.core.skiplists import SkipIndex, format_skiplist, parse_skiplist
from disttest.core.suite import Settings, Suite
from disttest.hardware.machine import Machine
from disttest.runner.plan.decisions import decide, sources_of
from disttest.runner.suites.lost_paths import LostPaths
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.unskip.inventory import Inventory
from disttest.skips.unskip.listed import judge_listed_by_reports, survey_skiplists
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.stale import StaleSearch
from disttest.skips.unskip.trials import Journal, judge_by_reruns, key_of, next_round

CPU = Machine("cpu", torch="2.13.0", backends=("gloo",))
CUDA = Machine("cuda", gpus=2, torch="2.13.0", backends=("gloo", "nccl"))
ROCM = replace(CUDA, platform="rocm")


def surveyed(
    pattern,
    names=("T::test_a", "T::test_b"),
    *,
    machine=CPU,
    matrix=None,
    settings=None,
    file=None,
    repeat=None,
    trust=False,
    **entry,
):
    """The suite's root is the current folder. `file` has fields of the collected file."""
    suite = Suite("s", Path.cwd(), ("f.py",), matrix=matrix or {}, settings=Settings(**settings or {}))
    tests = tuple(CollectedTest(f"f.py::{name}") for name in names)
    sources = sources_of(suite, [suite.root / "f.py"], machine)
    files = [CollectedFile(source, **{"tests": tests, **(file or {})}) for source in sources]
    planned = [test for test in decide(files, machine, []).tests if not test.problem]
    skiplist = parse_skiplist(format_skiplist([{"reason": "r", "tests": [pattern], **entry}]), Path("l.yaml"))
    search = StaleSearch(
        Inventory(machine, files, planned),
        SourceSkips([]),
        SkipIndex([skiplist]),
        LostPaths(Project(Path.cwd())),
    )
    (finding,) = survey_skiplists([skiplist], search, repeat, trust)
    return finding


def rerun(finding, behave=lambda test_id, cold: "passed"):
    """The finding once it is judged, and the executions by id."""
    executions = (journal := Journal()).executions
    while any(due := next_round([finding], executions)):
        for tests, cold in zip(due, (False, True), strict=True):
            for test in tests:
                execution = Execution(behave(test.id, cold), cold, "why", finding.inventory.machine)
                executions[key_of(test)].append(execution)
    journal.hunted.update(executions)
    judge_by_reruns(finding, journal)
    return finding, {test_id: seen for (_, test_id), seen in executions.items()}


def by_reports(finding, evidence):
    judge_listed_by_reports(
        [finding], evidence, finding.search.index, ReportedFiles(Project(Path.cwd()), finding.inventory)
    )
    return finding
