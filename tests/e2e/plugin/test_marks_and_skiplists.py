"""Marked tests and skiplists under pytest, and what the plugin costs a project that uses neither."""

import pytest

from disttest.core.suite import Settings
from disttest.plugin.testing import DEFAULT_TIMEOUT
from support.light_torch import light_torch
from support.own_pytest import Pytest

MARKED = """
    import os, time
    import pytest, library

    @pytest.mark.disttest(world_size=2)
    @pytest.mark.parametrize("wrong", [None, 1])
    @pytest.mark.xdist_group("one")
    def test_ranks(rank, world_size, wrong, tmp_path, request):
        assert (world_size, request.config.getoption("colour")) == (2, "red")
        library.branch(rank)
        assert rank != wrong

    @pytest.mark.disttest(world_size=2)
    def test_crash(rank):
        if rank: os.abort()

    @pytest.mark.disttest(world_size=2, requires={"gpus": ">=99"})
    def test_needs_more(): assert False

    @pytest.mark.disttest(wrld_size=2)
    def test_typo(): pass

    def test_plain(rank, world_size):
        assert (rank, world_size) == (0, 1)
    """


@pytest.mark.parametrize("xdist", [(), ("-n", "2", "--dist=loadgroup")], ids=["serial", "xdist"])
def test_a_marked_test_runs_on_its_ranks_without_the_flag(project, xdist):
    pytest.importorskip("pytest_cov")
    project.write("tests/test_x.py", MARKED)
    project.write("tests/conftest.py", "def pytest_addoption(parser): parser.addoption('--colour')")
    project.write("library.py", "def branch(rank):\n    if rank:\n        return 1\n    return 0\n")
    options = ("tests/test_x.py", "--colour", "red", "--cov=library", "--strict-markers", *xdist)
    run = Pytest(project, *options, code=1, env=light_torch(project))
    assert {name.removesuffix("@one"): outcome for name, outcome in run.items()} == {
        "test_ranks[None]": "passed",
        "test_ranks[1]": "failed",
        "test_crash": "failed",
        "test_needs_more": "skipped",
        "test_typo": "failed",
        "test_plain": "passed",
    }
    assert "rank 1: assert 1 != 1" in run.messages.values()
    assert run.messages["test_crash"].startswith("rank 1 was killed by SIGABRT")
    assert "did you mean 'world_size'" in run.messages["test_typo"]
    assert "library.py 4 0 100%" in " ".join(run.output.split())
    assert "3 failed, 2 passed, 1 skipped" in run.output


@pytest.mark.parametrize("flag", ["--disttest", "--no-disttest"])
def test_xdists_workers_take_turns_at_a_lock(project, flag):
    project.write(
        "test_x.py",
        """
        import os, time, pytest

        @pytest.mark.disttest(world_size=2, lock="port")
        @pytest.mark.parametrize("number", range(4))
        def test_holds(number, rank):
            os.mkdir(f"held-{rank}")
            time.sleep(0.5)
            os.rmdir(f"held-{rank}")
        """,
    )
    run = Pytest(project, "test_x.py", "-n2", flag, env=light_torch(project))
    assert list(run.values()) == ["passed"] * 4


def test_marked_tests_share_their_ranks_where_the_mark_says_so(project):
    project.write(
        "test_x.py",
        """
        import pytest
        seen = []
        pytestmark = pytest.mark.disttest(world_size=2, backend="gloo", isolation="file")

        @pytest.mark.parametrize("number", range(3))
        def test_in_turn(number, process_group):
            assert (seen, process_group.size()) == (list(range(number)), 2)
            seen.append(number)
        """,
    )
    assert list(Pytest(project, "test_x.py").values()) == ["passed"] * 3


def test_pytests_options_hold_for_marked_tests(project):
    pytest.importorskip("pytest_rerunfailures")
    project.write(
        "test_x.py",
        """
        import os, pytest
        pytestmark = pytest.mark.disttest(world_size=2, isolation="session")

        def test_flaky(rank):
            if rank and not os.path.exists("tried"):
                os.mkdir("tried")
                assert False

        def test_fails(rank): assert rank == 0
        def test_later(): os.makedirs("later", exist_ok=True)
        """,
    )
    env = light_torch(project)
    flaky = Pytest(project, "test_x.py::test_flaky", "--reruns=1", "--fail-on-flaky", code=7, env=env)
    assert "1 passed, 1 rerun" in flaky.output
    stopped = Pytest(project, "test_x.py", "-x", "--trace", code=1, env=env)
    assert stopped == {"test_flaky": "passed", "test_fails": "failed"}
    assert "--trace has no effect" in stopped.output and not (project.path / "later").exists()


def test_the_projects_skiplists_apply_from_any_folder(project):
    project.write(
        "skiplists/known.yaml",
        """
        entries:
          - {reason: broken here, when: {gpus: 0}, tests: [tests/test_x.py::test_listed, tests/test_bad.py]}
          - {reason: broken there, when: {platform: rocm}, tests: [tests/test_x.py::test_elsewhere]}
          - {reason: by its suite, tests: ["test_x.py::test_marked"]}
          - {reason: known, action: xfail, tests: ["tests/test_x.py::test_known"]}
          - {reason: at times, action: flaky, tests: ["tests/test_x.py::test_flaky"]}
        """,
    )
    project.write("suites/all.yaml", "root: ../tests")
    project.write("tests/test_bad.py", "import no_such_module")
    project.write(
        "tests/test_x.py",
        """
        import pytest

        def test_listed(): assert False
        def test_elsewhere(): pass

        @pytest.mark.disttest(world_size=2)
        def test_marked(): assert False

        @pytest.mark.parametrize("passes", [False, True])
        def test_known(passes): assert passes

        @pytest.mark.parametrize("passes", [False, True])
        def test_flaky(passes): assert passes
        """,
    )
    run = Pytest(project, "--disttest", folder="tests", code=1, env=light_torch(project))
    assert {name: (outcome, run.messages.get(name, "")[:21]) for name, outcome in run.items()} == {
        "test_bad": ("skipped", "collection skipped"),
        "test_listed": ("skipped", "broken here"),
        "test_elsewhere": ("passed", ""),
        "test_marked": ("skipped", "by its suite"),
        "test_known[False]": ("xfailed", "known"),
        "test_known[True]": ("failed", "[XPASS(strict)] known"),
        "test_flaky[False]": ("xfailed", "at times"),
        "test_flaky[True]": ("passed", ""),
    }


def test_wrong_input_is_a_usage_error(project):
    assert "--disttest-timeout: expected" in Pytest(project, "--disttest-timeout=soon", code=4).output
    project.write("skiplists/known.yaml", "entries:\n  - tests: [a.py]")
    assert "known.yaml:2" in Pytest(project, "--disttest", code=4).output


@pytest.mark.parametrize("flags", [(), ("--disttest", "--no-disttest"), ("--disttest",)], ids=" ".join)
def test_a_suite_without_ranks_loads_no_more_than_it_must(project, flags):
    is_on = flags == ("--disttest",)
    project.write(
        "test_x.py",
        f"""
        import os, subprocess, sys, threading, psutil

        def test_x():
            assert "disttest.runner.protocol.events" not in sys.modules and "torch" not in sys.modules
            assert ("DISTTEST_STACKS" in os.environ) == hasattr(os.kill, "__wrapped__") == {is_on}
            assert not psutil.Process().children()
        """,
    )
    assert Pytest(project, *flags) == {"test_x": "passed"}


def test_disttest_run_takes_the_options_in_addopts(project):
    project.write("pytest.ini", "[pytest]\naddopts = --disttest --disttest-timeout=1")
    project.write(
        "test_x.py",
        """
        import sys, time

        def test_x():
            assert "disttest.plugin.session" not in sys.modules
            time.sleep(600)
        """,
    )
    assert "timed out after 1 s" in project.disttest("run", code=1, env=light_torch(project)).stdout


def test_both_commands_have_the_same_default_limit():
    assert Settings().timeout == DEFAULT_TIMEOUT


def test_a_marked_test_inside_another_test_does_not_pass_on_one_rank(project):
    project.write(
        "test_x.py",
        """
        def test_outer(pytester):
            pytester.makepyfile("import pytest\\n@pytest.mark.disttest(2)\\ndef test_inner(): pass")
            pytester.runpytest().assert_outcomes(skipped=1)
        """,
    )
    assert Pytest(project, "--disttest", "-p", "pytester") == {"test_outer": "passed"}
