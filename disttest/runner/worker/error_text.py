"""Errors as the text that goes to the runner."""

import traceback
from collections.abc import Iterable

from disttest.runner.protocol.events import Verdict
from disttest.runner.system.clock import monotonic

_MAX_TEXT = 100_000
MAX_OUTPUT = 512 * 1024


def clip(text: str, most: int = _MAX_TEXT) -> str:
    half = most // 2
    return text if len(text) <= most else f"{text[:half]}\n[... cut ...]\n{text[-half:]}"


def headline(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}")


def failure(error: BaseException, when: str = "") -> Verdict:
    details = clip("".join(traceback.format_exception(error)))
    is_assertion = isinstance(error, AssertionError) and not when
    return Verdict(
        "failed", when + headline(error), details, "assertion" if is_assertion else "error", monotonic()
    )


def is_captured(title: str) -> bool:
    return title.startswith("Captured std")


def captured(sections: Iterable[tuple[str, str]]) -> str:
    """The output in the sections of a report of pytest's."""
    return clip("".join(text for title, text in sections if is_captured(title)), MAX_OUTPUT)
