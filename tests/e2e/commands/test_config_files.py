"""Reading manifests, skiplists, machines and defaults."""

import re
from pathlib import Path

import pytest

from disttest.core import files
from disttest.core.config.machines import load_machine
from disttest.core.errors import InputError
from disttest.core.machine import Machine
from disttest.core.project import SHIPPED, find_project
from disttest.core.skiplists.load import load_skiplist
from disttest.core.suite import PerGpu
from disttest.runner.suites.discovery import suite_files
from disttest.runner.suites.manifest import all_suites, find_suite, load_suite, suite_from_paths

LAPTOP = Machine("cpu", torch="2.13.0+cpu", python="3.11.7", os="linux", backends=("gloo",))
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


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("entries:\n  - tests: [a.py]", 2, "'reason' is missing"),
        ("entries:\n  - a.py::test_a", 2, "expected an entry with `reason` and `tests`"),
        ("entries:\n  - {reason: r, tests: [a.py], action: xfial}", 2, "did you mean 'xfail'?"),
        ("entries:\n  - reason: hangs: see log\n    tests: [a.py]", 2, "put text that has ': ' in quotes"),
        ("entries:\n  - {reason: r, tests: [a.py], expires: 01/02/2027}", 2, "day or the month first"),
        ("entries:\n  - {reason: r, tests: [a.py], expires: 2027-02-30}", 2, "not a day of the calendar"),
        ("when: {init: env}", 1, "unknown key 'init'"),
        ("when: {platform: }", 1, "has no value"),
        ("when: rocm", 1, "expected a mapping such as"),
        # Left to mean "always", a `when` that lost its indentation would widen the skip.
        ("when:\nentries: []", 1, "when: has no value"),
        ("entries:\n  - reason: r\n    when:\n    tests: [a.py]", 3, "when: has no value"),
    ],
)
def test_a_wrong_skiplist_names_file_line_and_cause(project, text, line, cause):
    with pytest.raises(InputError, match=rf"^skiplists/x\.yaml:{line}: .*{re.escape(cause)}"):
        load_skiplist(project.write("skiplists/x.yaml", text))


def test_a_skiplist_may_name_the_matrix_keys_of_any_suite(project):
    project.write("suites/other.yaml", "matrix: {init: [env, file]}")
    path = project.write("skiplists/x.yaml", "when: {init: env}\nentries: [{reason: r, tests: [a.py]}]")
    (condition,) = load_skiplist(path).entries[0].when
    assert condition.holds({"init": "env"})
    assert not condition.holds({})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_read_the_same_however_they_were_saved(project, encoding, newline):
    path = project.path / "list.yaml"
    text = "# Notes\nentries:\n  - reason: Zeitüberschreitung\n    tests:\n      - a.py::b[c d]\n"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    (entry,) = load_skiplist(path).entries
    assert (entry.reason, entry.line) == ("Zeitüberschreitung", 3)
    assert (entry.tests[0].pattern, entry.tests[0].line) == ("a.py::b[c d]", 5)


def test_other_encodings_and_huge_files_are_refused(project, monkeypatch):
    path = project.path / "list.yaml"
    path.write_bytes("entries:\n  - reason: caf\xe9\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"list\.yaml:2: byte 0xe9 is not valid UTF-8"):
        load_skiplist(path)
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load_skiplist(path)


def test_a_short_machine_file_is_completed(project):
    project.write("configs/machines/l4.yaml", "platform: CUDA\ngpus: 2\nsm: 89\npython: 3.10")
    machine = load_machine(find_project(None).locate("machine", "l4"), LAPTOP)
    assert (machine.name, machine.arch, machine.bf16, machine.fp8) == ("l4", "sm_89", True, True)
    assert (machine.python, machine.torch, machine.backends) == ("3.10", "2.13.0+cpu", ("gloo", "nccl"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpus: 2", "'platform' is missing"),
        ("platform: cuda", "needs `gpus`"),
        ("platform: cpu\ngpus: 2", "platform cpu has no GPUs"),
        ("platform: rocm\ngpus: 2\nsm: 90", "only NVIDIA GPUs have an SM level"),
        ("platform: cpu\ncost_per_hour: 3,90", "expected a number"),
    ],
)
def test_a_wrong_machine_file(project, text, cause):
    with pytest.raises(InputError, match=cause):
        load_machine(project.write("m.yaml", text), LAPTOP)


def test_the_project_is_found_upward_and_falls_back_on_shipped_files(project):
    project.write("suites/mine.yml", "root: ..")
    project.write("skiplists/mine.yaml", "entries: []")
    project.write("configs/disttest.yaml", "suites: mine\njunit: out.xml\nslurm: {time: 1:00:00, gpus: 8}")
    found = find_project(project.write("tests/deep/test_x.py", "").parent)
    assert found.root == project.path
    assert (found.defaults.suites, found.defaults.junit) == (("mine",), project.path / "out.xml")
    assert (found.defaults.slurm.time, found.defaults.slurm.gpus) == ("1:00:00", "8")

    mine, shipped = find_suite(found, "mine"), find_suite(found, "join")
    assert (all_suites(found), mine.shipped, shipped.shipped) == ([mine], False, True)
    assert [each.path.stem for each in found.skiplists([], [mine])] == ["mine"]
    own, *others = found.skiplists([], [mine, shipped])
    assert others and all(each.shipped_suites_only for each in others) and not own.shipped
    (named,) = found.skiplists(["rocm-tensorpipe"], [mine])
    assert named.shipped and not named.shipped_suites_only
    with pytest.raises(InputError, match="no suite named 'mien'; did you mean 'mine'"):
        find_suite(found, "mien")
    assert not find_suite(find_project(SHIPPED), "join").shipped


def test_the_defaults_file_takes_a_number_of_jobs_or_auto(project):
    def jobs(text):
        project.write("configs/disttest.yaml", f"jobs: {text}")
        return find_project(project.path).defaults.jobs

    assert [jobs(text) for text in ("3", "auto", "AUTO")] == [3, "auto", "auto"]
    with pytest.raises(InputError, match="expected auto or a whole number from 1, found 'many'"):
        jobs("many")


def files_of(project, manifest):
    suite = load_suite(project.write("suites/x.yaml", manifest))
    return [path.relative_to(suite.root).as_posix() for path in suite_files(suite)]


def test_files_are_found_by_the_rules_of_pytest(project):
    for name in ("test_a", "b_test", "helper", "sub/test_c", "build/test_d", "env/test_e", "old/check_f"):
        project.write(f"tests/{name}.py", "")
    project.write("tests/env/pyvenv.cfg", "")
    (project.path / "tests/sub/loop").symlink_to(project.path / "tests")
    assert files_of(project, "root: ../tests") == ["b_test.py", "sub/test_c.py", "test_a.py"]
    assert files_of(project, "root: ../tests\ntests: [helper.py::test_x, 'old/check_*.py']") == [
        "helper.py",
        "old/check_f.py",
    ]
    project.write("pyproject.toml", "[tool.pytest.ini_options]\npython_files = ['check_*.py', 'test_d.py']")
    assert files_of(project, "root: ../tests") == ["old/check_f.py"]
    project.write("pytest.ini", "[pytest]\npython_files = check_*.py\n  test_d.py\nnorecursedirs = old")
    assert files_of(project, "root: ../tests") == ["build/test_d.py"]


def test_a_missing_file_names_its_line_and_the_nearest(project):
    project.write("tests/test_ring.py", "")
    with pytest.raises(InputError, match=r"x\.yaml:4: no file .* did you mean 'test_ring.py'"):
        files_of(project, "root: ../tests\ntests:\n  - test_ring.py\n  - test_rnig.py")
    with pytest.raises(InputError, match=r"x\.yaml:1: root test is not a folder"):
        files_of(project, "root: ../test")


def test_paths_stand_in_for_a_manifest(project, monkeypatch):
    file = project.write("tests/test_a.py", "")
    suite, ids = suite_from_paths([f"{file}::test_b[x/../y]", "./tests/"])
    assert (suite.root, ids) == (Path.cwd(), ["tests/test_a.py::test_b[x/../y]", "tests"])
    with pytest.raises(InputError, match=r"did you mean 'tests/test_a\.py'"):
        suite_from_paths(["tests/tset_a.py"])
    monkeypatch.chdir(project.write("elsewhere/file", "").parent)
    suite, ids = suite_from_paths(["../tests/test_a.py"])
    assert (suite.root, ids) == (file.parent, ["test_a.py"])
