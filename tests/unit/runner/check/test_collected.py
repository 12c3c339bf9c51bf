"""What a check finds once the tests are collected."""

from disttest.core.result import Attempt
from disttest.core.skiplists import load_skiplist
from disttest.runner.check.collected import check_tests
from disttest.runner.check.findings import Findings
from support.planning_cases import collect, machine

TESTS = ("a.py::test_send", "a.py::test_recv")


def check(project, manifest, skiplist="", tests=TESTS, **options):
    files, findings = collect(project, manifest, tests, "cpu", **options), Findings()
    lists = [load_skiplist(project.write("skiplists/l.yaml", skiplist))]
    check_tests(findings, [files[0].source.suite], files, machine("cpu"), lists)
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
