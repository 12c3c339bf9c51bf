"""A check of a project's files."""

import pytest

from disttest.core.result import Attempt
from disttest.core.skiplists import load_skiplist
from disttest.runner.check import (
    ProjectCheck,
    expiry_warnings,
    find_orphans,
    find_redundant,
    may_be_ignored,
)
from disttest.runner.spec import RunSpec
from disttest.runner.suites.manifest import load_suite
from support.planning_cases import collect, machine


def findings_in(project):
    return ProjectCheck(RunSpec(project=str(project.path)))


def test_each_broken_file_gives_one_error_and_orphans_wait_for_sound_manifests(project):
    project.write("tests/test_a.py", "")
    project.write("tests/test_b.py", "")
    project.write("suites/good.yaml", "root: ../tests\ntests: [test_a.py]")
    assert [path.name for path in findings_in(project).orphans] == ["test_b.py"]

    broken = {
        "suites/bad.yaml": "timeout: soon",
        "skiplists/l.yaml": "entries: [{tests: [a.py]}]",
        "configs/machines/m.yaml": "platform: cuda",
        "configs/disttest.yaml": "suites: [absent]",
    }
    for name, text in broken.items():
        project.write(name, text)
    findings = findings_in(project)
    assert [name for name in broken for error in findings.errors if name in error] == list(broken)
    assert (len(findings.checked), findings.orphans) == (5, [])
    assert findings.warnings == ["orphans were not looked for, since a manifest has an error"]


TESTS = ("a.py::test_send", "a.py::test_recv")


def check(project, manifest, skiplist="", tests=TESTS, **options):
    files = collect(project, manifest, tests, "cpu", **options)
    project.write("suites/a.py", "")
    project.write("skiplists/l.yaml", skiplist)
    findings = findings_in(project)
    findings.check_tests(files, machine("cpu"))
    return findings


def test_a_test_is_unselected_unless_the_manifest_runs_or_excludes_it(project):
    manifest = "tests: ['a.py::test_send']"
    assert check(project, manifest).unselected == ["a.py::test_recv"]
    assert check(project, f"{manifest}\nexclude: ['a.py::test_recv']").unselected == []


def test_patterns_that_match_nothing_are_named_with_their_lines(project):
    manifest = "exclude: ['a.py::test_recx']\noverrides:\n  - tests: ['a.py::test_sent', a.py]\n    lock: x"
    override, exclusion = check(project, manifest).warnings
    assert override.endswith("s.yaml:3: 'a.py::test_sent' matches no test; did you mean 'a.py::test_send'?")
    assert "s.yaml:1: 'a.py::test_recx' matches no test" in exclusion


def test_a_file_that_fails_to_import_is_an_error_and_excuses_its_patterns(project):
    broken = Attempt("failed", message="import failed: no module")
    findings = check(project, "exclude: ['a.py::test_recv']", tests=["a.py"], problem=broken)
    assert [error.rpartition("/")[2] for error in findings.errors] == ["a.py: import failed: no module"]
    assert findings.warnings == []


def test_each_wildcard_counts_the_tests_that_it_covers(project):
    entry = "entries: [{reason: r, tests: ['a.py::test_*', 'b*', 'a.py::test_send']}]"
    counts = check(project, "root: .", entry).wildcards
    assert {listed.pattern: count for (_, listed), count in counts.items()} == {"a.py::test_*": 2, "b*": 0}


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
