"""The two rules, and the comparison of two tables."""

import pytest

from disttest.track.compare import TableDiff, change_of, status_of
from disttest.track.table import Case, Scope


@pytest.mark.parametrize(
    ("outcomes", "against_a_pass", "otherwise"),
    [
        (("passed", "flaky", "xpassed"), "match", "ahead"),
        (("failed", "xfailed"), "failed", "neither"),
        (("skipped",), "skipped", "neither"),
        ((None, "not_run"), "missing", "neither"),
    ],
)
def test_status(outcomes, against_a_pass, otherwise):
    for outcome in outcomes:
        assert {status_of(outcome, each) for each in ("passed", "flaky", "xpassed")} == {against_a_pass}
        others = ("failed", "xfailed", "skipped", "not_run", None)
        assert {status_of(outcome, each) for each in others} == {otherwise}


@pytest.mark.parametrize(
    ("was", "changes"),
    [
        ("passed", [None, "regressed", "flaky", "skipped", "gone"]),
        ("xpassed", [None, "regressed", "flaky", "skipped", "gone"]),
        ("failed", ["fixed", None, "flaky", "skipped", "gone"]),
        ("flaky", ["steady", "regressed", None, "skipped", "gone"]),
        ("skipped", ["unskipped", "skip_now_fails", "flaky", None, "gone"]),
        ("xfailed", ["unskipped", "skip_now_fails", "flaky", None, "gone"]),
        (None, ["new", "new_failing", "flaky", "new_skipped", None]),
    ],
)
def test_change(was, changes):
    assert [change_of(was, now) for now in ("passed", "failed", "flaky", "skipped", None)] == changes


def test_a_diff_has_every_test_but_the_plain_passes():
    ours, theirs = Scope("test/test_a.py", ("T",)), Scope("test_a.py", ("T",))
    table = {ours: {"same": 0.2, "slow": 9.0, "broken": Case("failed"), "added": 0.1}}
    diff = TableDiff(table, {theirs: dict.fromkeys(("same", "slow", "broken", "absent"), 0.1)})
    assert {difference.test: difference.status for difference in diff} == {
        (theirs, "slow"): "match",
        (theirs, "broken"): "failed",
        (theirs, "absent"): "missing",
        (ours, "added"): "ahead",
    }
    assert (diff.tests, diff.plain_passes) == (4, 1)
    assert diff.own_test((theirs, "absent")) == (ours, "absent")
