"""Warm ranks differ from each other, and from their test, as new interpreters do."""

import pytest

from support.light_torch import light_torch, light_torchrun
from support.runs import Finished, add_sample


@pytest.fixture(scope="module")
def spawned(module_project):
    module_project.write("conftest.py", "")
    return Finished(module_project, add_sample(module_project, "interpreters"), "--no-confirm")


def test_spawned_ranks_are_as_under_pytest(spawned):
    assert list(spawned.outcomes().values()) == ["passed"] * 9


def test_only_a_variable_that_comes_too_late_costs_the_warm_start(spawned):
    ((name, attempt),) = [
        (name, each.attempts[0]) for name, each in spawned.items() if not each.attempts[0].warm
    ]
    assert name == "test_a_variable_that_is_set_just_before_the_compilers_import"
    assert "sets TORCHDYNAMO_VERBOSE before the import of torch that reads it" in attempt.start_reason


# A module lies on the heap. A built-in type has a fixed address in some builds of Python, such as Debian's.
NOTES = """
    import os, time

    with open(f"{os.environ['NOTES']}-{os.environ.get('RANK')}", "w") as file:
        print(hash("text"), id(os), time.time_ns(), file=file)

    def test_nothing(): pass
"""


def noted(project, name, ranks):
    """For each kind of value, those of all ranks."""
    rows = [(project.path / f"{name}-{rank}").read_text().split() for rank in range(ranks)]
    return list(zip(*rows, strict=True))


@pytest.mark.parametrize(
    "flags", [(), ("--cold",), ("--isolation", "test")], ids=["warm", "cold", "isolated"]
)
def test_launched_ranks_differ_from_their_neighbours_in_a_mesh(project, flags):
    project.write("test_x.py", NOTES)
    Finished(project, ".", "--world-size", 4, *flags, env={**light_torch(project), "NOTES": "n"})
    hashes, addresses, times = noted(project, "n", 4)
    assert len(set(times)) == 4
    for one, other in ((0, 1), (2, 3), (0, 2), (1, 3)):
        assert hashes[one] != hashes[other] and addresses[one] != addresses[other]


def test_the_users_hash_seed_holds_for_all(project):
    project.write("test_x.py", NOTES)
    env = {**light_torch(project), "NOTES": "n", "PYTHONHASHSEED": "5"}
    Finished(project, ".", "--world-size", 2, env=env)
    assert [len(set(values)) for values in noted(project, "n", 2)] == [1, 2, 2]


def test_the_workers_of_a_tests_own_torchrun_differ(project):
    project.write("worker.py", NOTES)
    project.write(
        "test_x.py",
        """
        import subprocess, sys

        def test_x():
            words = ["-m", "torch.distributed.run", "--nproc-per-node=2", "worker.py"]
            subprocess.run([sys.executable, *words], check=True)
        """,
    )
    run = Finished(project, "test_x.py", env={**light_torchrun(project), "NOTES": "n"})
    assert run["test_x"].attempts[0].warm
    assert [len(set(values)) for values in noted(project, "n", 2)] == [2, 2, 2]


SPAWNS = """
    import multiprocessing, os, signal, time, pytest

    def start(target, *args):
        rank = multiprocessing.get_context("spawn").Process(target=target, args=args)
        rank.start()
        return rank
"""


def test_an_import_that_cannot_be_shared_is_named_with_its_line_and_the_remedy(project):
    project.write(
        "monitor.py",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()\n",
    )
    project.write(
        "test_x.py",
        "\n    import monitor"
        + SPAWNS
        + """
    def work(): pass

    @pytest.mark.parametrize("turn", range(2))
    def test_x(turn): start(work).join()
    """,
    )
    said = Finished(project, ".", env=light_torch(project)).stdout
    assert "the import of monitor started a thread at monitor.py:2; move that into a function" in said


def test_a_rank_has_the_thread_pool_that_its_import_set_up(project):
    """Left to torch, it is renewed by autograd's threads for several GPUs at once, which abort."""
    source = """
    import torch

    torch.set_num_threads(20)

    def work():
        assert len(os.listdir("/proc/self/task")) >= 20

    @pytest.mark.parametrize("turn", range(2))
    def test_x(turn):
        (rank := start(work)).join()
        assert rank.exitcode == 0
    """
    project.write("test_x.py", SPAWNS + source)
    run = Finished(project, ".", "--no-confirm")
    assert run["test_x[1]"].attempts[0].start == "module"


def test_a_harmless_signal_does_not_excuse_a_crash(project):
    project.write(
        "test_x.py",
        SPAWNS
        + """
    def abort(told):
        told.wait()
        os.abort()

    def test_x():
        rank = start(abort, told := multiprocessing.get_context("spawn").Event())
        os.kill(rank.pid, signal.SIGCONT)
        told.set()
        rank.join()
    """,
    )
    run = Finished(project, ".", "--no-confirm", code=1, env=light_torch(project))
    assert run["test_x"].failure.message.startswith("rank 0 was killed by SIGABRT")


def test_ranks_that_would_be_mpi_worlds_of_one_are_refused(project):
    env = light_torch(project)
    project.write("site/mpi4py/MPI.py", "")
    project.write("test_x.py", "from mpi4py import MPI\ndef test_x(): pass")
    refused = project.disttest("run", "test_x.py", "--world-size", 2, code=3, env=env)
    assert "would be an MPI world of one" in refused.stderr
    Finished(project, "test_x.py", "--world-size", 2, env={**env, "DISTTEST_ALLOW_MPI": "1"})


def test_mpirun_above_disttest_is_refused(project):
    project.write("test_x.py", "def test_x(): pass")
    refused = project.disttest("run", ".", code=3, env={"OMPI_COMM_WORLD_SIZE": "2"})
    assert "mpirun has started disttest" in refused.stderr
