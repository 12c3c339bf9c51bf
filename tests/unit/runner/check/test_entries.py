"""Faults of skiplist entries that show without an import."""

import pytest

from disttest.core.skiplists import load_skiplist
from disttest.runner.check.entries import expiry_warnings, find_redundant, wrong_root
from disttest.runner.suites.manifest import load_suite


def skiplist(project, *entries):
    lines = "".join(f"  - {{reason: r, {entry}}}\n" for entry in entries)
    return load_skiplist(project.write("skiplists/l.yaml", f"entries:\n{lines}"))


@pytest.mark.parametrize(
    ("first", "second", "duplicates", "shadowed"),
    [
        ("tests: ['a.py::t']", "tests: ['a.py::t']", [(3, 2)], []),
        ("tests: ['a.py::t']", "tests: [a.py]", [], [(2, 3)]),
        ("tests: ['a.py::t']", "tests: ['a.py::t2']", [], []),
        ("tests: ['a.py::t'], action: flaky", "tests: ['a.py::t']", [], [(2, 3)]),
        ("tests: ['a.py::t']", "tests: [a.py], action: flaky", [], []),
        ("tests: ['a.py::t'], when: {platform: rocm}", "tests: ['a.py::t']", [], [(2, 3)]),
        ("tests: ['a.py::t']", "tests: [a.py], when: {platform: rocm}", [], []),
        ("tests: [a.py], when: {platform: cuda}", "tests: [a.py], when: {platform: rocm}", [], []),
    ],
)
def test_only_a_test_that_another_entry_always_decides_is_redundant(
    project, first, second, duplicates, shadowed
):
    found = find_redundant([skiplist(project, first, second)])
    lines = [[(each.listing[1].line, each.by[1].line) for each in kind] for kind in found]
    assert lines == [duplicates, shadowed]


def test_only_a_past_date_has_expired(project):
    entries = ("tests: [a.py], expires: 2001-01-01", "tests: [b.py], expires: 2999-01-01", "tests: [c.py]")
    (warning,) = expiry_warnings(skiplist(project, *entries).entries)
    assert warning.endswith("l.yaml:2: expired on 2001-01-01, and still applies")


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [("tests/test_a.py::t", "test_a.py::t"), ("test_a.py::t", ""), ("tests/test_gone.py", ""), ("*::t", "")],
)
def test_a_pattern_from_the_projects_folder_is_told_its_id(project, pattern, meant):
    project.write("tests/test_a.py", "")
    suite = load_suite(project.write("suites/s.yaml", "root: ../tests"))
    assert wrong_root(pattern, project.path, [suite]).rpartition("it is ")[2] == meant
