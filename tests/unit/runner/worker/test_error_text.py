"""Errors as the text that goes to the runner."""

from disttest.runner.worker.error_text import captured, clip, failure


def test_a_long_text_keeps_both_ends():
    assert clip("abcdefgh", 4) == "ab\n[... cut ...]\ngh" and clip("abcd", 4) == "abcd"


def test_an_assertion_outside_the_tests_body_is_an_error():
    assert failure(AssertionError("no")).kind == "assertion"
    verdict = failure(AssertionError("no"), "in teardown: ")
    assert (verdict.kind, verdict.message) == ("error", "in teardown: AssertionError: no")


def test_logs_are_no_part_of_the_captured_output():
    sections = [
        ("Captured stdout call", "out"),
        ("Captured log call", "log"),
        ("Captured stderr call", "err"),
    ]
    assert captured(sections) == "outerr"
