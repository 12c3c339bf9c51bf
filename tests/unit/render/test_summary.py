"""The end of a run on a terminal."""

from disttest.model.result import Attempt, Result, Run, RunInfo
from disttest.render.summary import summary_lines


def attempts_line(outcomes):
    result = Result("a.py::t", "flaky", attempts=tuple(map(Attempt, outcomes)))
    lines = summary_lines(Run(RunInfo("", ""), (result,)), lambda _: "")
    return next(line for line in lines if "attempts:" in line).strip()


def test_a_late_failure_is_shown_among_many_attempts():
    outcomes = ["passed"] * 11 + ["failed", "passed", "passed"]
    assert attempts_line(outcomes) == "attempts: passed 11 times, failed, passed, passed"


def test_a_cut_is_marked():
    line = attempts_line(["failed", "passed"] * 50)
    assert line.endswith("passed, [... the report has the rest ...], passed, failed, passed")
    assert line.count(",") == 11
