"""On which machines the condition of a skip holds, and whether it only states a need."""

import pytest

from disttest.skips.source.conditions import flags_of
from support.source_skips import ALL, UNKNOWN, scanned, skipped_if, where

SUM = "+".join("1" * 2500)
DOUBLING = "A0 = f()\n" + "".join(f"A{n + 1} = {' or '.join([f'A{n}'] * 9)}\n" for n in range(12))
HUGE_CONDITIONS = {
    "string": skipped_if(repr(SUM)),
    "string for no parser": skipped_if(repr("not " * 20_000 + "a")),
    "names that multiply": DOUBLING + skipped_if("A12"),
    "names that nest": "A0 = f()\n"
    + "".join(f"A{n + 1} = {'not ' * 140} A{n}\n" for n in range(12))
    + skipped_if("A12"),
    "just within the limit": skipped_if("+".join("1" * 140)),
}


@pytest.mark.parametrize(
    ("decorator", "machines", "is_need"),
    [
        ("unittest.skip('x')", ALL, False),
        ("unittest.expectedFailure", ALL, False),
        ("pytest.mark.xfail(reason='x')", ALL, False),
        ("skip_but_pass_in_sandcastle_if(True, 'x')", ALL, False),
        ("unittest.skipUnless(False, 'x')", ALL, False),
        ("skipIfRocm", "mi210 mi300", False),
        ("skipIfRocm(msg='x')", "mi210 mi300", False),
        ("skipIfXpu", "pvc", False),
        ("skipIfRocmArch(MI300_ARCH)", "mi300", False),
        ("skipIfRocmArch(('gfx90a',) + MI350_ARCH)", "mi210", False),
        ("skipIfRocmArch(some_archs())", "mi210? mi300?", False),
        ("runOnRocmArch(arch=('gfx94',))", "mi210", False),
        ("skipIfRocmVersionLessThan((6, 4))", "mi210", False),
        ("skipCUDAIf(True, 'x')", "h100 mi210 mi300", False),
        ("skipIfTorchDynamo()", "", False),
        ("unittest.skipIf(torch.version.hip is not None, 'x')", "mi210 mi300", False),
        ("unittest.skipUnless(not TEST_WITH_ROCM, 'x')", "mi210 mi300", False),
        ("unittest.skipIf(TEST_WITH_ROCM and hip() < 3, 'x')", "mi210? mi300?", False),
        ("unittest.skipIf(IS_WINDOWS or ON_AMD, 'x')", "mi210 mi300", False),
        ("unittest.skipIf(SET_TWICE, 'x')", UNKNOWN, False),
        ("pytest.mark.skipif(\"sys.platform == 'linux'\", reason='x')", ALL, False),
        ("unittest.skipIf(not TEST_CUDA, 'x')", "cpu pvc", True),
        ("unittest.skipUnless(SM80OrLater, 'x')", "cpu mi210? mi300? pvc", True),
        ("pytest.mark.skipif(torch.cuda.device_count() < 2, reason='x')", "cpu mi210 pvc", True),
        ("pytest.mark.skipif(sys.version_info < (3, 12), reason='x')", ALL, True),
        ("unittest.skipIf(triton is None, 'x')", UNKNOWN, True),
    ],
)
def test_where_a_decorator_applies(project, decorator, machines, is_need):
    names = "ON_AMD = bool(torch.version.hip)\nSET_TWICE = False\nif x:\n    SET_TWICE = True\n"
    _, _, (skip,) = scanned(project, f"{names}@skip_if_lt_x_gpu(2)\n@{decorator}\ndef test_x(): ...")
    assert (where(skip), skip.is_need, skip.lifting is None) == (machines, is_need, is_need)
    assert skip.line == 9


def test_pytorchs_variable_makes_a_rocm_skip_apply(project):
    _, _, (skip,) = scanned(project, "@skipIfRocm\ndef test_x(): ...")
    assert skip.applies(flags_of({"platform": "cpu"}, {"PYTORCH_TEST_WITH_ROCM": "1"}))
    assert skip.applies(flags_of({}, {})) is None


@pytest.mark.parametrize("name", HUGE_CONDITIONS)
def test_a_condition_that_is_too_large_is_unknown(project, name):
    _, _, (skip,) = scanned(project, HUGE_CONDITIONS[name])
    assert (where(skip), skip.platforms) == (UNKNOWN, [])
