"""Manifests, and the suite that stands in for one."""

import re
from pathlib import Path

import pytest

from disttest.core.errors import InputError
from disttest.core.suite import PerGpu
from disttest.runner.suites.manifest import load_suite, suite_from_paths

BOMB = "env:\n  a0: &a0 [x, x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


def test_a_manifest_with_every_kind_of_value(project, monkeypatch):
    monkeypatch.setenv("WHERE", "tests")
    manifest = project.write(
        "suites/all.yaml",
        """
        root: ../${WHERE}/${UNSET_HERE:-unit}
        tests: test_x.py
        launch: Ranks
        world_size: {per_gpu: yes, min: 2, max: 8, cpu: 3}
        matrix: {backend: [gloo, NCCL], cuda_version: [12.10], eager: [no]}
        env: &shared {OCTAL: 010, OFF: off, EMPTY: ""}
        timeout: 1.5m
        overrides:
          - tests: ["*::TestDynamo::*"]
            lock: port-6789
            env: {<<: *shared, OFF: 1}
        """,
    )
    suite = load_suite(manifest)
    assert (suite.name, suite.root, suite.tests) == ("all", project.path / "tests/unit", ("test_x.py",))
    assert suite.matrix == {"backend": ("gloo", "nccl"), "cuda_version": ("12.10",), "eager": ("no",)}
    settings = suite.settings
    assert (settings.launch, settings.world_size, settings.timeout) == ("ranks", PerGpu(2, 8, 3), 90)
    assert dict(settings.env) == {"OCTAL": "010", "OFF": "off", "EMPTY": ""}
    assert suite.overrides[0].changes["lock"] == ("port-6789",)
    assert dict(suite.overrides[0].changes["env"]) == {"OCTAL": "010", "OFF": "1", "EMPTY": ""}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("root: .\ntimout: 3", 2, "unknown key 'timout'; did you mean 'timeout'?"),
        ("timeout: 1\nroot: .\ntimeout: 2", 3, "duplicate key 'timeout', first given on line 1"),
        ("env: {A: 1, A: 2}", 1, "duplicate key 'A'"),
        ("launch: rank", 1, "launch: unknown value 'rank'; did you mean 'ranks'?"),
        ("requires:\n  platform: rcom", 2, "unknown platform 'rcom'; did you mean 'rocm'?"),
        ("requires: {gpu: 2}", 1, "did you mean 'gpus'?"),
        ("requires:\n  gpus: >=2", 2, "put a comparison in quotes"),
        ("requires:\n  gpus: >2", 2, "put a comparison in quotes"),
        ("requires:\n  platform: !=rocm", 2, "put text that starts with ! in quotes"),
        ("requires: {sm: '>=8.0'}", 1, "as 86 for 8.6"),
        ("requires: {arch: '>=gfx90a'}", 1, "names have no order"),
        ("requires:\n  platform: cuda, rocm", 2, "for 'or', use a list"),
        ("exclude: [*_profiler]", 1, "put a pattern that starts with * in quotes"),
        ("exclude:\n  - *::test_x", 2, "put a pattern that starts with * in quotes"),
        ("tests: [a.py::b[1]]", 1, "put an id that has brackets in quotes"),
        ("tests:\n\t- a.py", 2, "indent with spaces"),
        ("tests:\n  - a.py::x\n    b.py::y", 2, "holds several ids"),
        ("tests: [../a.py]", 1, "leaves the suite's root"),
        ("tests: ['sub\\a.py']", 1, "separate folders with /"),
        ("tests: []", 1, "the list is empty"),
        ("world_size: 0", 1, "expected a whole number from 1, found '0'"),
        ("world_size: {per_gpu: true, cpu: 0}", 1, "cpu: expected a whole number from 1"),
        ("world_size: {per_gpu: true, min: 4, max: 2}", 1, "max (2) is below min (4)"),
        ("world_size: [2, 4]", 1, "give the manifest a matrix"),
        ("matrix: {world_size: [0]}", 1, "expected a whole number from 1"),
        ("matrix: {backend: [ncl]}", 1, "did you mean 'nccl'?"),
        ("matrix: {init: ['a,b']}", 1, "enters test ids"),
        ("matrix: {gpus: [1]}", 1, "reserved"),
        ("matrix: {backend: [gloo]}\nexclude: ['*@backend=mpi']", 2, "the matrix has no backend 'mpi'"),
        ("matrix:\n" + "".join(f"  k{n}: [a, b]\n" for n in range(40)), 2, "limit of 10,000 variants"),
        ("env: {A: '{backnd}'}", 1, "did you mean 'backend'?"),
        ("env:\n  A: {backend}", 2, "quote text"),
        ("root: ${NOT_SET_ANYWHERE}/x", 1, "the variable NOT_SET_ANYWHERE is not set"),
        ("timeout: .nan", 1, "expected a time above 0"),
        ("timeout: 1e999", 1, "expected a time above 0"),
        ("overrides:\n  - {timeout: 3}", 2, "'tests' is missing"),
        ("version: 2\nnew_key: 1", 1, "upgrade disttest"),
        ("root: .\n---\nroot: ..", 3, "a second YAML document"),
        ("root: .\ndescription: a\x01", 2, "U+0001"),
        ("root: !!python/object/apply:os.getcwd []", 1, "as a tag"),
        ("tests: &loop [*loop]", 1, "names no anchor"),
        ("root: .\ntimeout:\xa03\nretries: 1", 2, "a no-break space"),
        ("```yaml\nroot: .\n```", 1, "remove the Markdown fence"),
        ("- a.py", 1, "expected a mapping"),
        ("# nothing", 1, "the manifest is empty"),
        pytest.param("tests: " + "[" * 40, 1, "limit of 32 levels", id="deep"),
        pytest.param("tests: " + "[" * 100_000, 1, "nest", id="very deep"),
        pytest.param(BOMB, 19, "limit of 1,000,000 values", id="alias bomb"),
    ],
)
def test_a_wrong_manifest_names_file_line_and_cause(project, text, line, cause):
    with pytest.raises(InputError, match=rf"^suites/x\.yaml:{line}: .*{re.escape(cause)}"):
        load_suite(project.write("suites/x.yaml", text))


def test_paths_stand_in_for_a_manifest(project, monkeypatch):
    file = project.write("tests/test_a.py", "")
    suite, ids = suite_from_paths([f"{file}::test_b[x/../y]", "./tests/"])
    assert (suite.root, ids) == (Path.cwd(), ["tests/test_a.py::test_b[x/../y]", "tests"])
    with pytest.raises(InputError, match=r"did you mean 'tests/test_a\.py'"):
        suite_from_paths(["tests/tset_a.py"])
    monkeypatch.chdir(project.write("elsewhere/file", "").parent)
    suite, ids = suite_from_paths(["../tests/test_a.py"])
    assert (suite.root, ids) == (file.parent, ["test_a.py"])
