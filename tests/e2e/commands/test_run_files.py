"""What a run reads, records, replaces and leaves alone."""

import re
import socket
import subprocess

import pytest

from support.light_torch import light_torch
from support.reports import case, junit
from support.runs import results_in


@pytest.fixture
def run(project):
    env = light_torch(project)

    def run(*arguments, code=0, **more):
        return project.disttest("run", "--no-confirm", *arguments, code=code, env={**env, **more})

    return run


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_removes_only_what_the_first_wrote(project, run):
    project.write("test_a.py", "def test_old(): print('old')")
    theirs = {"notes.txt", "output/model.pt", "output/train/0.log"}
    for name in theirs:
        project.write(f"out/{name}", "precious")
    run("test_a.py", "--out", "out")
    (log,) = (project.path / "out/output").glob("test_old*/*.log")
    project.write("test_a.py", "def test_new(): pass")
    run("test_a.py", "--out", "out")
    assert files_in(project.path / "out") == {*theirs, "journal.jsonl", "junit.xml"}
    assert not log.parent.exists()


@pytest.mark.parametrize(
    ("file", "flags", "message"),
    [
        ("out/junit.xml", (), "out/junit.xml was not written by disttest"),
        ("out/journal.jsonl", (), "out/journal.jsonl was not written by disttest"),
        ("out/junit.xml", ("--baseline", "out/junit.xml"), "out/junit.xml is also an input"),
        ("out/junit.xml", ("--baseline", "out", "--junit", "out/junit.xml"), "is also an input"),
        ("other.xml", ("--junit", "test_a.py"), "test_a.py is also an input"),
        ("other.xml", ("--html", "out/journal.jsonl"), "given for two outputs"),
        ("other.xml", ("--baseline", "test_a.py"), "test_a.py"),
    ],
)
def test_a_slip_is_refused_before_anything_runs_or_is_lost(project, run, file, flags, message):
    files = [
        project.write("test_a.py", "def test_a(): open('ran', 'w')"),
        project.write(file, junit(case("a"))),
    ]
    before = [path.read_bytes() for path in files]
    assert message in run("test_a.py", "--out", "out", *flags, code=2).stderr
    assert [path.read_bytes() for path in files] == before
    assert not (project.path / "ran").exists()


def test_a_baseline_is_read_before_a_test_can_change_it(project, run):
    project.write("out/main.xml", junit(case("test_a", classname="test_a")))
    project.write("red.xml", junit(case("test_a", "failed", classname="test_a")))
    project.write("test_a.py", "import os\ndef test_a(): os.replace('red.xml', 'out/main.xml'); assert 0")
    assert "1 new failure" in run("test_a.py", "--out", "out", "--baseline", "out/main.xml", code=1).stdout


def test_the_origin_the_warnings_and_the_rerun_command_are_in_every_form(project, run):
    project.write("t/test_a.py", "def test_a(): assert 0")
    project.write("t/test_none.py", "")
    project.write("ci/a.yaml", "root: ../t\ntests:\n- test_a.py\n- test_none.py")
    project.write("suites/none.yaml", "root: ../ci")
    git = ("git", "-C", project.path, "-c", "user.name=t", "-c", "user.email=t@example.com")
    for command in ("init -b topic", "add t", "commit --no-gpg-sign -m t"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    project.write("t/test_none.py", "# edited")
    project.write("site/version.py", "git_version = 'abc123'")

    flags = ("--suite", "ci/a.yaml", "--suite", "none", "--timeout", 50, "--out", "out")
    ran = run(*flags, code=1, CI_JOB_URL="https://ci.example/7")
    assert "rerun: disttest run --suite ci/a.yaml --timeout 50 test_a.py::test_a\n" in ran.stdout
    assert "ci/a.yaml:4: found no test in test_none.py" in ran.stdout
    assert "found no test in the suite none" in ran.stdout
    for form in ("out", "out/junit.xml"):
        said = project.disttest("report", form, code=1).stdout
        assert re.findall("rerun: .*|.*found no test.*", said) == re.findall(
            "rerun: .*|.*found no test.*", ran.stdout
        )
        assert project.json("report", form, code=1)["origin"] == {
            "commit": commit,
            "branch": "topic",
            "dirty": True,
            "torch_commit": "abc123",
            "host": socket.gethostname(),
            "job_url": "https://ci.example/7",
            "pull_request": None,
            "parents": None,
        }


@pytest.fixture
def begun(project, run):
    """A run in which `-x` left the last test unrun. Each test notes that it ran."""

    def write(name, **tests):
        body = (
            f"def {test}(): print('{test}', file=open('ran', 'a')); assert {ok}" for test, ok in tests.items()
        )
        project.write(name, "\n".join(body))

    def begin(*flags):
        write("a/test_a.py", test_kept=1)
        write("b/test_b.py", test_edited=1, test_removed=1)
        write("c/test_c.py", test_under_conftest=1)
        write("d/test_d.py", test_fails=0, test_left=1)
        run("a", "b", "c", "d", "-j1", "-x", "--out", "out", *flags, code=1)
        (project.path / "ran").unlink()
        write("b/test_b.py", test_edited=0, test_added=1)
        project.write("c/conftest.py", "")

    return begin


def test_resume_runs_changed_files_anew(project, run, begun):
    begun()
    resumed = run("--resume", "out", code=1)
    assert (
        "b/test_b.py, c/conftest.py changed since the run began: dropped 3 earlier results" in resumed.stdout
    )
    # -x still holds, so it may take a second resume, to which nothing has changed.
    run("--resume", "out", code=1)
    ran = ["test_edited", "test_added", "test_under_conftest", "test_left"]
    assert sorted((project.path / "ran").read_text().split()) == sorted(ran)
    results = results_in(project.path / "out")
    assert list(results) == ["test_kept", *ran[:3], "test_fails", "test_left"]
    assert [name for name, result in results.items() if result.fails_run] == ["test_edited", "test_fails"]


def test_a_shard_whose_files_changed_is_not_resumed(project, run, begun):
    begun("--shard", "1/1")
    journal = (project.path / "out/journal.jsonl").read_bytes()
    assert "b/test_b.py, c/conftest.py changed" in run("--resume", "out", code=2).stderr
    assert (project.path / "out/journal.jsonl").read_bytes() == journal


def test_a_failure_that_was_renamed_is_missed_aloud(project, run):
    project.write("test_a.py", "def test_a(): assert 0\ndef test_b(): assert 0")
    run("test_a.py", code=1)
    project.write("test_a.py", "def test_a(): pass\ndef test_c(): assert 0")
    assert "1 failed test of the last run here, such as test_a.py::test_b" in run("--last-failed").stdout
