"""Foreign lists keep their meaning, or the loss is reported."""

import json
from pathlib import Path

import pytest

from disttest.core.errors import InputError
from disttest.core.patterns import Pattern
from disttest.core.skiplists import SkipIndex, format_skiplist, parse_skiplist
from disttest.skips.lists.importers.convert import entries_of, read_list
from disttest.skips.lists.importers.found import ListFlags
from disttest.skips.lists.importers.matching import resolve

ROW = "distributed/test_x | test_a | (main.TestX)"
ID = "distributed/test_x.py::TestX::test_a"


def read(text, name="list.txt", ids=None, **options):
    flags = ListFlags(**options)
    found = read_list(text, Path(name), flags)
    resolve(found, flags, ids and [[each] for each in ids])
    return found


def patterns(text, name="list.txt", **options):
    return [test.pattern for test in read(text, name, **options).tests]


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
        "distributed.test_x.TestX,test_a",
        "**distributed/test_x** | **test_a** | (main.TestX)",
        "distributed/test_x | test_a (__main__.TestX)",
        "note,classname,name\nunit,distributed.test_x.TestX,test_a",
        ",file,test,class\n0,distributed/test_x,test_a,TestX",
        f"Test\n{ID}",
        "distributed.test_x::TestX::test_a",
        "distributed.test_x.TestX::test_a",
        "test_a (distributed.test_x.TestX.test_a)",
        f"=== short test summary info ===\nFAILED {ID}\n=== 1 failed, 2 passed in 0.12s ===",
        "classname,name\ndistributed.test_x.TestX,test_a",
        f"{ID} SKIP",
        "distributed.test_x.TestX.test_a",
        f"\x1b[31mFAILED\x1b[0m {ID}",
        'class|test|file\n"(main.TestX)"|"test_a"|"distributed/test_x"',
    ],
)
def test_spellings_of_one_test(text):
    findings = read(text)
    assert [test.pattern for test in findings.tests] == [ID]
    assert findings.warnings == []


@pytest.mark.parametrize(
    "text", ["a.py::t[x | y]", "a.py::t[a #1]@backend=gloo", "a.py", "dir/", "*::TestX::*"]
)
def test_ids_stay_as_they_are(text):
    assert patterns(text) == [text]


def test_rows_as_parity_writes_them():
    rows = "test_x | test_a | (__main__)\ntest_x | test_b[a\\|b-c/d] | (__main__.Outer.Inner)"
    assert patterns(rows) == ["test_x.py::test_a", "test_x.py::Outer::Inner::test_b[a|b-c/d]"]


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("test.ops.test_binary::TestAdd::test_execute", "test/ops/test_binary.py::TestAdd::test_execute"),
        ("tests.ops::test_a[1.5]", "tests/ops.py::test_a[1.5]"),
        ("ops_test::test_a", "ops_test.py::test_a"),
        ("tests.test_ops", "tests/test_ops.py"),
        ("tests.test_ops.TestX", "tests/test_ops.py::TestX"),
        ("TestX.test_a", "*::TestX::test_a"),
        ("a.py::Cafe\u0301Test::test_a", "a.py::Caf\xe9Test::test_a"),
    ],
)
def test_names_in_text_and_in_python(text, pattern):
    assert patterns(text) == patterns(f"S = {{'{text}': 'It hangs'}}", "s.py", match="exact") == [pattern]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("tests:\n  - names:\n      - TestX::test_a\n    mode: mandatory_success", 1),
        ("a.py::one\n\nThese are fine\na.py::two", 3),
        ("a.py::one\n# The following must pass\na.py::two", 3),
        ("## Failing\n- a.py::one\n## Passing\n- a.py::two", 4),
        ("- [ ] a.py::one\n- [x] a.py::two", 2),
        ("- a.py\n+ a.py::two", 2),
        ("a.py\n!a.py::two", 2),
        ("- test_x.py\n  - test_a", 2),
        ("FAILED a.py::one\nPASSED a.py::two", 2),
        ("a.py::one SKIP\nDo not SKIP\na.py::two", 2),
        ("[pytest]\ntestpaths =\n  tests/unit\naddopts = --ignore=a.py", 2),
        ("--ignore=a.py \\\n  tests/unit", 2),
        ("file,test,status\ntest_x.py,test_a,green", 2),
        ("file,test,skip\ntest_x.py,test_a,0", 2),
        ("file,test,reason\ntest_x.py,test_a,Passed", 2),
        ("file,test,class\ntest_x.py,,\n,test_a,TestX", 2),
        ("Tests that pass\nfile,test\ntest_x.py,test_a", 1),
        ("green,distributed.test_x.TestX,test_a", 1),
        (f"{ROW} | green", 1),
        ("(main.TestX) | test_a | distributed/test_x", 1),
        ("test_a | distributed/test_x | (main.TestX)", 1),
        ("test_a | test_x.py | TestX", 1),
        ("TestX | test_a | test_x.py", 1),
        ("file,test,class\ntest_x.py,test_a[1,2],TestX", 2),
        (f"{ROW}\ntest_y | | (main.T)", 2),
        ("a.py\ntests.test_x.test_a", 2),
        ('{"a.py::one": "hangs",\n"a.py::two": "mandatory_success"}', 2),
        ('S = [("a.py::one", "xfail")]', 1),
        ('S = {"a.py::one": "gfx942"}', 1),
        ('{"mode": "green", "a.py": ["test_a"]}', 1),
        ('S = ["a.py", "b.py"]\nS.remove("a.py")', 2),
        ('S = {"a.py", "b.py"}\nif NEW:\n    S -= {"a.py"}', 3),
        ('S = {"a.py": ["test_a"]}\ndel S["a.py"][0]', 2),
        ('S = ["a.py"]\nS = [each for each in S if is_slow(each)]', 2),
    ],
)
def test_what_may_not_be_a_skip_is_refused(text, line):
    with pytest.raises(InputError, match=rf"^list.txt:{line}: .*Nothing was imported"):
        read(text)


@pytest.mark.parametrize(
    ("source", "flag", "options"),
    [
        ('MUST_PASS = ["a.py"]', "--variable MUST_PASS", {"variable": "MUST_PASS"}),
        ('S = ["d/test_x", "a.py::t", "test_nn"]', "--bare-names", {"bare_names": "tests"}),
    ],
)
def test_a_flag_settles_what_a_python_list_leaves_open(source, flag, options):
    with pytest.raises(InputError, match=flag):
        read(source, "s.py")
    assert patterns(source, "s.py", **options)


@pytest.mark.parametrize(
    "items", ['"b.py::t": True', '"b.py::t": 1.5', '"b.py": "TestX.test_a"', '"b.py": ["test_a"], "b.py": []']
)
def test_values_that_are_no_reason_list_nothing(items):
    findings = read(f'S = {{"a.py": "Hangs", {items}}}', "s.py")
    assert ([test.pattern for test in findings.tests], len(findings.warnings)) == (["a.py"], 1)


def test_a_title_may_stand_above_a_header():
    findings = read(f"Audit of March\n\nFile | Test | Class\n{ROW}")
    assert ([test.pattern for test in findings.tests], [line for line, _ in findings.warnings]) == ([ID], [1])


STARRED = [
    "test_a.py::T::test_op[*]",
    "test_a.py::T::test_op[+]",
    "test_a.py::T::test_*",
    "test_a.py::T::test_b",
]


@pytest.mark.parametrize(
    ("text", "ids", "expected", "warnings"),
    [
        (STARRED[0], None, [0], 1),
        (STARRED[0], STARRED, [0], 0),
        (STARRED[2], STARRED, [2], 0),
        (STARRED[2], None, [0, 1, 2, 3], 0),
        (f"{STARRED[0]} SKIP", None, [0], 1),
        (f"FAILED {STARRED[0]}\nFAILED {STARRED[2]}", None, [0, 2], 0),
        (f"--deselect {STARRED[0]} --deselect {STARRED[2]}", None, [0, 2], 0),
        ("test_a | test_op[\\*] | (main.T)\ntest_a | test_\\* | (main.T)", None, [0, 2], 0),
        ('S = {"test_a.py": ["T.test_op[*]"]}', None, [0], 1),
        ('test_a.py::T::test_op[r"[*]"]@regexp', STARRED, [0], 0),
        ("--ignore-glob=*test_b*", None, [], 0),
    ],
)
def test_a_star_in_a_name_covers_no_other_test(text, ids, expected, warnings):
    findings = read(text, ids=ids)
    assert (covered(findings, STARRED), len(findings.warnings)) == (
        [STARRED[at] for at in expected],
        warnings,
    )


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
        (["ROCm", "xpu"], "xpu", 1),
        (["ROCm"], "", 1),
        (["linux", "rocm"], "cpu rocm xpu", 0),
        (["slow", "rocm"], "rocm", 1),
        (["asan"], "", 1),
        (["A2", "rocm"], "rocm", 1),
        (["A2"], "", 1),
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
    assert [line for line, _ in findings.warnings] == [2] * warnings
    assert all(entry.issue == notes[-1] for entry in skiplist.entries)


def test_json_keys_that_disable_nothing_are_reported():
    findings = read('{"test_a": ["", []],\n"t (m.T)": ["", ["rocm"]],\n"t (m.T)": ["", []],\n"u (m.T)": 3}')
    assert [(test.pattern, test.when) for test in findings.tests] == [("t (__main__.T)", [])]
    assert sorted(line for line, _ in findings.warnings) == [1, 2, 4]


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
    findings = read(source, "skips.py", match="exact", none="skip")
    assert [test.pattern for test in findings.tests] == expected
    assert findings.warnings == []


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


@pytest.mark.parametrize(
    ("name", "keys", "left_out"),
    [("pytorch-disabled-tests-condensed.json", 164, 16), ("ascend-disabled-tests-trimmed.json", 1951, 361)],
)
def test_every_key_of_real_json_is_carried_over_or_reported(corpus, name, keys, left_out):
    text = (corpus / "skiplists" / name).read_text()
    findings = read(text, name)
    skiplist = parse_skiplist(format_skiplist(entries_of(findings.tests, None, name)), Path("x"))
    assert sum(len(entry.tests) for entry in skiplist.entries) == keys - left_out
    accounted = {test.line for test in findings.tests} | {line for line, _ in findings.warnings}
    assert len(accounted) >= len(json.loads(text)) == keys


def covered(findings, ids):
    return [
        test_id
        for test_id in ids
        if any(Pattern.parse(test.pattern).covers(test_id) for test in findings.tests)
    ]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_cell_may_hold_every_other_separator(separator):
    reasons = ["Hangs; see #12", "fp16|bf16, wrong", 'Two\n"lines"']
    quoted = [
        '"' + each.replace('"', '""') + '"' if separator in each or "\n" in each else each for each in reasons
    ]
    rows = [("File", "Test", "Class", "Reason"), *(("test_x", "test_a", "TestX", each) for each in quoted)]
    findings = read("\n".join(map(separator.join, rows)) + "\na.py")
    assert [test.reason for test in findings.tests[:-1]] == [each.replace("\n", " ") for each in reasons]
    assert findings.tests[-1].line == 6


@pytest.mark.parametrize(
    ("text", "expected", "warnings"),
    [
        (
            "--deselect a.py::T::test_lu --deselect='a.py::t[x y]' \\",
            ["a.py::T::test_lu*", "a.py::t[x y]"],
            0,
        ),
        ("--deselect a.py::t[x y]", ["a.py::t[x y]"], 0),
        ("[pytest]\naddopts =\n  --ignore=t/a.py\n  --ignore ./t/slow", ["t/a.py", "t/slow/"], 0),
        ("addopts = -x --ignore-glob='*_gpu.py' --ignore-glob=t?.py", ["*_gpu.py"], 2),
        ('-k "not fp8 and not test_b"\n-k "fp8 or big"', ["*fp8*", "*test_b*"], 2),
        ('a.py::t[r"[z-a]"]@regexp', [], 1),
        (
            "src/layers/norm\nunittest/trt\ndistributed/test_x",
            ["src/layers/norm/", "unittest/trt/", "distributed/test_x.py"],
            0,
        ),
        (
            'a.py::t[r"int8-(16|32)$"]@regexp\na.py::u[r".*bf16"]@regexp',
            ["a.py::t[int8-16]", "a.py::t[int8-32]", "a.py::u[*bf16*]"],
            0,
        ),
        ('a.py::t[r"[^-]*-8"]@regexp\na.py::t[r"("]@regexp', [], 2),
    ],
)
def test_lines_keep_their_meaning(text, expected, warnings):
    findings = read(text)
    assert ([test.pattern for test in findings.tests], len(findings.warnings)) == (expected, warnings)


def test_waivers():
    text = """
        a.py::t[bs:8,2] SKIP (https://example.org/1)
        full:B200_PCIe/a.py::u SKIP (no kernel (yet) #4)
        full:B200_PCIe/unit/bindings SKIP # (https://example.org/2)
        full:sm100/a.py::v XFAIL (wrong sum)
        full:GH200/a.py::w SKIP (arm)
        a.py -k "part0" SKIP (big)
        full:H20/a.py::x SKIP (not the H200)
    """
    findings = read(text, tags={"GH200": {"arch": "sm_90"}, "B200_PCIe": {"gpu_name": "*B200*PCIe*"}})
    assert [(test.pattern, test.reason, test.issue, *test.when, test.action) for test in findings.tests] == [
        ("a.py::t[bs:8,2]", "", "https://example.org/1", None),
        ("a.py::u", "no kernel (yet) #4", "", {"gpu_name": "*B200*PCIe*"}, None),
        ("unit/bindings/", "", "https://example.org/2", {"gpu_name": "*B200*PCIe*"}, None),
        ("a.py::v", "wrong sum", "", {"sm": 100}, "xfail"),
        ("a.py::w", "arm", "", {"arch": "sm_90"}, None),
    ]
    assert [line for line, _ in findings.warnings] == [7, 8]


@pytest.mark.parametrize(
    ("none", "expected", "warnings"), [(None, [], 1), ("run", [], 0), ("skip", ["a.py", "d/b.py"], 0)]
)
def test_none_is_never_guessed(none, expected, warnings):
    findings = read('S = {"a.py": None, "d/b": None, "c.py": (), "c.py::t": None}', "s.py", none=none)
    assert ([test.pattern for test in findings.tests], len(findings.warnings)) == (
        [*expected, "c.py::t"],
        warnings,
    )


SORTS = [
    f"f.py::TestOpsTPU::test_{name}"
    for name in ("sort", "sort_tpu", "sort_tpu_int8", "sort_big_tpu", "argsort_tpu")
]


@pytest.mark.parametrize(
    ("source", "options", "expected", "warnings"),
    [
        ('{"f.py": ["test_sort"]}', {}, [0], 1),
        ('{"f.py": ["test_sort"]}', {"ids": SORTS}, [0], 1),
        ('{"f.py": ["test_sort_big_tpu"]}', {"ids": SORTS}, [3], 0),
        ('{"f.py": ["test_sort"]}', {"match": "exact"}, [0], 0),
        ('{"f.py": ["test_sort"]}', {"match": "prefix"}, [0, 1, 2, 3], 0),
        ('{"f.py": ["sort_tpu"]}', {"match": "substring"}, [1, 2, 4], 0),
        ('["_int8", "a b"]', {"match": "substring"}, [2], 1),
        ('{"f.py": ["test_.*_tpu$"]}', {"match": "regex"}, [1, 3, 4], 0),
        ('{"f.py": ["test_[a-z]+_tpu$"]}', {"match": "regex", "ids": SORTS}, [1, 4], 0),
        ('{"TestOpsTPU": {"test_sort"}}', {"device": "tpu"}, [1, 2], 0),
        ('{"TestOps": {"test_sort_tpu_int8", "test_arg.*"}}', {"device": "tpu"}, [2, 4], 0),
    ],
)
def test_how_names_match(source, options, expected, warnings):
    findings = read(f"S = {source}", "s.py", **options)
    assert (covered(findings, SORTS), len(findings.warnings)) == ([SORTS[at] for at in expected], warnings)


@pytest.mark.parametrize(("key_file", "file"), [("*", "*"), ("test_{}.py", "test_nn.py*")])
def test_groups_by_architecture(key_file, file):
    source = 'S = {"common": {"nn": ["test_a"]}, "gfx94X": {"nn": {"test_b"}}, "windows": {"nn": ["test_c"]}}'
    findings = read(source, "s.py", match="exact", key_file=key_file)
    assert [(test.pattern, list(test.when)) for test in findings.tests] == [
        (f"{file}::test_a", []),
        (f"{file}::test_b", [{"arch": "gfx94*"}]),
        (f"{file}::test_c", [{"os": "win32"}]),
    ]
    assert not findings.warnings
    unsaid = read(source, "s.py", match="exact")
    assert not unsaid.tests
    assert "--key-file" in unsaid.warnings[0][1]
    assert not read('S = {"mi300": {"nn": ["test_a"]}}', "s.py", key_file=key_file).tests


def test_another_root():
    source = 'UP = "../../test"\nS = [f"{UP}/nn/test_a.py::test_x", "test_own.py"]'
    assert "--strip-prefix" in read(source, "s.py").warnings[0][1]
    assert patterns(source, "s.py", strip_prefix="../../test/") == ["nn/test_a.py::test_x", "test_own.py"]
    assert patterns(source, "s.py", add_prefix="port/xpu") == [
        "test/nn/test_a.py::test_x",
        "port/xpu/test_own.py",
    ]


def test_a_prefix_leaves_an_id_without_a_path_alone():
    assert patterns("--deselect ::x", add_prefix="d") == patterns("--deselect ::x")
