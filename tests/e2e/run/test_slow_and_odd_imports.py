"""What real projects bring: slow imports, packages that read the rank, and ranks that end with no barrier."""

from support.light_torch import light_torch, with_light_torch
from support.runs import Finished

USES_PACKAGE = """
    import os
    import {package}

    def test_{package}():
        assert {package}.SEEN == os.environ["{variable}"]
    """


def test_packages_that_read_the_environment_at_import(project):
    project.write("user/site-packages/copier.py", "import os\nSEEN = dict(os.environ)['WORLD_SIZE']")
    project.write("wired.py", "import os\nSEEN = os.environ.get('GLOO_SOCKET_IFNAME')")
    project.write("ranked.py", "import os\nSEEN = os.environ.get('RANK')")
    for package, variable, preload in (
        ("copier", "WORLD_SIZE", ""),
        ("wired", "GLOO_SOCKET_IFNAME", "wired"),
        ("ranked", "RANK", "ranked"),
    ):
        project.write(f"test_{package}.py", USES_PACKAGE.format(package=package, variable=variable))
        project.write(
            f"{package}.yaml", f"{{tests: [test_{package}.py], launch: ranks, preload: [{preload}]}}"
        )
    suites = (f"--suite={name}.yaml" for name in ("copier", "wired", "ranked"))
    path = f"{light_torch(project)['PYTHONPATH']}:{project.path}/user/site-packages"
    run = Finished(project, *suites, env={"PYTHONPATH": path})
    assert run.outcomes() == dict.fromkeys(("test_copier", "test_wired", "test_ranked"), "passed")


def test_the_store_of_a_finished_rank_still_answers_a_late_peer(project):
    project.write(
        "test_late.py",
        """
        import socket, time
        import torch.distributed as dist, torch.multiprocessing as mp

        def work(rank, listener):
            global store
            port, fd = listener.getsockname()[1], None if rank else listener.detach()
            store = dist.TCPStore("127.0.0.1", port, 2, is_master=rank == 0, master_listen_fd=fd)
            if rank:
                time.sleep(0.1)
                assert store.add("late", 1) == 1

        def test_no_barrier():
            mp.spawn(work, (socket.create_server(("127.0.0.1", 0)),), nprocs=2)
        """,
    )
    (attempt,) = Finished(project, "test_late.py")["test_no_barrier"].attempts
    assert (attempt.outcome, attempt.warm) == ("passed", True)


@with_light_torch
def test_a_torchrun_test_without_ranks_is_told_how_to_get_them(project):
    project.write("test_x.py", "import os\ndef test_x(): os.environ['RANK']\ndef test_y(): {}['other']")
    assert Finished(project, "test_x.py", "--no-confirm", code=1).stdout.count("add --world-size N") == 1


def test_a_harness_without_the_method_that_we_watch_gives_a_loud_warning(project):
    project.write(
        "test_x.py",
        """
        import sys, types, unittest

        name = "torch.testing._internal.common_distributed"
        harness = sys.modules[name] = types.ModuleType(name)
        harness.MultiProcessTestCase = type("MultiProcessTestCase", (unittest.TestCase,), {})

        class Test(harness.MultiProcessTestCase):
            def test_x(self): pass
        """,
    )
    warning = "THIS VERDICT MAY BE FALSE: this torch has no MultiProcessTestCase._join_processes"
    assert warning in Finished(project, "test_x.py", env=light_torch(project)).stdout
