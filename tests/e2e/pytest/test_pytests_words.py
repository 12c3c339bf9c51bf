"""`disttest run` as a user of pytest types it, and the cache that it shares with pytest."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.light_torch import light_torch
from support.project import WITHOUT_PLUGINS
from support.runs import Finished, results_in, wait_until

CONFTEST = "def pytest_addoption(parser): parser.addoption('--runslow', action='store_true')"
TESTS = """
    import os, pytest

    def test_passes(request):
        assert request.config.option.runslow

    def test_fails():
        print("its last words")
        assert os.path.exists("mended")

    def test_skips():
        pytest.skip("not today")
"""


@pytest.fixture
def env(project):
    project.write("pytest.ini", "[pytest]\ntestpaths = tests docs")
    project.write("docs/index.md", "A folder without tests.")
    project.write("tests/conftest.py", CONFTEST)
    return {**light_torch(project), "PYTEST_ADDOPTS": f"{WITHOUT_PLUGINS} -p no:xdist"}


def cached(project):
    return set(json.loads((project.path / ".pytest_cache/v/cache/lastfailed").read_text()))


def under_pytest(project, *words):
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "-q", *words]
    return subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True).stdout


def test_the_usual_options_show_their_effect(project, env):
    project.write("tests/test_a.py", TESTS)
    project.write("tests/slow/test_slow.py", "def test_slow(): pass")
    project.write("test_outside.py", "def test_outside(): pass")
    words = "-xv --tb short --ignore tests/slow --durations 1 --junitxml theirs.xml --runslow"
    loud = Finished(project, *words.split(), "-k", "not fails", "--durations-min=0", env=env)
    assert loud.outcomes() == {"test_passes": "passed", "test_skips": "skipped"}
    assert "test_skips (not today)" in loud.stderr and "slowest 1 durations" in loud.stderr
    suite = ElementTree.parse(project.path / "theirs.xml").find("testsuite")
    assert (suite.get("name"), suite.get("tests")) == ("pytest", "2")

    quiet = Finished(project, "-qn2", "--runslow", "tests", "--tb=no", "--no-confirm", code=1, env=env)
    assert len(quiet) == 4 and "test_passes" not in quiet.stderr and "tests on cpu" not in quiet.stderr
    assert "AssertionError" in quiet.stdout and "def test_fails" not in quiet.stdout
    assert "rerun: disttest run tests/test_a.py::test_fails -- --runslow\n" in quiet.stdout

    # Nothing is left to fail, and the options of the last run stay beside new ones.
    project.write("mended", "")
    assert list(Finished(project, "--last-failed", "-v", "-W", "error", env=env)) == ["test_fails"]
    again = Finished(project, "--last-failed", "--junitxml", "theirs.xml", env=env)
    assert len(again) == 4 and "nothing failed in the last run" in again.stderr
    assert len(ElementTree.parse(project.path / "theirs.xml").findall(".//testcase")) == 4


def test_a_keyword_takes_the_place_of_that_in_addopts_also_in_later_runs(project, env):
    project.write("pytest.ini", "[pytest]\naddopts = -k 'not slow'")
    source = """
        import pytest
        @pytest.mark.parametrize("case", ["bug#7"])
        def test_slow(case): assert False
        def test_fast(): pass
    """
    project.write("tests/test_a.py", source)
    first = Finished(project, "tests", "-k", "slow or fast", code=1, env=env)
    assert len(first) == 2 and " -- -k ''\n" in first.stdout
    assert cached(project) == {"tests/test_a.py::test_slow[bug#7]"}
    assert list(Finished(project, "--last-failed", code=1, env=env)) == ["test_slow[bug#7]"]


@pytest.mark.parametrize(
    ("ending", "paths"),
    [("abort()", ["tests"]), ("sys.exit(1)", ["tests"]), ("abort()", ["tests/test_0.py"])],
)
def test_junitxml_has_the_failure_of_a_file_that_ends_its_import(project, env, ending, paths):
    project.write("tests/test_0.py", f"import os\nos.{ending}")
    project.write("tests/test_a.py", "def test_a(): pass")
    report = project.write("theirs.xml", "<testsuites/>")
    run = Finished(project, *paths, "--junitxml", report, code=1, env=env)
    cases = ElementTree.parse(report).findall(".//testcase")
    failed = [case for case in cases if {"failure", "error"} & {each.tag for each in case}]
    assert len(cases) == len(run) and ["test_0" in case.get("name") for case in failed] == [True]


def test_a_junitxml_in_addopts_is_replaced_when_the_session_dies(project, env):
    project.write("pytest.ini", "[pytest]\naddopts = --junitxml=theirs.xml")
    project.write("tests/test_0.py", "import os\nos.abort()")
    report = project.write("theirs.xml", '<testsuites><testcase name="of_yesterday"/></testsuites>')
    Finished(project, "tests/test_0.py", code=1, env=env)
    assert ["test_0" in case.get("name") for case in ElementTree.parse(report).iter("testcase")] == [True]


def test_a_path_after_pytests_options_is_refused_also_where_testpaths_has_it(project, env):
    project.write("tests/test_a.py", "def test_a(): pass")
    refused = project.disttest("run", "--", "-v", "tests", code=2, env=env)
    assert "paths and ids go before pytest's options" in refused.stderr


def test_lf_and_ff_follow_pytest_and_pytest_follows_us(project, env):
    project.write("tests/test_a.py", TESTS)
    project.write("tests/test_b.py", "open('imported', 'w').close()\ndef test_b(): pass")
    assert "1 failed" in under_pytest(project, "--runslow")
    listed = project.disttest("run", "--co", "-q", "--ff", env=env).stdout.split()
    assert (listed[0], len(listed)) == ("tests/test_a.py::test_fails", 4)

    (project.path / "imported").unlink()
    project.write("mended", "")
    assert Finished(project, "--lf", env=env).outcomes() == {"test_fails": "passed"}
    assert cached(project) == set() and not (project.path / "imported").exists()

    # With no failure to go by, all tests run, also those that come after a crash and so in a new session.
    source = """
        import os, time
        def test_crashes(): os.path.exists("cured") or os.abort()
        def test_hangs(): os.path.exists("cured") or time.sleep(600)
    """
    project.write("tests/test_0.py", source)
    project.write("tests/test_1.py", "import os\nos.path.exists('cured') or os.abort()\ndef test_1(): pass")
    whole = Finished(project, "--lf", "--runslow", "--timeout", 2, code=1, env=env)
    failed = {"tests/test_0.py::test_crashes", "tests/test_0.py::test_hangs", "tests/test_1.py"}
    assert len(whole) == 7 and cached(project) == failed
    project.write("cured", "")
    assert "2 passed" in under_pytest(project, "--lf", "tests/test_0.py")
    assert Finished(project, "--lf", env=env).outcomes() == {"test_1": "passed"}
    assert cached(project) == set()


def test_a_failure_on_one_rank_of_one_variant_is_in_the_cache_after_an_interruption(project, env):
    source = """
        import os, time
        def test_a(): assert (os.environ["MODE"], os.environ["RANK"]) != ("a", "1")
        def test_waits():
            if os.environ["MODE"] == "b" and not os.path.exists("waits" + os.environ["RANK"]):
                open("waits" + os.environ["RANK"], "w").close()
                time.sleep(600)
    """
    project.write("tests/test_a.py", source)
    manifest = "{root: ../tests, launch: ranks, world_size: 2, matrix: {mode: [a, b]}, env: {MODE: '{mode}'}}"
    project.write("suites/all.yaml", manifest)
    with project.start("run", "--suite", "all", "--lf", "--no-confirm", "--out", "run", env=env) as process:
        try:
            wait_until(lambda: len(list(project.path.glob("waits?"))) == 2)
        finally:
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    assert (process.returncode, cached(project)) == (130, {"tests/test_a.py::test_a"})
    # The cache has changed, but the run keeps the tests that it chose.
    project.disttest("run", "--resume", "run", "-q", code=1, env=env)
    assert results_in(project.path / "run")["test_waits@mode=b"].outcome == "passed"
    assert cached(project) == {"tests/test_a.py::test_a"}
