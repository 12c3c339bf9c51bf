"""Ways to look inside a test: streamed output, pdb, coverage, and the live display."""

import os
import pty
import subprocess
import sys

import coverage
import pytest

from support.light_torch import with_light_torch
from support.runs import Finished

pytestmark = with_light_torch

RANKS = """
    import multiprocessing, os, pytest

    def work(number):
        print("working", number)
        if os.environ.get("STOP"):
            breakpoint()
        return

    def test_own_ranks():
        rank = multiprocessing.get_context("spawn").Process(target=work, args=(41,))
        rank.start()
        rank.join()

    @pytest.mark.disttest(world_size=2)
    def test_launched(rank):
        if rank == 1:
            work(42)
        secret = rank * 1000 + 7
        assert rank == 0 or not os.environ.get("FAIL")
    """


def test_streamed_output_names_the_rank(project):
    project.write("test_x.py", RANKS)
    assert "[rank 1] working 42\n" in Finished(project, "test_x.py::test_launched", "-s").stderr


def test_a_breakpoint_on_one_rank_gets_the_terminal(project):
    project.write("test_x.py", RANKS)
    run = Finished(project, "test_x.py", "-s", env={"STOP": "1"}, input="p number * 100\nc\n" * 2)
    assert "(rank 0 pdb) 4100" in run.stdout
    assert "(rank 1 pdb) 4200" in run.stdout


def test_a_breakpoint_in_ci_fails_instead_of_hanging(project):
    project.write("test_x.py", RANKS)
    run = Finished(project, "test_x.py::test_launched", "--no-confirm", env={"STOP": "1"}, code=1)
    assert "run this test with -s or --pdb" in run["test_launched"].failure.message


def test_pdb_stops_where_a_rank_failed(project):
    project.write("test_x.py", RANKS)
    run = Finished(
        project, "test_x.py::test_launched", "--pdb", env={"FAIL": "1"}, input="p secret\nc\n", code=1
    )
    assert "(rank 1 pdb) 1007" in run.stdout
    assert len(run["test_launched"].attempts) == 1


def measured_lines(project):
    data = coverage.CoverageData(str(project.path / ".coverage"))
    data.read()
    return set(data.lines(str(project.path / "test_x.py")))


def test_coverage_run_measures_ranks(project):
    project.write("test_x.py", RANKS)
    project.write(".coveragerc", "[run]\nsource = .\npatch = subprocess\n")
    for command in (["run", "-m", "disttest", "run", "test_x.py::test_own_ranks"], ["combine"]):
        subprocess.run([sys.executable, "-m", "coverage", *command], cwd=project.path, check=True)
    assert measured_lines(project) & set(range(4, 13)) == {4, 5, 7, 9, 10, 11, 12}


@pytest.mark.parametrize(("start", "least"), [((), 50), (("--cold",), 100)], ids=["warm", "cold"])
def test_cov_measures_ranks_and_reports_once(project, start, least):
    project.write("test_x.py", RANKS)
    project.write("pytest.ini", f"[pytest]\naddopts = --cov=. --cov-fail-under={least}\n")
    run = Finished(project, "test_x.py::test_own_ranks", *start, code=least // 100)
    assert measured_lines(project) & set(range(4, 13)) == {4, 5, 7, 9, 10, 11, 12}
    assert [path.name for path in project.path.glob(".coverage*")] == [".coverage"]
    assert (run.stdout + run.stderr).count("TOTAL") == 1
    assert ("(end of session)" in run) == (least == 100)


def test_a_terminal_gets_a_live_bar_and_names_stay_text(project):
    project.write(
        "test_x.py", "import pytest\n@pytest.mark.parametrize('a', ['/red'])\ndef test_a(a): assert 0"
    )
    ours, theirs = pty.openpty()
    run = project.start("run", "test_x.py", "--no-confirm", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # A pty ends with EIO.
        while True:
            shown += os.read(ours, 65536)
    os.close(ours)
    run.communicate()
    assert run.returncode == 1
    assert b"left:" in shown
    assert b"test_x.py::test_a[/red]" in shown
