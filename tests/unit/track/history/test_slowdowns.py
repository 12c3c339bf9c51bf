"""Which tests have become slower."""

from disttest.core.result import Attempt, Result
from support.histories import add_run
from support.reports import case, passed

A, B = "test_x.py::test_a", "test_x.py::test_b"


def test_cold_starts_are_no_slowdown(history):
    for night in range(8):
        cold = Result(A, "passed", attempts=(Attempt("passed", 9.0, start="cold"),))
        add_run(
            history,
            24 * night,
            [cold, passed(B, 9.0)] if night > 3 else [passed(A), passed(B)],
            at=f"c{night}",
        )
    found = history.tests()
    assert found["test_a"]["slower"] is None
    assert (found["test_b"]["slower"]["after"], found["test_b"]["slower"]["first_bad"]["commit"]) == (9, "c4")


def test_a_slow_spell_that_is_over_or_tiny_is_no_slowdown(history):
    for night, (over, tiny) in enumerate(zip("1111999991", "1111999999", strict=True)):
        history.add(night, [case("test_over", time=over), case("test_tiny", time=f"0.0{tiny}")])
    assert history.tests("--state", "slower") == {}
