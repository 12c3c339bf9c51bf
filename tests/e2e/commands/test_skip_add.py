"""`disttest skip add`."""

import pytest

from disttest.core.skiplists import load_skiplist
from support.light_torch import light_torch
from support.reports import failed, write_run

OLD = "# Ours\r\nwhen: {platform: rocm}\r\nentries:\r\n- reason: 'Old'  # note\r\n  tests: [a.py]"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_rest_of_the_file_stays_byte_for_byte(project, encoding):
    path = project.write("skiplists/rocm.yaml", "")
    path.write_bytes(f"\ufeff{OLD}".encode(encoding))
    path.chmod(0o640)
    details = ("--reason", "Né: new", "--action", "xfail", "--expires", "30 June 2099")
    project.disttest("skip", "add", "b.py::t[1]", "--skiplist", "rocm", *details)
    new = "\n- reason: 'Né: new'\n  action: xfail\n  expires: 2099-06-30\n  tests:\n    - b.py::t[1]\n"
    assert path.read_bytes() == ("\ufeff" + OLD + new.replace("\n", "\r\n")).encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["b.py"], 2, "--reason"),
        (["b.py", "--reason", " "], 2, "--reason is empty"),
        (["--reason", "r"], 2, "--last-failed"),
        (["--reason", "r", "--last-failed"], 2, "there is no run"),
        (["/b.py", "--reason", "r"], 2, "leaves the suite's root"),
        (["b.py", "--reason", "r", "--expires", "01/02/2099"], 2, "day or the month first"),
        (["b.py", "--reason", "r", "--when", "platform=cuda"], 2, "would never apply"),
        (["b.py::t[*]", "--reason", "r"], 2, "may be a wildcard or a part of the name"),
        (["a.py", "--reason", "r"], 0, "rocm.yaml:5 lists a.py already"),
    ],
)
def test_nothing_is_added(project, arguments, code, message):
    path = project.write("skiplists/rocm.yaml", "")
    path.write_bytes(OLD.encode())
    assert message in project.disttest("skip", "add", "--skiplist", "rocm", *arguments, code=code).stderr
    assert path.read_bytes() == OLD.encode()


def listed(project):
    entries = load_skiplist(project.path / "skiplists/known-failures.yaml").entries
    return [test.pattern for entry in entries for test in entry.tests]


def test_a_star_in_a_failed_tests_name_stays_literal(project):
    write_run(project.path / ".disttest/runs/1", [failed("test_a.py::test_op[*]")])
    project.disttest("skip", "add", "--last-failed", "--reason", "r")
    assert listed(project) == [r"test_a.py::test_op[\*]"]


@pytest.mark.parametrize("folder", [".", "tests"])
def test_a_star_is_literal_where_a_test_has_that_name(project, folder):
    source = """
        import pytest

        @pytest.mark.parametrize("op", ["*", "+", "and"])
        def test_op(op):
            assert 0
    """
    project.write(f"{folder}/test_op.py", source)
    if folder != ".":
        project.write("suites/all.yaml", "root: ../tests")
    env, ids = light_torch(project), ("test_op.py::test_op[*]", "test_op.py::test_op[a*]")
    project.disttest("skip", "add", *ids, "--reason", "r", env=env)
    assert listed(project) == [r"test_op.py::test_op[\*]", ids[1]]
    if folder == ".":
        assert "1 failed, 2 skipped" in project.disttest("run", "test_op.py", env=env, code=1).stdout


def test_commands_that_run_at_once_lose_no_entry(project):
    names = [f"a.py::test_{number}" for number in range(6)]
    commands = [project.start("skip", "add", name, "--reason", "r") for name in names]
    assert all("Added 1 test" in command.communicate()[1] for command in commands)
    (path,) = (project.path / "skiplists").iterdir()
    assert sorted(entry.tests[0].pattern for entry in load_skiplist(path).entries) == names
