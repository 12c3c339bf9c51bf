"""What projects count on under pytest, beyond verdicts: hooks, resources, order, warnings and processes."""

import socket

import pytest

from support.light_torch import light_torch
from support.runs import Finished

PLAIN = {
    "conftest.py": """
        import os, pathlib, pytest

        HERE, CALLS = pathlib.Path(__file__).parent, []

        def pytest_runtest_logreport(report):
            if report.when == "call":
                CALLS.append(report.outcome)

        def pytest_terminal_summary(terminalreporter):
            terminalreporter.write_line(f"the project saw {CALLS.count('passed')} passes")
        """,
    "test_import.py": """
        import os, pytest

        with open(os.environ["IMPORTS"], "a") as log:
            log.write("x")

        @pytest.mark.parametrize("number", range(5))
        def test_forked(number): pass
        """,
    "test_kinds.py": """
        import multiprocessing, os, pathlib, subprocess, sys, time, warnings
        import psutil, pytest

        @pytest.mark.parametrize("number", range(2))
        def test_warns(number):
            warnings.warn("use the new mesh", FutureWarning)

        def test_finds_its_child():
            child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(30,))
            child.start()
            try:
                assert child.pid in [each.pid for each in psutil.Process().children(recursive=True)]
            finally:
                child.kill()
                child.join()

        def test_starts_its_peer():
            if "PEER" in os.environ:
                return
            env = {**os.environ, "PEER": "1"}
            peer = subprocess.run(sys.orig_argv, env=env, capture_output=True, text=True)
            assert "1 passed" in peer.stdout, peer

        def test_forkserver():
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                assert pool.map(abs, [-1]) == [1]
        """,
}


@pytest.fixture(scope="module")
def plain(module_project):
    for name, text in PLAIN.items():
        module_project.write(name, text)
    env = {**light_torch(module_project), "IMPORTS": str(module_project.path / "imports")}
    return Finished(module_project, ".", env=env)


def test_children_and_peers_are_where_a_test_expects_them(plain):
    assert list(plain.outcomes().values()) == ["passed"] * 10


def test_forkserver_children_start_warm(plain):
    assert [attempt.warm for attempt in plain["test_forkserver"].attempts] == [True]


def test_hooks_at_the_end_see_every_result_once(plain):
    assert plain.stderr.count("the project saw 10 passes") == 1


def test_warnings_are_summarised(plain):
    assert "2  test_kinds.py:6: FutureWarning: use the new mesh" in plain.stdout


def test_a_file_is_imported_once(plain, module_project):
    assert (module_project.path / "imports").read_text() == "x"


def test_a_session_may_hold_a_port_and_a_pool(project):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    project.write(
        "conftest.py",
        f"""
        import multiprocessing, socket

        def pytest_sessionstart(session):
            session.server = socket.create_server(("127.0.0.1", {port}))
            session.pool = multiprocessing.get_context("spawn").Pool(1)

        def pytest_sessionfinish(session):
            session.pool.close()
            session.pool.join()
            session.server.close()
        """,
    )
    for name in "abc":
        project.write(
            f"test_{name}.py", f"def test_{name}(request): assert request.session.pool.apply(abs, [-1])"
        )

    run = Finished(project, ".", "--no-confirm", env=light_torch(project))

    assert list(run.outcomes().values()) == ["passed"] * 3


def test_no_file_of_ours_appears_in_the_tree_while_a_test_runs(project):
    project.write(
        "test_tree.py",
        """
        import pathlib, time

        def files():
            return {path for path in pathlib.Path().rglob("*") if "__pycache__" not in path.parts}

        def meet(path):
            while not path.exists():
                time.sleep(0.02)

        def test_prints(tmp_path_factory):
            meet(tmp_path_factory.getbasetemp().parent / "watching")
            print("for the log")

        def test_after_it(tmp_path_factory):
            (tmp_path_factory.getbasetemp().parent / "printed").touch()

        def test_watches(tmp_path_factory):
            before, shared = files(), tmp_path_factory.getbasetemp().parent
            (shared / "watching").touch()
            meet(shared / "printed")
            assert files() == before
        """,
    )
    project.write(
        "suites/all.yaml",
        "{root: .., timeout: 60, overrides: [{tests: ['*prints', '*after_it'], lock: in turn}]}",
    )
    run = Finished(project, "--suite", "all", "-j", "2", "--no-confirm", env=light_torch(project))
    assert (run.folder / run["test_prints"].attempts[0].ranks[0].log).read_text().strip() == "for the log"


def test_a_leak_that_the_filters_forbid_fails_the_run(project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    project.write("test_leak.py", "def test_leak():\n    ring = [open(__file__)]\n    ring.append(ring)")
    run = Finished(project, ".", "--no-confirm", code=1, env=light_torch(project))
    assert "ResourceWarning" in run["(end of session)"].failure.details


def test_a_hung_program_gives_its_line(project):
    project.write("peer.py", "import time\n\ndef wait_for_ever():\n    time.sleep(600)\n\nwait_for_ever()")
    project.write(
        "test_peer.py", "import subprocess, sys\ndef test_peer(): subprocess.run([sys.executable, 'peer.py'])"
    )
    run = Finished(project, ".", "--timeout", "4", "--no-confirm", code=1, env=light_torch(project))
    assert "wait_for_ever" in run["test_peer"].failure.details


def test_a_folder_is_searched_once_however_many_of_its_files_are_named(project):
    project.write(
        "conftest.py",
        """
        def pytest_collect_file(file_path):
            with open("searched", "a") as log:
                print(file_path.name, file=log)
        """,
    )
    names = [project.write(f"test_{name}.py", "def test_it(): pass").name for name in "abcd"]
    listed = project.disttest("list", *names[:3], "--format", "ids", env=light_torch(project))
    assert listed.stdout.split() == [f"{name}::test_it" for name in names[:3]]
    assert (project.path / "searched").read_text().split() == names[:3]


def test_a_flaky_mark_reruns_all_ranks_and_the_manifests_env_holds(project):
    project.write(
        "test_ranks.py",
        """
        import os, pathlib, pytest

        @pytest.mark.flaky(reruns=1)
        def test_second_time(rank):
            assert os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "False"
            with open(f"rank-{rank}", "a") as log:
                log.write("x")
            assert rank == 0 or pathlib.Path("rank-1").read_text() == "xx"
        """,
    )
    project.write(
        "ranks.yaml", "{launch: ranks, world_size: 2, env: {TORCHELASTIC_USE_AGENT_STORE: 'False', RANK: 5}}"
    )
    run = Finished(project, "--suite", "ranks.yaml", env=light_torch(project))
    assert run.outcomes() == {"test_second_time": "flaky"}
    assert (project.path / "rank-0").read_text() == "xx"
    assert "`env` sets RANK" in run.stderr
