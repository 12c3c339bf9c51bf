"""`skip list` and `unskip --source` with real runs."""

import csv
import json
import os
import subprocess

import pytest

from disttest.track.read.load import load_run
from support.light_torch import light_torch, with_light_torch
from support.reports import case, junit

HELPERS = """
    import os, unittest

    def skipIfRocm(test):
        return unittest.skipIf(os.environ.get("PYTORCH_TEST_WITH_ROCM"), "skipIfRocm: not yet")(test)

    class Mixin:
        @unittest.skip("in a helper module")
        def test_inherited(self): ...
"""
TESTS = """\
# Owner(s): ["oncall: ring"]
import multiprocessing, os, subprocess, sys, unittest
import pytest
from helpers import Mixin, skipIfRocm

IS_CURSED = os.getpid() > 0
IS_BLESSED = os.getpid() > 2**40

def is_still_skipped():
    sys.exit(hasattr(TestRing.test_everywhere, "__unittest_skip__"))

class TestRing(Mixin, unittest.TestCase):
    @unittest.skip("https://example.org/1")
    def test_everywhere(self):
        child = multiprocessing.get_context("spawn").Process(target=is_still_skipped)
        child.start()
        child.join()
        assert child.exitcode == 0
        code = "import test_ring; test_ring.is_still_skipped()"
        subprocess.run([sys.executable, "-c", code], cwd=os.path.dirname(__file__), check=True)

    @unittest.skip("wrong sum")
    def test_broken(self):
        total = 1 + 1
        assert total == 3

    @skipIfRocm
    def test_rocm(self): ...

    @unittest.skip("hangs")
    @unittest.skipIf(not hasattr(os, "fabric"), "needs a fabric")
    def test_with_a_need(self): ...

    @unittest.skipIf(IS_CURSED, "cursed")
    def test_cursed(self): ...

    @unittest.skipIf(IS_BLESSED, "blessed")
    def test_blessed(self): ...

@pytest.mark.parametrize("n", [2, pytest.param(1, marks=pytest.mark.xfail(strict=True))])
def test_case(n):
    assert n
"""


def make(project):
    project.write("helpers.py", HELPERS)
    project.write("conftest.py", "")
    project.write("suites/ring.yaml", "root: ..\ntests: [test_ring.py]")
    project.write("test_ring.py", TESTS)
    return {"PYTORCH_TEST_WITH_ROCM": "1", "PYTHONDONTWRITEBYTECODE": ""}


def by_test(report):
    return {entry["test"].rpartition("::")[2]: entry for entry in report["entries"]}


@pytest.fixture(scope="module")
def written(module_project):
    env = make(module_project) | light_torch(module_project)
    return module_project.json("unskip", "--source", "--write", env=env)


def test_every_skip_has_its_verdict(written):
    entries = by_test(written)
    assert {name: (entry["verdict"], entry["removed"]) for name, entry in entries.items()} == {
        "test_everywhere": ("fixed", True),
        "test_broken": ("failing", False),
        "test_rocm": ("fixed", False),
        "test_with_a_need": ("unchecked", False),
        "test_cursed": ("fixed", False),
        "test_blessed": ("unchecked", False),
        "test_case[1]": ("fixed", True),
        "test_inherited": ("fixed", True),
    }
    assert entries["test_everywhere"]["detail"] == "passed 3 of 3, 1 cold"
    assert (entries["test_rocm"]["place"], entries["test_rocm"]["owner"]) == (
        "test_ring.py:27",
        "oncall: ring",
    )
    assert "no evidence from a machine with TEST_WITH_ROCM" in entries["test_rocm"]["kept_because"]
    assert "assert 2 == 3" in entries["test_broken"]["detail"]
    assert "needs a fabric" in entries["test_with_a_need"]["detail"]


def test_write_takes_out_only_those_skips(written, module_project):
    expected = TESTS.replace('    @unittest.skip("https://example.org/1")\n', "")
    expected = expected.replace(", marks=pytest.mark.xfail(strict=True)", "")
    assert (module_project.path / "test_ring.py").read_text() == expected
    assert "in a helper module" not in (module_project.path / "helpers.py").read_text()


def test_lifted_code_is_never_cached(written, module_project):
    cached = {path.name.partition(".")[0] for path in module_project.path.glob("__pycache__/*.pyc")}
    assert cached == {"conftest"}


@with_light_torch
def test_a_run_with_lifted_skips_is_evidence(project):
    env = make(project)
    project.write(
        "test_ring.py",
        """
        import unittest
        from helpers import skipIfRocm

        class Template:
            @skipIfRocm
            def test_rocm(self): ...
            @unittest.skip("stays")
            def test_other(self): ...
            def test_plain(self): ...

        Made = type("Made", (Template, unittest.TestCase), {})
        """,
    )
    project.write("suites/ring.yaml", "root: ..\ntests: [test_ring.py]\nenv: {PYTHONPATH: '{root}'}")
    assert (
        "did you mean 'skipIfRocm'"
        in project.disttest("run", "--suite", "ring", "--lift", "skipIfRcom", code=2).stderr
    )
    project.disttest("run", "--suite", "ring", "--lift", "rocm", "--out", "out", env=env)
    results = {each.id.rpartition("::")[2]: each for each in load_run(project.path / "out/junit.xml").results}
    assert {name: (each.outcome, len(each.attempts), len(each.lifted)) for name, each in results.items()} == {
        "test_rocm": ("passed", 3, 1),
        "test_other": ("skipped", 1, 0),
        "test_plain": ("passed", 1, 0),
    }
    entries = by_test(project.json("unskip", "--source", "--from", "out/junit.xml", env=light_torch(project)))
    assert {name: (each["verdict"], each["removable"]) for name, each in entries.items()} == {
        "test_rocm": ("fixed", False),
        "test_other": ("unchecked", False),
    }


def test_an_installed_package_gets_a_patch(project):
    helper = project.write("site-packages/theirs/testing.py", HELPERS)
    project.write("test_a.py", "from theirs.testing import Mixin\nclass TestA(Mixin): ...")
    path = os.pathsep.join((light_torch(project)["PYTHONPATH"], str(helper.parents[1])))
    before = helper.read_text()
    report = project.json(
        "unskip", "--source", "--write", "--repeat", "1", "test_a.py", env={"PYTHONPATH": path}
    )
    assert [(entry["verdict"], entry["removed"]) for entry in report["entries"]] == [("fixed", False)]
    assert helper.read_text() == before
    subprocess.run(["git", "apply"], input=report["diff"], text=True, cwd=helper.parents[1], check=True)
    assert helper.read_text() == before.replace('    @unittest.skip("in a helper module")\n', "")


def test_a_file_that_is_not_collected_holds_back_only_the_skips_that_it_may_import(project):
    for name in ("broken", "hidden", "outside", "free"):
        project.write(f"tests/test_{name}.py", "import pytest\n@pytest.mark.skip\ndef test_x(): ...")
    project.write("pytest.ini", "[pytest]\ntestpaths = tests more")
    project.write("more/helper.py", "from test_broken import (\n    test_x,\n)")
    project.write("more/test_a.py", "import no_such_module, helper")
    project.write("more/test_b.py", "import test_hidden")
    project.write("more/conftest.py", "collect_ignore = ['test_b.py']")
    project.write("manual/test_c.py", "import test_outside\nopen('imported', 'w')")
    project.write("tests/test_typo.py", "import pytest\n@pytest.mark.skip\ndef test_x():\n    1 +\n")
    report = project.json("unskip", "--source", "--repeat", "1", "tests", env=light_torch(project))
    assert {entry["file"]: entry["detail"].partition(": ")[0] for entry in report["entries"]} == {
        "tests/test_broken.py": "more/test_a.py failed to import",
        "tests/test_hidden.py": "pytest's configuration leaves more/test_b.py out",
        "tests/test_outside.py": "pytest's configuration leaves manual/test_c.py out",
        "tests/test_typo.py": "tests/test_typo.py failed to import",
        "tests/test_free.py": "passed 1 of 1, 1 cold",
    }
    assert not (project.path / "imported").exists()


def test_a_file_that_imports_by_a_computed_name_says_so(project):
    project.write("test_a.py", "import pytest\n@pytest.mark.skip\ndef test_x(): ...")
    project.write("test_b.py", "import no_such_module\n__import__(no_such_module.name)")
    (entry,) = project.json("unskip", "--source", ".", env=light_torch(project))["entries"]
    assert "it imports by a computed name, and test_b.py failed to import" in entry["detail"]


def test_a_skip_stays_if_a_test_around_it_fails_without_it(project):
    project.write("suites/a.yaml", "root: ..\ntests: [test_a.py]")
    project.write(
        "test_a.py",
        """
        import unittest
        SEEN = []
        def test_first(): SEEN.append(1)
        @unittest.skip("state")
        def test_second(): assert not SEEN
        def test_red_anyway(): assert False

        class TestA(unittest.TestCase):
            def setUp(self): self.mode = getattr(self, "MODE", "test")
            @unittest.skip("mended")
            def test_fixed(self): ...
            @unittest.skip("called")
            def test_login(self): ...
            @unittest.skip("called by an expected failure")
            def test_logout(self): ...
        """,
    )
    project.write(
        "test_in_no_suite.py",
        """
        import pytest, test_a
        @pytest.fixture
        def session(): test_a.TestA().test_login()
        def test_upload(session): assert 1 == 2
        @pytest.fixture
        def no_session(): test_a.TestA().test_logout()
        @pytest.mark.xfail(strict=True)
        def test_refused(no_session): ...
        """,
    )
    env = light_torch(project) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    entries = by_test(project.json("unskip", "--source", "--write", "--repeat", "1", env=env))
    assert {
        name: (each["removed"], each["detail"].partition(" of ")[0]) for name, each in entries.items()
    } == {
        "test_second": (False, "without it, test_a.py::test_second"),
        "test_fixed": (True, "passed 1"),
        "test_login": (False, "without it, test_in_no_suite.py::test_upload"),
        "test_logout": (False, "without it, test_in_no_suite.py::test_refused"),
    }


def test_reports_remove_a_skip_only_if_they_show_that_its_neighbours_do_not_need_it(project):
    project.write("suites/a.yaml", "root: ..\ntests: [test_a.py, test_b.py]")
    called = "import unittest\nclass TestA:\n    @unittest.skip('x')\n    def test_login(self): ..."
    project.write("test_a.py", called)
    project.write(
        "test_in_no_suite.py",
        """
        import pytest, test_a
        @pytest.fixture
        def session(): test_a.TestA().test_login()
        def test_upload(session): assert 1 == 2
        """,
    )
    project.write(
        "test_b.py",
        """
        import unittest
        @unittest.skip("mended")
        def test_fixed(): ...
        @unittest.skip("still needed")
        def test_broken(): assert False
        def test_plain(): ...
        """,
    )
    env = light_torch(project) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def judged(*reports):
        entries = by_test(project.json("unskip", "--source", "--write", "--from", *reports, env=env))
        return {name: each["removed"] or each["to_run"] or each["detail"] for name, each in entries.items()}

    few = ("--suite", "a", "--lift", "*", "--only-listed", "-j", 1)
    project.disttest("run", *few, "--out", "few", env=env, code=1)
    found = judged("few")
    assert found["test_fixed"] == "disttest run -j 1 --lift test_b.py:2 --suite=a"
    assert found["test_login"] == "disttest run -j 1 --lift test_a.py:3 test_a.py test_in_no_suite.py"

    project.disttest(*found["test_login"].split()[1:], "--out", "rest", env=env, code=1)
    project.disttest(*found["test_fixed"].split()[1:], "--out", "whole", env=env)
    found = judged("few", "rest", "whole")
    assert found["test_login"].startswith("without it, test_in_no_suite.py::test_upload fails")
    assert (found["test_fixed"], found["test_broken"][:6]) == (True, "failed")
    assert "@unittest.skip('x')" in (project.path / "test_a.py").read_text()


@pytest.mark.parametrize(
    ("between", "flags"),
    [
        ("", ("-j", 2)),
        ("", ("-j", 1, "--isolation", "test")),
        ("@unittest.skip('stays')\ndef test_cleans(): STATE.clear(); assert False", ("-j", 1)),
    ],
)
def test_a_run_that_hides_what_a_test_leaves_behind_removes_no_skip(project, between, flags):
    spoils = "import unittest\nSTATE = []\n@unittest.skip('x')\ndef test_spoils(): STATE.append(1)"
    project.write("test_a.py", text := f"{spoils}\n{between}\ndef test_later(): assert not STATE\n")
    env = light_torch(project) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.write("suites/a.yaml", "root: ..\ntests: [test_a.py]")
    project.start("run", "--suite", "a", "--lift", "*", *flags, "--out", "out", env=env).communicate()
    entries = by_test(project.json("unskip", "--source", "--write", "--from", "out", env=env))
    assert entries["test_spoils"]["verdict"] == "unchecked"
    assert (project.path / "test_a.py").read_text() == text


def test_list_plan_and_parity_point_at_the_line(project):
    env = {**make(project), **light_torch(project)}
    listed = project.json("skip", "list", "--machine", "mi300x8", "--match", "rocm")["skips"]
    assert [(each["file"], each["line"], each["applies"], each["tests"]) for each in listed] == [
        ("test_ring.py", 27, True, ["test_ring.py::TestRing::test_rocm"])
    ]
    rows = list(csv.DictReader(project.disttest("skip", "list", "--format", "csv").stdout.splitlines()))
    assert (len(rows), rows[0]["issue"]) == (9, "https://example.org/1")

    lines = project.disttest("list", "--suite", "ring", "--machine", "mi300x8", "-k", "rocm", env=env).stdout
    assert "skip   test_ring.py::TestRing::test_rocm  @skipIfRocm" in lines
    assert "[test_ring.py:27]" in lines
    plan = project.json("plan", "--machine", "mi300x8", "--machine", "h100x8", env=env)
    (rocm,) = (test for test in plan["tests"] if test["id"].endswith("test_rocm"))
    assert "test_ring.py:27" in json.dumps(rocm)
    assert rocm["routed"] == "h100x8"

    project.write(
        "test_a.py",
        "from helpers import skipIfRocm\nclass TestA:\n    @skipIfRocm\n    def test_x(self): ...",
    )
    project.write("rocm.xml", junit(case("test_x", "skipped", "skipIfRocm: not yet")))
    project.write("cuda.xml", junit(case("test_x")))
    (gap,) = project.json("parity", "rocm.xml", "cuda.xml")["candidates"][0]["gaps"]
    assert (gap["place"], gap["in_source"]) == ("test_a.py:3", True)


def test_a_test_does_not_stand_in_for_one_with_its_id_under_another_root(project):
    project.write(
        "testing.py", "import unittest\nclass Mixin:\n    @unittest.skip('x')\n    def test_own(self): ..."
    )
    project.write("a/test_x.py", "import testing\nclass TestA(testing.Mixin): ...\ndef test_near(): ...")
    project.write(
        "b/test_x.py",
        """
        import pytest, testing
        @pytest.fixture
        def session(): testing.Mixin().test_own()
        def test_near(session): assert False
        """,
    )
    project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = --import-mode=importlib")
    for name in "ab":
        project.write(f"suites/{name}.yaml", f"root: ../{name}")
    env = light_torch(project) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.disttest("run", "--suite", "a", "--lift", "*", "-j", 1, "--out", "out", env=env)
    (entry,) = project.json("unskip", "--source", "--write", "--from", "out/junit.xml", env=env)["entries"]
    assert (entry["removed"], entry["tests"][0]["verdict"]) == (False, "fixed")
    assert entry["detail"].startswith("test_x.py::test_near may need it")


GPU_ONLY = """\
import os, sys
from unittest import TestCase, skip
open("imported", "w").close()
if not os.environ.get("HAVE_GPU"):
    sys.exit(0)
class Base(TestCase):
    @skip("mended")
    def test_x(self): ...
"""


def test_a_file_that_needs_a_gpu_is_judged_without_an_import(project):
    project.write("suites/a.yaml", "root: ../tests")
    path, *_ = [project.write(f"tests/test_{name}.py", GPU_ONLY) for name in "abcd"]
    # No syntax tree shows such a test.
    derived = "import test_{0}\nMade = type('Made', (test_{0}.Base,), {{}})".format
    project.write("tests/test_of_b.py", derived("b"))
    env = light_torch(project) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    words = ("--suite", "a", "--lift", "skip", "-k", "Base", "--out", "out")
    project.disttest("run", *words, env=env | {"HAVE_GPU": "1"})
    (project.path / "imported").unlink()
    project.write("tests/test_of_c.py", derived("c"))

    tests = ("tests/test_a.py::Base", "tests/test_b.py", "tests/test_c.py")
    words = ("--source", "--write", "--match", "skip", "--from", "out/junit.xml", *tests)
    a, b, c = sorted(project.json("unskip", *words, env=env)["entries"], key=lambda entry: entry["file"])
    assert not (project.path / "imported").exists()
    assert [each["removed"] for each in (a, b, c)] == [True, False, False]
    assert path.read_text() == GPU_ONLY.replace('    @skip("mended")\n', "").replace(", skip", "")
    assert "test_of_b.py::Made::test_x: no report has an execution" in b["detail"]
    assert b["detail"].endswith("run it with --suite a")
    assert "recorded its tests for this text of tests/test_c.py" in c["detail"]


def test_match_chooses_the_skips_and_none_goes_if_a_neighbour_then_skips_itself(project):
    """The file is given by its path, and imports only in its suite."""
    project.write("suites/a.yaml", "root: ../tests\nenv: {IN_SUITE: '1'}")
    project.write(
        "tests/test_a.py",
        """
        import os, pytest
        USED = os.environ["IN_SUITE"] and []
        @pytest.mark.skip
        def test_first(): USED.append(1)
        @pytest.mark.skip
        def test_other(): ...
        def test_later():
            if USED: pytest.skip("the device is in use")
        """,
    )
    project.write("test_far.py", "open('imported', 'w').close()")
    project.write("far/conftest.py", "open('imported', 'w').close()")
    env = light_torch(project) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    words = ("--source", "--write", "--repeat", "1", "--match", "*::test_first", "tests/test_a.py")
    (entry,) = project.json("unskip", *words, env=env)["entries"]
    assert entry["detail"].endswith("test_later of suite a skips itself: the device is in use")
    assert not (entry["removed"] or (project.path / "imported").exists())
