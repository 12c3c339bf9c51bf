"""The verdicts on listed tests, on recorded facts of machines that we do not have."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from disttest.core.result import Attempt, Result
from disttest.hardware.machine import Machine
from disttest.skips.unskip.reports import Evidence
from support.listed_tests import CUDA, ROCM, by_reports, rerun, surveyed

BOTH = {"backend": ("gloo", "nccl")}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.py").write_text("")
    (tmp_path / "orphan.py").write_text("")


def broken(outcome, message):
    return {"tests": (), "problem": Attempt(outcome, message=message)}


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
        ("f.py::T", {"file": broken("skipped", "no GPU")}, "unchecked", False),
        ("f.py::Gone", {"file": broken("failed", "ImportError")}, "unchecked", False),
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
    finding, _ = rerun(surveyed(pattern, **options))
    assert (finding.verdict, finding.removable) == (verdict, removable)
    assert rerun(surveyed(pattern, **options, trust=True))[0].removable == (verdict != "unchecked")


@pytest.mark.parametrize(
    ("action", "repeat", "runs"), [("xfail", None, 3), ("flaky", None, 20), ("flaky", 1, 1)]
)
def test_repetitions(action, repeat, runs):
    finding, seen = rerun(surveyed("f.py::T::test_a", action=action, repeat=repeat))
    assert finding.detail == f"passed {runs} of {runs}, 1 cold"
    assert list(seen) == ["f.py::T::test_a"]


def test_a_test_that_fails_only_cold_is_not_fixed():
    finding, _ = rerun(surveyed("f.py::T::test_a"), lambda test_id, cold: "failed" if cold else "passed")
    assert finding.verdict == "flaky"


@pytest.mark.parametrize("seed", range(100))
def test_fixed_means_that_every_execution_of_every_test_passed(seed):
    chance = random.Random(seed)
    repeat = chance.randint(1, 5)
    names = [f"test_{number}" for number in range(chance.randint(1, 4))]
    finding, seen = rerun(
        surveyed("f.py::test_*", names, repeat=repeat),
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
    finding, _ = rerun(surveyed(pattern, ["TestSend::test_send_recv_with_tag", "TestSend::test_barrier"]))
    assert finding.verdict == "stale"
    assert finding.search.likely_name(finding.pattern, finding.files) == suggestion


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
    finding = by_reports(surveyed(pattern, when={"platform": "rocm"}), runs)
    assert (finding.verdict, finding.removable) == (verdict, verdict == "fixed")


def test_reports_can_cover_every_platform_of_an_entry():
    both = {"platform": ["cuda", "rocm"]}
    assert not by_reports(surveyed(A, when=both), [report(ROCM, A)]).removable
    assert by_reports(surveyed(A, when=both), [report(ROCM, A), report(CUDA, A)]).removable


def test_a_file_that_does_not_import_here_leaves_a_wildcard_open():
    runs, file = [report(ROCM, A)], broken("failed", "ImportError")
    assert by_reports(surveyed(A, file=file), runs).verdict == "fixed"
    assert by_reports(surveyed("f.py::T::*", file=file), runs).verdict == "unchecked"


@pytest.mark.parametrize("file", [broken("skipped", "no NCCL"), {"tests": ()}])
@pytest.mark.parametrize("pattern", ["f.py", "f.py::T", "f.py::T::*"])
def test_a_whole_run_knows_the_tests_of_a_file_that_has_none_here(file, pattern):
    Path("f.py").write_text(
        "class T(unittest.TestCase):\n    def test_a(self): ...\n    def test_b(self): ..."
    )

    def verdict(*ids, is_whole):
        runs = [replace(report(ROCM, *ids), is_whole=is_whole)]
        return by_reports(surveyed(pattern, file=file), runs).verdict

    assert verdict(A, "f.py::T::test_b", is_whole=True) == "fixed"
    assert verdict(A, "f.py::T::test_b", is_whole=False) == "unchecked"
    assert verdict(A, is_whole=True) == "unchecked"


def test_match_takes_an_entrys_platform_place_or_test():
    finding = surveyed("f.py::T", when={"platform": "rocm"})
    fitting = ["ROCm", "l.yaml", f"l.yaml:{finding.line}", "f.py", "*::test_b"]
    assert list(filter(finding.matches, [*fitting, "cuda", "l.yaml:99", "g.py", "*::test_c"])) == fitting
    assert not surveyed("f.py::T").matches("rocm")


@pytest.mark.parametrize(
    ("when", "verdict"), [({"platform": "rocm"}, "fixed"), ({"platform": "rocm", "gpus": "<4"}, "unchecked")]
)
def test_another_runners_report_from_a_named_platform(when, verdict):
    theirs = replace(report(Machine.of_platform("rocm"), f"test/{A}", start=None), is_foreign=True)
    finding = by_reports(surveyed(A, when=when), [theirs.under_ids([A, B])])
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
    Path("f.py").write_text("class T(unittest.TestCase):\n    def test_hidden(self): ...")
    finding, _ = rerun(surveyed(pattern, file=changes))
    assert finding.verdict == "unchecked"
    assert detail in finding.detail


@pytest.mark.parametrize(("trust", "verdict"), [(False, "unchecked"), (True, "fixed")])
def test_passes_on_virtual_gpus_need_trust(trust, verdict):
    assert rerun(surveyed(A, machine=replace(CUDA, virtual_gpus=True), trust=trust))[0].verdict == verdict


def test_virtual_gpus_do_not_complete_the_hardware_that_an_entry_names():
    for cuda, removable in ((CUDA, True), (replace(CUDA, virtual_gpus=True), False)):
        finding = by_reports(
            surveyed(A, when={"platform": ["cuda", "rocm"]}), [report(ROCM, A), report(cuda, A)]
        )
        assert finding.removable == removable


@pytest.mark.parametrize(
    ("reports", "verdict"),
    [
        ({"s": "passed"}, "unchecked"),
        ({"": "passed"}, "unchecked"),
        ({"s": "passed", "other": "passed"}, "fixed"),
        ({"s": "passed", "other": "passed", "": "failed"}, "flaky"),
    ],
)
def test_one_id_under_two_roots_needs_the_evidence_of_both_suites(reports, verdict):
    finding = surveyed(A)
    (test,), (file,) = finding.tests, finding.inventory.files
    twin = replace(test.source, suite=replace(test.source.suite, name="other"), path=Path("/other/f.py"))
    finding.tests.append(replace(test, source=twin))
    finding.inventory = replace(finding.inventory, files=[file, replace(file, source=twin)])
    results = (
        replace(report(CUDA, A, outcome=each).results[0], suite=name) for name, each in reports.items()
    )
    assert by_reports(finding, [Evidence([each], CUDA) for each in results]).verdict == verdict
