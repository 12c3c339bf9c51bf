"""The skips in the source: what they are, where they apply, what they cover, and how they are taken out."""

import ast
import textwrap

import pytest

from disttest.core.config.yamlfile import parse_yaml
from disttest.core.errors import InputError
from disttest.skips.source.decorators import read_declared
from disttest.skips.source.edit import edit, lifted
from disttest.skips.source.flags import flags_of
from disttest.skips.source.inventory import SourceSkips
from support.source_skips import HEAD, scanned, where

ALL, UNKNOWN = "cpu h100 mi210 mi300 pvc", "cpu? h100? mi210? mi300? pvc?"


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


def test_aliases_and_declared_decorators(project):
    project.write(
        "marks.py", "import pytest, torch\nnot_on_amd = pytest.mark.skipif(torch.version.hip, reason='no')"
    )
    config = "- {name: port.broken, when: {arch: gfx942}}\n"
    config += "- {name: fails_if, arguments: [condition], action: xfail}"
    text = """
        import unittest as ut, port
        from pytest import mark as m
        from unittest import skip as off
        from torch.testing._internal.common_utils import skipIfRocm as amd
        from marks import not_on_amd
        from elsewhere import skip

        @ut.case.skip("one")
        @m.skip(reason="two")
        @off(REASON)
        @amd  # see https://example.org/4.
        @not_on_amd
        @port.broken("six")
        @fails_if(IS_WINDOWS)
        @skip("not unittest's")
        def test_x(): ...
        REASON = "three"
    """
    _, _, found = scanned(project, text, read_declared(parse_yaml(config, "c.yaml")))
    assert [(skip.decorator, skip.reason[:5], where(skip)) for skip in found] == [
        ("unittest.skip", "one", ALL),
        ("pytest.mark.skip", "two", ALL),
        ("unittest.skip", "three", ALL),
        ("skipIfRocm", "test ", "mi210 mi300"),
        ("not_on_amd", "no", "mi210 mi300"),
        ("port.broken", "six", "mi300"),
        ("fails_if", "", ""),
    ]
    assert (found[3].issue, found[6].action) == ("https://example.org/4", "xfail")
    with pytest.raises(InputError, match=r"c\.yaml:1: when: backend is no fact"):
        read_declared(parse_yaml("- {name: x, when: {backend: nccl}}", "c.yaml"))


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


DEF = "def test_x(n): ...\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"# Stays.\n@a\n@skipIfRocm  # Goes.\n@b\n{DEF}", f"# Stays.\n@a\n@b\n{DEF}"),
        (f"@unittest.skip(\n    'é'\n)\n{DEF}", DEF),
        (
            f"@unittest.skipIf(not TEST_CUDA or TEST_WITH_ROCM, 'é')\n{DEF}",
            f"@unittest.skipIf(not TEST_CUDA, 'é')\n{DEF}",
        ),
        (f"pytestmark = pytest.mark.skip\n{DEF}", DEF),
        (f"pytestmark = [a, pytest.mark.skip]\n{DEF}", f"pytestmark = [a]\n{DEF}"),
        (
            f"pytestmark = [\n    pytest.mark.skip(\n    ),\n    a,\n]\n{DEF}",
            f"pytestmark = [\n    a,\n]\n{DEF}",
        ),
        (
            f"@p('é', [pytest.param(1, marks=pytest.mark.xfail, id='a')])\n{DEF}",
            f"@p('é', [pytest.param(1, id='a')])\n{DEF}",
        ),
        (f"@p('n', [subtest(1, decorators=[skipIfRocm])])\n{DEF}", f"@p('n', [subtest(1)])\n{DEF}"),
        (
            "def test_x():\n    if TEST_WITH_ROCM:\n        pytest.skip('x')\n    f()\n",
            "def test_x():\n    f()\n",
        ),
        ("def test_x():\n    pytest.skip('x')\n    f()\n", "def test_x():\n    f()\n"),
        (f"if x:\n    pytestmark = pytest.mark.skip\n{DEF}", f"if x:\n    pass\n{DEF}"),
    ],
)
def test_what_is_tried_is_the_edit_that_is_made(tmp_path, before, after, newline):
    path = tmp_path / "test_a.py"
    path.write_bytes((HEAD + before + "last = 1").replace("\n", newline).encode("utf-8-sig"))
    (skip,) = SourceSkips([]).in_file(path)
    written = edit(skip.module, [skip.lifting])[0]
    assert written.encode(skip.module.encoding) == (HEAD + after + "last = 1").replace("\n", newline).encode(
        "utf-8-sig"
    )
    tried = ast.parse(lifted(skip.module, [skip.lifting]))
    assert ast.dump(tried) == ast.dump(ast.parse(written))
    assert tried.body[-1].lineno == (HEAD + before).count("\n") + 1


def test_an_import_that_becomes_unused_is_named(project):
    head = "import unittest\nfrom x import (\n    skipIfRocm,\n    skipIfXpu,\n    never_used,\n)\n"
    text = f"@skipIfRocm\n@unittest.skip('x')\n@skipIfXpu\n{DEF}class T(unittest.TestCase): ..."
    _, _, found = scanned(project, text, head=head)
    assert edit(found[0].module, [skip.lifting for skip in found[:2]])[1] == [(3, "skipIfRocm")]


@pytest.mark.parametrize(
    "data", [b"def test_x(:\n", b"x = '\xe9'\n", b"\0", b"x = " + b"(" * 500], ids=range(4)
)
def test_a_file_that_does_not_parse_is_reported(tmp_path, data):
    (tmp_path / "test_a.py").write_bytes(data)
    skips = SourceSkips([])
    assert skips.in_file(tmp_path / "test_a.py") == []
    assert "its skips are not known" in skips.modules.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "fits"),
    [
        *((each, True) for each in ("skipIfRocm", "@skipif*", "rocm", "test_a.py:6", "f.py::T", "*")),
        *((each, False) for each in ("skip", "xpu", "test_a.py:60", "a.py:6", "f.py::U")),
    ],
)
def test_patterns_that_name_a_skip(project, pattern, fits):
    _, _, (skip,) = scanned(project, textwrap.dedent(f"\n\n@skipIfRocm\n{DEF}"))
    assert skip.matches(pattern, ["f.py::T::test_x"]) == fits


@pytest.mark.parametrize(
    "odd", ['x = """\nleft\n"""', "x = [\n1,\n]", "x = 1 + \\\n2", "x = 1\n# left\n    y = 2"]
)
def test_a_body_that_seems_to_end_early_hides_no_skip(project, odd):
    function = f"def test_x():\n    {odd}\n"
    text = f"{function}    pytest.skip('one')\n{function}@skipIfRocm\n{function}"
    _, _, found = scanned(project, text)
    lines = (HEAD + text).split("\n")
    assert [lines[skip.line - 1].strip() for skip in found] == ["pytest.skip('one')", "@skipIfRocm"]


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


def skipped_if(condition):
    return f"@pytest.mark.skipif({condition}, reason='x')\n{DEF}"


SUM = "+".join("1" * 2500)
DOUBLING = "A0 = f()\n" + "".join(f"A{n + 1} = {' or '.join([f'A{n}'] * 9)}\n" for n in range(12))
HUGE = {
    "sum": skipped_if(SUM),
    "attributes": skipped_if("a" + ".b" * 900),
    "elif": "if a: pass\n" + "elif a: pass\n" * 400 + "else:\n    pytestmark = pytest.mark.skip",
    "number": skipped_if("f(0x" + "f" * 5000 + ")"),
}
HUGE_CONDITIONS = {
    "string": skipped_if(repr(SUM)),
    "string for no parser": skipped_if(repr("not " * 20_000 + "a")),
    "names that multiply": DOUBLING + skipped_if("A12"),
    "names that nest": "A0 = f()\n"
    + "".join(f"A{n + 1} = {'not ' * 140} A{n}\n" for n in range(12))
    + skipped_if("A12"),
    "just within the limit": skipped_if("+".join("1" * 140)),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_file_that_is_too_deep_to_walk_is_reported(project, name):
    skips, _, found = scanned(project, HUGE[name])
    assert not found
    assert "test_a.py: its skips are not known" in skips.modules.warnings[0]


@pytest.mark.parametrize("name", HUGE_CONDITIONS)
def test_a_condition_that_is_too_large_is_unknown(project, name):
    _, _, (skip,) = scanned(project, HUGE_CONDITIONS[name])
    assert (where(skip), skip.platforms) == (UNKNOWN, [])


def test_a_test_is_inherited_through_any_number_of_classes(project):
    line = "".join(f"class C{n + 1}(C{n}): ...\n" for n in range(1100))
    project.write("bases.py", f"import unittest\nclass C0:\n    @unittest.skip('x')\n    {DEF}{line}")
    skips, path, _ = scanned(project, "import bases\nclass TestLast(bases.C1100): ...")
    assert list(skips.tests_under([(path, "f.py")]).values()) == [["f.py::TestLast::test_x"]]
