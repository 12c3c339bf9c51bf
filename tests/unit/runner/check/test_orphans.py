"""Test files that no suite runs."""

import pytest

from disttest.runner.check.orphans import find_orphans, may_be_ignored
from disttest.runner.suites.manifest import load_suite


@pytest.mark.parametrize(
    ("manifests", "orphans"),
    [
        (["description: all"], []),
        (["tests: [test_a.py]"], ["test_b.py"]),
        (["tests: ['test_a.py::test_one']\nexclude: [deep]"], []),
        (["tests: [test_a.py]\nexclude: ['deep/test_b.py::test_one']"], ["test_b.py"]),
        (["tests: [test_a.py]", "tests: [deep]"], []),
    ],
)
def test_a_file_that_no_suite_runs_or_excludes_is_an_orphan(project, manifests, orphans):
    for name in ("test_a.py", "deep/test_b.py", "helper.py"):
        project.write(f"tests/{name}", "")
    paths = (project.write(f"suites/{n}.yaml", f"root: ../tests\n{text}") for n, text in enumerate(manifests))
    assert [path.name for path in find_orphans(list(map(load_suite, paths)))] == orphans


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("conftest.py", "collect_ignore = ['old']", True),
        (".pytest.toml", "[pytest]\naddopts = ['--ignore=old']", True),
        ("conftest.py", "import os", False),
        ("other/conftest.py", "collect_ignore = ['old']", False),
    ],
)
def test_pytest_is_asked_only_where_its_files_speak_of_ignoring(project, name, text, expected):
    project.write(name, text)
    assert may_be_ignored(project.write("old/test_a.py", "")) is expected
