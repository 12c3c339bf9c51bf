"""When pytest's exit code fails a session."""

import pytest

from disttest.runner.worker.pytest.session import judge_exit_code


@pytest.mark.parametrize(
    ("code", "last", "has_failures", "outcome"),
    [
        (0, True, False, "passed"),
        (1, True, True, "passed"),
        (5, True, False, "passed"),
        (1, True, False, "failed"),
        (7, True, True, "failed"),
        (1, False, False, "passed"),
        (3, False, False, "failed"),
    ],
)
def test_an_exit_code_that_the_tests_do_not_explain_is_a_failure(code, last, has_failures, outcome):
    assert judge_exit_code(code, last=last, has_failures=has_failures, said="").outcome == outcome
