"""An entry covers a test however that is named, and every reader of skiplists agrees."""

import json
import re

import pytest

from disttest.cli.main import cli
from disttest.core.project import find_project
from disttest.core.skiplists import SkipIndex, listings_in, load_skiplist
from support.light_torch import with_light_torch
from support.project import Project

pytestmark = with_light_torch
TESTS = "def test_a(): ...\ndef test_b(): assert 0\n"


def skiplist(project, *patterns):
    entries = "".join(f"  - {{reason: r{at}, tests: ['{each}']}}\n" for at, each in enumerate(patterns))
    return project.write("skiplists/known-failures.yaml", f"entries:\n{entries}")


def listed(project):
    return [
        each.pattern
        for _, each in listings_in([load_skiplist(project.path / "skiplists/known-failures.yaml")])
    ]


def inside(project, folder):
    return Project(project.path / folder)


@pytest.fixture
def in_process(monkeypatch, capsys):
    """Runs a command that starts no worker, and returns what it printed."""

    def run(project, *arguments):
        monkeypatch.chdir(project.path)
        capsys.readouterr()
        assert not cli.main(list(arguments), standalone_mode=False)
        return capsys.readouterr()

    return run


@pytest.fixture
def checkout(project):
    """It has no suites, and two files of one name."""
    project.write("test/run_test.py", "")
    project.write("test/test_nn.py", TESTS)
    project.write("test/distributed/nn/test_nn.py", TESTS)
    project.write("pytest.ini", "[pytest]\naddopts = --import-mode=importlib")
    return project


def test_a_path_from_a_checkouts_test_folder_applies_to_paths_from_the_top(checkout):
    skiplist(checkout, "distributed/nn/test_nn.py::test_b", "test_nn.py::test_a")
    index = SkipIndex(find_project(checkout.path).skiplists((), ()))
    files = ("test/distributed/nn/test_nn.py", "test/test_nn.py")
    ids = {f"{file}::test_{name}": checkout.path / file for file in files for name in "ab"}
    covered = [each for each in ids if index.all(each, ids[each])]
    assert covered == ["test/distributed/nn/test_nn.py::test_b", "test/test_nn.py::test_a"]


def test_unskip_of_a_part_keeps_the_entries_that_the_rest_may_need(project):
    project.write("tests/a/test_x.py", "def test_a(): ...")
    project.write("tests/b/test_y.py", "def test_a(): assert 0\ndef test_b(): assert 0")
    skiplist(project, "tests/a", "tests", "*::test_a", "*::test_b")
    entries = project.json("unskip", "tests/a", "--repeat", "1", "--write")["entries"]
    assert listed(project) == ["tests", "*::test_a", "*::test_b"]
    assert {each["detail"] for each in entries if not each["removed"]} == {
        "tests/b/test_y.py was not selected"
    }


def test_a_project_of_only_skiplists_is_found_from_below_and_doubts_are_told(project, in_process):
    project.write("tests/test_x.py", TESTS + "def test_c(): ...")
    skiplist(project, "tests/test_x.py::test_b", "test_x.py::test_a", "tests/test_x.py::test_c@backend=nccl")
    output = inside(project, "tests").disttest("run", "test_x.py")
    text = " ".join((output.stdout + output.stderr).split())
    assert "1 passed, 2 skipped" in text
    assert "yaml:3: test_x.py::test_a applies only from this folder; call its file tests/test_x.py" in text
    assert "yaml:4: tests/test_x.py::test_c@backend=nccl does not apply" in text

    (warning,) = json.loads(in_process(project, "check", "--no-collect", "--format", "json").out)["warnings"]
    assert "yaml:3: test_x.py::test_a matches no test: its path starts in tests" in warning
    assert "write tests/test_x.py::test_a" in warning


def test_unskip_judges_an_entry_under_any_name_and_never_by_a_namesake(checkout):
    checkout.write("suites/s.yaml", "root: ../test")
    expected = {
        "test/distributed/nn/test_nn.py::test_a": "fixed",
        "distributed/nn/test_nn.py::test_b": "failing",
        "test/distributed/nn/test_nn.py::test_bb": "stale",
        "test/test_gone.py": "stale",
        "test_nn.py::test_a": "unchecked",
        "nn/test_nn.py::test_b": "unchecked",
    }
    skiplist(checkout, *expected)
    below = inside(checkout, "test/distributed/nn")
    below.disttest("run", "test_nn.py", "--only-listed", "--out", "out", code=1)
    entries = checkout.json("unskip", "--from", below.path / "out/junit.xml", "--write")["entries"]
    assert {each["test"]: each["verdict"] for each in entries} == expected
    assert listed(checkout) == [each for each in expected if expected[each] not in ("fixed", "stale")]


def test_entries_are_written_to_apply_from_anywhere_and_explain_gaps(checkout, in_process):
    below = inside(checkout, "test/distributed/nn")
    below.disttest("run", "test_nn.py", "--out", "ours", code=1)
    case = '<testcase classname="test_nn" name="test_b" file="test_nn.py"/>'
    below.write("theirs.xml", f"<testsuite>{case}</testsuite>")
    reports, whole = ("ours/junit.xml", "theirs.xml"), "test/distributed/nn/test_nn.py"
    assert f"- {whole}::test_b" in in_process(below, "parity", *reports, "--format", "skiplist").out

    skiplist(checkout, "test_nn.py::test_b")
    in_process(below, "skip", "add", "--last-failed", "--reason", "ours")
    in_process(below, "skip", "add", "test_nn.py::test_a", "../nn/", "test_n*.py::t", "*::u", "--reason", "r")
    starred = "test/distributed/nn/test_n*.py::t"
    assert listed(checkout)[1:] == [
        f"{whole}::test_b",
        f"{whole}::test_a",
        "test/distributed/nn/",
        starred,
        "*::u",
    ]
    notes = "{tests: [distributed/nn], note: its own}, {tests: [test_nn.py::test_b], note: a namesake's}"
    checkout.write("configs/gaps.yaml", f"gaps: [{notes}]")
    gaps = in_process(below, "parity", *reports, "--format", "csv").out
    assert re.search(r"test_b,.*,explained,.*known-failures.yaml:3", gaps)
    assert ",its own," in gaps


def test_an_imported_name_may_start_at_any_root(project):
    project.write("suites/s.yaml", "root: ../tests")
    project.write("tests/test_x.py", TESTS)
    project.write("old.txt", "tests/test_x.py::test_a\ntest_x.py::test_b\ntests/test_x.py::test_c\n")
    warnings = project.disttest("skip", "import", "old.txt", "--suite", "s").stderr
    assert re.findall(r"(\S+) matches no test", warnings) == ["tests/test_x.py::test_c"]


def test_init_keeps_the_root_that_entries_start_at(project):
    manifest = project.write("suites/s.yaml", "root: ../tests")
    project.write("tests/deep/test_x.py", TESTS)
    skiplist(project, "deep/test_x.py")
    arguments = ("init", "tests/deep", "--name", "s", "--force")
    assert "deep/test_x.py would stop applying" in project.disttest(*arguments, code=2).stderr
    assert manifest.read_text() == "root: ../tests"
    skiplist(project, "tests/deep/test_x.py::test_b")
    project.disttest(*arguments)
    assert "root: ../tests/deep" in manifest.read_text()
