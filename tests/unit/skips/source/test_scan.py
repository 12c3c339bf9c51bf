"""Skips in bodies and in OpInfos, and which skips can be lifted."""

import pytest

from support.source_skips import UNKNOWN, scanned, where


def test_skips_in_bodies_and_opinfos(project):
    text = """
        if not torch.distributed.is_available():
            sys.exit(0)
        OpInfo("linalg.lu", skips=(
            DecorateInfo(unittest.skip("slow"), "TestCommon", "test_out",
                device_type="cuda", active_if=TEST_WITH_ROCM),
            DecorateInfo(toleranceOverride({}), "TestCommon"),
        ))
        def test_plain(self):
            if TEST_WITH_ROCM:
                return
            check()
        def test_otherwise(self):
            if has_fabric():
                return check()
            pytest.skip("no fabric")
        def test_nested(self, device):
            for size in (1, 2):
                if TEST_WITH_ROCM and size > 1:
                    raise unittest.SkipTest("big")
            if self.rank == 0:
                return
        if __name__ == "__main__":
            sys.exit(0)
    """
    _, _, found = scanned(project, text)
    assert [(skip.level, skip.decorator, where(skip), bool(skip.lifting)) for skip in found] == [
        ("module", "sys.exit", UNKNOWN, False),
        ("opinfo", "DecorateInfo", "mi210 mi300", False),
        ("body", "return", "mi210 mi300", True),
        ("body", "pytest.skip", UNKNOWN, False),
        ("body", "raise SkipTest", "mi210? mi300?", False),
    ]
    assert found[1].pattern == "*::TestCommon*::test_out_linalg_lu_cuda*"


def test_a_return_counts_whichever_way_the_platform_is_asked_for(project):
    text = """
        def test_else():
            if not TEST_WITH_ROCM:
                check()
            else:
                return
        def test_only_there():
            if not TEST_WITH_ROCM:
                return
            check()
    """
    assert [(skip.condition, where(skip), skip.lifting) for skip in scanned(project, text)[2]] == [
        ("TEST_WITH_ROCM", "mi210 mi300", None),
        ("not TEST_WITH_ROCM", "cpu h100 pvc", None),
    ]


@pytest.mark.parametrize(
    ("text", "is_liftable"),
    [
        ("if TEST_WITH_ROCM:\n  @unittest.skip('x')\n  def test_x(): ...\nelse:\n  def test_x(): ...", False),
        ("class A:\n  @unittest.skip('x')\n  def test_x(s): ...\nclass B:\n  def test_x(s): ...", True),
    ],
)
def test_a_skip_is_not_lifted_where_other_tests_would_answer_for_it(project, text, is_liftable):
    _, _, (skip,) = scanned(project, text)
    assert bool(skip.lifting) == is_liftable
