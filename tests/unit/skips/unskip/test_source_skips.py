"""`unskip --source --from`, on recorded facts of machines that we do not have."""

from dataclasses import replace

import pytest

from disttest.core.result import Attempt, Rerun, Result
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.source_skips import judge_source_by_reports
from support.source_skips import MACHINES, reported, surveyed

ID = "test_a.py::T::test_x"


def judge(project, decorator, reports, *, more="", nodes=(ID,), deselected=(), is_traced=True, **options):
    """`reports` are words such as `mi300`, `mi210:failed` and `mi300:skipped:unlifted`."""
    text = f"class T(unittest.TestCase):\n    @{decorator}\n    def test_x(self): ...\n{more}"
    under = dict.fromkeys((*nodes, *deselected), (0,) if is_traced else ())
    (finding,), skips = surveyed(project, text, under, deselected, **options)
    skip, inventory = finding.skip, finding.inventory
    evidence = []
    for name, outcome, how in ((*word.split(":"), "", "")[:3] for word in reports.split()):
        attempts = (Attempt(outcome or "passed", start="cold"),) * 3
        result = Result(nodes[0], outcome or "passed", attempts=attempts, lifted=() if how else (skip.key,))
        evidence.append(Evidence([result], MACHINES[name]))
    judge_source_by_reports([finding], evidence, reported(inventory), skips)
    return finding


BOTH = 'skipIfRocmArch(("gfx90a", "gfx942"))'
FLEET = {"fleet": [MACHINES["mi210"], MACHINES["mi300"], MACHINES["h100"]]}


@pytest.mark.parametrize(
    ("decorator", "reports", "options", "verdict", "removable", "narrower"),
    [
        ("unittest.skip('x')", "cpu", {}, "fixed", True, None),
        ("unittest.skip('It is flaky')", "cpu", {}, "unchecked", False, None),
        ("skipIfRocm", "mi300", {}, "fixed", True, '@runOnRocmArch(("gfx942",))'),
        ("skipIfRocm", "mi300", FLEET, "fixed", False, '@runOnRocmArch(("gfx942",))'),
        ("skipIfRocm", "mi300 mi210", FLEET, "fixed", True, None),
        ("skipIfRocm", "mi300 mi210:failed", {}, "flaky", False, '@skipIfRocmArch(("gfx90a",))'),
        (
            "skipIfRocm",
            "mi300 mi300:skipped:unlifted h100:failed:unlifted",
            FLEET,
            "fixed",
            False,
            '@runOnRocmArch(("gfx942",))',
        ),
        ("skipIfRocm", "mi300 mi300:skipped", {}, "unchecked", False, None),
        ("skipIfRocm", "h100:passed:unlifted", {}, "unchecked", False, None),
        # As under PYTORCH_TEST_WITH_ROCM=1.
        ("skipIfRocm", "cpu", {}, "fixed", False, None),
        ("skipIfRocm", "cpu", {"trust": True}, "fixed", True, None),
        (BOTH, "mi300", {}, "fixed", False, '@skipIfRocmArch(("gfx90a",))'),
        (BOTH, "mi300 mi210", {}, "fixed", True, None),
        ("runOnRocmArch(MI300_ARCH)", "mi210", {}, "fixed", False, '@runOnRocmArch(("gfx942", "gfx90a"))'),
        ("runOnRocmArch(MI300_ARCH)", "mi210", FLEET, "fixed", True, None),
        (
            "unittest.skipIf(TEST_WITH_ROCM or IS_WINDOWS, 'x')",
            "mi300",
            {},
            "fixed",
            False,
            "@unittest.skipIf(IS_WINDOWS, ...)",
        ),
        ("unittest.skipIf(is_broken(), 'x')", "cpu", {}, "unchecked", False, None),
        ("xfailIfROCm", "mi300:xpassed:unlifted", {}, "unchecked", False, None),
    ],
)
def test_a_skip_goes_only_with_evidence_from_all_that_it_names(
    project, decorator, reports, options, verdict, removable, narrower
):
    finding = judge(project, decorator, reports, **options)
    assert (finding.verdict, finding.removable, finding.suggestion) == (verdict, removable, narrower)


def test_a_skip_goes_only_with_all_the_tests_under_it(project):
    def outcome(**options):
        finding = judge(project, "unittest.skip('x')", "cpu", **options)
        return finding.verdict, finding.kept_because or finding.detail

    child, other = "class Child(T): ...", "test_a.py::Child::test_x"
    assert outcome(more=child, nodes=(ID, other)) == (
        "unchecked",
        f"1 of 2 tests; {other}: no report has an execution of it without the skip",
    )
    assert outcome(more=child, deselected=(other,)) == ("unchecked", f"an option or a hook deselects {other}")
    assert outcome(more=f"if TEST_CUDA:\n    {child}")[1].startswith(f"{other} is under it too")
    assert "generated only there" in outcome(nodes=("test_a.py::TCPU::test_x_cpu",))[1]
    assert outcome(is_traced=False)[1].startswith("no test under it is collected here")


def test_another_runners_pass_counts_where_the_skip_would_have_applied(project):
    finding = judge(project, "skipIfRocm", "mi300:passed:unlifted")
    assert (finding.verdict, finding.removable) == ("fixed", True)


def test_virtual_gpus_do_not_complete_the_hardware_that_a_skip_names(project, monkeypatch):
    monkeypatch.setitem(MACHINES, "virtual", replace(MACHINES["h100"], virtual_gpus=True))
    decorator = "unittest.skipIf(TEST_WITH_ROCM or torch.version.cuda, 'x')"
    assert judge(project, decorator, "mi300 h100").removable
    assert not judge(project, decorator, "mi300 virtual").removable


@pytest.mark.parametrize(
    ("start", "file", "verdict"),
    [("other", "test_a.py", "unchecked"), (".", "test_a.py", "fixed"), ("..", "{}/test_a.py", "fixed")],
)
def test_a_run_by_path_counts_for_its_own_file_wherever_it_started(project, start, file, verdict):
    project.write("other/test_a.py", "")
    (finding,), skips = surveyed(
        project, "@unittest.skip('x')\ndef test_x(): ...", {"test_a.py::test_x": (0,)}
    )
    test_id, attempts = f"{file.format(project.path.name)}::test_x", (Attempt("passed", start="cold"),) * 3
    result = Result(test_id, "passed", attempts=attempts, suite="paths")
    report = Evidence([result], MACHINES["cpu"], reruns=[Rerun("paths", (), start=start)])
    judge_source_by_reports([finding], [report], reported(finding.inventory), skips)
    assert finding.verdict == verdict


def test_without_a_report_that_counts_no_skip_is_said_to_be_for_other_machines(project):
    finding = judge(project, "unittest.skip('x')", "")
    assert (finding.applies, finding.detail) == (True, "none of the reports counts")
