"""One test in several reports: ranks against retries."""

from itertools import permutations

import pytest

from disttest.results.load import read_report
from support.reports import case, junit


def session(outcome, second=None, seconds=0):
    stamp = "" if second is None else f"2026-01-05T10:00:{second:06.3f}"
    text = junit(case("t", outcome, "wrong sum"), timestamp=stamp)
    return text.replace("<testsuite ", f'<testsuite time="{seconds}" ')


def read(project, files, **options):
    for name, text in files.items():
        project.write(name, text)
    report = read_report([project.path], **options)
    (result,) = report.run().results
    return result, report.warnings


@pytest.mark.parametrize("details", [True, False])
@pytest.mark.parametrize("name", ["r.rank{}.xml", "RANK_{}/r.xml", "localrank-{}.xml", "attempt_0/{}/r.xml"])
def test_a_failure_on_any_rank_fails_the_test(project, name, details):
    for outcomes in permutations(["failed", "passed", "skipped"]):
        files = {name.format(rank): session(outcome, rank) for rank, outcome in enumerate(outcomes)}
        result, warnings = read(project, files, details=details)
        assert (result.outcome, result.failure.message, warnings) == ("failed", "wrong sum", [])


def test_the_failure_says_how_each_rank_ended(project):
    result, _ = read(project, {"rank0.xml": session("passed"), "rank1.xml": session("failed")})
    assert [(rank.name, rank.status) for rank in result.failure.ranks] == [
        ("rank 0", "passed"),
        ("rank 1", "failed"),
    ]


@pytest.mark.parametrize(("second", "expected"), [(0, "failed"), (9.9, "failed"), (10.1, "flaky")])
def test_a_retry_starts_after_the_failure_has_ended(project, second, expected):
    result, _ = read(project, {"a.xml": session("failed", 0, 10), "b.xml": session("passed", second, 10)})
    assert result.outcome == expected


def test_sessions_of_two_ranks_that_were_merged_into_one_file(project):
    first, second = session("failed", 0, 10), session("passed", 1, 10)
    merged = first.replace("</testsuites>", second.partition("<testsuites>")[2])
    assert read(project, {"merged.xml": merged})[0].outcome == "failed"


@pytest.mark.parametrize("name", ["{attempt}/rank{rank}.xml", "{attempt}{rank}.xml"])
@pytest.mark.parametrize(("last", "expected"), [("passed", "flaky"), ("failed", "failed")])
def test_all_ranks_are_retried_together(project, name, last, expected):
    attempts = [("failed", "passed"), (last, "passed")]
    files = {
        name.format(attempt=attempt, rank=rank): session(outcome, 20 * attempt + rank, 10)
        for attempt, outcomes in enumerate(attempts)
        for rank, outcome in enumerate(outcomes)
    }
    assert read(project, files)[0].outcome == expected


def test_a_pass_that_nothing_shows_to_be_later_is_doubted(project):
    result, warnings = read(project, {"frank0.xml": session("failed"), "frank1.xml": session("passed")})
    assert result.outcome == "flaky"
    assert "if the reports are of different ranks" in warnings[0]
