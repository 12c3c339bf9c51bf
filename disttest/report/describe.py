"""Runs, attempts and errors in the words that several kinds of report share."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, get_args

from disttest.core.dates import parse_time
from disttest.core.result import Attempt, Outcome, Result, Run, RunInfo
from disttest.core.text import counted

NO_MESSAGE = "failed, with no message"
_STARTS = {"module": "warm, from the test module", "libraries": "warm, from the libraries", "cold": "cold"}

# What differs each time one error occurs: addresses, temporary files, ranks, ports and measurements.
_NOISE = re.compile(
    r"0x[0-9a-fA-F]+|/tmp/[^\s'\"]+|(?:(?<=[Rr]ank )|(?<=[Pp]rocess )|(?<=Thread ))\d+"
    r"|\d+\.\d+(?:e[+-]?\d+)?|\d{4,}"
)
_EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)


class Fact(NamedTuple):
    label: str
    text: str
    whole: str = ""
    """The full text, where `text` is shortened."""


def origin_facts(info: RunInfo) -> list[Fact]:
    """When the run was and what it tested, as far as that is known."""
    origin, moment = info.origin, parse_time(info.started)
    edited = ", edited" if origin.dirty else ""
    facts = (
        Fact("date", f"{moment:%Y-%m-%d %H:%M} UTC" if moment else info.started, info.started),
        Fact("commit", origin.commit[:10] + edited if origin.commit else "", origin.commit or ""),
        Fact("branch", origin.branch or ""),
        Fact("torch commit", (origin.torch_commit or "")[:10], origin.torch_commit or ""),
    )
    return [fact for fact in facts if fact.text]


def tally(run: Run) -> str:
    """Such as `12 passed, 1 not run`."""
    counts = outcome_counts(run).items()
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts if count) or "no tests"


def outcome_counts(run: Run) -> dict[Outcome, int]:
    counts = Counter(result.outcome for result in run.results)
    return {outcome: counts[outcome] for outcome in get_args(Outcome)}


def is_all_skipped(run: Run) -> bool:
    return bool(run.results) and all(result.outcome == "skipped" for result in run.results)


def commonest(texts: Iterable[str], limit: int, noun: str = "reason") -> list[tuple[int, str]]:
    """How often each text occurs, the commonest first. One last row sums up those beyond the limit."""
    rows = [(count, text) for text, count in Counter(texts).most_common()]
    if rest := rows[limit:]:
        rows[limit:] = [(sum(count for count, _ in rest), f"for {counted(len(rest), f'other {noun}')}")]
    return rows


def describe_attempt(number: int, attempt: Attempt) -> str:
    purpose = f" ({attempt.purpose})" if attempt.purpose else ""
    line = f"attempt {number}{purpose}: {attempt.outcome} in {attempt.duration:.2f} s"
    if attempt.start:
        line += f", started {_STARTS[attempt.start]}"
    return f"{line} ({attempt.start_reason})" if attempt.start_reason else line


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
    return line or NO_MESSAGE


def signature(line: str) -> str:
    """The same text for all occurrences of one error."""
    return _NOISE.sub("#", line)
