"""`disttest unskip` with real runs."""

import json
import os
import subprocess

import pytest

from support.light_torch import light_torch, with_light_torch

TESTS = """
    import os
    from pathlib import Path

    import pytest

    def count(name):
        with (Path(os.environ["COUNTS"]) / name).open("a") as file:
            file.write("x")
            return file.tell()

    def test_mended():
        count("mended")

    def test_broken():
        assert not count("broken"), "still [red]broken"

    def test_sometimes():
        assert count("sometimes") < 3

    def test_shy():
        count("shy")
        pytest.skip("needs a fabric")

    def test_for_rocm():
        count("for_rocm")

    def test_all_reduce_sum():
        count("unlisted")

    class TestMixed:
        def test_good(self):
            count("good")

        def test_bad(self):
            assert False
"""
SKIPLIST = """\
# Reviewed every week.
entries:
  - reason: Old troubles
    owner: networking
    tests:
      - test_a.py::test_mended  # hung once
      - test_a.py::test_broken
      - test_a.py::test_sometimes
      - test_a.py::test_shy
      - test_a.py::test_allreduce_sum
      - test_a.py::TestMixed::*
      - test_a.py::test_copy_cuda_float32
      - test_import.py::test_x
      - test_other.py::test_x

  - reason: ROCm | only
    when: {platform: rocm}
    expires: 2020-01-01
    tests: [test_a.py::test_for_rocm, test_a.py::test_hidden, test_deleted.py::test_x]

  - reason: Ancient
    when: {torch: "<2.0"}
    tests: [test_a.py::test_ancient]
"""


def make(project, skiplist):
    project.write("tests/test_a.py", TESTS)
    project.write("tests/test_import.py", "import no_such_module")
    project.write("tests/test_other.py", "def test_x(): pass")
    project.write("suites/main.yaml", "root: ../tests\ntests: [test_a.py, test_import.py]")
    project.write("suites/other.yaml", "root: ../tests\ntests: [test_other.py]")
    (project.path / "counts").mkdir()
    # No GPU, whatever the machine has.
    env = {"COUNTS": str(project.path / "counts"), "CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    return project.write("skiplists/old.yaml", skiplist), env


def verdicts(report):
    return {entry["test"]: entry["verdict"] for entry in report["entries"]}


@pytest.fixture(scope="module")
def written(module_project):
    """One `unskip --write` on a list saved on Windows, and committed long ago."""
    path, env = make(module_project, "")
    path.write_bytes(SKIPLIST.replace("\n", "\r\n").encode("utf-8-sig"))
    identity = ("-c", "user.name=x", "-c", "user.email=x@example.org", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "skiplists"], ["commit", "-m", "x", "--date", "2022-03-01T12:00Z"]):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        subprocess.run(["git", *identity, *arguments], cwd=module_project.path, env=clean, check=True)
    return module_project.json("unskip", "--suite", "main", "--write", env=env)


def test_every_listed_test_has_its_verdict(written):
    assert verdicts(written) == {
        "test_a.py::test_mended": "fixed",
        "test_a.py::test_broken": "failing",
        "test_a.py::test_sometimes": "flaky",
        "test_a.py::test_shy": "unchecked",
        "test_a.py::test_allreduce_sum": "stale",
        "test_a.py::TestMixed::*": "failing",
        "test_a.py::test_copy_cuda_float32": "unchecked",
        "test_import.py::test_x": "unchecked",
        "test_other.py::test_x": "unchecked",
        "test_a.py::test_for_rocm": "unchecked",
        "test_a.py::test_hidden": "stale",
        "test_deleted.py::test_x": "stale",
        "test_a.py::test_ancient": "unchecked",
    }
    assert written["counts"]["expired"] == 3


def test_verdicts_come_with_their_grounds(written):
    entries = {entry["test"]: entry for entry in written["entries"]}
    assert entries["test_a.py::test_mended"]["detail"] == "passed 3 of 3, 1 cold"
    assert entries["test_a.py::test_mended"]["since"] == "2022-03-01"
    assert "needs a fabric" in entries["test_a.py::test_shy"]["detail"]
    assert "no_such_module" in entries["test_import.py::test_x"]["detail"]
    assert "suite other was not selected" in entries["test_other.py::test_x"]["detail"]
    assert "platform rocm" in entries["test_a.py::test_hidden"]["kept_because"]
    assert entries["test_a.py::test_allreduce_sum"]["suggestion"] == "test_a.py::test_all_reduce_sum"


def test_reruns_stop_once_the_verdict_is_settled(written, module_project):
    counts = {path.name: len(path.read_text()) for path in (module_project.path / "counts").iterdir()}
    assert counts == {"mended": 3, "broken": 2, "sometimes": 3, "shy": 1, "good": 1}


def test_write_removes_only_what_the_evidence_covers(written, module_project):
    expected = SKIPLIST
    for cut in (
        "      - test_a.py::test_mended  # hung once\n",
        "      - test_a.py::test_allreduce_sum\n",
        ", test_deleted.py::test_x",
    ):
        expected = expected.replace(cut, "")
    saved = (module_project.path / "skiplists/old.yaml").read_bytes()
    assert saved == expected.replace("\n", "\r\n").encode("utf-8-sig")
    assert "\n-      - test_a.py::test_mended  # hung once\r\n" in written["diff"]
    assert sum(entry["removed"] for entry in written["entries"]) == 3


@with_light_torch
def test_a_nightly_run_is_evidence(project):
    tests = "[test_a.py::test_mended, test_a.py::test_broken]"
    path, env = make(project, f"entries:\n- {{reason: r, when: {{platform: cpu}}, tests: {tests}}}\n")
    before = path.read_bytes()
    nightly = ("--only-listed", "--cold", "--repeat", "2", "--out", "nightly")
    project.disttest("run", "--suite", "main", *nightly, env=env, code=1)

    report = project.json(
        "unskip", "--check", "--repeat", "2", "--from", "nightly/junit.xml", "nightly", env=env, code=1
    )
    assert verdicts(report) == {"test_a.py::test_mended": "fixed", "test_a.py::test_broken": "failing"}
    assert report["entries"][0]["detail"] == "passed 2 of 2, 2 cold"
    assert [each["refused"] for each in report["reports"]] == [None, "it repeats another report"]
    assert (project.path / "counts/mended").read_text() == "xx"
    assert path.read_bytes() == before


def test_tests_that_pytest_leaves_out_are_kept_and_are_no_orphans(project):
    project.write(
        "pytest.ini", "[pytest]\naddopts = -m 'not slow' --ignore=tests/test_option.py\nmarkers = slow"
    )
    project.write(
        "tests/conftest.py",
        """
        collect_ignore = ["test_ignored.py", "test_in_no_suite.py"]

        def pytest_pycollect_makeitem(name):
            return [] if name == "test_never_made" else None

        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if item.name != "test_dropped[2]"]
        """,
    )
    project.write(
        "tests/base.py", "class Base:\n    def test_never_made(self): ...\n    def test_kept(self): ..."
    )
    project.write(
        "tests/test_a.py",
        """
        import pytest
        from base import Base

        class TestA(Base): ...
        @pytest.mark.slow
        def test_slow(): ...
        @pytest.mark.parametrize("n", [1, 2])
        def test_dropped(n): ...
        """,
    )
    for name in ("option", "ignored", "in_no_suite", "orphan"):
        project.write(f"tests/test_{name}.py", "def test_x(): ...")
    project.write("suites/s.yaml", "root: ../tests\ntests: ['test_a*', 'test_op*', 'test_ig*']")
    kept = [f"test_a.py::{name}" for name in ("test_slow", "test_dropped[2]", "TestA::test_never_made")]
    kept += ["test_option.py::test_x", "test_ignored.py"]
    entries = {"entries": [{"reason": "r", "tests": [*kept, "test_a.py::test_dropped[3]"]}]}
    project.write("skiplists/old.yaml", json.dumps(entries))
    env = light_torch(project)
    assert verdicts(project.json("unskip", "--write", env=env)) == {
        **dict.fromkeys(kept, "unchecked"),
        "test_a.py::test_dropped[3]": "stale",
    }
    assert project.json("check", code=1, env=env)["orphans"] == ["tests/test_orphan.py"]


@with_light_torch
def test_a_list_that_changed_meanwhile_is_not_overwritten(project):
    edit = "def test_edit():\n    open({!r}, 'a').write('# edited\\n')"
    path = project.write("skiplists/old.yaml", "entries: [{reason: r, tests: [test_edit.py]}]\n")
    project.write("test_edit.py", edit.format(str(path)))
    done = project.disttest("unskip", "test_edit.py", "--write", "--repeat", "1", "--format", "json", code=3)
    assert "changed while the tests ran" in done.stderr
    assert [(each["verdict"], each["removed"]) for each in json.loads(done.stdout)["entries"]] == [
        ("fixed", False)
    ]
    assert path.read_text().endswith("[test_edit.py]}]\n# edited\n")


@with_light_torch
def test_a_list_in_an_installed_package_is_not_edited(project):
    text = "entries: [{reason: r, tests: [test_deleted.py]}]\n"
    make(project, "")
    path = project.write("venv/site-packages/theirs/skips.yaml", text)
    done = project.disttest("unskip", "--skiplist", path, "--write")
    assert "1 stale" in done.stdout
    assert "installed package" in done.stdout
    assert path.read_text() == text


def test_the_shipped_lists_are_current_and_are_judged_where_a_project_has_no_suites(project):
    done = project.disttest("unskip", "--check", "--format", "json", env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert "the shipped ones are judged" in done.stderr
    counts = json.loads(done.stdout)["counts"]
    assert counts["unchecked"] == sum(counts.values()) == 109


def test_the_retired_tests_of_the_rocm_audit_are_stale(project, corpus):
    audit = corpus / "skiplists/rocm-tensorpipe-audit.txt"
    project.disttest("skip", "import", audit, "--when", "platform=rocm", "-o", "audit.yaml")
    command = ("unskip", "--check", "--suite", "rpc-cuda", "--skiplist", "audit.yaml")
    found = verdicts(project.json(*command, code=1, env={"CUDA_VISIBLE_DEVICES": "-1"}))
    retired = [test for test in found if "TensorPipePipeWithDDPTest" in test]
    assert (len(found), len(retired)) == (107, 8)
    assert found == {test: "stale" if test in retired else "unchecked" for test in found}
