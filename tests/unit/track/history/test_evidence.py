"""The history as evidence for `unskip`."""

from disttest.core.machine import Machine
from disttest.core.project import Project
from disttest.core.result import Attempt, Result
from disttest.skips.unskip.reports import read_evidence
from disttest.skips.unskip.verdicts import executions_of
from support.histories import run_on
from support.reports import failed, passed

A, B = "test_a.py::TestA::test_a", "test_a.py::TestA::test_b"


def test_evidence_has_each_attempt_its_start_and_what_was_lifted(history):
    attempts = tuple(Attempt("passed", 1, start=start) for start in ("module", "cold", "module"))
    lifted = Result(A, "passed", attempts=attempts, lifted=("skipIfRocm@test_a.py:3",))
    history("add", run_on(history, 0, [failed(A)], "c1"), run_on(history, 1, [failed(A)], "c1"))
    history("add", run_on(history, 2, [lifted], "c2"), run_on(history, 3, [passed(A)], "c2", dirty=True))
    (origin,), evidence = read_evidence(Project(history.path), [str(history.db)], ["test_a.py"])
    assert (origin.machine, origin.path.rpartition(", ")[2]) == (Machine("cpu"), "3 runs")
    (result,) = (result for each in evidence for result in each.results)
    assert [(each.outcome, each.cold) for each in executions_of(result, None)] == [
        ("passed", False), ("passed", True), ("passed", False),
    ]  # fmt: skip
    assert result.lifted == lifted.lifted
    assert history.tests()["test_a"]["recent"] == "FF."
