"""Annotations and the job summary."""

import pytest

from disttest.core.result import Attempt, Result, Run, RunInfo, Shard
from disttest.hardware.machine import Machine
from disttest.report.github import publish


def failed(test_id, message="boom", details="", **more):
    return Result(test_id, "failed", attempts=(Attempt("failed", 1, "error", message, details),), **more)


@pytest.fixture
def published(tmp_path, monkeypatch, capsys):
    """Publish results, and return the annotations and the summary."""
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    (tmp_path / "summary.md").touch()

    def run(*results):
        info = RunInfo("id", "", Machine("cpu"), ("rpc",), Shard(2, 8, "plan"), directory=str(tmp_path))
        publish(Run(info, results, 12.0))
        out, err = capsys.readouterr()
        assert out == ""
        return err.splitlines(), (tmp_path / "summary.md").read_text()

    return run


def test_nothing_outside_github_actions(published, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert published(failed("t.py::a")) == ([], "")


def test_a_failure_is_annotated_where_it_stands_in_the_checkout(published, project):
    file = project.write("test/distributed/t.py", "")
    details = f'File "/lib/run.py", line 3, in run\nFile "{file}", line 41, in a'
    lines, summary = published(
        failed("distributed/t.py::a", "2 != 3", details),
        failed("elsewhere.py::b", tolerated=True),
        Result("t.py::c", "passed"),
        Result("t.py::d", "skipped", reason="needs 4 GPUs"),
        Result("t.py::e", "not_run", reason="job lost"),
    )
    assert [line.split("%0A")[0] for line in lines] == [
        "::error file=test/distributed/t.py,line=41,title=distributed/t.py%3A%3Aa::2 != 3",
        "::error title=1 test not run::job lost",
        "::warning title=elsewhere.py%3A%3Ab::boom",
    ]
    assert summary.startswith(
        "### rpc, shard 2/8: failed\n\n1 passed, 2 failed, 1 skipped, 1 not run in 12 s on cpu"
    )
    assert details in summary
    assert "| 1 | needs 4 GPUs |" in summary


def test_names_and_messages_stay_text(published):
    message = "100%\r\n::notice::mine <b>x</b>"
    lines, summary = published(
        failed("t.py::a[x,y=`z`]", message, "```\n</details>\n::notice::mine\udc80"),
        Result("t.py::b", "skipped", reason="a | b"),
    )
    assert lines == [
        "::error title=t.py%3A%3Aa[x%2Cy=`z`]::100%25 ::notice::mine <b>x</b>%0A%0A"
        "```%0A</details>%0A::notice::mine\\udc80"
    ]
    assert "``t.py::a[x,y=`z`]``: " in summary
    assert "<b>" not in summary
    assert "````text\n```\n</details>" in summary
    assert "| 1 | a \\| b |" in summary


def test_many_failures_stay_within_githubs_limits(published):
    results = [failed(f"t.py::test_{number}", "é" * 10**4, "é" * 10**4) for number in range(500)]
    for _ in range(6):  # As in a step that runs six suites.
        lines, summary = published(*results)
    assert len(lines) == 10
    assert "491 more failures" in lines[-1]
    assert summary.count("500 failed") == 6
    assert len(summary.encode()) < 2**20


def test_a_run_of_only_skips_is_not_called_passed(published):
    lines, summary = published(Result("t.py::a", "skipped"))
    assert lines == ["::warning title=Nothing was executed::Every test was skipped."]
    assert "nothing was executed" in summary
