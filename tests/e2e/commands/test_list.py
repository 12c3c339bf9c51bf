"""`disttest list`, with real collection."""

import pytest


@pytest.fixture(scope="module")
def listed(module_project):
    module_project.write(
        "tests/test_a.py",
        """
        import pytest

        def test_plain(): ...
        def test_hangs(): ...
        @pytest.mark.disttest(world_size=8, backend="nccl")
        def test_large(): ...
        """,
    )
    module_project.write("tests/test_broken.py", "import not_installed_anywhere")
    module_project.write("suites/s.yaml", "root: ../tests")
    module_project.write(
        "skiplists/amd.yaml",
        """
        when: {platform: rocm}
        entries:
          - reason: "[red]hangs\\e[2J"
            expires: 2020-01-31
            tests:
              - test_a.py::test_hangs
        """,
    )
    return module_project


def test_json_has_each_decision_and_its_entry(listed):
    listing = listed.json("list", "--suite", "s", "--machine", "mi210x2")
    plain, hangs, large, broken = listing["tests"]
    assert listing["machine"]["assumed"]
    assert (plain["id"], plain["decision"], plain["entry"]) == ("test_a.py::test_plain", "run", None)
    assert (hangs["decision"], hangs["skip_source"]) == ("skip", "skiplist")
    assert [hangs["entry"][key] for key in ("file", "line", "pattern_line")] == ["skiplists/amd.yaml", 3, 6]
    assert (large["world_size"], large["reason"]) == (8, "needs 8 GPUs for nccl, one a rank; found 2")
    assert broken["id"] == "test_broken.py"
    assert "not_installed_anywhere" in broken["error"]


def test_the_terminal_names_the_entry_and_the_assumption(listed):
    done = listed.disttest("list", "--suite", "s", "--machine", "mi300x8", "tests/test_a.py::test_hangs")
    machine, test, total = done.stdout.splitlines()
    assert "assumed from mi300x8" in machine
    assert test == r"skip   test_a.py::test_hangs  [red]hangs\x1b[2J  [skiplists/amd.yaml:3]"
    assert total == "1 test: 1 skip"
    assert "expired on 2020-01-31" in done.stderr


def test_shards_follow_the_timings_from_another_folder(listed, project):
    project.write(
        "t.json", '{"test_a.py::test_plain": 1, "test_a.py::test_hangs": 9, "test_a.py::test_large": 1}'
    )
    options = ("--suite", "s", "test_a.py", "--machine", "cpu", "--timings", "t.json", "--format", "ids")
    first = project.disttest("-C", listed.path, "list", *options, "--shard", "1/2")
    second = project.disttest("list", "-C", listed.path, *options, "--shard", "2/2")
    assert first.stdout.split() == ["test_a.py::test_hangs"]
    assert second.stdout.split() == ["test_a.py::test_plain", "test_a.py::test_large"]


def test_an_empty_selection_exits_5(listed):
    done = listed.disttest("list", "tests/test_a.py", "--machine", "cpu", "-k", "nothing", code=5)
    assert "of 3 collected" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--formt", "ids"], "did you mean --format?"),
        (("--suite", "s", "--machine", "t4"), "did you mean 't4x4'"),
        (("--suite", "s", "tset_a.py"), "did you mean 'test_a.py'"),
        (("--suite", "s", "-k", "a or"), "column 5"),
    ],
)
def test_wrong_arguments_exit_2(listed, arguments, message):
    assert message in listed.disttest("list", *arguments, code=2).stderr


def test_the_shell_completes_suite_names(listed):
    words = {
        "_DISTTEST_COMPLETE": "bash_complete",
        "COMP_WORDS": "disttest list --suite s",
        "COMP_CWORD": "3",
    }
    assert listed.disttest(env=words).stdout.split() == ["plain,s"]
