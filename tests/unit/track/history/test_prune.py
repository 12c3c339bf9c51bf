"""Removing runs."""

from disttest.track.history.store import open_store
from support.histories import runs
from support.planted_year import day
from support.reports import passed, write_run

A, B = "test_x.py::test_a", "test_x.py::test_b"


def test_pruning_removes_runs_their_names_and_only_what_disttest_wrote(history):
    home = history.path / ".disttest" / "runs"
    for night, name in enumerate(("old", "noted", "new")):
        results = [passed(f"test_{name}.py::test_a")]
        history("add", write_run(home / name, results, started=f"{day(night)}T10:00:00+00:00"))
    history("add", write_run(history.path / "out", [passed(A)], started="2025-01-01T10:00:00+00:00"))
    (home / "out").symlink_to(history.path / "out")
    (home / "noted" / "mine.txt").write_text("mine")

    assert history("prune", "--keep", "1", "--dry-run").stdout.startswith("Would remove 3 of 4 runs")
    assert len(runs(history)) == len(list(home.iterdir())) == 4
    history("prune", "--before", day(2))
    assert runs(history, "run_id") == [("new",)]
    left = sorted(str(path.relative_to(home)) for path in home.rglob("*"))
    assert left == ["new", "new/journal.jsonl", "noted", "noted/mine.txt"]
    assert (history.path / "out" / "journal.jsonl").exists()
    with open_store(history.db) as store:
        assert [block.scope.file for block in store.names()] == ["test_new.py"]
    history("add", history.path / "out")
    assert [test["id"] for test in history.json("tests")["tests"]] == ["test_new.py::test_a", A]


def test_pruning_by_number_or_label_and_never_unasked(history):
    history.nights(test_a="...").nights(label="cuda", test_a="...")
    assert "say what to remove" in history("prune", code=2).stderr
    assert "no such run" in history("prune", "--run", "9", code=2).stderr
    history("prune", "--run", "2")
    history("prune", "--keep", "1", "--label", "cuda")
    assert runs(history, "number") == [(1,), (3,), (6,)]
