"""A suite's files, found without an import."""

import pytest

from disttest.core.errors import InputError
from disttest.runner.suites.discovery import suite_files
from disttest.runner.suites.manifest import load_suite


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


def files_of(project, manifest):
    suite = load_suite(project.write("suites/x.yaml", manifest))
    return [path.relative_to(suite.root).as_posix() for path in suite_files(suite)]


def test_files_are_found_by_the_rules_of_pytest(project):
    for name in ("test_a", "b_test", "helper", "sub/test_c", "build/test_d", "env/test_e", "old/check_f"):
        project.write(f"tests/{name}.py", "")
    project.write("tests/env/pyvenv.cfg", "")
    (project.path / "tests/sub/loop").symlink_to(project.path / "tests")
    assert files_of(project, "root: ../tests") == ["b_test.py", "sub/test_c.py", "test_a.py"]
    assert files_of(project, "root: ../tests\ntests: [helper.py::test_x, 'old/check_*.py']") == [
        "helper.py",
        "old/check_f.py",
    ]
    project.write("pyproject.toml", "[tool.pytest.ini_options]\npython_files = ['check_*.py', 'test_d.py']")
    assert files_of(project, "root: ../tests") == ["old/check_f.py"]
    project.write("pytest.ini", "[pytest]\npython_files = check_*.py\n  test_d.py\nnorecursedirs = old")
    assert files_of(project, "root: ../tests") == ["build/test_d.py"]


def test_a_missing_file_names_its_line_and_the_nearest(project):
    project.write("tests/test_ring.py", "")
    with pytest.raises(InputError, match=r"x\.yaml:4: no file .* did you mean 'test_ring.py'"):
        files_of(project, "root: ../tests\ntests:\n  - test_ring.py\n  - test_rnig.py")
    with pytest.raises(InputError, match=r"x\.yaml:1: root test is not a folder"):
        files_of(project, "root: ../test")
