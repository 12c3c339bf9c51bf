"""The history with real processes: runs that enter it, writers that race or die, and the example workflow."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from disttest.core.result import Origin, Shard
from disttest.hardware.machine import Machine
from support.histories import Histories
from support.light_torch import light_torch
from support.planted_year import day
from support.project import FOREIGN, REPOSITORY
from support.reports import case, failed, junit, passed, write_run
from support.repository import Git


def test_runs_enter_by_themselves_and_serve_as_a_baseline(project):
    env = light_torch(project)
    git = Git(project.path, "main")
    good = git.commit(test_x="def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    project.disttest("run", "test_x.py", env=env)
    bad = git.commit(test_x="def test_a(): pass\ndef test_b(): assert 1 == 2")
    project.disttest("run", "test_x.py", "--no-confirm", "--out", "out", env=env, code=1)

    history = Histories(project.path)
    assert history.states() == {"test_a": "passing", "test_b": "broken", "test_c": "gone"}
    broken = history.tests()["test_b"]
    assert (broken["label"], broken["last_good"]["commit"], broken["first_bad"]["commit"]) == (
        "cpu",
        good,
        bad,
    )
    assert history("add", project.path / "out").stdout.startswith("already there")

    flags = ("--no-confirm", "--baseline", history.db, "--timings", history.db)
    assert "1 new failure, 0 already" in project.disttest("run", "test_x.py", *flags, env=env, code=1).stdout

    project.write("test_x.py", "def test_a(): assert 0\ndef test_b(): assert 1 == 2")
    assert (
        "1 new failure, 1 already broken"
        in project.disttest("run", "test_x.py", *flags, env=env, code=1).stdout
    )

    history.db.write_bytes(history.db.read_bytes()[:5000])
    said = project.disttest("run", "test_x.py", *flags, env=env, code=1)
    assert "2 new failures" in said.stdout and "is damaged" in said.stderr

    history.db.write_text("damaged")
    project.write("test_x.py", "def test_a(): pass")
    assert "warning: this run is not in the history" in project.disttest("run", "test_x.py", env=env).stderr
    assert history.db.read_text() == "damaged"


def test_a_python_without_sqlite_runs_tests(project):
    env = light_torch(project)
    project.write("site/_sqlite3.py", "raise ModuleNotFoundError('_sqlite3')")
    project.write("test_x.py", "def test_a(): pass")
    assert "built without the module sqlite3" in project.disttest("run", "test_x.py", env=env).stderr
    assert "built without the module sqlite3" in project.disttest("history", "runs", env=env, code=3).stderr


NO_LOCKS = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <errno.h>
    #define REFUSE(name) int name(int fd, int command, void *argument) { \\
        if (command >= 5 && command <= 7) { errno = FAILURE; return -1; } \\
        return ((int (*)(int, int, void *))dlsym(RTLD_NEXT, #name))(fd, command, argument); }
    REFUSE(fcntl) REFUSE(fcntl64)
"""


def without_locks(project, failure):
    """The environment of a file system on which F_GETLK, F_SETLK and F_SETLKW fail."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source, library = project.write("no_locks.c", NO_LOCKS), project.path / "no_locks.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-DFAILURE={failure}", "-o", library, source, "-ldl"], check=True
    )
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize("failure", [None, "ENOLCK", "ENOSYS"])
def test_several_jobs_add_at_once_to_a_history_that_does_not_exist_yet(project, failure):
    env = failure and without_locks(project, failure)
    for job in range(4):
        for night in range(job, job + 6):
            cases = (case(f"test_{n}") for n in range(night, night + 50))
            project.write(f"job{job}/{night}.xml", junit(*cases, timestamp=f"{day(night)}T03:00:00"))
    jobs = [project.start("history", "add", f"rocm=job{job}", env=env) for job in range(4)]
    outputs = [job.communicate(timeout=200) for job in jobs]
    assert [(job.returncode, errors) for job, (_, errors) in zip(jobs, outputs, strict=True)] == [(0, "")] * 4
    assert sum(output.count("added:") for output, _ in outputs) == 9
    strips = {name: test["recent"] for name, test in Histories(project.path).tests().items()}
    assert strips == {
        f"test_{n}": "".join("._"[not 0 <= n - night < 50] for night in range(9)) for n in range(58)
    }


def test_a_kill_in_the_middle_of_a_write_leaves_the_history_as_it_was(project):
    history = Histories(project.path).nights(test_a=".A")
    before, size = history.json("tests"), history.db.stat().st_size
    # With so small a cache, SQLite has changed the file itself by the time the last row is written.
    program = """
import os, signal
from disttest.cli.main import main
from disttest.track.history.store import Store
add = Store.add
def add_and_die(store, *run):
    store._sql("PRAGMA cache_size = 1")
    add(store, *run)
    os.kill(os.getpid(), signal.SIGKILL)
Store.add = add_and_die
main()
"""
    project.write("big.xml", junit(*(case("test_a", classname=f"test_{n}.T") for n in range(2000))))
    command = ["history", "add", "rocm=big.xml", "--date", day(5)]
    assert (
        subprocess.run([sys.executable, "-c", program, *command], cwd=project.path).returncode
        == -signal.SIGKILL
    )
    assert history.db.stat().st_size > size
    assert history.json("tests") == before
    assert project.disttest(*command).stdout.startswith("added")


def test_pytorchs_times_of_files_balance_shards(project):
    for name, count in (("slow", 2), ("quick", 6)):
        project.write(f"test/test_{name}.py", "".join(f"def test_{n}(): pass\n" for n in range(count)))
    project.write("times.json", json.dumps({"default": {"default": {"test_slow": 200, "test_quick": 6}}}))
    listed = project.json(
        "list", "test", "--shard", "1/3", "--timings", "times.json", env=light_torch(project)
    )
    assert [test["id"].rpartition("/")[2][:12] for test in listed["tests"]] == ["test_slow.py"]


def test_the_example_workflow_keeps_a_history(tmp_path):
    """Its own commands run in a new folder each night; only the actions are stood in for."""
    steps = yaml.safe_load((REPOSITORY / "docs/examples/github-workflow.yml").read_text())["jobs"]["history"][
        "steps"
    ]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    cache = tmp_path / "cache"
    for night in range(2):
        job = tmp_path / f"job{night}"
        for step in steps:
            action, options = step.get("uses", "").partition("@")[0], step.get("with", {})
            if action == "actions/download-artifact":
                write_shards(job / options["path"], night)
            elif action == "actions/cache/restore" and cache.exists():
                assert options["key"].startswith(options["restore-keys"])
                (job / options["path"]).parent.mkdir()
                shutil.copy(cache, job / options["path"])
            elif action == "actions/cache/save":
                shutil.copy(job / options["path"], cache)
            elif "disttest" in step.get("run", ""):
                env = {**inherited, "PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
                subprocess.run(
                    ["bash", "-ec", step["run"]], cwd=job, env=env, check=True, capture_output=True
                )
    assert "Regressed: 1 test" in (job / "summary.md").read_text()
    assert "History of rocm against cuda" in (job / "out/history.html").read_text()
    points = Histories(tmp_path).json("parity", "rocm", "cuda", "--db", cache)["points"]
    assert [(point["commit"], point["parity"], point["complete"]) for point in points] == [
        ("c0", 100, True),
        ("c1", 75, True),
    ]


def write_shards(folder, night):
    for platform in ("cuda", "rocm"):
        for shard in range(1, 5):
            result = failed if (platform, shard, night) == ("rocm", 2, 1) else passed
            write_run(
                folder / platform / str(shard),
                [result(f"test_x.py::test_{shard}")],
                started=f"{day(night)}T03:0{shard}:00+00:00",
                machine=Machine(platform),
                shard=Shard(shard, 4, "plan"),
                origin=Origin(f"c{night}", "main", False, host="runner"),
            )


def test_unskip_counts_the_passes_since_a_fix(project):
    courses = {"fixed": "AA...", "once": "..A..", "young": "AAA..", "still": "...AA"}
    project.write(
        "tests/test_a.py",
        "class TestA:\n" + "".join(f"    def test_{name}(self): pass\n" for name in courses),
    )
    project.write("suites/own.yaml", "root: ../tests\ntests: [test_a.py]")
    listed = [f"test_a.py::TestA::test_{name}" for name in courses]
    project.write("skiplists/own.yaml", f"entries: [{{reason: Hangs, tests: {listed}}}]")
    history = Histories(project.path).nights(
        label="cpu", **{f"test_{name}": each for name, each in courses.items()}
    )
    history.add(5, [case("test_young")], "--branch", "try", label="cpu")
    history.add(6, [case("test_other")], "--branch", "main", label="cpu")
    entries = project.json("unskip", "--from", history.db, history.db, env=light_torch(project))["entries"]
    assert {entry["test"].rpartition("_")[2]: entry["verdict"] for entry in entries} == {
        "fixed": "fixed", "once": "flaky", "young": "unchecked", "still": "flaky",
    }  # fmt: skip
