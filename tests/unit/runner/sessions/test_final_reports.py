"""pytest's plugins are shown the runner's verdict."""

import json
from pathlib import Path

import pytest

from disttest.core.result import Attempt, Result
from disttest.runner.sessions.final_reports import FinalReports, Reported, Seen

PHASES = ("setup", "call", "teardown")
DIED = Attempt("failed", kind="crash", message="rank 1 died")


def shown(tmp_path, result, reported, seen):
    reports = FinalReports(str(tmp_path))
    reports.add(Path(), "t.py::t", result, reported, seen)
    reports.flush()
    record = json.loads(Path(reports.file(Path())).read_text().split(" ", 2)[2])
    return {each["when"]: each for each in record["reports"]}


def of_pytest(outcome):
    blank = {"$report_type": "TestReport", "sections": [], "longrepr": None}
    reports = [{**blank, "when": when, "outcome": outcome if when == "call" else "passed"} for when in PHASES]
    return Reported(outcome, json.dumps({"reports": reports, "warnings": []}))


@pytest.mark.parametrize(
    ("reported", "seen", "failed"),
    [
        (of_pytest("passed"), Seen(), "call"),
        (of_pytest("passed"), Seen(1, 2), "teardown"),
        (Reported(), Seen(), "call"),
    ],
    ids=["held", "the call was shown already", "the session crashed"],
)
def test_a_failure_that_pytest_did_not_see(tmp_path, reported, seen, failed):
    reports = shown(tmp_path, Result("t.py::t", "failed", attempts=(DIED,)), reported, seen)
    assert [when for when in PHASES if reports[when]["outcome"] == "failed"] == [failed]
    assert reports[failed]["longrepr"].startswith("rank 1 died")


def test_a_failure_that_a_skiplist_expects(tmp_path):
    result = Result("t.py::t", "xfailed", attempts=(DIED,), reason="known")
    call = shown(tmp_path, result, of_pytest("failed"), Seen())["call"]
    assert (call["outcome"], call["wasxfail"]) == ("skipped", "known")
