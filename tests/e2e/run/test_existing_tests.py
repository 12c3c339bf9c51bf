"""Existing tests run unchanged: pytest's features, its plugins, and files that do odd things at import."""

import sys
from pathlib import Path

import pytest

from support.light_torch import with_light_torch
from support.runs import Finished, add_sample

FILES = {
    "conftest.py": """
        import pathlib, pytest

        collect_ignore = ["test_ignored.py"]

        @pytest.fixture
        def from_conftest():
            return 42

        def pytest_sessionfinish():
            pathlib.Path("session-finished").touch()
        """,
    "pytest.ini": """
        [pytest]
        addopts = -n 2 --timeout 100 --basetemp=shared --junitxml=theirs.xml -m "not slow" --strict-markers
        markers = slow
        filterwarnings = error
        """,
    "test_ignored.py": "raise ValueError",
    "test_deselected.py": "import pytest\n@pytest.mark.slow\ndef test_slow(): raise ValueError",
    "a/test_same_name.py": "def test_passed_a(): pass",
    "b/test_same_name.py": "def test_passed_b(): pass",
    "test_guard.py": "import sys\nprint('Distributed not available')\nsys.exit(0)",
    "test_module_skip.py": "import pytest\npytest.skip('not this platform', allow_module_level=True)",
    "test_broken.py": "import os.no_such_module",
    "test_syntax.py": "def test_(:",
    "test_exits.py": "import sys\nsys.exit(3)",
    "test_aborts.py": "import os\nos.abort()",
    "c/conftest.py": "raise ValueError('in conftest')",
    "c/test_below.py": "def test_never(): pass",
    "test_import_state.py": """
        import atexit, os, shutil, tempfile, pytest

        FOLDER = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, FOLDER)

        @pytest.mark.parametrize("again", range(2))
        def test_passed_import_state(again):
            assert os.path.isdir(FOLDER)
        """,
}


@pytest.fixture(scope="module")
def run(module_project):
    for name, text in FILES.items():
        module_project.write(name, text)
    add_sample(module_project, "features")
    return Finished(module_project, ".", "--no-confirm", code=1)


def test_each_test_has_the_outcome_in_its_name(run):
    tests = {name: outcome for name, outcome in run.outcomes().items() if not name.endswith(".py")}
    assert tests == {name: name.split("test_")[1].split("_")[0] for name in tests}
    assert len(tests) == 22


def test_failures_say_what_kind_they_are(run):
    names = ("assertion", "setup", "teardown", "hard_exit")
    assert [
        (run[f"test_failed_{name}"].failure.kind, run[f"test_failed_{name}"].failure.message)
        for name in names
    ] == [
        ("assertion", "assert [1, 2] == [1, 3]"),
        ("error", "in set-up: ValueError: in the fixture"),
        ("error", "in teardown: ValueError: after the test"),
        ("crash", "the test's process exited with code 0 in the test's body"),
    ]


def test_a_file_that_cannot_be_imported_is_one_result(run):
    files = {name: result for name, result in run.items() if name.endswith(".py")}
    said = {
        name: result.reason or result.failure.message + result.failure.details
        for name, result in files.items()
    }
    expected = {
        "test_guard.py": ("failed", "sys.exit(0)"),
        "test_module_skip.py": ("skipped", "not this platform"),
        "test_broken.py": ("failed", "No module named 'os.no_such_module'"),
        "test_syntax.py": ("failed", "SyntaxError"),
        "test_exits.py": ("failed", "sys.exit(3)"),
        "test_aborts.py": ("failed", "SIGABRT"),
        "c/test_below.py": ("failed", "in conftest"),
    }
    assert files.keys() == expected.keys()
    for name, (outcome, text) in expected.items():
        assert files[name].outcome == outcome
        assert text in said[name]


def test_the_session_ends_properly_and_leaks_are_not_invented(run, module_project):
    assert (module_project.path / "session-finished").exists()
    assert not any(result.warnings for result in run.values())


@with_light_torch
def test_a_shared_fixture_that_fails_in_teardown_after_an_xfail_is_reported(project):
    project.write(
        "test_x.py",
        """
        import pytest

        DIRTY = []

        @pytest.fixture(scope="module", autouse=True)
        def shared():
            yield
            assert not DIRTY

        @pytest.mark.xfail
        def test_first():
            DIRTY.append(1)
            raise ValueError

        def test_second(): pass
        """,
    )
    project.write("suites/all.yaml", "{root: .., tests: [.], isolation: file}")
    run = Finished(project, "--suite", "all", "--no-confirm", code=1)
    assert run["test_first"].failure.message.startswith("in teardown: AssertionError")
    assert run["test_second"].outcome == "passed"


@with_light_torch
def test_a_wrong_mark_names_its_line(project):
    project.write("test_x.py", "import pytest\n\n@pytest.mark.disttest(wrold_size=2)\ndef test_x(): pass")
    assert "test_x.py:3: mark of test_x" in project.disttest("run", ".", code=2).stderr


@with_light_torch
def test_every_phase_has_a_deadline(project):
    hang = "import time\n"
    project.write("test_import.py", hang + "time.sleep(600)")
    project.write(
        "test_collection.py", hang + "def pytest_generate_tests():\n time.sleep(600)\ndef test_a(): pass"
    )
    project.write(
        "test_phases.py",
        """
        import time, pytest

        @pytest.fixture
        def before():
            time.sleep(600)

        @pytest.fixture
        def after():
            yield
            time.sleep(600)

        def test_setup(before): pass
        def test_teardown(after): pass
        def test_goes_on(): pass
        """,
    )
    project.write("suites/all.yaml", "{root: .., tests: [.], timeout: 999, import_timeout: 888}")
    run = Finished(project, "--suite", "all", "--no-confirm", code=1, hurried=True)
    assert run.pop("test_goes_on").outcome == "passed"
    assert {name: result.failure.message for name, result in run.items()} == {
        "test_import.py": "timed out after 888 s in import: the test's process is at test_import.py:2",
        "test_collection.py": "timed out after 888 s in collection: "
        "the test's process is at test_collection.py:3",
        "test_setup": "timed out after 999 s in set-up: the test's process is at test_phases.py:5",
        "test_teardown": "timed out after 999 s in teardown: the test's process is at test_phases.py:10",
    }


def test_torch_files_start_as_warm_as_is_safe(project):
    project.write(
        "test_pool.py",
        """
        import torch

        torch.set_num_threads(2)
        torch.ones(1 << 20).sum()  # Starts a thread pool that no fork has.

        def test_pool():
            assert torch.ones(1 << 20).sum() == 1 << 20
        """,
    )
    project.write(
        "test_early.py",
        """
        import os

        os.environ["OMP_NUM_THREADS"] = "1"
        import torch

        def test_variable_before_torch():
            assert torch.get_num_threads() == 1
        """,
    )
    project.write(
        "test_spawn.py",
        """
        import ctypes, numpy, pytest, torch, torch.multiprocessing as mp

        def draw(rank, queue):
            queue.put((torch.rand(1).item(), numpy.random.rand()))

        def test_generators_are_fresh():
            queue = mp.get_context("spawn").SimpleQueue()
            mp.spawn(draw, (queue,), nprocs=2)
            assert len({*queue.get(), *queue.get()}) == 4

        def crash(rank):
            if rank == 1:
                ctypes.string_at(0)

        def test_expected_crash():
            with pytest.raises(mp.ProcessExitedException):
                mp.spawn(crash, nprocs=2)

        def test_crash():
            mp.spawn(crash, nprocs=2)
        """,
    )
    for name in ("pool", "early", "spawn"):
        project.write(f"{name}.yaml", f"{{tests: [test_{name}.py], isolation: test}}")
    run = Finished(
        project, *(f"--suite={name}.yaml" for name in ("pool", "early", "spawn")), "--no-confirm", code=1
    )
    (pool,) = run.pop("test_pool").attempts
    assert run.pop("test_crash").failure.message == "rank 1 was killed by SIGSEGV at test_spawn.py:13"
    assert [(result.outcome, result.attempts[0].warm) for result in run.values()] == [("passed", True)] * 3
    assert pool.outcome == "passed"
    # PyPI's builds use GNU's OpenMP, whose threads no fork can replace. conda-forge's use LLVM's.
    if not Path(sys.prefix, "conda-meta").exists():
        assert (pool.start, "a fork hung" in pool.start_reason) == ("libraries", True)


@pytest.mark.parametrize(("isolation", "is_whole"), [("session", True), ("test", False)])
@with_light_torch
def test_plugins_get_long_output_whole_or_from_another_process_its_ends(project, isolation, is_whole):
    project.write(
        "conftest.py",
        """
        def pytest_runtest_logreport(report):
            if report.when == "call":
                with open("seen", "w") as file:
                    file.write(report.capstdout)
        """,
    )
    project.write(
        "test_it.py",
        """
        import multiprocessing

        def test_it():
            print("first" + "x" * 2_000_000 + "last")
            rank = multiprocessing.get_context("spawn").Process(target=int)
            rank.start()
            rank.join()
        """,
    )
    Finished(project, "test_it.py", "--isolation", isolation)
    seen = (project.path / "seen").read_text()
    assert seen.startswith("firstx") and seen.endswith("xlast\n")
    assert (seen.count("x") == 2_000_000, "[... cut ...]" not in seen) == (is_whole, is_whole)
