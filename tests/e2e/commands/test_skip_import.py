"""`disttest skip import`."""

import json
from pathlib import Path

import pytest

from disttest.model.errors import InputError
from disttest.model.pattern_index import matches
from disttest.skiplists.edit import format_skiplist
from disttest.skiplists.importers.convert import entries_of, read_list
from disttest.skiplists.load import load_skiplist, parse_skiplist
from disttest.skiplists.match import SkipIndex

ROW = "distributed/test_x | test_a | (main.TestX)"
ID = "distributed/test_x.py::TestX::test_a"


def read(text, name="list.txt", tags=None, **options):
    return read_list(text, Path(name), tags or {}, **options)


def patterns(text, name="list.txt", **options):
    return [test.pattern for test in read(text, name, **options).tests]


def listed(path):
    return [test.pattern for entry in load_skiplist(path).entries for test in entry.tests]


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        "| distributed/test_x.py | test_a | (__main__.TestX) |",
        "File | Test name | Class\n--- | :-: | ---\n" + ROW,
        "|#|CLASS|TEST|FILE|\n|-|-|-|-|\n|1|TestX|test_a|distributed/test_x|",
        "`distributed/test_x` | `test_a` | `(__main__.TestX)`",
        r"distributed/test\_x | test\_a | (\_\_main\_\_.TestX)",
        "distributed/test_x | test_a | (**main**.TestX)",
        "distributed/test_x\t|\ttest_a\t|\t(MAIN.TestX)",
        "distributed/test_x\ttest_a\t(main.TestX)",
        "distributed/test_x   test_a   (main.TestX)",
        '"distributed/test_x";"test_a";"(main.TestX)"',
        "distributed.test_x | test_a | (__main__.TestX.test_a)",
        "file | test\ndistributed\\test_x | test_a (__main__.TestX)",
        f"```text\n> {ROW}\n```",
        f"# Ids\n\n  {ID}  # hangs\n",
        f"- [ ] `{ID}`",
        f"FAILED {ID} - AssertionError: a | b",
        f"--deselect={ID} \\",
        "distributed.test_x.TestX.test_a",
        f"\x1b[31mFAILED\x1b[0m {ID}",
        '"(main.TestX)"|"test_a"|"distributed/test_x"',
    ],
)
def test_spellings_of_one_test(text):
    findings = read(text)
    assert [test.pattern for test in findings.tests] == [ID]
    assert findings.losses == []


@pytest.mark.parametrize(
    "text", ["a.py::t[x | y]", "a.py::t[a #1]@backend=gloo", "a.py", "dir/", "*::TestX::*"]
)
def test_ids_stay_as_they_are(text):
    assert patterns(text) == [text]


def test_rows_as_parity_writes_them():
    rows = "test_x | test_a | (__main__)\ntest_x | test_b[a\\|b-c/d] | (__main__.Outer.Inner)"
    assert patterns(rows) == ["test_x.py::test_a", "test_x.py::Outer::Inner::test_b[a|b-c/d]"]


def test_prose_and_broken_rows_are_reported_and_never_listed():
    text = (
        f"These tests fail, see below\nhttps://example.org/a/b\n{ROW}\ntest_y | test_b\ntest_y | | (main.T)\n"
    )
    findings = read(text + "Testing\ntests\nN/A\n3 tests collected in 0.1s\n")
    assert [test.pattern for test in findings.tests] == [ID]
    assert [line for line, _ in findings.losses] == [1, 2, 4, 5, 6, 7, 8, 9]


def test_comments_and_reasons_are_carried_over():
    text = f"# hangs\na.py::one\na.py::two # slow\nfile|test|class|reason\n{ROW} | No RDMA"
    result = format_skiplist(entries_of(read(text).tests, "Ported", "list.txt"))
    assert "- a.py::one  # hangs\n      - a.py::two  # slow\n" in result
    assert [entry.reason for entry in parse_skiplist(result, Path("x")).entries] == [
        "Ported",
        "Ported: No RDMA",
    ]


@pytest.mark.parametrize(
    ("platforms", "skipped_on", "warnings"),
    [
        ([], "cpu rocm xpu mac", 0),
        ([""], "cpu rocm xpu mac", 0),
        (["rocm", "mac", "macos"], "rocm mac", 0),
        (["ROCm", "xpu"], "rocm xpu", 0),
        (["linux", "rocm"], "cpu rocm xpu", 0),
        (["slow", "rocm"], "rocm", 1),
        (["asan"], "", 1),
        (["A2", "rocm"], "rocm", 1),
        (["A2"], "cpu rocm xpu mac", 1),
        (["mine"], "xpu", 0),
    ],
)
@pytest.mark.parametrize("notes", [["https://example.org/1"], ["1", "https://example.org/1"]])
def test_platform_tags_are_alternatives(notes, platforms, skipped_on, warnings):
    text = json.dumps({"test_a (__main__.TestX)": [*notes, platforms]}, indent=1)
    findings = read(text, "disabled.json", tags={"Mine": {"platform": "xpu"}})
    skiplist = parse_skiplist(format_skiplist(entries_of(findings.tests, None, "x")), Path("x"))
    machines = {name: {"platform": name, "os": "linux"} for name in ("cpu", "rocm", "xpu")}
    machines["mac"] = {"platform": "cpu", "os": "darwin"}
    index = SkipIndex([skiplist])
    assert [name for name, facts in machines.items() if index.find(ID, facts)] == skipped_on.split()
    assert [line for line, _ in findings.losses] == [2] * warnings
    assert all(entry.issue == notes[-1] for entry in skiplist.entries)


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
    cases = [(cls, f"test_a{end}") for cls in ("TestX", "TestXCPU", "Test", "MyTestX") for end in suffixes]
    for key in ("test_a (__main__.TestX)", "test_a_cpu (m.n.TestX)", "test_a_cpu_int8 (__main__.TestXCPU)"):
        monkeypatch.setattr(common_utils, "disabled_tests_dict", {key: ["", []]})
        (pattern,) = patterns(json.dumps({key: ["", []]}))
        index = SkipIndex([parse_skiplist(format_skiplist([{"reason": "r", "tests": [pattern]}]), Path("x"))])
        expected = [case for case in cases if disabled_by_pytorch(*case)]
        assert expected
        assert [case for case in cases if matches(pattern, "d/f.py::" + "::".join(case))] == expected
        assert [case for case in cases if index.all("f.py::" + "::".join(case) + "@k=v")] == expected


def test_json_keys_that_disable_nothing_are_reported():
    findings = read('{"test_a": ["", []],\n"t (m.T)": ["", ["rocm"]],\n"t (m.T)": ["", []],\n"u (m.T)": 3}')
    assert [(test.pattern, test.when) for test in findings.tests] == [("t (__main__.T)", [])]
    assert sorted(line for line, _ in findings.losses) == [1, 2, 4]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('B = ["distributed/test_x", "test_nn"]', ["distributed/test_x.py", "test_nn.py"]),
        ('B: set = set(["TestX.test_a", "test_b"]) | {"a.py"}', ["*::TestX::test_a", "*::test_b", "a.py"]),
        ('B = ["a.py"]\nB += ["b.py"]\nB.append("c.py")', ["a.py", "b.py", "c.py"]),
        (
            'B = {"a.py": ("test_a", "TestX.test_b"), "b.py": None}',
            ["a.py*::test_a", "a.py::TestX::test_b", "b.py"],
        ),
        ('{"TestX": ["test_a"], "a.py::t": "why"}', ["*::TestX::test_a", "a.py::t"]),
        ('B = [("a.py::t", "It hangs")]', ["a.py::t"]),
    ],
)
def test_python_literals(source, expected):
    findings = read(source, "skips.py")
    assert [test.pattern for test in findings.tests] == expected
    assert findings.losses == []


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


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{\n"a": [,]}', "a.json:2: not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.py", "A = [\n'x' 3]", "a.py:2: not valid Python"),
        ("a.py", "print(1)", "no literal list"),
        ("a.yaml", "entries:\n- tests: [a.py]", "is a skiplist already"),
    ],
    ids=range(5),
)
def test_unreadable_files(name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


def test_output_is_not_replaced_or_written_in_part(project):
    (project.path / "list.txt").write_bytes(f"{ROW}\r\nwhat is this\r\n".encode("utf-16"))
    output = project.write("out.yaml", "# mine\n")
    command = ("skip", "import", "list.txt", "-o", "out.yaml")
    assert "--force" in project.disttest(*command, code=2).stderr
    assert "list.txt:2: left out" in project.disttest(*command, "--force", "--strict", code=1).stderr
    assert "did you mean 'rocm'" in project.disttest(*command, "--when", "platform=rcom", code=2).stderr
    assert output.read_text() == "# mine\n"
    project.disttest(*command, "--force")
    assert listed(output) == [ID]


def test_the_rocm_audit_is_the_shipped_list(project, corpus, repository):
    audit = corpus / "skiplists/rocm-tensorpipe-audit.txt"
    project.disttest("skip", "import", audit, "--when", "platform=rocm", "--reason", "r", "-o", "out.yaml")
    imported = listed(project.path / "out.yaml")
    assert len(set(imported)) == 107
    assert sorted(imported) == sorted(listed(repository.path / "skiplists/rocm-tensorpipe.yaml"))


@pytest.mark.parametrize(
    ("name", "keys", "left_out"),
    [("pytorch-disabled-tests-condensed.json", 164, 16), ("ascend-disabled-tests-trimmed.json", 1951, 2)],
)
def test_every_key_of_real_json_is_carried_over_or_reported(corpus, name, keys, left_out):
    text = (corpus / "skiplists" / name).read_text()
    findings = read(text, name)
    skiplist = parse_skiplist(format_skiplist(entries_of(findings.tests, None, name)), Path("x"))
    assert sum(len(entry.tests) for entry in skiplist.entries) == keys - left_out
    accounted = {test.line for test in findings.tests} | {line for line, _ in findings.losses}
    assert len(accounted) >= len(json.loads(text)) == keys
