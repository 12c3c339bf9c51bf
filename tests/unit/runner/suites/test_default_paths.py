"""The tests of a command that names no path."""

import pytest

from disttest.core.project import Project
from disttest.runner.inputs import chosen_suites
from disttest.runner.suites.default_paths import suite_as_in_pytest


@pytest.fixture(autouse=True)
def tree(project, monkeypatch):
    for name in ("b/tests/test_b.py", "a/tests/test_a.py", "other/__init__.py"):
        project.write(name, "")
    project.write("pytest.ini", "[pytest]\ntestpaths = */tests missing\naddopts = --ignore other")
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


def test_testpaths_hold_only_in_the_rootdir_and_default_suites_win(project, monkeypatch):
    assert suite_as_in_pytest([], ["-v"])[1] == ["a/tests", "b/tests"]
    project.write("suites/own.yaml", "root: ../b")
    project.write("configs/disttest.yaml", "suites: [own]")
    assert [suite.name for suite in chosen_suites(Project(project.path), [], [])[0]] == ["own"]
    monkeypatch.chdir("a")
    assert suite_as_in_pytest([], [])[1] == ["."]


def test_the_settings_that_name_the_paths_hold_for_them(project):
    own = project.write("pytest.ini", "[pytest]\ntestpaths = a/tests")
    assert suite_as_in_pytest([], [])[0].settings.pytest_args == ()
    project.write("a/pytest.ini", "")
    assert suite_as_in_pytest([], [])[0].settings.pytest_args == ("-c", str(own))


@pytest.mark.parametrize(
    ("ids", "arguments", "addopts", "found"),
    [
        ([], ["-c", "ci.ini"], "", "b"),
        ([], ["--rootdir", "a"], "", "."),
        ([], [], "-v other", "other"),
        (["a.tests.test_a"], ["--pyargs"], "", "a/tests/test_a.py"),
        (["a.tests.test_a"], [], "--pyargs", "a/tests/test_a.py"),
        (["b"], [], "-v other", "other b"),
    ],
)
def test_pytest_is_asked_where_options_change_them(project, monkeypatch, ids, arguments, addopts, found):
    project.write("ci.ini", "[pytest]\ntestpaths = b")
    monkeypatch.setenv("PYTEST_ADDOPTS", addopts)
    assert suite_as_in_pytest(ids, arguments)[1] == found.split()
