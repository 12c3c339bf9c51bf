"""A skip stays while one of its tests is under an expected failure that stays."""

import pytest

from disttest.core.proof import Execution
from disttest.skips.unskip.findings import hold_under_expected_failures
from disttest.skips.unskip.verdicts import Tried
from support.source_skips import MACHINES, surveyed

CPU, X, Y = MACHINES["cpu"], "test_a.py::TestA::test_x", "test_a.py::TestA::test_y"
TEXT = """
    @pytest.mark.xfail(strict=True)
    class TestA:
        @unittest.skip("old")
        def test_x(self): ...
        def test_y(self): ...
"""


@pytest.mark.parametrize(
    ("outcome_of_y", "installed", "skip_can_go"),
    [
        ("passed", "", True),
        ("failed", "", False),
        ("passed", "xfail", False),
        ("passed", "xfail skip", True),
        ("failed", "xfail skip", False),
    ],
)
def test_a_skip_goes_only_together_with_the_expected_failure(project, outcome_of_y, installed, skip_can_go):
    findings, _ = surveyed(project, TEXT, {X: (0, 1), Y: (0,)}, repeat=1)
    executions = {
        X: [Execution("passed", True, machine=CPU)],
        Y: [Execution(outcome_of_y, True, machine=CPU)],
    }
    for finding in findings:
        finding.judge([Tried(None, test.id, executions[test.id], "") for test in finding.tests], [])
        finding.read_only = "installed" if finding.entry.action in installed else ""
    hold_under_expected_failures(findings)
    assert (findings[1].verdict, findings[1].can_go) == ("fixed", skip_can_go)
