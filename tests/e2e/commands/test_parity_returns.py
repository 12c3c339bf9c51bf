"""`disttest parity` on tests that pass because they return early."""

import csv
from textwrap import indent

import pytest

from disttest.core.result import Rerun
from disttest.hardware.machine import Machine
from support.light_torch import with_light_torch
from support.reports import case, junit, passed, write_run

SOURCE = '''
    from torch.testing._internal.common_utils import TEST_WITH_ROCM
    from base import Base

    class TestA(Base):
        def test_at_once(self):
            """Checks a sum."""
            import os
            if TEST_WITH_ROCM:
                # Not yet.
                return
            check()

        def test_later(self):
            check()
            if TEST_WITH_ROCM:
                return
            check_more()

        def test_own_branch(self):
            if TEST_WITH_ROCM:
                self.assertTrue(check_otherwise())
                return
            check()

        def test_undecided(self):
            if TEST_WITH_ROCM and is_old():
                return
            check()

        def _test_shared(self):
            if TEST_WITH_ROCM:
                return
            check()

        def test_helper(self):
            self._test_shared()

        def test_plain(self):
            check()
'''
BASE = """
    import torch

    class Base:
        def test_inherited(self):
            if torch.version.hip:
                return
            check()
"""
NAMES = [
    f"test_{name}" for name in ("at_once", "later", "own_branch", "undecided", "helper", "plain", "inherited")
]
PLACES = {
    "test_at_once": "test/test_a.py:10",
    "test_later": "test/test_a.py:16",
    "test_helper": "test/test_a.py:32",
    "test_inherited": "test/base.py:6",
}


@pytest.fixture(scope="module")
def port(module_project):
    module_project.write("test/test_a.py", SOURCE)
    module_project.write("test/base.py", BASE)
    for name in ("cuda", "rocm", "nightly"):
        module_project.write(f"{name}.xml", junit(*map(case, NAMES)))
    module_project.write("no-files.xml", junit(*(case(name, classname="__main__.TestA") for name in NAMES)))
    results = [passed(f"test/test_a.py::TestA::{name}") for name in NAMES]
    write_run(module_project.path / "run", results, machine=Machine("rocm", gpus=8))
    return module_project


@pytest.mark.parametrize(
    "candidate", [["rocm.xml"], ["nightly.xml", "--machine", "mi300x8"], ["run"], ["rocm=no-files.xml"]]
)
def test_a_return_on_the_candidate_is_a_gap(port, candidate):
    report = port.json("parity", *candidate, "cuda.xml")
    (found,) = report["candidates"]
    assert {gap["id"].rpartition("::")[2]: gap["place"] for gap in found["gaps"]} == PLACES
    assert {(gap["status"], gap["cause"], gap["in_source"]) for gap in found["gaps"]} == {
        ("skipped", "unexplained", True)
    }
    assert (found["numerator"], found["denominator"], report["complete"]) == (3, 7, True)
    assert "1 passed test may have returned early, as at test/test_a.py:27" in report["warnings"][0]


@pytest.mark.parametrize(
    ("output_format", "text"),
    [
        ("csv", "test_at_once,,skipped,unexplained,yes"),
        ("audit", "test_a | test_at_once | (__main__.TestA)"),
        ("skiplist", "- test/test_a.py::TestA::test_at_once"),
        ("html", "returns at once"),
    ],
)
def test_formats_and_check_have_the_gap(port, output_format, text):
    done = port.disttest("parity", "rocm.xml", "cuda.xml", "--check", "--format", output_format, code=1)
    assert text in done.stdout
    assert "rocm has 4 unexplained gaps" in done.stderr


def test_a_reference_that_returns_at_once_proves_nothing(port):
    cuda, rocm = port.json("parity", "cuda.xml", "run", "rocm.xml")["candidates"]
    ahead = sorted(test.rpartition("::")[2] for test in cuda["ahead"])
    assert ahead == ["test_at_once", "test_helper", "test_inherited"]
    assert (cuda["numerator"], cuda["denominator"]) == (rocm["numerator"], rocm["denominator"]) == (4, 4)
    assert rocm["counts"]["neither"] == 3


# The body of a test, and its status on ROCm against CUDA and on CUDA against ROCm.
BODIES = [
    ("if ROCM: self.logger.info('no'); return\ncheck()", "skipped", "match"),
    ("if ROCM: dist.destroy_process_group(); return\ncheck()", "skipped", "match"),
    ("if ROCM: log_checker.assert_called_once(); return\ncheck()", "match", "match"),
    ("if ROCM: assert other(); return\ncheck()", "match", "match"),
    ("if ROCM:\n  with pytest.raises(OSError): check()\n  return\ncheck()", "match", "match"),
    ("if ROCM: self._test_sum(rtol=1); return\nself._test_sum()", "match", "match"),
    ("if ROCM: FileCheck().check('hip').run(code); return\ncheck()", "match", "match"),
    ("amd = ROCM\nif amd: return\ncheck()", "skipped", "ahead"),
    ("amd = ROCM\namd = other()\nif amd: return\ncheck()", "match", "match"),
    ("if ROCM: return True\ncheck()", "skipped", "ahead"),
    ("def can_test():\n  if ROCM: return False\n  return look()\ncheck(can_test())", "match", "match"),
    ("if not ROCM:\n  check()", "skipped", "ahead"),
    ("if ROCM:\n  print('no')\nelif big:\n  check()", "skipped", "ahead"),
    ("if ROCM: other()\nelse: check()", "match", "match"),
    ("check()\nif not ROCM: check()", "match", "match"),
    ("if self.rank == 0: check()", "match", "match"),
    ("try:\n  if ROCM: return\n  check()\nfinally: close()", "skipped", "match"),
    ("for size in sizes:\n  if ROCM: return\n  check()", "skipped", "match"),
    ("assert check()\nif ROCM: return\ncheck()", "skipped", "match"),
    ("logits.sum()\nif ROCM: return\ncheck()", "skipped", "match"),
    ("check()\nif ROCM: return", "match", "match"),
    ("with lock:\n  if ROCM: return\ncheck()", "skipped", "match"),
    ("if not ROCM: check()\nelse: return", "skipped", "ahead"),
    ("if not ROCM: return\ncheck()", "ahead", "skipped"),
    ("run_test()", "skipped", "ahead"),
    ("run_test()\ncheck()", "skipped", "match"),
    ("if not ROCM: run_test()\ncheck()", "match", "match"),
    ("for size in sizes: run_test()", "skipped", "match"),
    ("def test_part():\n  if ROCM: return\n  check()\ncheck(test_part)", "skipped", "match"),
    ("def hook():\n  if ROCM: return\n  check()\ncheck(hook)", "match", "match"),
    ("if self.rank != 0: return\ncheck()", "match", "match"),
    ("check('#', run_test)", "skipped", "match"),
    ("check()  # Unlike run_test.", "match", "match"),
    ('"""Unlike\nrun_test."""\ncheck()', "match", "match"),
]


def test_which_returns_make_a_gap(project):
    head = "from torch.testing._internal.common_utils import TEST_WITH_ROCM as ROCM\n"
    helper = "def run_test():\n  if ROCM: return\n  check()\n"
    tests = (f"  def test_{n}(self):\n{indent(body, '    ')}\n" for n, (body, *_) in enumerate(BODIES))
    project.write("test/test_a.py", f"{head}{helper}class TestA:\n{''.join(tests)}")
    for name in ("rocm", "cuda"):
        project.write(f"{name}.xml", junit(*(case(f"test_{n}") for n in range(len(BODIES)))))

    def statuses(*sides):
        rows = csv.DictReader(project.disttest("parity", *sides, "--format", "csv").stdout.splitlines())
        return {row["name"]: row["status"] for row in rows}

    rocm, cuda = statuses("rocm.xml", "cuda.xml"), statuses("cuda.xml", "rocm.xml")
    assert [(body, rocm[f"test_{n}"], cuda[f"test_{n}"]) for n, (body, *_) in enumerate(BODIES)] == BODIES


def test_a_run_that_was_started_in_another_folder(project):
    folder = project.write("deep/down/test_a.py", SOURCE).parent
    results = [passed("test_a.py::TestA::test_at_once")]
    for name in ("rocm", "cuda"):
        facts = {"machine": Machine(name, gpus=2), "directory": str(folder), "reruns": (Rerun("paths"),)}
        write_run(project.path / name, results, **facts)
    assert "deep/down/test_a.py:10" in project.disttest("parity", "rocm", "cuda", "--check", code=1).stdout


@with_light_torch
def test_a_run_notes_its_early_returns_in_the_history(project):
    head = "import sys\ndef test_y(): pass\ndef test_x():\n"
    project.write("test_a.py", f"{head}  if sys.platform == 'linux': return\n  assert False\n")
    project.disttest("run", "test_a.py", "--out", "night")
    (run,) = project.json("history", "runs")["runs"]
    project.write("test_a.py", f"{head}  assert True\n")
    project.disttest("history", "add", "ref=night")
    assert project.json("history", "parity", run["label"], "ref")["points"][0]["parity"] == 50


def test_check_needs_the_platform_to_tell(port):
    done = port.disttest("parity", "nightly.xml", "cuda.xml", "--check", code=1)
    assert "5 passed tests may have returned early" in done.stderr
    assert "give --machine nightly=NAME" in done.stderr
    port.disttest("parity", "xpu=nightly.xml", "cuda.xml", "--check")


INHERITING = """
    from base import Base, Middle

    class TestA(Middle):
        def test_super(self):
            super().test_super()

        def test_named_super(self):
            return super(TestA, self).test_named_super()

        def test_by_class(self):
            Base.test_by_class(self)

        def test_and_more(self):
            super().test_and_more()
            check_more()

        def test_replaced(self):
            check()

        def test_own_way(self):
            import torch
            if torch.version.hip:
                check_otherwise()
            else:
                super().test_own_way()

        def test_delegating(self):
            self.run_all()
"""


def test_a_return_is_followed_into_base_classes(project):
    methods = [
        f"test_{name}" for name in ("super", "named_super", "by_class", "and_more", "replaced", "own_way")
    ]
    returning = "  def {}(self):\n    if torch.version.hip: return\n    check()\n"
    base = "".join(map(returning.format, [*methods, "run_all"]))
    middle = "class Middle(Base):\n  def test_super(self):\n    super().test_super()\n"
    project.write("test/base.py", f"import torch\nclass Base:\n{base}{middle}")
    project.write("test/test_a.py", INHERITING)
    for name in ("rocm", "cuda"):
        project.write(f"{name}.xml", junit(*map(case, [*methods, "test_delegating"])))

    (rocm,) = project.json("parity", "rocm.xml", "cuda.xml", "--check", code=1)["candidates"]
    assert {gap["id"].rpartition("::")[2]: (gap["place"], gap["reason"][:13]) for gap in rocm["gaps"]} == {
        "test_super": ("test/base.py:4", "returns at on"),
        "test_named_super": ("test/base.py:7", "returns at on"),
        "test_by_class": ("test/base.py:10", "returns at on"),
        "test_and_more": ("test/base.py:13", "returns early"),
        "test_delegating": ("test/base.py:22", "returns at on"),
    }


@pytest.mark.parametrize(
    ("condition", "candidate", "is_gap"),
    [
        ("not TEST_CUDA", Machine("xpu", gpus=2), True),
        ("not TEST_CUDA", Machine("rocm", gpus=2), False),
        ("not torch.cuda.is_available()", Machine("cpu"), True),
        ("torch.cuda.device_count() < 2", Machine("rocm", gpus=1), True),
        ("torch.cuda.device_count() < 2", Machine("rocm", gpus=2), False),
        ("not TEST_WITH_SLOW", Machine("rocm", gpus=2), False),
    ],
)
def test_a_return_under_any_condition_on_the_machine(project, condition, candidate, is_gap):
    head = "import torch\nfrom torch.testing._internal.common_utils import TEST_CUDA, TEST_WITH_SLOW\n"
    project.write("test_a.py", f"{head}def test_x():\n  if {condition}:\n    return\n  check()\n")
    for name, machine in (("here", candidate), ("there", Machine("cuda", gpus=8))):
        write_run(project.path / name, [passed("test_a.py::test_x")], machine=machine)
    report = project.json("parity", "here", "there", "--check", code=int(is_gap))
    (found,) = report["candidates"]
    assert ([gap["place"] for gap in found["gaps"]], found["denominator"]) == (["test_a.py:5"] * is_gap, 1)
    assert not report["warnings"]
    # It is no skip, so that nothing would lift or remove it.
    assert "test_a.py:5" not in project.disttest("skip", "list", "test_a.py").stdout


def test_super_follows_the_order_of_a_diamond(project):
    project.write(
        "test_a.py",
        """
        import torch

        class Root:
            def test_x(self):
                check()

        class Left(Root):
            def test_x(self):
                super().test_x()

        class Right(Root):
            def test_x(self):
                if torch.version.hip:
                    return
                super().test_x()

        class TestA(Left, Right):
            pass
        """,
    )
    project.write("r.xml", junit(case("test_x")))
    (rocm,) = project.json("parity", "rocm=r.xml", "cuda=r.xml")["candidates"]
    assert [gap["place"] for gap in rocm["gaps"]] == ["test_a.py:14"]
