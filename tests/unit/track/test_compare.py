"""The two rules that say what a difference means."""

import pytest

from disttest.track.compare import change_of, status_of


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
