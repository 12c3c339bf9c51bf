"""A failure leads with its cause, and leaves nothing behind."""

import os
import resource

import pytest

from support.light_torch import light_torch, with_light_torch
from support.runs import Finished

FILES = {
    "conftest.py": "def pytest_collection_finish(): print('a plugin talks')",
    "test_guard.py": """
        import sys
        print("no RCCL here", file=sys.stderr)
        sys.exit(0)
        from torch.testing._internal.common_utils import run_tests
        run_tests()
        """,
    "test_long_error.py": "raise RuntimeError('the first line\\nand advice')",
    "test_x.py": """
        import gzip, multiprocessing, os, signal, subprocess, sys, pytest

        SPAWN = multiprocessing.get_context("spawn")
        if "IN_RANK" in os.environ:
            __import__("not_for_ranks")

        def run(target, *args):
            process = SPAWN.Process(target=target, args=args)
            process.start()
            process.join()
            assert process.exitcode == 0

        def abort():
            os.write(2, b"terminate called after throwing an instance of 'E'\\n  what():  bad length\\n")
            os.abort()

        def test_abort():
            run(abort)

        def test_import(monkeypatch):
            monkeypatch.setenv("IN_RANK", "1")
            run(abort)

        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        @pytest.mark.disttest(launch="self", timeout=999)
        def test_pool():
            with SPAWN.Pool(1) as pool:
                pool.apply(die)

        @pytest.mark.disttest(launch="self", timeout=999)
        def test_program(tmp_path):
            (tmp_path / "peer.py").write_text("import time\\ntime.sleep(600)")
            subprocess.run([sys.executable, tmp_path / "peer.py"])

        def write(folder):
            global plain, packed
            plain, packed = open(folder / "plain", "w"), gzip.open(folder / "packed", "wt")
            plain.write("all")
            packed.write("all")

        def test_files_that_a_rank_left_open(tmp_path):
            run(write, tmp_path)
            assert (tmp_path / "plain").read_text() == gzip.open(tmp_path / "packed", "rt").read() == "all"

        def put(queue):
            queue.put(bytes(1_000_000))

        def test_the_last_put_of_a_rank():
            queue = SPAWN.Queue()
            SPAWN.Process(target=put, args=(queue,)).start()
            assert len(queue.get(timeout=60)) == 1_000_000
        """,
}


@pytest.fixture(scope="module")
def run(module_project):
    for name, text in FILES.items():
        module_project.write(name, text)
    env = light_torch(module_project)
    return Finished(module_project, ".", "--no-confirm", "-j", 4, code=1, env=env, hurried=True)


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("test_long_error.py", "import failed: RuntimeError: the first line", "the first line"),
        ("test_abort", "rank 0 was killed by SIGABRT", ": what(): bad length"),
        ("test_import", "rank 0: in its import: ModuleNotFoundError", "'not_for_ranks'"),
        # Helper 0 has made way for a worker that starts warm.
        ("test_pool", "helper 1 (a pool's worker) was killed by SIGKILL", "SIGKILL"),
        ("test_program", "timed out after 999 s in body: process", "peer.py) is at peer.py:2"),
    ],
)
def test_the_headline_is_the_cause(run, name, start, end):
    message = run[name].failure.message
    assert (message[: len(start)], message[-len(end) :]) == (start, end)


def test_a_guard_gives_the_files_own_reason(run):
    assert run["test_guard.py"].reason == "no RCCL here (the file called sys.exit(0) at import)"


def test_forks_end_as_interpreters_do(run):
    attempts = [
        run[f"test_{name}"].attempts[0] for name in ("files_that_a_rank_left_open", "the_last_put_of_a_rank")
    ]
    assert [(each.outcome, each.warm) for each in attempts] == [("passed", True)] * 2


@with_light_torch
def test_running_out_of_descriptors_is_one_message(project):
    project.write("test_x.py", "def test_x(): pass")
    process = project.start(
        "run",
        ".",
        "--world-size",
        32,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    lines = process.communicate()[1].splitlines()
    assert (process.returncode, [line for line in lines if "ulimit -n" in line]) == (3, lines[-1:])
    assert not any("Traceback" in line for line in lines)


def test_a_test_that_is_ended_leaves_no_shared_memory(project):
    project.write(
        "test_x.py",
        """
        import glob, os, time, pytest, torch

        @pytest.mark.disttest(2)
        def test_x(rank):
            torch.multiprocessing.set_sharing_strategy("file_system")
            if rank == 0:
                shared = torch.zeros(100).share_memory_()
                os.symlink(glob.glob(f"/dev/shm/torch_{os.getpid()}_*")[0], "segment")
            while rank == 0 or not os.path.lexists("segment"):
                time.sleep(0.05)
            raise ValueError
        """,
    )
    run = Finished(project, ".", "--no-confirm", code=1)
    assert [rank.status for rank in run["test_x"].failure.ranks] == ["stopped", "failed"]
    assert (os.path.lexists(project.path / "segment"), os.path.exists(project.path / "segment")) == (
        True,
        False,
    )


def test_an_installed_suite_below_the_current_folder_has_its_tests(project):
    project.write(".venv/pyvenv.cfg", "")
    project.write(".venv/lib/suite/tests/test_x.py", "def test_x(): pass")
    project.write(".venv/lib/suite/s.yaml", "tests: [tests/]")
    project.write("pytest.ini", "[pytest]")
    run = Finished(project, "--suite", ".venv/lib/suite/s.yaml", env=light_torch(project))
    assert run.outcomes() == {"test_x": "passed"}
