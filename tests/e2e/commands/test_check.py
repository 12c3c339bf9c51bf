"""`disttest check` and `disttest init`."""

import shlex

import pytest
import yaml

from disttest.runner.suites.manifest import load_suite
from support.light_torch import with_light_torch
from support.project import REPOSITORY


def test_every_broken_file_is_reported(project):
    project.write("suites/a.yaml", "timout: 3")
    project.write("suites/b.yaml", "root: ../tests\ntests: [test_gone.py]")
    project.write("tests/test_a.py", "")
    project.write("skiplists/l.yaml", "when: {platform: rcom}")
    project.write("configs/machines/m.yaml", "platform: cuda")
    project.write("configs/disttest.yaml", "suites: [c]")
    found = project.json("check", code=1)
    assert [error.partition(": ")[0] for error in found["errors"]] == [
        *("suites/a.yaml:1", "suites/b.yaml:2", "skiplists/l.yaml:1"),
        *("configs/machines/m.yaml:1", "configs/disttest.yaml"),
    ]
    assert found["orphans"] == []
    assert "orphans were not looked for" in found["warnings"][0]


def test_the_hook_finds_orphans_without_importing(project):
    for name in ("a/test_one", "b/test_two", "b/test_new", "b/helper", "manual/test_slow"):
        project.write(f"tests/{name}.py", "open('imported', 'w')")
    project.write("suites/a.yaml", "root: ../tests\ntests: [a/]\nexclude: [manual/]")
    project.write("suites/b.yaml", "root: ../tests/b\ntests: [test_two.py::TestTwo]")
    (hook,) = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    arguments = shlex.split(hook["entry"])[1:]
    assert project.json(*arguments, code=1)["orphans"] == ["tests/b/test_new.py"]
    project.write("suites/b.yaml", "root: ../tests/b")
    assert "0 errors, 0 orphans" in project.disttest(*arguments).stdout
    assert not (project.path / "imported").exists()


def test_duplicate_and_shadowed_entries(project):
    project.write(
        "skiplists/l.yaml",
        """
        entries:
          - {reason: r, when: {platform: [rocm, xpu]}, tests: [a.py::Wide, "b.py::test_*"]}
          - {reason: r, when: {platform: rocm, gpus: 2}, tests: [a.py::Wide::test_inside]}
          - {reason: r, when: {platform: rocm}, tests: ["b.py::test_a*"], action: xfail}
          - {reason: r, tests: [a.py::Wide::test_everywhere, a.py::Wider]}
          - {reason: r, tests: [c.py::test_twice]}
          - {reason: r, tests: [./c.py::test_twice]}
          - {reason: r, tests: [c.py::test_twice], action: flaky}
          - {reason: r, tests: [c.py], action: flaky, when: {platform: cpu}}
          - {reason: r, tests: [d.py@backend=gloo, d.py@backend=nccl]}
          - {reason: r, tests: [test_x (__main__.TestX), test_x_y (__main__.TestX), test_x (__main__.TestX)]}
        """,
    )
    found = project.json("check")
    assert [(each["line"], each["by"]["line"]) for each in found["duplicates"]] == [(7, 6), (11, 11)]
    assert [each["line"] for each in found["shadowed"]] == [3, 4, 8]


def test_what_collection_adds(project):
    project.write(
        "tests/test_a.py",
        """
        class TestOld:
            def test_send(self): ...
            def test_send_profiler(self): ...
            def test_recv(self): ...
        class TestNew:
            def test_send(self): ...
        """,
    )
    project.write("tests/test_b.py", "import not_installed_anywhere")
    project.write(
        "suites/s.yaml",
        """
        root: ../tests
        tests: [test_a.py::TestOld, test_b.py]
        matrix: {size: [small, large]}
        overrides:
          - {tests: [test_a.py::TestOld::test_rcv], timeout: 1}
        """,
    )
    project.write(
        "skiplists/l.yaml", "when: {platform: xpu}\nentries: [{reason: r, tests: ['*send*', '*gone']}]"
    )
    found = project.json("check", "--machine", "cpu", code=1)
    assert [(each["test"], each["tests"]) for each in found["wildcards"]] == [("*send*", 4), ("*gone", 0)]
    assert found["unselected"] == ["test_a.py::TestNew::test_send"]
    (error,), (warning,) = found["errors"], found["warnings"]
    assert error.startswith("tests/test_b.py: ") and "not_installed_anywhere" in error
    assert warning.startswith("suites/s.yaml:5: ")
    assert "did you mean 'test_a.py::TestOld::test_recv'" in warning


def test_this_repository_is_in_order(repository):
    found = repository.json("check", "--no-collect")
    assert found["checked"]
    assert found["duplicates"] == found["shadowed"] == []


def test_an_empty_folder_does_not_pass(project):
    assert "nothing to check" in project.disttest("check", code=2).stderr
    assert "has no test files" in project.disttest("init", code=2).stderr


@with_light_torch
def test_init_gives_a_suite_that_runs(project):
    project.write(
        "my tests: #1/test_plain.py", "import os\ndef test_alone(): assert 'RANK' not in os.environ"
    )
    project.write(
        "my tests: #1/test_ranks.py", "import os\ndef test_rank(): assert os.environ['RANK'] in '01'"
    )
    project.disttest("init", "my tests: #1")
    project.disttest("run", "--suite", "my-tests-1", "--out", "out")
    assert [test["outcome"] for test in project.json("report", "out")["tests"]] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("code", "helper", "launch", "lock"),
    [
        ("dist.init_process_group('gloo', timeout=short)", "", "ranks", ()),
        ("def test_x(group): ...", "rank = int(os.getenv('LOCAL_RANK', 0))", "ranks", ()),
        ("dist.init_process_group('gloo', rank=0, world_size=1)", "", "self", ()),
        ("os.environ['RANK'] = '0'\ndist.init_process_group('gloo')", "", "self", ()),
        (
            "dist.init_process_group('gloo')",
            "mp.spawn(body)\nos.environ['MASTER_PORT'] = '29500'",
            "self",
            ("port-29500",),
        ),
    ],
)
def test_init_judges_who_starts_the_ranks(project, code, helper, launch, lock):
    project.write("tests/test_a.py", code)
    project.write("tests/conftest.py", helper)
    project.disttest("init")
    settings = load_suite(project.path / "suites/tests.yaml").settings
    assert (settings.launch, settings.lock) == (launch, lock)


def test_init_overwrites_only_when_forced(project):
    project.write("tests/test_a.py", "")
    manifest = project.write("suites/tests.yaml", "timeout: 7")
    assert "--force" in project.disttest("init", code=2).stderr
    assert manifest.read_text() == "timeout: 7"
    project.disttest("init", "--force", "--launch", "ranks")
    assert load_suite(manifest).settings.launch == "ranks"
