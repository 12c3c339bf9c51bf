"""The rules of `unskip`, on recorded facts of machines that we do not have."""

import random
from collections import defaultdict
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, CollectedTest
from disttest.core.proof import Execution
from disttest.core.result import Attempt, Result, Run, RunInfo
from disttest.core.skiplists.load import parse_skiplist
from disttest.core.skiplists.write import format_skiplist
from disttest.core.suite import Suite
from disttest.runner.plan.decisions import decide, sources_of
from disttest.skips.unskip.audit import Audit
from disttest.skips.unskip.evidence import Evidence
from disttest.skips.unskip.from_reports import under_our_ids, witness
from disttest.skips.unskip.report import as_markdown, print_audit
from disttest.skips.unskip.rounds import key_of, next_round
from disttest.skips.unskip.survey import Inventory, survey
from disttest.skips.unskip.verdicts import Judge

CPU = Machine("cpu", torch="2.13.0", backends=("gloo",))
CUDA = Machine("cuda", gpus=2, torch="2.13.0", backends=("gloo", "nccl"))
ROCM = replace(CUDA, platform="rocm")
BOTH = {"backend": ("gloo", "nccl")}


def judge(pattern, names=("T::test_a", "T::test_b"), machine=CPU, matrix=None, problem=None, **entry):
    suite = Suite("s", Path("/r"), ("f.py",), matrix=matrix or {})
    tests = tuple(CollectedTest(f"f.py::{name}") for name in names)
    sources = sources_of(suite, [Path("/r/f.py")], machine)
    files = [CollectedFile(source, () if problem else tests, problem) for source in sources]
    planned = [] if problem else decide(files, machine, []).tests
    inventory = Inventory(files, planned, exists=lambda path: path in ("f.py", "orphan.py"))
    skiplist = parse_skiplist(format_skiplist([{"reason": "r", "tests": [pattern], **entry}]), Path("l.yaml"))
    return Judge(survey([skiplist], inventory), inventory, machine)


def rerun(judge, behave=lambda test_id, cold: "passed"):
    executions = defaultdict(list)
    while due := next_round(judge.trials(), executions):
        for test, cold in due:
            executions[key_of(test)].append(Execution(behave(test.id, cold), cold, "why", judge.machine))
    (finding,) = judge.by_reruns(executions)
    return finding, {test_id: seen for (_, test_id), seen in executions.items()}


def report(machine, *ids, outcome="passed", start="cold", times=3):
    attempts = (Attempt(outcome, start=start),) * times
    return Evidence([Result(each, outcome, attempts=attempts) for each in ids], machine)


@pytest.mark.parametrize(
    ("pattern", "options", "verdict", "removable"),
    [
        ("f.py::T", {}, "fixed", True),
        ("f.py::T", {"matrix": BOTH}, "unchecked", False),
        ("f.py::T", {"matrix": BOTH, "machine": CUDA}, "fixed", True),
        ("f.py::T", {"matrix": BOTH, "when": {"backend": "gloo"}}, "fixed", True),
        ("f.py::T@backend=gloo", {"matrix": BOTH}, "fixed", True),
        ("f.py::T", {"machine": CUDA, "when": {"platform": ["cuda", "rocm"]}}, "fixed", False),
        ("f.py::T", {"machine": CUDA, "when": [{"platform": "cuda"}, {"gpus": ">4"}]}, "fixed", False),
        ("f.py::T", {"problem": Attempt("skipped", message="no GPU")}, "unchecked", False),
        ("f.py::Gone", {"problem": Attempt("failed", message="ImportError")}, "unchecked", False),
        ("f.py::Gone", {}, "stale", True),
        ("f.py::Gone", {"when": {"platform": "rocm"}}, "stale", False),
        ("f.py::Gone", {"when": {"platform": "rocm"}, "machine": ROCM}, "stale", True),
        ("f.py::Gone", {"when": {"torch": "<2.4"}}, "unchecked", False),
        ("gone.py::T", {"when": {"platform": "rocm"}}, "stale", True),
        ("orphan.py::T", {}, "unchecked", False),
        ("f.py::TCUDA::test_a", {}, "unchecked", False),
        ("f.py::T::test_a_cuda", {}, "unchecked", False),
        ("f.py::T::test_a[cuda-2]", {}, "unchecked", False),
        ("f.py::T::test_a_cuda", {"machine": ROCM}, "stale", True),
        ("f.py::T::test_a_xpu", {"machine": CUDA}, "unchecked", False),
        ("f.py::T::test_cudagraphs", {}, "stale", True),
        ("test_a (__main__.T)", {}, "fixed", True),
        ("test_gone (__main__.T)", {}, "stale", True),
        ("test_a (__main__.Elsewhere)", {}, "unchecked", False),
    ],
)
def test_verdicts_where_all_that_runs_passes(pattern, options, verdict, removable):
    finding, _ = rerun(judge(pattern, **options))
    assert (finding.verdict, finding.removable) == (verdict, removable)
    assert rerun(replace(judge(pattern, **options), trust_this_machine=True))[0].removable == (
        verdict != "unchecked"
    )


@pytest.mark.parametrize(
    ("action", "repeat", "runs"), [("xfail", None, 3), ("flaky", None, 20), ("flaky", 1, 1)]
)
def test_repetitions(action, repeat, runs):
    finding, seen = rerun(replace(judge("f.py::T::test_a", action=action), repeat=repeat))
    assert finding.detail == f"passed {runs} of {runs}, 1 cold"
    assert list(seen) == ["f.py::T::test_a"]


def test_a_test_that_fails_only_cold_is_not_fixed():
    finding, _ = rerun(judge("f.py::T::test_a"), lambda test_id, cold: "failed" if cold else "passed")
    assert finding.verdict == "flaky"


@pytest.mark.parametrize("seed", range(100))
def test_fixed_means_that_every_execution_of_every_test_passed(seed):
    chance = random.Random(seed)
    repeat = chance.randint(1, 5)
    names = [f"test_{number}" for number in range(chance.randint(1, 4))]
    finding, seen = rerun(
        replace(judge("f.py::test_*", names), repeat=repeat),
        lambda *_: chance.choices(["passed", "failed", "skipped"], [20, 2, 1])[0],
    )
    all_passed = all(each.outcome == "passed" for runs in seen.values() for each in runs)
    assert (finding.verdict == "fixed") == all_passed
    assert len(seen) == len(names)
    for runs in seen.values():
        assert len(runs) == repeat if all_passed else len(runs) <= repeat
        assert any(each.cold for each in runs) or not all_passed


@pytest.mark.parametrize(
    ("pattern", "suggestion"),
    [
        ("f.py::TestSend::test_send_recv_tag", "f.py::TestSend::test_send_recv_with_tag"),
        ("f.py::TestOld::test_barrier", "f.py::TestSend::test_barrier"),
        ("f.py::TestSends", "f.py::TestSend"),
        ("ff.py::TestSend", "f.py::TestSend"),
        ("f.py::TestSend::test_pipeline", None),
    ],
)
def test_the_likely_new_name(pattern, suggestion):
    finding, _ = rerun(judge(pattern, ["TestSend::test_send_recv_with_tag", "TestSend::test_barrier"]))
    assert (finding.verdict, finding.suggestion) == ("stale", suggestion)


A, B = "f.py::T::test_a", "f.py::T::test_b"


@pytest.mark.parametrize(
    ("pattern", "runs", "verdict"),
    [
        (A, [report(ROCM, A)], "fixed"),
        (A, [report(ROCM, A, times=1)] * 3, "fixed"),
        (A, [report(ROCM, A, times=2)], "unchecked"),
        (A, [report(ROCM, A, start="module")], "unchecked"),
        (A, [report(CUDA, A)], "unchecked"),
        (A, [report(None, A)], "unchecked"),
        (A, [report(ROCM, A), report(CUDA, A, outcome="failed")], "fixed"),
        (A, [report(ROCM, A), report(ROCM, A, outcome="failed")], "flaky"),
        (A, [report(ROCM, A), report(ROCM, A, outcome="skipped")], "unchecked"),
        (A, [report(ROCM, A, outcome="not_run")], "unchecked"),
        ("f.py::T", [report(ROCM, A)], "unchecked"),
        ("f.py::T", [report(ROCM, A), report(ROCM, B)], "fixed"),
        ("f.py::test_rocm_only", [report(ROCM, "f.py::test_rocm_only")], "fixed"),
        ("f.py::test_cuda_only", [report(CUDA, "f.py::test_cuda_only")], "unchecked"),
        ("f.py::test_gone", [report(ROCM, A)], "stale"),
    ],
)
def test_reports_about_a_rocm_entry_read_on_a_laptop(pattern, runs, verdict):
    (finding,) = judge(pattern, when={"platform": "rocm"}).by_reports(runs)
    assert (finding.verdict, finding.removable) == (verdict, verdict == "fixed")


def test_reports_can_cover_every_platform_of_an_entry():
    both = judge(A, when={"platform": ["cuda", "rocm"]})
    assert not both.by_reports([report(ROCM, A)])[0].removable
    assert both.by_reports([report(ROCM, A), report(CUDA, A)])[0].removable


def test_a_file_that_does_not_import_here_leaves_a_wildcard_open():
    runs, problem = [report(ROCM, A)], Attempt("failed", message="ImportError")
    assert judge(A, problem=problem).by_reports(runs)[0].verdict == "fixed"
    assert judge("f.py::T::*", problem=problem).by_reports(runs)[0].verdict == "unchecked"


@pytest.mark.parametrize(
    ("name", "info", "named", "platform", "refused"),
    [
        ("r.xml", RunInfo("id", "", ROCM), None, "rocm", False),
        ("r.xml", RunInfo("id", "", replace(ROCM, name="mi300x8")), None, "rocm", True),
        ("rocm.xml", RunInfo("id", "", CUDA), None, "cuda", False),
        ("rocm.xml", RunInfo("", ""), None, "rocm", False),
        ("r.xml", RunInfo("", ""), None, None, False),
        ("cuda.xml", RunInfo("", ""), ROCM, "rocm", False),
    ],
)
def test_where_a_report_was_made(name, info, named, platform, refused):
    found = witness(Path(name), Run(info, ()), named)
    assert (found.machine and found.machine.platform, bool(found.refused)) == (platform, refused)


@pytest.mark.parametrize(
    ("when", "verdict"), [({"platform": "rocm"}, "fixed"), ({"platform": "rocm", "gpus": "<4"}, "unchecked")]
)
def test_another_runners_report_from_a_named_platform(when, verdict):
    theirs = report(Machine.of_platform("rocm"), f"test/{A}", start=None)._replace(is_foreign=True)
    (finding,) = judge(A, when=when).by_reports([under_our_ids(theirs, [A, B])])
    assert (finding.verdict, finding.removable) == (verdict, verdict == "fixed")


@pytest.mark.parametrize(
    ("pattern", "changes", "detail"),
    [
        ("f.py::T::test_c", {"deselected": ("f.py::T::test_c[1]",)}, "deselects f.py::T::test_c[1]"),
        ("f.py::T", {"deselected": ("f.py::T::test_c",)}, "deselects f.py::T::test_c"),
        ("f.py::T::test_c", {"ignored": True, "tests": ()}, "leaves f.py out"),
        ("f.py::T::test_hidden[2]", {}, "stands in its file"),
        ("test_hidden (__main__.T)", {}, "stands in its file"),
    ],
)
def test_a_test_that_pytest_leaves_out_is_neither_stale_nor_fixed(pattern, changes, detail):
    plain = judge(pattern)
    files = [replace(file, **changes) for file in plain.inventory.files]
    inventory = Inventory(files, decide(files, CPU, []).tests, uncollected=lambda _: ["f.py::T::test_hidden"])
    finding, _ = rerun(Judge(survey([plain.listings[0].skiplist], inventory), inventory, CPU))
    assert finding.verdict == "unchecked"
    assert detail in finding.detail


def test_an_entry_expires_after_its_day():
    finding, _ = rerun(judge(A, expires=date(2030, 1, 1), when={"platform": "rocm"}))
    assert not Audit([finding], CPU, [], date(2030, 1, 1)).needs_attention
    assert Audit([finding], CPU, [], date(2030, 1, 2)).needs_attention


def test_text_stays_text_and_a_long_list_fits_a_pull_request(capsys):
    finding, _ = rerun(judge("f.py::test_gone[a|b]", reason="[red]<b>\x1b[2J @team"))
    print_audit(Audit([finding], CPU, [], date.today()))
    assert "[red]<b>\\x1b[2J @team" in capsys.readouterr().out
    body = as_markdown(Audit([finding] * 5000, CPU, [], date.today(), diff="-line\n" * 20_000))
    assert "| `f.py::test_gone[a\\|b]` | stale |" in body
    assert "<b>" not in body
    assert "@team" not in body
    assert len(body) < 65_536


@pytest.mark.parametrize(("trust", "verdict"), [(False, "unchecked"), (True, "fixed")])
def test_passes_on_virtual_gpus_need_trust(trust, verdict):
    virtual = judge(A, machine=replace(CUDA, virtual_gpus=True))
    assert rerun(replace(virtual, trust_this_machine=trust))[0].verdict == verdict


def test_virtual_gpus_do_not_complete_the_hardware_that_an_entry_names():
    both = judge(A, when={"platform": ["cuda", "rocm"]})
    for cuda, removable in ((CUDA, True), (replace(CUDA, virtual_gpus=True), False)):
        (finding,) = both.by_reports([report(ROCM, A), report(cuda, A)])
        assert finding.removable == removable


def test_naming_a_machine_does_not_make_virtual_gpus_real():
    virtual = replace(CUDA, arch="sm_90", virtual_gpus=True)
    run = Run(RunInfo("id", "", virtual), ())
    assert witness(Path("run"), run, Machine.of_platform("cuda")).machine == virtual
    assert "virtual GPUs" in witness(Path("run"), run, replace(CUDA, arch="sm_80", name="a100")).refused
