"""Causes, owners and notes of gaps, and the percentage without the tests that never apply."""

import csv
import json
import re

import pytest
import yaml

from disttest.cli.parity import command, compare_reports
from disttest.core.errors import InputError
from disttest.core.project import Project
from disttest.report.page.details import FactList
from disttest.track.explain import COLUMNS, Column, Explanation, csv_header, details_of, from_report
from disttest.track.gap_notes import gap_notes_of
from disttest.track.table import Case
from support.documented import page_text
from support.reports import case, junit

NOTES = """
    when: {platform: rocm}
    gaps:
      - {tests: [test_nv.py], never_applies: true, note: NVLink only}
      - {tests: ["test_nv.py::T::portable"], never_applies: false}
      - {tests: ["test_a.py::T::broken"], assignee: kim, issue: "https://example.org/3"}
      - {tests: ["test_a*"], assignee: lee, category: numerics}
"""
TESTS = {
    "a listed": "skipped",
    "a broken": "failed",
    "a ok": "passed",
    "nv link": "skipped",
    "nv lucky": "passed",
    "nv portable": "failed",
}


def write_sides(project, root=""):
    def side(outcomes):
        names = (test.split() for test in TESTS)
        cases = zip(names, outcomes, strict=True)
        return junit(*(case(name, outcome, "why", f"{root}test_{file}.T") for (file, name), outcome in cases))

    project.write("rocm.xml", side(TESTS.values()))
    project.write("cuda.xml", side(["passed"] * len(TESTS)))


@pytest.fixture
def port(project, monkeypatch):
    monkeypatch.chdir(project.path)
    write_sides(project)
    project.write("configs/gaps.yaml", NOTES)
    project.write("skiplists/a.yaml", "entries: [{reason: hangs, owner: ring, tests: ['*::listed']}]")
    project.write("test_a.py", '# Owner(s): ["module: a"]')
    project.write("CODEOWNERS", "*.py @all")
    return Project(project.path)


def shown(port, capsys, output_format, code=0, check=False):
    arguments = ["rocm.xml", "cuda.xml", "--format", output_format, *["--check"] * check]
    assert command.main(arguments, standalone_mode=False) == code
    return capsys.readouterr().out


@pytest.mark.parametrize("root", ["", "ci.checks."])
def test_each_gap_has_its_owner_and_the_narrowest_notes(port, project, capsys, root):
    write_sides(project, root)
    if root:
        project.write("ci/checks/test_a.py", '# Owner(s): ["module: a"]')
        (project.path / "test_a.py").unlink()
    (rocm,) = json.loads(shown(port, capsys, "json"))["candidates"]
    keys = ("owner", "owner_source", "assignee", "category", "issue", "never_applies", "cause")
    assert {gap["id"].rpartition("::")[2]: tuple(map(gap.get, keys)) for gap in rocm["gaps"]} == {
        "listed": ("ring", "entry", "lee", "numerics", None, False, "explained"),
        "broken": ("module: a", "header", "kim", "numerics", "https://example.org/3", False, "unexplained"),
        "link": ("@all", "codeowners", None, None, None, True, "explained"),
        "portable": ("@all", "codeowners", None, None, None, False, "unexplained"),
    }
    assert (rocm["numerator"], rocm["denominator"]) == (2, 6)
    assert rocm["applicable"] == {"parity": 25, "numerator": 1, "denominator": 4, "left_out": 2}
    assert rocm["by_owner"][0] == {"count": 2, "owner": "@all"}


@pytest.mark.parametrize("output_format", ["terminal", "markdown", "html"])
def test_readers_see_owners_notes_and_both_percentages(port, capsys, output_format):
    text = shown(port, capsys, output_format)
    for expected in ("ring", "module: a", "kim", "numerics", "NVLink only", "33.3%", "25.0% (1 of 4)"):
        assert expected in text


def test_programs_see_owners(port, capsys):
    rows = {row["name"]: row for row in csv.DictReader(shown(port, capsys, "csv").splitlines())}
    assert [rows["link"][key] for key in ("owner", "note", "never_applies")] == [
        "'@all",
        "NVLink only",
        "yes",
    ]
    assert rows["ok"]["owner"] == ""
    assert "# owner: ring\ntest_a | listed | (__main__.T)\n" in shown(port, capsys, "audit")
    entries = yaml.safe_load(shown(port, capsys, "skiplist"))["entries"]
    owners = {test.rpartition("::")[2]: entry["owner"] for entry in entries for test in entry["tests"]}
    assert owners == {"listed": "ring", "broken": "module: a", "link": "@all", "portable": "@all"}


def test_the_check_accepts_what_never_applies_but_not_a_mere_note(port, project, capsys):
    project.write("configs/gaps.yaml", "gaps: [{tests: '*', note: known}]")
    shown(port, capsys, "json", code=1, check=True)
    project.write("configs/gaps.yaml", "gaps: [{tests: '*', note: known, never_applies: true}]")
    assert "never apply (2 of which passed): no percentage" in shown(port, capsys, "terminal", check=True)


@pytest.mark.parametrize(("label", "warned"), [("xpu", False), ("nightly", True)])
def test_notes_hold_only_for_their_platform(port, label, warned):
    comparison = compare_reports(port, [(label, "rocm.xml"), ("", "cuda.xml")])
    assert [gap.why.assignee or gap.why.note for gap in comparison.candidates[0].gaps] == [None] * 4
    assert any("notes for one platform were left out" in text for text in comparison.warnings) == warned


def test_a_wrong_file_is_named_with_its_line(port, project):
    project.write("configs/gaps.yaml", "gaps:\n  - tests: a.py\n    asignee: kim")
    with pytest.raises(InputError, match=r"gaps\.yaml:3: unknown key 'asignee'; did you mean 'assignee'"):
        gap_notes_of(port)


def test_the_example_in_the_manual(port, project):
    project.write("configs/gaps.yaml", re.search(r"```yaml\n(.*?)```", page_text("parity.md"), re.DOTALL)[1])
    test = "distributed/fsdp/test_fsdp_core.py::TestParityWithDDP::test_x"
    note = gap_notes_of(port).find(test, {"platform": "rocm"})
    assert (note["assignee"], note["note"]) == ("kim", "Differs in the last bit of bfloat16.")


@pytest.mark.parametrize(
    ("reason", "gpus", "cause"),
    [
        ("Need at least 4 CUDA devices", 2, "hardware"),
        ("Need at least 4 CUDA devices", 8, "unexplained"),
        ("Test requires 2+ GPUs", None, "hardware"),
        ("Skipped due to small world size.", 2, "hardware"),
        ("CUDA is not available.", 0, "hardware"),
        ("CUDA is not available.", 8, "unexplained"),
        ("MPI is not available", None, "unexplained"),
        (
            "Test is disabled because an issue exists disabling it: https://example.org/1 for",
            None,
            "explained",
        ),
    ],
)
def test_what_a_skip_message_explains(reason, gpus, cause):
    assert from_report(Case("skipped", 0, reason), {"gpus": gpus}).cause == cause
    assert from_report(Case("failed", 0, reason), {"gpus": gpus}).cause == "unexplained"


def test_each_field_of_an_explanation_is_a_column():
    assert sorted(column.key for column in COLUMNS) == sorted(Explanation._fields)


def test_released_columns_keep_their_places():
    header = csv_header(["id", "owner"])
    assert header[:2] == ["id", "owner"]
    assert sorted(header[1:]) == sorted(Explanation._fields)


def test_the_fields_of_a_cell_are_the_columns_that_ask_for_the_page(monkeypatch):
    columns = [Column("owner", "its team", "filter"), Column("in_source", "is there"), Column("note", "note")]
    monkeypatch.setattr("disttest.track.explain.COLUMNS", [*columns, Column("cause", "cause", page="")])
    fields = FactList.of(*details_of(Explanation("hardware", "why", owner="ring", in_source=True)))
    assert fields.pairs == (("its team", "ring"), ("is there", "yes"))
