"""Choosing tests, and the formats of the answers."""

import csv

import pytest

from support.reports import case, failed, junit, passed, write_run


def test_ids_states_and_branches_choose_and_slips_are_named(history):
    history.nights("--branch", "main", test_ring="..", test_star=".A")
    history.add(2, [case("test_ring", "failed"), case("test_star")], "--branch", "try")
    assert history.states("test_a.py::TestA::test_ring") == {"test_ring": "broken"}
    assert history.states("--state", "broken", "--branch", "main") == {"test_star": "broken"}
    assert (
        "did you mean test_a.py::TestA::test_ring?"
        in history("tests", "test_a.py::TestA::test_rng", code=5).stderr
    )
    assert "did you mean 'rocm'?" in history("tests", "--label", "rcom", code=2).stderr
    assert "no run until 2020-01-01" in history("tests", "--until", "2020-01-01", code=5).stderr
    assert "then the reference" in history("parity", "rocm", code=2).stderr


def test_users_text_stays_text_in_every_format(history):
    name, error = '=test|"a",<b>é', "=cmd() | <i>*x*\x1b[2J"
    text = junit(case(name, "failed", error.replace("\x1b", ""), classname=""), suite="pytest")
    history.add(0, text, "--commit", "=1'); DROP TABLE runs;--", label="@a|b")
    assert history.json("tests")["tests"][0]["id"] == name
    (row,) = csv.DictReader(history("tests", "--format", "csv").stdout.splitlines())
    assert None not in row and None not in row.values()
    assert (row["label"], row["id"], row["message"][:7]) == ("'@a|b", f"'{name}", "'=cmd()")
    assert row["first_bad_commit"] == "'=1'); DROP TABLE runs;--"
    assert r"=cmd() \| \<i\>\*x\*" in history("tests", "--format", "markdown").stdout


@pytest.mark.parametrize("question", ["tests", "changes", "flaky", "runs", "parity rocm cuda"])
def test_every_answer_has_every_format(history, question):
    history.nights(test_a=".A.A..", test_b="...sss").nights(label="cuda", test_a="......", test_b="......")
    texts = {
        kind: history(*question.split(), "--format", kind).stdout for kind in ("terminal", "markdown", "csv")
    }
    assert all("rocm" in text for text in texts.values()) and "| --- |" in texts["markdown"]
    assert len({len(row) for row in csv.reader(texts["csv"].splitlines())}) == 1
    assert history.json(*question.split())["version"] == 1


def test_json_keeps_text_that_is_no_unicode(history):
    history(
        "add", write_run(history.path / "run", [failed("test_a.py::test_\udcff"), passed("test_a.py::é")])
    )
    assert set(history.tests()) == {"test_\udcff", "é"}
