"""The end of a run on a terminal."""

import click
import pytest

from disttest.core.pytest_options import Wishes
from disttest.core.result import Attempt, Result, Run, RunInfo
from disttest.hardware.machine import Machine
from disttest.report.summary import summary_lines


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


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        (Machine("cuda", 1), "3 tests skipped for want of GPUs. To run here: --virtual-gpus 4"),
        (Machine("cuda", 3), "1 test skipped for want of GPUs. To run here: --virtual-gpus 4"),
        (Machine("cuda", 4), None),
        (Machine("cuda", 2, virtual_gpus=True), None),
        (Machine("rocm", 1), None),
        (Machine("cpu"), None),
    ],
)
def test_skips_for_want_of_nvidia_gpus_name_the_flag(machine, advice):
    reasons = [
        "Need at least 4 CUDA devices",
        "needs 2 GPUs for nccl, one a rank; found 1",
        "needs gpus >=3; found gpus 1",
        "needs 64 GPUs; found 1",
        "needs bf16",
    ]
    results = tuple(Result(f"a.py::t{n}", "skipped", reason=reason) for n, reason in enumerate(reasons))
    lines = summary_lines(Run(RunInfo("", "", machine=machine), results))
    assert next((line for line in lines if "--virtual-gpus" in line), None) == advice


def test_warnings_are_counted_once_a_test_and_bounded():
    common = "a.py:1: UserWarning: old"
    results = tuple(
        Result(f"a.py::t{n}", "passed", attempts=(Attempt("passed", warnings=(common, f"own {n}")),) * 2)
        for n in range(100)
    )
    lines = list(summary_lines(Run(RunInfo("", ""), results)))
    assert f"   100  {common}" in lines
    assert "    86  for 86 other warnings" in lines


def test_a_slow_start_is_shown_with_its_reason():
    attempts = (Attempt("passed", start="libraries", start_reason="its import started a thread"),) * 2
    lines = summary_lines(Run(RunInfo("", ""), (Result("a.py::t", "passed", attempts=attempts),)))
    assert "fastest way:\n     2  libraries: its import started a thread\n" in click.unstyle("\n".join(lines))


@pytest.mark.parametrize(
    ("words", "shown"), [([], 1), (["--tb=short"], 1), (["--tb", "long"], 300), (["--full-trace"], 300)]
)
def test_pytests_options_unfold_a_ranks_frames(words, shown):
    frames = '  File "/env/site-packages/torch/nn.py", line 1, in call\n' * 300
    failure = Attempt("failed", message="rank 0: E", details=f"rank 0 failed:\n{frames}E")
    run = Run(RunInfo("", ""), (Result("a.py::t", "failed", attempts=(failure,)),))
    assert "\n".join(summary_lines(run, wishes=Wishes.on_terminal(words))).count("nn.py") == shown
