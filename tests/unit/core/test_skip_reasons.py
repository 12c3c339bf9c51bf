"""One reading of a skip's message serves `parity` and `plan`."""

import pytest

from disttest.core.skip_reasons import read_reason
from disttest.track.explain import from_report
from disttest.track.table import Case

MACHINES = {
    "h100": {"platform": "cuda", "arch": "sm_90", "sm": 90, "bf16": True},
    "t4": {"platform": "cuda", "arch": "sm_75", "sm": 75, "bf16": False},
    "mi210": {"platform": "rocm", "arch": "gfx90a", "rocm": "6.2.1", "sm": None},
    "mi300": {"platform": "rocm", "arch": "gfx942", "rocm": "7.0", "sm": None},
    "navi": {"platform": "rocm", "arch": "gfx1100", "rocm": "7.0", "sm": None},
    "pvc": {"platform": "xpu"},
}


def where(condition):
    return condition and " ".join(name for name, facts in MACHINES.items() if condition.holds(facts))


@pytest.mark.parametrize(
    ("message", "runs", "skips"),
    [
        ("skipIfRocm: test doesn't currently work on the ROCm stack", "h100 t4 pvc", "mi210 mi300 navi"),
        ("skipIfRocm: test only runs on ('gfx942',)", "h100 t4 mi300 pvc", "mi210 navi"),
        ("skipIfRocm: test only runs on ('gfx90a', 'gfx94')", "h100 t4 mi210 mi300 pvc", "navi"),
        ("skipIfRocm: test skipped on ('gfx90a',)", "h100 t4 mi300 navi pvc", "mi210"),
        (
            "skip_if_rocm_arch_multiprocess: test skipped on ('gfx942', 'gfx1100')",
            "h100 t4 mi210 pvc",
            "mi300 navi",
        ),
        ("Does not work on NAVI31", "h100 t4 mi210 mi300 pvc", "navi"),
        ("Requires MI300X", "mi300", "mi210 navi"),
        ("skipIfRocm: passes on gfx942, wrong sums elsewhere", None, None),
        ("skipIfRocm: hangs on MI999", None, None),
        ("ROCm (6, 2) is available but (6, 4) required", "h100 t4 mi300 navi pvc", "mi210"),
        ("skipIfXpu: no kernel", "h100 t4 mi210 mi300 navi", "pvc"),
        ("see https://example.org/gfx942/skipIfRocm", None, None),
    ],
)
def test_where_a_test_runs_and_skips(message, runs, skips):
    reading = read_reason(message)
    assert (where(reading.need), where(reading.skipped_on)) == (runs, skips)
    assert reading.topic == "platform"


@pytest.mark.parametrize(
    "message", ["{}", "skipIfRocm: {}", "Fails (see {}).", "Test is flaky, see {}, and the next", "<{}>"]
)
def test_a_link_is_the_issue(message):
    link = "https://example.org/p/issues/12#note-3"
    why = from_report(Case("skipped", 0, message.format(link)), {})
    assert (why.issue, why.cause, why.in_source) == (link, "unexplained", True)
    assert read_reason(message.format(link)).flaky == ("flaky" in message)


@pytest.mark.parametrize(
    ("message", "machine", "cause"),
    [
        ("requires bfloat16", "t4", "hardware"),
        ("requires bfloat16", "h100", "unexplained"),
        ("requires SM80 or later", "t4", "hardware"),
        ("requires SM80 or later", "mi300", "unexplained"),
    ],
)
def test_a_missing_feature_is_hardware_only_where_the_machine_lacks_it(message, machine, cause):
    assert from_report(Case("skipped", 0, message), MACHINES[machine]).cause == cause
