"""No test and no failure vanishes where sessions are restarted, shared or put in order."""

import os
import subprocess
import sys

import pytest

from support.light_torch import light_torch
from support.project import WITHOUT_PLUGINS
from support.runs import Finished


@pytest.fixture
def run(project):
    def run(files, *arguments, code):
        for name, text in files.items():
            project.write(name, text)
        return Finished(project, *arguments, code=code, env=light_torch(project))

    return run


def test_a_file_that_reads_the_rank_only_in_a_later_import_runs_its_tests(run):
    source = """
        import os, pathlib, time, pytest

        if pathlib.Path("imported").exists():
            os.environ.get("RANK")
        pathlib.Path("imported").touch()

        @pytest.mark.parametrize("number", range(4))
        def test_x(number):
            time.sleep(0.2)
            assert False
        """
    results = run({"test_x.py": source}, "test_x.py", "--world-size", 2, "-j", 2, "--no-confirm", code=1)
    assert [result.failure.kind for result in results.values()] == ["assertion"] * 4


def test_a_test_has_what_earlier_ones_have_left_for_good_and_ill(run):
    source = """
        import os

        STORED = []

        def test_store(): STORED.append(1)
        def test_load(): assert STORED
        def test_spoil(): os.environ["SPOILT"] = "1"
        def test_spoilt(): assert STORED and "SPOILT" not in os.environ
        """
    results = run({"test_x.py": source}, "test_x.py", code=1)
    assert list(results.outcomes().values()) == ["passed", "passed", "passed", "failed"]


def test_coverage_is_judged_where_conftest_needs_a_rank(run):
    files = {
        "conftest.py": "import os\nos.environ['RANK']",
        "test_x.py": "def test_x(): pass\ndef unused():\n    pass",
    }
    results = run(files, "test_x.py", "--world-size", 2, "--", "--cov=.", "--cov-fail-under=100", code=1)
    assert results.outcomes() == {"test_x": "passed", "(end of session)": "failed"}
    assert "TOTAL" in results.stdout


def test_a_clash_of_names_that_no_session_escapes_is_a_failure(run):
    files = {
        "conftest.py": "import sys\nsys.path.insert(0, 'lib')\nimport test_utils",
        "lib/test_utils.py": "",
        "tests/test_utils.py": "def test_x(): pass",
    }
    assert "ImportPathMismatch" in run(files, "tests", code=1)["tests/test_utils.py"].failure.message


def test_a_broken_folder_without_a_test_module_is_a_failure(run):
    files = {"pkg/conftest.py": "raise ValueError", "pkg/lib.py": "", "test_x.py": "def test_x(): pass"}
    results = run(files, ".", code=1)
    assert results.outcomes() == {"pkg": "failed", "test_x": "passed"}


def test_two_suites_of_one_name_and_root_both_run(run):
    files = {f"{name}/unit.yaml": f"{{root: .., tests: [{name}]}}" for name in "ab"}
    files |= {f"{name}/test_{name}.py": f"def test_{name}(): pass" for name in "ab"}
    assert list(run(files, "--suite=a/unit.yaml", "--suite=b/unit.yaml", code=0)) == ["test_a", "test_b"]


def test_fail_fast_stops_a_shared_session(run):
    files = {"test_x.py": "def test_a(): assert False\ndef test_b(): pass"}
    results = run(files, "test_x.py", "-x", "--isolation", "session", code=1)
    assert results.outcomes() == {"test_a": "failed", "test_b": "not_run"}


def test_a_projects_order_holds_across_tests_with_other_settings(run, project):
    source = """
        import pytest

        def note(text):
            with open("order", "a") as file:
                file.write(text)

        def test_3(): note("3")
        @pytest.mark.disttest(launch="self", env={"OTHER": "1"})
        def test_2(): note("2")
        def test_1(): note("1")
        """
    files = {"test_x.py": source, "conftest.py": "def pytest_collection_modifyitems(items): items.reverse()"}
    run(files, "test_x.py", "-j", 3, code=0)
    assert (project.path / "order").read_text() == "123"


def test_hooks_see_all_results_although_the_last_test_crashed(run, project):
    conftest = """
        ran = []
        def pytest_runtest_logreport(report): ran.extend([report.outcome] * (report.when == "call"))
        def pytest_sessionfinish(): open("seen", "w").write(" ".join(ran))
        """
    files = {"conftest.py": conftest, "test_x.py": "import os\ndef test_a(): pass\ndef test_b(): os.abort()"}
    run(files, "test_x.py", "--isolation", "session", "--no-confirm", code=1)
    assert (project.path / "seen").read_text() == "passed failed"


def test_a_session_that_is_killed_as_it_ends_fails_the_run(run):
    conftest = "import os\ndef pytest_sessionfinish(): os.kill(os.getpid(), 9)"
    results = run({"conftest.py": conftest, "test_x.py": "def test_x(): pass"}, "test_x.py", code=1)
    assert results["(end of session)"].failure.message == "the test's process was killed by SIGKILL at exit"


TWO_RUNS = """
    from pathlib import Path

    from disttest.core.plan import PlannedTest
    from disttest.core.suite import Settings, Source, Suite
    from disttest.runner.runner import Runner
    from disttest.runner.schedule.policy import Policy
    from disttest.runner.workers import Workers

    suite = Suite("s", Path.cwd(), (".",))
    # The third file needs another session, so the one that collects the first two does not stay.
    envs = {"test_a.py": (), "test_b.py": (), "test_c.py": (("C", "1"),)}
    sources = [Source(suite, suite.root / name, name, (), Settings(env=env)) for name, env in envs.items()]
    with Workers() as workers, Runner(workers, [suite], to_run=()) as runner:
        runner.collect(sources)
        for source in sources[:2]:
            node, marked = f"{source.file}::test_x", Settings(launch="ranks", isolation="test")
            test = PlannedTest(node, node, source, marked, world_size=1)
            runner.run([test], runner.detect(), Policy(confirm=False), lambda each: print(each.outcome))
    """


def test_a_second_run_on_the_same_runner_finds_the_tests_of_other_files(project):
    for name in "abc":
        project.write(f"test_{name}.py", "def test_x(): pass")
    env = {**os.environ, "PYTEST_ADDOPTS": WITHOUT_PLUGINS, **light_torch(project)}
    script = project.write("two_runs.py", TWO_RUNS)
    done = subprocess.run([sys.executable, script], cwd=project.path, env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["passed", "passed"], done.stderr
