"""The entries that `history flaky` proposes."""

from disttest.core.skiplists import load_skiplist
from support.planted_year import day

A, B = "test_a.py::TestA::test_a", "test_a.py::TestA::test_b"


def test_proposed_entries_are_a_skiplist_with_evidence_and_are_made_once(history):
    history.nights(test_a="..A..A..A.", test_b="....BBBBBB", test_c="...r......")
    proposed = history.path / "skiplists" / "flaky.yaml"
    history("flaky", "--format", "skiplist", "-o", proposed)
    (entry,) = load_skiplist(proposed, ()).entries
    assert (entry.action, entry.reason, [test.pattern for test in entry.tests]) == (
        "flaky",
        "Flaky: Error: A",
        [A],
    )
    assert [entry.when[0].holds({"platform": platform}) for platform in ("rocm", "cuda")] == [True, False]
    assert f"# failed 3 of 10 on rocm; first {day(2)}" in proposed.read_text()
    assert history.json("flaky")["tests"] == []


def test_a_star_in_a_proposed_name_is_literal(history):
    history.nights(**{"test_op[*]": "..A..A..A."})
    assert "test_op[\\*]" in history("flaky", "--format", "skiplist").stdout
