"""How tests that run at once share the cores and the GPUs."""

import subprocess
import sys

import pytest

from support.light_torch import light_torch
from support.runs import Finished

ROOM_FOR_TWO = """
    from disttest.cli.main import main
    from disttest.runner.schedule import concurrency

    limit = concurrency.GpuLimit
    concurrency.GpuLimit = lambda room: limit(2)
    main()
"""
COUNTING = """
    import os, pathlib, subprocess, sys, time
    import pytest

    def count_while(work):
        (mine := pathlib.Path(f"running-{os.getpid()}")).touch()
        work()
        with open("counts", "a") as file:
            print(len(list(pathlib.Path().glob("running-*"))), file=file)
        mine.unlink()

    @pytest.mark.parametrize("number", range(6))
    def test_program(number):
        busy = "import time\\nwhile time.process_time() < 0.2: pass"
        count_while(lambda: subprocess.run([sys.executable, "-c", busy], check=True))

    @pytest.mark.parametrize("number", range(6))
    def test_plain(number):
        pathlib.Path(f"began-{number}").touch()
        while number >= 2 and len(list(pathlib.Path().glob("began-*"))) < 6:
            time.sleep(0.01)
"""


def run_with_room_for_two(project, keyword):
    project.write("test_counting.py", COUNTING)
    command = [sys.executable, project.write("room.py", ROOM_FOR_TWO), "run", "test_counting.py"]
    options = ["-j", "4", "-k", keyword, "--timeout", "60", "--no-confirm"]
    subprocess.run([*command, *options], cwd=project.path, env=light_torch(project), check=True)


def test_tests_that_run_programs_keep_to_the_limit_on_the_gpus(project):
    run_with_room_for_two(project, "test_program")
    counts = (project.path / "counts").read_text().split()
    assert len(counts) == 6 and max(map(int, counts)) <= 2


def test_four_tests_meet_once_two_have_passed_without_a_gpu(project):
    run_with_room_for_two(project, "test_plain")
    assert len(list(project.path.glob("began-*"))) == 6


@pytest.mark.parametrize(("chosen", "spins"), [({}, 2000), ({"GOMP_SPINCOUNT": "7"}, 7)])
def test_openmp_spins_briefly_unless_the_user_has_chosen(chosen, spins):
    code = """if True:
        import os
        from disttest.runner.worker.main import spinning_briefly
        with spinning_briefly():
            import torch
        os.system("echo $GOMP_SPINCOUNT")
    """
    env = {"OMP_DISPLAY_ENV": "verbose", **chosen}
    said = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in said.stderr
    assert said.stdout.strip() == chosen.get("GOMP_SPINCOUNT", "")


def test_a_test_that_is_to_be_alone_has_no_other_beside_it(project):
    project.write(
        "test_crowd.py",
        """
        import pathlib, time, pytest

        @pytest.mark.parametrize("number", range(3))
        def test_meets_the_others(number):
            pathlib.Path(f"began-{number}").touch()
            while len(list(pathlib.Path().glob("began-*"))) < 3:
                time.sleep(0.01)
            time.sleep(0.5)
            pathlib.Path(f"ended-{number}").touch()

        def test_shy():
            for _ in range(100):
                assert len(list(pathlib.Path().glob("began-*"))) == len(list(pathlib.Path().glob("ended-*")))
                time.sleep(0.01)
        """,
    )
    project.write("s.yaml", "{tests: [test_crowd.py], overrides: [{tests: ['*::test_shy'], alone: true}]}")
    run = Finished(project, "--suite", "s.yaml", "-j", 4, env=light_torch(project))
    assert list(run.outcomes().values()) == ["passed"] * 4
