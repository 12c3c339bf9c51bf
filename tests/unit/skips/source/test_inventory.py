"""The tests that the text shows to be under a skip."""

import pytest

from support.source_skips import DEF, scanned


def test_the_tests_under_a_skip(project):
    project.write(
        "mixins.py",
        """
        import unittest
        class Mixin:
            @unittest.skip("inherited")
            def test_a(self): ...
            @unittest.skip("overridden")
            def test_b(self): ...
        """,
    )
    text = """
        import mixins
        pytestmark = [pytest.mark.slow, pytest.mark.xfail(reason="module")]

        @unittest.skip("class")
        class Base(mixins.Mixin, unittest.TestCase):
            def test_b(self): ...
        class Child(Base):
            @skipCUDAIf(True, "device")
            def test_c(self): self._helper()
            def test_c_more(self): ...
            @skipIfRocm(msg="helper")
            def _helper(self): ...

        @pytest.mark.parametrize("n", [1, pytest.param(12, marks=pytest.mark.skip("case"))])
        def test_d(n): ...
    """
    skips, path, _ = scanned(project, text)
    covered = skips.tests_under([(path, "f.py")])
    tests = {skip.reason: [t[6:] for t in covered.get(skip, [])] for skip in skips.within_reach(path)}
    assert tests["inherited"] == ["Base::test_a", "Child::test_a"]
    assert (tests["overridden"], tests["helper"], tests["case"]) == ([], ["Child::test_c"], ["test_d[*12*]"])
    assert (len(tests["class"]), len(tests["module"])) == (6, 7)

    def reasons(name):
        return {skip.reason for skip in skips.covering(path, f"f.py::{name}")} - {"module", "class", "helper"}

    assert reasons("ChildCUDA::test_c_cuda_int8") == {"device"}
    assert reasons("ChildCPU::test_c_cpu_int8") == reasons("ChildCUDA::test_c_more_cuda") == set()
    assert (reasons("test_d[a-12]"), reasons("test_d[1]")) == ({"case"}, set())


@pytest.mark.parametrize(("classes", "covered"), [(90, [["f.py::TestLast::test_x"]]), (1100, [])])
def test_a_test_is_inherited_through_any_likely_number_of_classes(project, classes, covered):
    line = "".join(f"class C{n + 1}(C{n}): ...\n" for n in range(classes))
    project.write("bases.py", f"import unittest\nclass C0:\n    @unittest.skip('x')\n    {DEF}{line}")
    skips, path, _ = scanned(project, f"import bases\nclass TestLast(bases.C{classes}): ...")
    assert list(skips.tests_under([(path, "f.py")]).values()) == covered
