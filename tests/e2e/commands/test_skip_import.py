"""`disttest skip import`."""

import json
from pathlib import Path

import pytest

from disttest.core.patterns import Pattern
from disttest.core.skiplists import SkipIndex, format_skiplist, load_skiplist, parse_skiplist
from disttest.skips.lists.importers.convert import read_list
from disttest.skips.lists.importers.found import ListFlags
from support.light_torch import light_torch

ROW = "distributed/test_x | test_a | (main.TestX)"
ID = "distributed/test_x.py::TestX::test_a"


def listed(path):
    return [test.pattern for entry in load_skiplist(path).entries for test in entry.tests]


def test_python_is_never_executed_and_the_rest_is_reported(project):
    source = """
        open("executed", "w")
        WINDOWS = ["a/test_windows"]
        ROCM = ["a/test_rocm",
            open("executed", "w")]
        if SLOW:
            ROCM.append("a/test_slow")
    """
    project.write("run_test.py", source)
    assert "several lists (WINDOWS, ROCM)" in project.disttest("skip", "import", "run_test.py", code=2).stderr
    done = project.disttest("skip", "import", "run_test.py", "--variable", "ROCM", "-o", "out.yaml")
    assert listed(project.path / "out.yaml") == ["a/test_rocm.py"]
    assert "run_test.py:4: left out" in done.stderr
    assert "run_test.py:6: left out" in done.stderr
    assert not (project.path / "executed").exists()


def test_output_is_not_replaced_or_written_in_part(project):
    (project.path / "list.txt").write_bytes(f"{ROW}\r\nfull:H20/a.py SKIP\r\n".encode("utf-16"))
    output = project.write("out.yaml", "# mine\nentries: []\n")
    command = ("skip", "import", "list.txt", "-o", "out.yaml")
    assert "--force" in project.disttest(*command, code=2).stderr
    assert "list.txt:2: left out" in project.disttest(*command, "--force", "--strict", code=1).stderr
    assert "did you mean 'rocm'" in project.disttest(*command, "--when", "platform=rcom", code=2).stderr
    assert output.read_text() == "# mine\nentries: []\n"
    project.disttest(*command, "--force")
    assert listed(output) == [ID]


@pytest.mark.parametrize(
    "text", ["def test_a(): pass\n", "# Our licence\n", "entries: list = []\n", "tests: [a.py]\n", "\0\1"]
)
def test_force_replaces_only_a_skiplist(project, text):
    project.write("list.txt", ID)
    output = project.write("out.yaml", text)
    done = project.disttest("skip", "import", "list.txt", "-o", "out.yaml", "--force", code=2)
    assert "out.yaml exists and is not a valid skiplist" in done.stderr
    assert output.read_text() == text


def test_the_rocm_audit_is_the_shipped_list(project, corpus, repository):
    audit = corpus / "skiplists/rocm-tensorpipe-audit.txt"
    project.disttest("skip", "import", audit, "--when", "platform=rocm", "--reason", "r", "-o", "out.yaml")
    imported = listed(project.path / "out.yaml")
    assert len(set(imported)) == 107
    assert sorted(imported) == sorted(listed(repository.path / "skiplists/rocm-tensorpipe.yaml"))


def test_json_names_cover_what_pytorch_disables(monkeypatch):
    import unittest

    from torch.testing._internal import common_utils

    def disabled_by_pytorch(class_name, name):
        case = type(class_name, (unittest.TestCase,), {name: lambda self: None})(name)
        try:
            common_utils.check_if_enable(case)
        except unittest.SkipTest:
            return True
        return False

    suffixes = ["", "b", "_b", "_cpu", "_float32", "_cpu_bfloat16", "_b_cpu_int8", "_cpu_int8_bool", "_int4"]
    suffixes += ["_[1]", "_[1]_cpu_int8", "_[2]", "_*", "_x:y"]
    cases = [(cls, f"test_a{end}") for cls in ("TestX", "TestXCPU", "Test", "MyTestX") for end in suffixes]
    keys = ["test_a (__main__.TestX)", "test_a_cpu (m.n.TestX)", "test_a_cpu_int8 (__main__.TestXCPU)"]
    for key in (*keys, "test_a_[1] (m.TestX)", "test_a_* (m.TestX)", "test_a_x:y (m.TestX)"):
        monkeypatch.setattr(common_utils, "disabled_tests_dict", {key: ["", []]})
        (pattern,) = (
            test.pattern for test in read_list(json.dumps({key: ["", []]}), Path("x"), ListFlags()).tests
        )
        index = SkipIndex([parse_skiplist(format_skiplist([{"reason": "r", "tests": [pattern]}]), Path("x"))])
        expected = [case for case in cases if disabled_by_pytorch(*case)]
        assert expected
        assert [
            case for case in cases if Pattern.parse(pattern).covers("d/f.py::" + "::".join(case))
        ] == expected
        assert [case for case in cases if index.all("f.py::" + "::".join(case) + "@k=v")] == expected


def test_a_suite_resolves_names_and_shows_those_that_match_nothing(project):
    project.write("suites/mm.yaml", "root: ..\ntests: [test_mm.py]")
    project.write(
        "test_mm.py",
        """
        import pytest

        @pytest.mark.parametrize("case", ["8-int8", "16-int8", "big-int8"])
        def test_mm(case): ...
        """,
    )
    project.write("list.txt", 'test_mm.py::test_mm[r"[0-9]+-int8"]@regexp\ntest_mm.py::test_gone\n')
    done = project.disttest(
        "skip", "import", "list.txt", "--suite", "mm", "-o", "out.yaml", env=light_torch(project)
    )
    names = [pattern.partition("::")[2] for pattern in listed(project.path / "out.yaml")]
    assert names == ["test_mm[8-int8]", "test_mm[16-int8]", "test_gone"]
    assert "list.txt:2: test_mm.py::test_gone matches no test" in done.stderr
    assert "Imported 3 tests; 1 warning" in done.stderr


def test_flags_say_what_tags_and_keys_stand_for(project):
    project.write("disabled.json", '{"test_mul (__main__.TestOps)": ["https://example.org/8", ["A2"]]}')
    printed = project.disttest("skip", "import", "disabled.json", "--tag", "A2:gpu_name=*910B*").stdout
    assert "when: {gpu_name: '*910B*'}" in printed
    project.write("lists.py", 'SKIPS = {"common": {"nn": ["test_a"]}, "gfx94": {"cuda": ["test_b"]}}')
    flags = ("--key-file", "test_{}.py", "--match", "exact", "--strict")
    printed = project.disttest("skip", "import", "lists.py", *flags).stdout
    assert "- test_nn.py*::test_a" in printed
    assert "when: {arch: gfx94*}" in printed
