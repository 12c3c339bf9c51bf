"""Tests that start processes themselves: warm ranks act as spawned ones, and nothing is left behind."""

import resource
import subprocess
import sys

import pytest
from junitparser import JUnitXml

from support.light_torch import light_torch, with_light_torch
from support.runs import Finished, add_sample, as_under_nohup


@pytest.fixture(scope="module", params=[(), ("--cold",)], ids=["warm", "cold"])
def run(request, module_project):
    module_project.write("conftest.py", "import time\ntime.patched_by_conftest = True\n")
    sample = add_sample(module_project, "spawning")
    flags = ("--no-confirm", "--isolation", "test", *request.param)
    return Finished(module_project, sample, *flags, code=1, env=light_torch(module_project))


def test_only_the_unnoticed_deaths_and_the_flood_fail(run):
    failed = {name: result.failure.message for name, result in run.items() if result.outcome != "passed"}
    unnoticed = "; the test did not notice (`check_rank_exits: false` allows that)"
    assert failed.pop("test_floods").startswith("rank 0: ValueError")
    assert failed == {
        "test_unnoticed_exception_in_a_process_that_lingers": "rank 0: ValueError: nobody joined" + unnoticed,
        "test_unnoticed_death[spawn]": "rank 0 was killed by SIGKILL" + unnoticed,
        "test_unnoticed_death[fork]": "rank 0 was killed by SIGKILL" + unnoticed,
        "test_unnoticed_exception": "rank 0: ValueError: invalid literal for int() with base 10: 'no number'"
        + unnoticed,
    }
    assert len(run) == 21


def test_the_test_that_leaked_is_named(run):
    leaky = [name for name, result in run.items() if result.warnings]
    assert leaky == ["test_unnoticed_exception_in_a_process_that_lingers", "test_leaks"]
    assert "leaked 1 process, now ended" in run["test_leaks"].warnings[0]
    assert "(sleep 600, from test_spawning.py::test_leaks)" in run.stdout


@with_light_torch
def test_many_processes_in_turn_need_few_open_files(project):
    project.write(
        "test_many.py",
        """
        import multiprocessing

        def test_many():
            for _ in range(300):
                process = multiprocessing.get_context("fork").Process()
                process.start()
                process.join()
                process.close()
        """,
    )
    process = project.start(
        "run", ".", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    )
    assert "1 passed" in process.communicate()[0]


@with_light_torch
def test_what_a_session_leaks_is_ended_with_it_and_its_test_is_named(project):
    project.write(
        "test_x.py", "import subprocess\ndef test_x(): assert not subprocess.Popen(['sleep', '600'])"
    )
    assert "(sleep 600, from test_x.py::test_x)" in Finished(project, ".", code=1).stderr


def test_a_flood_keeps_its_ends_and_breaks_no_report(run):
    log = (run.folder / run["test_floods"].failure.ranks[1].log).read_text()
    assert log.startswith("first words")
    assert "last words" in log
    assert len(log) < 600_000
    assert sum(1 for suite in JUnitXml.fromfile(str(run.folder / "junit.xml")) for _ in suite) == len(run)
    assert "\x1b" not in run.stdout


ON_LAUNCHED_RANKS = """
    import signal, pytest

    @pytest.mark.disttest(world_size=2)
    def test_signals_are_as_under_torchrun():
        assert signal.getsignal(signal.SIGHUP) == signal.getsignal(signal.SIGQUIT) == signal.SIG_DFL
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
"""


def test_signals_and_forks_of_ranks_are_as_under_their_own_runner(project):
    sample = add_sample(project, "signals_and_forks")
    command = [sys.executable, "-m", "pytest", "-q", sample]
    subprocess.run(command, cwd=project.path, preexec_fn=as_under_nohup, check=True)
    project.write("test_launched.py", ON_LAUNCHED_RANKS)
    # Only a warm rank can have threads or handlers from torch.
    for flags, env in (((), {}), (("--cold",), light_torch(project))):
        run = project.disttest("run", ".", "--no-confirm", *flags, env=env, preexec_fn=as_under_nohup)
        assert "7 passed" in run.stdout
    expected, warm, cold = (project.path / "after_numpy").read_text().splitlines()
    assert warm == cold == expected
