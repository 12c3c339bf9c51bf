"""With no flags a run is one session of pytest, whose options and plugins do their own work."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import disttest
from disttest.runner.schedule.concurrency import Concurrency
from support.light_torch import light_torch
from support.project import FOREIGN
from support.runs import Finished, wait_until

SPAWNS = """
    import multiprocessing, os

    def spawn(target):
        rank = multiprocessing.get_context("spawn").Process(target=target)
        rank.start()
        rank.join()
"""


@pytest.fixture
def run(project):
    def run(files, *arguments, code=0, **env):
        for name, text in files.items():
            project.write(name, text)
        return Finished(project, ".", *arguments, code=code, env={**light_torch(project), **env})

    return run


def test_all_files_run_in_one_process_and_share_a_session_fixture(run, project):
    conftest = """
        import os, pytest

        def pytest_report_header(): return "the seed is 1234"

        @pytest.fixture(scope="session")
        def visits():
            yield (seen := [])
            print(*seen, len({pid for _, pid in seen}), file=open("visits", "a"))
        """
    test = "import os\ndef test_it(visits): visits.append(({!r}, os.getpid()))"
    said = run({"conftest.py": conftest, **{f"test_{name}.py": test.format(name) for name in "abc"}}).stderr
    (line,) = (project.path / "visits").read_text().splitlines()
    assert [word for word in line.split("'") if word.isalpha()] == ["a", "b", "c"] and line.endswith(" 1")
    assert "the seed is 1234" in said and "%]" not in said


def test_options_in_addopts_and_after_the_dashes_take_effect(run, project):
    source = """
        def test_a(record_property):
            record_property("ticket", "<ABC-1>")
            print("said by a")
        def test_b(): assert list(range(30)) == [*range(29), 0]
        def test_c(): pass
        """
    files = {"pytest.ini": "[pytest]\naddopts = -x --junitxml=theirs.xml", "test_x.py": source}
    finished = run(files, "--", "-v", "-rA", code=1)
    assert finished.outcomes() == {"test_a": "passed", "test_b": "failed", "test_c": "not_run"}
    assert "Full diff" in finished.stdout and "said by a" in finished.stderr
    assert ElementTree.parse(project.path / "theirs.xml").find("testsuite").get("failures") == "1"
    recorded = ElementTree.parse(finished.folder / "junit.xml").find(".//testcase/properties/property")
    assert recorded.attrib == {"name": "ticket", "value": "<ABC-1>"}
    assert finished["test_a"].properties == (("ticket", "<ABC-1>"),)
    loaded = disttest.load(finished.folder / "junit.xml")
    assert loaded.results[0].properties == (("ticket", "<ABC-1>"),)


def test_plugins_see_one_result_for_a_test_and_it_is_ours(run, project):
    source = (
        SPAWNS
        + """
    def test_dies_unnoticed(): spawn(os.abort)
    def test_fails_twice(): assert spawn(int)
    def test_crashes(): os.abort()
    def test_after_the_crash(): pass
    """
    )
    finished = run({"test_x.py": source}, "--", "--report-log=log.jsonl", code=1)
    assert [len(each.attempts) for each in finished.values()] == [2, 2, 1, 1]
    lines = map(json.loads, (project.path / "log.jsonl").read_text().splitlines())
    calls = [(each["nodeid"][11:], each["outcome"]) for each in lines if each.get("when") == "call"]
    assert calls == list(finished.outcomes().items())


@pytest.mark.parametrize(
    ("mark", "options", "outcomes"),
    [
        ("reruns=1", ["--fail-on-flaky"], {"test_x": "flaky", "(end of session)": "failed"}),
        ("reruns=1, rerun_except=[OSError]", [], {"test_x": "failed"}),
        ("reruns=1", ["--force-reruns=0"], {"test_x": "failed"}),
    ],
)
def test_a_rerun_plugin_decides_for_itself(run, mark, options, outcomes):
    pytest.importorskip("pytest_rerunfailures")
    source = f"""
        import pytest

        @pytest.mark.flaky({mark})
        def test_x(request):
            if getattr(request.node, "execution_count", 1) == 1:
                raise ConnectionResetError
        """
    assert run({"test_x.py": source}, "--", *options, code=1).outcomes() == outcomes


@pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="this pytest has no --max-warnings")
def test_too_many_warnings_fail_the_run(run):
    files = {"test_x.py": "import warnings\ndef test_x(): warnings.warn('old')"}
    assert "exit code 6" in run(files, "--", "--max-warnings=0", code=1)["(end of session)"].failure.message


def test_a_long_tmpdir_is_honoured(run, project):
    (folder := project.path / ("long" * 20)).mkdir()
    source = "import os, tempfile\ndef test_x(): assert tempfile.gettempdir() == os.environ['WANTED']"
    assert run({"test_x.py": source}, TMPDIR=str(folder), WANTED=str(folder)).outcomes() == {
        "test_x": "passed"
    }


@pytest.mark.parametrize("how", [("-j", 2), ("-j", "auto"), ("--", "-n2")], ids=["-j", "auto", "-n"])
def test_parallel_sessions_are_xdists_workers(run, project, how):
    pytest.importorskip("xdist")
    if "auto" in how and Concurrency("auto").floor < 2:
        pytest.skip("this machine has room for only one test at a time")
    conftest = """
        def note(text): print(text, file=open("notes", "a"))

        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                note("controller")

        def pytest_configure_node(node): node.workerinput["port"] = 1234
        def pytest_sessionfinish(session): getattr(session.config, "workeroutput", {})["said"] = "done"
        def pytest_testnodedown(node): note(node.workeroutput["said"])
        """
    source = """
        import glob, time, pytest, xdist

        @pytest.mark.parametrize("number", range(2))
        def test_meets(number, request):
            assert request.config.workerinput["port"] == 1234
            open(f"here-{xdist.get_xdist_worker_id(request)}", "x").close()
            while len(glob.glob("here-gw*")) < 2:
                time.sleep(0.01)
        """
    run({"conftest.py": conftest, "test_x.py": source}, "--timeout", 60, *how)
    assert (project.path / "notes").read_text().split() == ["controller", "done", "done"]


def test_a_free_session_takes_the_next_test(run):
    source = """
        import os, time, pytest

        def test_waits_for_all_others():
            while not os.path.exists("5"):
                time.sleep(0.01)

        @pytest.mark.parametrize("number", range(6))
        def test_quick(number): open(str(number), "w").close()
        """
    assert len(run({"test_x.py": source}, "-j", 2, "--timeout", 60)) == 7


def test_ctrl_c_tears_the_fixtures_down(project):
    project.write(
        "test_x.py",
        """
        import os, time, pytest

        @pytest.fixture(scope="session")
        def moved_aside():
            os.rename("only-copy", "aside")
            yield
            os.rename("aside", "only-copy")

        def test_x(moved_aside):
            open("began", "w").close()
            time.sleep(600)
        """,
    )
    project.write("only-copy", "")
    process = project.start("run", "test_x.py", env=light_torch(project))
    wait_until((project.path / "began").exists)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (process.returncode, (project.path / "only-copy").exists()) == (130, True)


def test_under_plain_pytest_a_plugins_fixtures_keep_their_names(project):
    project.write("theirs.py", "import pytest\n@pytest.fixture\ndef world_size(): return 'theirs'")
    project.write("test_x.py", "def test_x(world_size): assert world_size == 'theirs'")
    env = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    subprocess.run([sys.executable, "-m", "pytest", "-p", "theirs"], cwd=project.path, env=env, check=True)


def test_ids_run_in_the_order_given(project):
    project.write(
        "test_x.py", "SPOILT = []\ndef test_victim(): assert not SPOILT\ndef test_spoils(): SPOILT.append(1)"
    )
    ids = "test_x.py::test_spoils", "test_x.py::test_victim"
    run = Finished(project, *ids, code=1, env=light_torch(project))
    assert run.outcomes() == {"test_spoils": "passed", "test_victim": "failed"}


def test_a_marked_test_beside_others_costs_them_no_snapshot(run, project):
    pytest.importorskip("syrupy")
    source = """
        import pytest

        def test_plain(snapshot): assert snapshot == 1

        @pytest.mark.disttest(world_size=2)
        def test_marked(): pass
        """
    for _ in range(2):
        run({"test_x.py": source}, "--", "--snapshot-update", PYTEST_ADDOPTS="-p no:flaky")
        assert "test_plain" in (project.path / "__snapshots__/test_x.ambr").read_text()


CHAIN = """
    import pytest

    @pytest.mark.disttest(world_size=2)
    @pytest.mark.dependency()
    def test_first(): pass

    {}
    @pytest.mark.dependency(depends=["test_first"])
    def test_second(): assert False
"""


def test_a_chain_of_tests_shares_its_processes_or_is_refused(run, project):
    pytest.importorskip("pytest_dependency")
    together = run({"test_x.py": CHAIN.format("@pytest.mark.disttest(world_size=2)")}, code=1)
    assert together.outcomes() == {"test_first": "passed", "test_second": "failed"}
    project.write("test_x.py", CHAIN.format(""))
    refused = project.disttest("run", "test_x.py", code=2, env=light_torch(project))
    assert "would run in different processes" in refused.stderr


def test_a_verdict_changes_in_a_test_with_subtests(run):
    source = """
    import unittest

    class Test(unittest.TestCase):
        def test_x(self):
            with self.subTest(1):
                spawn(os.abort)
    """
    assert run({"test_x.py": SPAWNS + source}, "--no-confirm", code=1).outcomes() == {
        "Test::test_x": "failed"
    }


def test_plugins_get_their_own_objects_back_on_a_report(run):
    conftest = """
        import pathlib, pytest

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport():
            (yield).get_result().place = pathlib.Path("a")

        def pytest_runtest_logreport(report): assert report.place.name == "a"
        """
    source = """
    def test_spawns(): spawn(int)

    def test_ring(record_property):
        record_property("ring", ring := [])
        ring.append(ring)
    """
    assert len(run({"conftest.py": conftest, "test_x.py": SPAWNS + source})) == 2


def test_a_confirmation_meets_the_same_shared_fixture(run):
    source = """
    import pytest

    @pytest.fixture(scope="module")
    def shared(): return []

    def test_spoils(shared): shared.append(1)
    def test_last(shared): assert not (spawn(int) or shared)
    """
    last = run({"test_x.py": SPAWNS + source}, code=1)["test_last"]
    assert [attempt.outcome for attempt in last.attempts] == ["failed", "failed"]


def test_a_worker_keeps_its_session_fixtures_and_its_crash_spares_the_controller(run, project):
    conftest = """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def once(): open(f"set-up-{os.getpid()}", "x").close()

        @pytest.hookimpl(optionalhook=True)
        def pytest_testnodedown(node, error): assert hasattr(node, "workeroutput") == (error is None)
        """
    tests = [f"@pytest.mark.xdist_group('{number}')\ndef test_{number}(): pass" for number in range(6)]
    files = {
        "conftest.py": conftest,
        "test_x.py": "\n".join(["import os, pytest", *tests, "def test_dies(): os.abort()"]),
    }
    outcomes = run(files, "-j", 2, "--no-confirm", code=1).outcomes()
    assert [name for name, outcome in outcomes.items() if outcome != "passed"] == ["test_dies"]


def test_a_plugin_stops_the_run_over_a_failure_on_warm_ranks(run):
    source = SPAWNS + "    def test_fails(): assert spawn(int)\n    def test_next(): pass"
    assert run({"test_x.py": source}, "--", "--sw", code=3).outcomes() == {
        "test_fails": "failed",
        "test_next": "not_run",
    }


def test_after_resuming_pytests_own_report_is_whole(run, project):
    files = {"test_x.py": "def test_a(): assert False\ndef test_b(): pass"}
    first = run(files, "--fail-fast", "--", "--junitxml=theirs.xml", code=1)
    project.disttest("run", "--resume", first.folder, code=1, env=light_torch(project))
    suite = ElementTree.parse(project.path / "theirs.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
