"""Removing a run, and nothing else."""

from disttest.model.result import Attempt, RankReport, Result
from disttest.results.runs import remove_run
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
