"""Tell when two messages are the same error."""

import re

from disttest.core.result import Result

# What differs each time one error occurs: addresses, temporary files, ranks, ports and measurements.
_NOISE = re.compile(
    r"0x[0-9a-fA-F]+|/tmp/[^\s'\"]+|(?:(?<=[Rr]ank )|(?<=[Pp]rocess )|(?<=Thread ))\d+"
    r"|\d+\.\d+(?:e[+-]?\d+)?|\d{4,}"
)
_EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)


def headline(message: str) -> str:
    """The line that names the error. For a rank of PyTorch's, that stands below the traceback."""
    _, traceback, rest = message.partition("Traceback (most recent call last)")
    causes = _EXCEPTION.findall(rest) if traceback else []
    line: str = causes[-1] if causes else message.strip().partition("\n")[0]
    return line.strip()


def error_of(result: Result) -> str:
    """One line on why a result fails the run."""
    failure = result.failure
    line = headline(failure.message if failure else result.reason)
    if result.outcome in ("xpassed", "not_run"):
        return f"{result.outcome.replace('_', ' ')}: {line}".removesuffix(": ")
    return line or "failed, with no message"


def signature(line: str) -> str:
    """The same text for all occurrences of one error."""
    return _NOISE.sub("#", line)
