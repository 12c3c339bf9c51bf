"""Finding the latest run, and removing a run and nothing else."""

from disttest.core.result import Attempt, RankReport, Result
from disttest.report.runs import latest_run, remember_run, remove_run, run_folder
from support.reports import write_run


def test_a_journal_cannot_have_other_files_removed(project):
    logs = ["output/t/0.log", "../a.log", "output/../b.log", str(project.path / "c.log"), "output/t/model.pt"]
    files = [project.path / "run" / log for log in logs]
    files[0].parent.mkdir(parents=True)
    for file in files:
        file.touch()
    attempt = Attempt("passed", ranks=tuple(RankReport("rank", log=log) for log in logs))
    remove_run(write_run(project.path / "run", [Result("t", "passed", attempts=(attempt,))]))
    assert [file.exists() for file in files] == [False, True, True, True, True]
    assert not (project.path / "run/journal.jsonl").exists()


def test_the_latest_run_is_the_one_that_was_made_last(project):
    root = project.path
    assert latest_run(root) is None
    for unlisted in ("20260101-old", "20991231-old"):
        write_run(root / ".disttest/runs" / unlisted, [])
    assert latest_run(root).name == "20991231-old"
    for name in ("2030", "2020"):
        assert write_run(run_folder(root, name), []) == latest_run(root)
    remember_run(root, "2010", write_run(root / "out", []))
    run_folder(root, "2040")  # It never came to a journal.
    assert latest_run(root).resolve() == root / "out"
    remove_run(root / "out")
    assert latest_run(root).name == "2020"
