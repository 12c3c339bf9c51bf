"""`--suite pytorch-distributed` in an imitation of a checkout, and files that are written as scripts."""

import json

from disttest.report.journal import read_journal
from support.light_torch import light_torch, with_light_torch
from support.project import REPOSITORY, Project
from support.pytorch_tree import write_checkout
from support.runs import Finished

pytestmark = with_light_torch
SUITE = ("--suite", "pytorch-distributed")
WITH_NEIGHBOUR = """
    import multiprocessing
    import registry

    def work():
        assert registry.NAME == {name!r}

    work()

    def test_{name}():
        (rank := multiprocessing.get_context("spawn").Process(target=work)).start()
        rank.join()
        assert rank.exitcode == 0

    if __name__ == "__main__":
        raise SystemExit("only PyTorch's main blocks run")
"""
TWO_TESTS = """
    import os
    PIDS = []
    def test_first(): PIDS.append(os.getpid())
    def test_second(): assert {check}
"""


def outcomes(run):
    return {x.id.removeprefix("distributed/"): x.outcome for x in read_journal(run.folder).run().results}


def test_the_suite_runs_each_file_as_the_script_does(project):
    write_checkout(project)
    project.write("test/distributed/test_each.py", TWO_TESTS.format(check="not PIDS"))
    project.write("test/distributed/timer_example.py", TWO_TESTS.format(check="PIDS"))
    project.write(
        "test/distributed/test_spawn.py",
        """
        import os
        SEEN = [os.environ[name] for name in ("BACKEND", "WORLD_SIZE", "TEMP_DIR")]
        def test_it(): assert SEEN[:2] == ["gloo", "3"] and os.environ["OF_GLOO"]
        """,
    )
    project.write(
        "test/distributed/test_plain.py",
        """
        import os, sys
        def test_surroundings():
            assert os.path.isfile("run_test.py") and sys.path[0] == os.path.dirname(__file__)
            assert os.environ["FROM_MAIN"] and "BACKEND" not in os.environ and STRICT
            assert "test_each" not in sys.modules
            os.putenv("AS_NUMPY_DOES", "1")
        def test_bytes(): assert b"a" != "a"

        if "__main__" == __name__ and sys.argv:
            assert "test_each" not in sys.modules
            try:
                STRICT = True
                run_tests()
            finally:
                STRICT = False
        """,
    )
    guarded = "def test_it(): pass\nif __name__ == '__main__':\n    if False:\n        run_tests()\n"
    project.write("test/distributed/sharded/test_a_more.py", guarded)
    project.write("pytest.ini", "[pytest]\naddopts = -rfX")
    env = light_torch(project)
    with open(f"{env['PYTHONPATH']}/torch.py", "a") as file:
        file.write("distributed.is_gloo_available = lambda: True")
    inside = Project(project.path / "test/distributed/sharded")
    run = Finished(inside, *SUITE, "--cov=.", "--cov-report=json", code=1, env=env)
    assert (
        json.loads((inside.path / "coverage.json").read_text())["files"]["test_a.py"]["missing_lines"] == []
    )
    assert not list(project.path.glob("test/.coverage*"))
    assert outcomes(run) == {
        "sharded/test_a.py::test_it": "passed",
        "sharded/test_a_more.py": "skipped",
        **{
            f"{x}.py::test_{y}": "passed" for x in ("test_each", "timer_example") for y in ("first", "second")
        },
        "test_plain.py::test_surroundings": "passed",
        "test_plain.py::test_bytes": "failed",
        "test_spawn.py::test_it@backend=gloo": "passed",
        "test_spawn.py::test_it@backend=nccl": "skipped",
    }
    assert (run.stdout + run.stderr).count("short test summary info") == 1
    assert "BytesWarning" in run.stdout and "main block does not call run_tests() here" in run.stdout


def test_scripts_that_are_given_by_path_import_their_own_neighbours(project):
    for name in ("a", "b"):
        project.write(f"{name}/__init__.py", "")
        project.write(f"{name}/registry.py", f"NAME = {name!r}\n")
        project.write(f"{name}/test_it.py", WITH_NEIGHBOUR.format(name=name))
    assert Finished(project, "a", "b").outcomes() == {"test_a": "passed", "test_b": "passed"}


def test_outside_a_checkout_files_import_as_under_pytest(project):
    project.write("registry.py", "NAME = 'top'\n")
    project.write("tests/__init__.py", "")
    project.write("tests/registry.py", "NAME = 'beside'\n")
    project.write("tests/test_it.py", WITH_NEIGHBOUR.format(name="top"))
    project.write("tests/test_other.py", "import sys\ndef test_same(): assert 'tests.test_it' in sys.modules")
    project.write(
        "tests/test_harness.py",
        """
        import registry
        def test_guarded(): assert registry.NAME == "top"
        if __name__ == "__main__" and False:
            from torch.testing._internal.common_utils import run_tests
            run_tests()
        """,
    )
    assert Finished(project, "tests").outcomes() == dict.fromkeys(
        ("test_top", "test_same", "test_guarded"), "passed"
    )


def test_files_that_cannot_be_imported_together_are_listed_and_paths_start_here(project):
    write_checkout(project)
    once = "import sys\nassert not hasattr(sys, 'defined')\nsys.defined = True\ndef test_it(): pass\n"
    for name in ("sharded/test_a", "sharded/test_other"):
        project.write(f"test/distributed/{name}.py", once)
    inside = Project(project.path / "test/distributed/sharded")
    for path, files in ((".", ("a", "a_more", "other")), ("test_other.py", ("other",))):
        ids = inside.disttest("list", *SUITE, path, "--format", "ids").stdout.split()
        assert ids == [f"distributed/sharded/test_{each}.py::test_it" for each in files]


def test_unskip_takes_a_fixed_name_out_of_the_scripts_blocklist(project):
    gone = '    "distributed/test_each",  # It hangs.\n'
    script = write_checkout(
        project,
        ("ROCM_BLOCKLIST = [\n", 'CPU_BLOCKLIST = [\n    "distributed/test_plain", "test_jit",\n'),
    )
    project.write("test/distributed/sharded/test_a_more.py", "def test_it(): assert False\n")
    before = script.read_text()
    found = project.json("unskip", "--write", "--repeat", "1")["entries"]
    assert {each["test"]: (each["verdict"], each["removed"]) for each in found} == {
        "distributed/test_plain.py": ("fixed", False),
        "distributed/test_each.py": ("fixed", True),
        "distributed/sharded/test_a*": ("failing", False),
    }
    assert "remove it by hand" in found[0]["kept_because"]
    assert gone in before and script.read_text() == before.replace(gone, "")


def test_check_and_shards_take_the_suite_and_name_what_it_does_not_follow(project):
    write_checkout(project, ("WINDOWS_BLOCKLIST", "NPU_BLOCKLIST"))
    checked = project.disttest("check")
    assert "0 errors, 0 orphans" in checked.stdout and "run_test.py:11: what it does here" in checked.stdout
    shards = [project.disttest("list", *SUITE, "--shard", f"{n}/2", "--format", "ids") for n in (1, 2)]
    ids = [each for shard in shards for each in shard.stdout.split()]
    assert len(ids) == len(set(ids)) == 7 and "run_test.py:11: what it does here" in shards[0].stderr


def test_pytorchs_spawn_tests_run_warm(project):
    write_checkout(project)
    # PyTorch's file differs from the shipped one in that its import demands TEMP_DIR.
    shipped = (REPOSITORY / "suites/pytorch/distributed/test_distributed_spawn.py").read_text()
    project.write("test/distributed/test_spawn.py", f"import os\nassert 'TEMP_DIR' in os.environ\n{shipped}")
    test = "distributed/test_spawn.py::TestDistBackendWithSpawn::test_all_reduce_min@backend=gloo"
    (result,) = Finished(project, *SUITE, test, env={"CUDA_VISIBLE_DEVICES": "-1", "PYTHONPATH": ""}).values()
    assert result.outcome == "passed" and [each.start != "cold" for each in result.attempts] == [True]
