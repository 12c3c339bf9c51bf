"""Cut tracebacks and output so that a JUnit file stays within what CI systems accept."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from disttest.core.result import Result

# These three are in characters.
MESSAGE_LIMIT = 2_000
"""For a message, which viewers show as a title."""
TEXT_LIMIT = 64_000
"""For one traceback or one rank's output: about a thousand lines."""
TEST_LIMIT = 500_000
"""For all of one test's texts, which stand in one attribute. libxml2 refuses one of over 10 MB."""

FILE_BYTES = 25_000_000
"""GitLab takes files under 30 MB. The rest is a margin, as sizes are estimated."""
_LEAST_TEXT_BYTES = 5_000_000
"""The room that text always gets, even where the ids alone overfill the file."""
_LEAST_OUTPUT = 100
_DETAILS_SHARE = 4
"""A traceback may be this many times as long as one rank's output."""


def clip(text: str, limit: int) -> str:
    """Keep both ends: a traceback has its cause at the bottom, and the first rank's is at the top."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return (
        f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[len(text) - half :]}"
    )


def output_limit(results: Sequence[Result], other_bytes: int) -> int:
    """The most characters of one rank's output with which the file fits. Only the longest texts are cut."""
    room = max(_LEAST_TEXT_BYTES, FILE_BYTES - other_bytes - sum(map(_bytes_without_text, results)))
    # No more of a text is ever written, and measuring a flood whole would take seconds.
    kept = ((clip(text, TEXT_LIMIT), share) for text, share in _texts(results) if text)
    sizes = [(len(text), share, _bytes(text) / len(text)) for text, share in kept]

    def total(limit: int) -> int:
        return round(sum(min(length, limit * share, TEXT_LIMIT) * each for length, share, each in sizes))

    if total(TEXT_LIMIT) <= room:
        return TEXT_LIMIT
    return max(_LEAST_OUTPUT, bisect_right(range(TEXT_LIMIT), room, key=total) - 1)


def clipped(result: Result, output: int) -> Result:
    """The result with its texts cut to fit, however many attempts and ranks it has."""
    texts = [text for a in result.attempts for text in (a.message, a.details, *(r.output for r in a.ranks))]
    texts = [text for text in (*texts, result.reason, *result.warnings) if text]
    if sum(map(len, texts)) <= min(MESSAGE_LIMIT, output):
        return result
    limit = min(TEXT_LIMIT, TEST_LIMIT // len(texts), output * _DETAILS_SHARE)
    short = min(limit, MESSAGE_LIMIT)
    attempts = tuple(
        replace(
            attempt,
            message=clip(attempt.message, short),
            details=clip(attempt.details, limit),
            ranks=tuple(
                replace(rank, output=clip(rank.output, min(limit, output))) for rank in attempt.ranks
            ),
        )
        for attempt in result.attempts
    )
    warnings = tuple(clip(warning, short) for warning in result.warnings)
    return replace(result, attempts=attempts, reason=clip(result.reason, short), warnings=warnings)


def _texts(results: Sequence[Result]) -> Iterator[tuple[str, int]]:
    for result in results:
        for attempt in result.attempts:
            yield clip(attempt.message, MESSAGE_LIMIT), _DETAILS_SHARE
            yield attempt.details, _DETAILS_SHARE
            yield from ((rank.output, 1) for rank in attempt.ranks)


def _bytes(text: str) -> int:
    """A text stands once as XML and once as JSON, and markup takes five bytes a character in both."""
    return 2 * len(json.dumps(text)) + 8 * sum(map(text.count, '&<>"'))


def _bytes_without_text(result: Result) -> int:
    ranks = sum(250 + len(rank.log or "") for attempt in result.attempts for rank in attempt.ranks)
    notes = 2 * len(result.reason) + 2 * sum(map(len, result.warnings))
    return 250 + 4 * len(result.id) + 250 * len(result.attempts) + ranks + notes
