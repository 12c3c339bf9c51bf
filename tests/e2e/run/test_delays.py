"""`run --delay`, with real ranks. CI runs this on the oldest and the newest torch too."""

from support.runs import Finished, add_sample, line_of


def test_a_delay_reaches_its_rank_however_that_was_started(project):
    delay = f"rank 1: 0.3 s before all_reduce at {line_of('delayed', '# the meeting')}"
    results = Finished(project, add_sample(project, "delayed"), "--delay", delay)
    assert set(results.outcomes().values()) == {"passed"} and len(results) == 7
    missed = [name for name, result in results.items() if "did not happen" in str(result.warnings)]
    assert missed == ["test_without_the_meeting"]
    assert not (project.path / ".disttest/history.db").exists()
