"""What `unskip` knows about a skip, be it a listed test or a skip in the source."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from disttest.core.files import shown
from disttest.core.plan import PlannedTest
from disttest.core.proof import RunsNeeded
from disttest.core.result import Result
from disttest.core.skiplists import Entry
from disttest.hardware.machine import Machine
from disttest.report.output import warn
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.inventory import BlindSpot, Inventory, TestInFile
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.verdicts import Tried, Verdict, judge_all, machines_of_all, on_real_hardware

Reported = Sequence[tuple[Evidence, TestInFile, Result]]


@dataclass(eq=False, kw_only=True)
class Finding(ABC):
    """A survey fills in the tests under the skip, `judge` the verdict, and later checks may keep it."""

    entry: Entry
    """For a skip in the source, the skiplist entry that would say the same."""
    line: int
    name: str
    """The listed test's pattern, or what the skip in the source stands on."""
    condition: str
    """Where it applies, in words. Empty for everywhere."""
    skip: SourceSkip | None = None
    needed: RunsNeeded
    trust_this_machine: bool
    inventory: Inventory

    tests: list[PlannedTest] = field(default_factory=list)
    unselected: list[PlannedTest] = field(default_factory=list)
    """Its other tests, which the given suites or ids leave out."""
    blind_spots: list[BlindSpot] = field(default_factory=list)

    verdict: Verdict = "unchecked"
    detail: str = ""
    tried: Sequence[Tried] = ()
    applies: bool = True
    """False for a skip in the source that is for other machines than those of the evidence."""
    suggestion: str | None = None
    """The likely new name of a stale test, or the narrower skip that the evidence allows."""
    to_run: str = ""
    """The command that gives the evidence which is missing."""
    held: str = ""
    """Why it has to stay, although it is fixed or stale."""
    read_only: str = ""
    """Why its file is not ours to edit."""
    since: date | None = None
    removed: bool = False

    @abstractmethod
    def applies_to(self, test: PlannedTest) -> bool | None:
        """Whether it keeps one of its tests off on this machine. None where that cannot be told."""

    @abstractmethod
    def why_unproven(self, machines: Collection[Machine]) -> str:
        """Which hardware it is for that these machines do not stand for. Empty if there is none."""

    @abstractmethod
    def judge_without_reruns(self) -> None:
        """For a skip that has no test on trial."""

    @abstractmethod
    def judge_by_reports(self, reported: Reported, machines: Collection[Machine | None]) -> None:
        """`reported` are the results of the tests under it, and `machines` those of all reports."""

    @cached_property
    def on_trial(self) -> list[PlannedTest]:
        """The tests to rerun here."""
        return list(filter(self.applies_to, self.tests))

    @cached_property
    def gaps(self) -> list[str]:
        """Why a rerun of `on_trial` is not enough."""
        others = (test for test in self.unselected if self.applies_to(test) is not False)
        unselected = (f"{test.id} of suite {test.source.suite.name} was not selected" for test in others)
        return [*unselected, *(spot.why for spot in self.blind_spots)]

    def judge(self, tried: Sequence[Tried], gaps: Sequence[str]) -> None:
        self.tried = tried
        self.verdict, self.detail = judge_all(tried, gaps, self.needed)
        if self.verdict != "fixed" or self.trust_this_machine:
            return
        if all(self.needed.is_fixed_by(on_real_hardware(test.executions)) for test in tried):
            self.hold_unless_proven_on(machines_of_all(tried))
        else:
            self.doubt("passed on virtual GPUs, which count only with --trust-this-machine")

    def hold_unless_proven_on(self, machines: Collection[Machine]) -> None:
        if not self.trust_this_machine and (why := self.why_unproven(machines)):
            self.held = f"{why}; --trust-this-machine overrides this"

    def doubt(self, why: str) -> None:
        """Take back a verdict that would let it go."""
        self.verdict, self.detail, self.held = "unchecked", why, ""

    @property
    def can_go(self) -> bool:
        return self.verdict in ("fixed", "stale") and not self.held

    @property
    def removable(self) -> bool:
        return self.can_go and not self.read_only

    @property
    def kept_because(self) -> str:
        return self.read_only if self.can_go else self.held

    @property
    def place(self) -> str:
        return f"{shown(self.entry.path)}:{self.line}"


def judge_by_reports(
    findings: Sequence[Finding],
    evidence: Sequence[Evidence],
    files: ReportedFiles,
    covering: Callable[[TestInFile], Sequence[Finding]],
) -> None:
    """`covering` gives the findings that a test is under."""
    reported = defaultdict(list)
    for report in evidence:
        for test, result in files.results_of(report):
            for finding in covering(test):
                reported[finding].append((report, test, result))
    remedy = "their passes count only from a run with --suite"
    warn(f"several files are called {name} in ids, so {remedy}" for name in sorted(files.unclear))
    machines = {report.machine for report in evidence}
    for finding in findings:
        finding.judge_by_reports(reported[finding], machines)


def hold_under_expected_failures(findings: Sequence[Finding]) -> None:
    """A test has passed with all its skips lifted. Under an expected failure that stays, a pass may fail."""
    staying = [each for each in findings if each.skip and each.entry.action == "xfail" and not each.removable]
    by_test = defaultdict(list)
    for finding in findings:
        for test in finding.tried:
            by_test[test.id].append(finding)
    for xfail in staying:
        for test_id, finding in ((test.id, each) for test in xfail.tried for each in by_test[test.id]):
            goes_in_the_same_patch = xfail.can_go and finding.read_only
            if finding.can_go and not goes_in_the_same_patch:
                finding.held = (
                    f"{test_id} would pass under the expected failure at {xfail.place}, which stays"
                )
                staying += [finding] if finding.entry.action == "xfail" else []
