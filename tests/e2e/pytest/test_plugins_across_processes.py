"""What pytest and its plugins decide holds too for tests that run beside others, in forks or on ranks."""

import pytest

from support.light_torch import light_torch
from support.runs import Finished

pytest.importorskip("pytest_rerunfailures")

RANKS = ("--world-size", 2)
FAILS_ONCE = """
    import os, pytest

    def is_first(name):
        with open(f"count-{name}-{os.environ.get('RANK')}", "a") as file:
            return file.write(".") == file.tell()
"""


@pytest.fixture
def run(project):
    def run(source, *arguments, code, **env):
        project.write("test_x.py", FAILS_ONCE + source)
        return Finished(project, "test_x.py", *arguments, code=code, env={**light_torch(project), **env})

    return run


@pytest.mark.parametrize(
    ("how", "option", "said"),
    [
        (("-j", 2), "--fail-on-flaky", "exit code 7"),
        (("--isolation", "test"), "--max-suite-reruns=1", "took 2 reruns"),
        (RANKS, "--max-suite-reruns=1", "took 2 reruns"),
        pytest.param(
            ("-j", 2),
            "--max-warnings=1",
            "exit code 6",
            marks=pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="this pytest lacks the option"),
        ),
    ],
)
def test_a_limit_for_the_whole_run_counts_the_tests_of_all_processes(run, how, option, said):
    source = """
    @pytest.mark.parametrize("name", "ab")
    def test_x(name):
        import warnings
        warnings.warn(name)
        assert not is_first(name)
    """
    finished = run(source, *how, "--", "--reruns=1", option, code=1)
    assert finished["(end of session)"].outcome == "failed" and said in finished.stdout


def test_ranks_run_again_only_what_rerunfailures_would(run, project):
    source = """
    @pytest.mark.flaky(reruns=1, only_rerun=[OSError])
    def test_subclass(request):
        if request.node.execution_count == 1:
            raise ConnectionResetError

    @pytest.mark.flaky(reruns=1, rerun_except=[LookupError])
    def test_cause():
        if is_first("cause"):
            raise ValueError from KeyError()

    @pytest.mark.flaky(reruns=1, condition=lambda error: isinstance(error, OSError))
    def test_condition():
        assert not is_first("condition")

    @pytest.mark.flaky(reruns=1)
    def test_configured():
        if is_first("configured"):
            raise EOFError

    class TestInstance:
        @pytest.mark.flaky(reruns=1)
        def test_is_new(self):
            vars(self).setdefault("tries", []).append(1)
            assert len(self.tries) == 2
    """
    project.write("pytest.ini", "[pytest]\nrerun_except = EOFError\naddopts = --rerun-exclude-path=test_y.py")
    project.write(
        "test_y.py", FAILS_ONCE + "    @pytest.mark.flaky\n    def test_path(): assert not is_first('y')"
    )
    outcomes = run(source, "test_y.py", *RANKS, code=1).outcomes()
    assert outcomes.pop("test_subclass") == "flaky"
    assert list(outcomes.values()) == ["failed"] * 5


def test_ranks_run_again_only_what_the_flaky_decorator_would(run):
    pytest.importorskip("flaky")
    source = """
    from flaky import flaky

    @flaky
    def test_plain(): assert not is_first("plain")

    @flaky(rerun_filter=lambda error, *_: error[0] is OSError)
    def test_filtered(): assert not is_first("filtered")

    @flaky(max_runs=2, min_passes=2)
    def test_needs_two(): assert is_first("two")

    @flaky(max_runs=3, min_passes=2)
    def test_gets_two(): assert not is_first("gets")

    @pytest.mark.flaky(2, 2)
    def test_by_the_mark(): assert is_first("mark")

    @flaky(max_runs=3, min_passes=3)
    def test_steady(): pass
    """
    outcomes = run(source, *RANKS, code=1, PYTEST_ADDOPTS="-p no:rerunfailures").outcomes()
    assert outcomes == {
        **dict.fromkeys(("test_plain", "test_gets_two"), "flaky"),
        **dict.fromkeys(("test_filtered", "test_needs_two", "test_by_the_mark"), "failed"),
        "test_steady": "passed",
    }


def test_coverage_beside_others_has_contexts_and_leaves_out_no_cover(run, project):
    pytest.importorskip("pytest_cov")
    from coverage import CoverageData

    library = project.write("library/parts.py", "def one():\n    return 1\ndef two():\n    return 2")
    source = """
    from library import parts

    def test_one(): parts.one()

    @pytest.mark.no_cover
    def test_two(): parts.two()
    """
    run(source, "-j", 2, "--", "--cov=library", "--cov-context=test", code=0)
    (data := CoverageData(str(project.path / ".coverage"))).read()
    assert data.contexts_by_lineno(str(library)) == {1: [""], 2: ["test_x.py::test_one|run"], 3: [""]}
