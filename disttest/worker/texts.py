"""Errors as the text that goes to the runner."""

import traceback
from time import monotonic

from disttest.protocol.events import Verdict

_MAX_TEXT = 100_000


def clip(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[... cut ...]\n{text[-half:]}"


def headline(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}")


def failure(error: BaseException, when: str = "") -> Verdict:
    details = clip("".join(traceback.format_exception(error)))
    return Verdict("failed", when + headline(error), details, time=monotonic())
