"""`pytest --disttest`: warm ranks, and one verdict of all of them in pytest's own reports."""

import subprocess
import sys

import pytest

from support.light_torch import light_torch
from support.own_pytest import Pytest
from support.runs import add_sample
from support.versions import since_torch

TESTS = """
    import multiprocessing, os, signal, sys, time
    from pathlib import Path
    from unittest import mock
    import pytest

    with open("imports", "a") as file:
        print(multiprocessing.current_process().name, file=file)

    def run(target, *args, method="spawn"):
        ranks = [multiprocessing.get_context(method).Process(target=target, args=(n, *args)) for n in (0, 1)]
        for each in ranks: each.start()
        for each in ranks: each.join()
        return ranks

    def say(rank): print("hello from", rank)
    def fail(rank): assert rank == 0, "the real cause"
    def die(rank): rank and os.kill(os.getpid(), signal.SIGKILL)

    def test_first_start_is_under_mocks(monkeypatch):
        monkeypatch.setattr(time, "monotonic", None)
        monkeypatch.setattr(sys, "platform", "win32")
        with mock.patch.dict(sys.modules), mock.patch("os.kill"), mock.patch("os.getpid", return_value=1):
            with mock.patch("builtins.open") as opened:
                os.system("true")
        assert not opened.called

    def test_kills_its_own():
        sleeper = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(600,))
        sleeper.start()
        os.kill(sleeper.pid, signal.SIGKILL)
        sleeper.join()

    @pytest.mark.parametrize("number", range(6))
    def test_passes(number, capfd):
        run(say)
        assert capfd.readouterr().out.count("hello from") == 2

    def test_notices():
        assert [each.exitcode for each in run(fail)] == [0, 0]

    @pytest.mark.parametrize("method", ["spawn", "fork"])
    def test_does_not_notice(method):
        run(die, method=method)

    def test_fails_by_itself():
        run(say)
        assert [1] == [2]

    @pytest.fixture
    def reads_later():
        ranks = []
        yield ranks
        assert ranks[1].exitcode == 1

    def test_its_fixture_reads_the_code(reads_later):
        reads_later += run(fail)

    @pytest.fixture
    def breaks():
        yield
        raise OSError

    def test_teardown_fails_too(breaks):
        run(die)

    @pytest.mark.disttest(launch="self", check_rank_exits=False)
    def test_allowed(pytestconfig):
        assert "DISTTEST_RUN" not in os.environ
        run(die)

    @pytest.mark.xfail(strict=True)
    def test_expected():
        assert run(fail)[1].exitcode == 0

    def fail_once(rank):
        if rank and not Path("tried").exists():
            Path("tried").touch()
            die(rank)

    @pytest.mark.flaky(reruns=1)
    def test_rerun():
        run(fail_once)

    def set_then_import(rank):
        os.environ["OMP_PROC_BIND"] = "close"
        import torch
        assert torch.BIND == "close"

    def test_stale_import():
        assert [each.exitcode for each in run(set_then_import)] == [0, 0]

    def test_leaks():
        multiprocessing.get_context("spawn").Process(target=time.sleep, args=(600,)).start()
        os.system("setsid sleep 600 >&- 2>&- &")
    """


@pytest.fixture(scope="module", params=[(), ("-n", "2")], ids=["serial", "xdist"])
def run(request, module_project):
    pytest.importorskip("pytest_rerunfailures")
    env = light_torch(module_project)
    with (module_project.path / "site/torch.py").open("a") as file:
        file.write("\nimport os\nBIND = os.environ.get('OMP_PROC_BIND')\n")
    module_project.write("test_x.py", TESTS)
    module_project.write("conftest.py", "import torch")
    module_project.write("pytest.ini", "[pytest]\naddopts = --disttest -W error -rfR")
    for name in ("imports", "tried"):
        (module_project.path / name).unlink(missing_ok=True)
    return Pytest(module_project, "test_x.py", *request.param, code=1, env=env)


def test_a_test_passes_only_if_every_rank_finished(run):
    assert "FAILED test_x.py::test_teardown_fails_too - rank 1 was killed" in run.output
    assert {name: outcome for name, outcome in run.items() if outcome not in ("passed", "error")} == {
        "test_notices": "failed",
        "test_does_not_notice[spawn]": "failed",
        "test_does_not_notice[fork]": "failed",
        "test_fails_by_itself": "failed",
        "test_expected": "xfailed",
    }
    assert "5 failed, 13 passed, 1 xfailed, 1 warning, 1 error, 1 rerun" in run.output


def test_a_failure_leads_with_its_rank(run):
    assert "test_notices - rank 1: AssertionError: the real cause" in run.output
    assert run.texts["test_notices"].startswith("rank 1: AssertionError: the real cause")
    assert "assert [0, 1] == [0, 0]" in run.texts["test_notices"]
    assert run.messages["test_does_not_notice[fork]"].startswith("rank 1 was killed by SIGKILL")


def test_a_failure_of_the_test_itself_is_shown_as_pytest_shows_it(run):
    assert run.texts["test_fails_by_itself"].startswith("def test_fails_by_itself():")


def test_ranks_import_once_for_all_tests(run, module_project):
    # Two are the first ranks, and two those of the test that had to start cold.
    assert (module_project.path / "imports").read_text().count("SpawnProcess") == 4


def test_a_test_that_a_template_would_change_runs_again_cold(run):
    assert "disttest: it ran again on cold ranks, since test_x.py:" in run.output


def test_a_leftover_rank_is_named(run):
    assert "disttest: the tests leaked 1 process, now ended" in run.output


@since_torch(2, 8, lacks="harness in which ranks may end differently")
def test_pytorchs_harnesses_and_torchrun(project):
    project.write(
        "worker.py", "import os, sys\nassert 'torch' not in sys.modules\nassert os.environ['RANK'] == '0'"
    )
    project.write(
        "test_torchrun.py",
        """
        import subprocess, sys

        def test_torchrun():
            options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
            subprocess.run([sys.executable, "-m", "torch.distributed.run", *options, "worker.py"], check=True)
        """,
    )
    chosen = "passes or leaves or one_skips or fails or NoRanks or Continuous or harness_timeout or torchrun"
    run = Pytest(
        project, "--disttest", add_sample(project, "harness"), "test_torchrun.py", "-k", chosen, code=1
    )
    assert {name: message.partition(";")[0][:45] for name, message in run.messages.items()} == {
        "test_leaves": "rank 1 exited with code 0 in mid-test",
        "test_one_skips": "no second device (rank 0 passed",
        "test_fails": "rank 1: AssertionError: the real cause",
        "test_never_runs": "the test started no ranks, so its body never ",
        "test_a_skip_between": "on all ranks",
        "test_c_skip_hides_failure": "rank 1: AssertionError: hidden by the skip",
        "test_e_dies": "rank 0 was killed by SIGKILL",
        "test_harness_timeout": run.messages["test_harness_timeout"][:45],
        "test_torchrun": "rank 1: AssertionError: assert os.environ['RA",
    }
    assert "rank 1 is at test_harness.py" in run.messages["test_harness_timeout"]
    assert "disttest:" not in run.output  # Every process has started warm.


def test_ranks_get_the_options_of_python(project):
    project.write(
        "test_x.py",
        """
        import multiprocessing, sys

        def check(): sys.exit(sys.flags.optimize + 7)

        def test_x():
            rank = multiprocessing.get_context("spawn").Process(target=check)
            rank.start()
            rank.join()
            if rank.exitcode != 8: raise ValueError
        """,
    )
    run = Pytest(project, "--disttest", "test_x.py", python=["-O"])
    assert "ranks start cold, since they must get Python's option -O" in run.output


def test_a_stop_at_a_failure_tears_down_within_that_test(project):
    project.write(
        "test_x.py",
        """
        import multiprocessing, pytest

        @pytest.fixture(scope="session")
        def breaks():
            yield
            raise OSError

        def test_first(breaks):
            multiprocessing.get_context("fork").Process().start()
            assert False

        def test_second(breaks): pass
        """,
    )
    # Since Python 3.12, the fork warns of the thread that pytest-rerunfailures has.
    assert "1 failed, 1 error" in Pytest(project, "--disttest", "-x", "-p", "no:rerunfailures", code=1).output


def test_forks_leave_the_data_of_coverage_alone(project):
    pytest.importorskip("coverage")
    project.write("earlier.py", "x = 1")
    project.write(
        "test_x.py",
        """
        import multiprocessing

        def test_x():
            (fork := multiprocessing.get_context("fork").Process()).start()
            fork.join()
        """,
    )
    coverage = [sys.executable, "-m", "coverage"]
    subprocess.run([*coverage, "run", "earlier.py"], cwd=project.path, check=True)
    Pytest(project, "--disttest", python=["-m", "coverage", "run", "-a", "--source=."])
    report = subprocess.check_output([*coverage, "report", "earlier.py"], cwd=project.path, text=True)
    assert "100%" in report


def test_a_second_pytest_in_one_process_starts_afresh(project):
    project.write(
        "test_x.py",
        """
        import multiprocessing, os, pytest

        @pytest.mark.parametrize("code", [0, 3])
        def test_x(code):
            (rank := multiprocessing.get_context("fork").Process(target=os._exit, args=(code,))).start()
            rank.join()

        if __name__ == "__main__":
            print([int(pytest.main(["--disttest", f"test_x.py::test_x[{code}]"])) for code in (3, 0)])
        """,
    )
    assert Pytest(project, python=["test_x.py"]).output.endswith("[1, 0]\n")
